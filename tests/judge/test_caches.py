"""A quantized KV cache is judged by the noise of its new position, which the copied ones do not have."""

import numpy as np
import pytest

from suite.judge.bounds import COARSE_FLOOR
from suite.judge.outputs import Expectation, Right, Trials, Unsure, Wrong, judge_values

SHAPE, NEW, OLD = (1, 3, 48, 64), 44, 5
CACHE = np.random.default_rng(0).normal(size=SHAPE)


def with_noise(size, seed):
    """Return the cache with noise of this size in its new position, and next to none in the others."""
    dice = np.random.default_rng(seed)
    noise = dice.normal(size=SHAPE) * 1e-4
    noise[:, :, NEW] = dice.normal(size=(1, 3, 64)) * size
    return CACHE + noise


def opinion_of(answer, rounded=()):
    simulation = with_noise(0.025, seed=1)
    trials = Trials(rounded=rounded, jittered=[simulation] * 3, final=True)
    return judge_values(answer, Expectation(CACHE, COARSE_FLOOR, lambda: iter([trials]), 16, simulation))


@pytest.mark.parametrize("seed", range(2, 12))
def test_a_backend_that_is_three_decibels_noisier_than_its_simulation_is_right(seed):
    assert isinstance(opinion_of(with_noise(0.035, seed)), Right)


@pytest.mark.parametrize(
    ("place", "error"), [((0, 1, NEW, 7), 0.5), ((0, 1, OLD, 7), 0.2)], ids=["a new value", "a copied value"]
)
def test_one_wrong_value_is_still_caught(place, error):
    answer = with_noise(0.035, seed=2)
    answer[place] += error
    assert opinion_of(answer).violation.region.element == list(place)


def test_a_new_position_of_zeros_is_no_pass_though_fp16_overflows_there():
    lost = CACHE.copy()
    lost[:, :, NEW] = 0
    assert isinstance(opinion_of(lost), Wrong)
    assert isinstance(opinion_of(lost, rounded=[lost] * 3), Unsure)
    assert isinstance(opinion_of(with_noise(0.035, seed=2), rounded=[lost] * 3), Right)


def test_the_noise_of_a_masks_fill_does_not_widen_the_bound_of_the_data_beside_it():
    dice = np.random.default_rng(0)
    scores = dice.normal(size=(200, 256))
    scores[0, 40:] = -1e4

    def rounded():
        return scores * (1 + dice.normal(size=scores.shape) * 2**-11)

    trials = Trials(rounded=[rounded() for _ in range(3)], final=True)
    expected = Expectation(scores, COARSE_FLOOR, lambda: iter([trials]))
    answer = rounded()
    assert isinstance(judge_values(answer, expected), Right)
    answer[0, 3] += 0.5
    assert judge_values(answer, expected).violation.region.element == [0, 3]
