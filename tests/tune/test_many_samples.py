"""How `tune` judges a simulation when a bar counts the answers of many samples."""

import numpy as np
import pytest
import torch

from suite.judge import Tensor
from suite.judge.accuracy import accuracy
from suite.pair.headroom import headroom_db
from suite.records.answers import has_many_samples
from suite.records.recipe import Recipe
from suite.records.result import Output, Status
from suite.tune.accuracy import AccuracyGoal
from suite.tune.scores import Score
from suite.tune.typical import typical_sample
from tests.report.builders import result

BAR = {"top1": 0.98}


def headroom_of(scores, exact):
    """Return the headroom of a classifier that has a call for each row of scores."""
    outputs, floats = (
        [[Tensor(row.astype(np.float32), "float32")] for row in rows] for rows in (scores, exact)
    )
    return headroom_db(outputs, floats, BAR, lambda calls: accuracy(["y"], calls, floats, None)[0].backend)


def two_classes(samples, seed, miss_rate):
    """Return noisy and exact scores. The noise changes this share of the answers in the long run."""
    dice = np.random.default_rng(seed)
    exact = np.stack([dice.uniform(0, 10, samples), np.zeros(samples)], axis=1)
    # The lead is even from 0 to 10, so an error of e against the answer changes a share e / 10 of them.
    deviation = miss_rate * 10 * np.sqrt(2 * np.pi)
    return exact + [0, 1] * dice.normal(0, deviation, (samples, 1)), exact


@pytest.mark.parametrize(("miss_rate", "true_db"), [(0.005, 12), (0.02, 0), (0.08, -12)])
def test_the_headroom_is_that_of_new_samples(miss_rate, true_db):
    estimates = [headroom_of(*two_classes(100, seed, miss_rate)) for seed in range(20)]
    assert np.mean(estimates) == pytest.approx(true_db, abs=1.5)
    assert np.std(estimates) < 3


def test_clipped_scores_of_sure_answers_cost_little_headroom():
    scores, exact = two_classes(100, 0, 0.005)
    clipped = scores.clip(max=8)
    assert (clipped != scores).sum() > 15
    assert headroom_of(clipped, exact) == pytest.approx(headroom_of(scores, exact), abs=3)


@pytest.mark.parametrize("samples", [50, 100])
@pytest.mark.parametrize("wrong_score", [15.0, 1000.0, np.inf, np.nan])
def test_a_few_samples_that_are_far_off_leave_no_headroom(samples, wrong_score):
    scores, exact = two_classes(samples, 0, 0.001)
    scores[:5, 1] = wrong_score
    assert headroom_of(scores, exact) < 0


def test_one_sample_that_is_far_off_takes_half_of_what_the_bar_allows():
    scores, exact = two_classes(100, 0, 0.005)
    with_one_wrong = scores.copy()
    with_one_wrong[0, 1] = 15.0
    assert headroom_of(with_one_wrong, exact) == pytest.approx(headroom_of(scores, exact) - 6, abs=1)


def test_exact_outputs_have_all_the_headroom():
    _, exact = two_classes(100, 0, 0.0)
    assert headroom_of(exact, exact) == 18


@pytest.mark.parametrize(
    ("samples", "bars", "expected"),
    [
        (50, {"agreement": 0.98}, True),
        (49, {"agreement": 0.9}, False),
        (99, {"agreement": 0.9, "top1": 0.99}, False),
        (1000, {"top1": 1.0}, False),
        (1000, {"sqnr": 20.0}, False),
    ],
)
def test_samples_are_many_only_if_each_bar_allows_a_miss(samples, bars, expected):
    assert has_many_samples(samples, bars) is expected


def simulation(levels_by_call, **fields):
    outputs = [Output(name="y", sqnr_db=level) for levels in levels_by_call for level in levels]
    usual = {"calls": len(levels_by_call), "outputs": outputs, "require": BAR, "headroom_db": 0}
    return result(**usual | fields)


def test_one_bad_sample_does_not_stand_for_the_others():
    typical = typical_sample(simulation([[20.0]] + [[40.0]] * 99))
    assert typical.call > 0
    assert typical.level_db == pytest.approx(39.25, abs=0.01)


def test_a_few_samples_with_most_of_the_error_stand_for_all():
    typical = typical_sample(simulation([[60.0, None]] * 95 + [[60.0, 0.0]] * 5))
    assert typical.call >= 95
    assert typical.level_db == pytest.approx(25.9, abs=0.1)


@pytest.mark.parametrize(
    "fields", [{"require": BAR | {"sqnr": 20.0}}, {"headroom_db": None}, {"calls": 10}, {"outputs": []}]
)
def test_the_worst_sample_still_counts_for_another_bar_and_on_the_backend_and_with_few_samples(fields):
    assert typical_sample(simulation([[40.0]] * 100, **fields)) is None


def test_a_miss_by_bad_luck_is_met_with_a_small_step():
    unlucky = Score(status=Status.MISMATCH, level_db=38.0, headroom_db=5, answers_lacking=0.01)
    assert AccuracyGoal(least_headroom_db=3).shortfall_db(unlucky) == 3


def test_a_lucky_count_does_not_outweigh_a_smaller_error():
    lucky = Score(status=Status.PASS, level_db=31.5, headroom_db=-4, is_typical=True)
    better = Score(status=Status.MISMATCH, level_db=33.7, headroom_db=-3, is_typical=True)
    assert better.gains_on(lucky, 1.0)
    assert not lucky.gains_on(better, 1.0)


class ResidualClassifier(torch.nn.Module):
    """A few channels of its branch are far below zero, which costs the others most of their 8 bits."""

    def __init__(self):
        super().__init__()
        self.branch, self.head = torch.nn.Linear(32, 32), torch.nn.Linear(32, 4, bias=False)
        self.branch.bias.data[:2] = -100.0

    def forward(self, x):
        return self.head((self.branch(x) + x).relu())


@pytest.mark.full
def test_a_classifier_is_tuned_on_many_samples_with_no_more_bits(lowercheck, tmp_path):
    torch.manual_seed(0)
    model, samples = ResidualClassifier().eval(), torch.randn(400, 1, 32)
    torch.onnx.export(model, (samples[0],), tmp_path / "net.onnx", input_names=["x"], verbose=False)
    np.savez(tmp_path / "in.npz", x=samples.numpy())

    pair = ["net.onnx", "--flow", "ort_qnn_8a8w", "--inputs", "in.npz", "--require", "top1=0.95"]
    done = lowercheck("tune", *pair, "--out", "tuned")
    assert done.returncode == 0 and "Verified: pass" in done.stdout, done.stdout + done.stderr
    assert "typical sqnr" in done.stderr
    recipe = Recipe.load(str(tmp_path / "tuned/recipe.toml"))
    assert "trim_unused_ranges" in [entry.name for entry in recipe.rewrites]
    assert not recipe.layers
