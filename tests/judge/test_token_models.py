"""Quantized models that take tokens, whose inputs cannot be moved to sample their noise."""

import pytest
import torch

from suite.flows.htp import ERROR_MODEL
from suite.pair.evidence import Evidence
from suite.sources.torch_subject import TorchSubject
from tests.judge.builders import Fn, randn

NOISE = 0.013
NEAR_ZERO, SMALL = 10, 11
TABLE = randn(1, 128)
TABLE[0, NEAR_ZERO], TABLE[0, SMALL] = -0.03, 0.15
# The simulation happens to be exact at the value near zero, where the backend has an ordinary error.
SIMULATED_ERROR, BACKEND_ERROR = NOISE * randn(1, 128, seed=1), NOISE * randn(1, 128, seed=2)
SIMULATED_ERROR[0, NEAR_ZERO], BACKEND_ERROR[0, NEAR_ZERO] = 0.0, -1.7 * NOISE


def decode(token, cache):
    return TABLE[token] + cache


def status_of_decode(factors, *, takes_tokens=True):
    """Judge a right backend, of which some logits are then multiplied by a factor each."""
    inputs = (torch.tensor([0]), 1e-3 * randn(1, 128, seed=3))
    subject = TorchSubject(Fn(decode), inputs)
    subject.takes_tokens = takes_tokens
    evidence = Evidence(subject, subject.reference(keeps_state=False), "16a8w", ERROR_MODEL)
    evidence.add_simulation(
        lambda calls: [[decode(*call) + SIMULATED_ERROR] for call in calls], quantized=True
    )
    logits = decode(*inputs) + BACKEND_ERROR
    for position, factor in factors.items():
        logits[0, position] *= factor
    return evidence.judge([[logits]]).status


def test_a_lucky_simulation_of_one_logit_is_no_alarm_in_a_decoder():
    assert status_of_decode({}) == "pass"


def test_any_other_model_is_still_held_to_each_values_own_noise():
    assert status_of_decode({}, takes_tokens=False) == "mismatch"


@pytest.mark.parametrize("factor", [0.0, -1.0, 2.0])
def test_one_small_logit_that_is_wrong_is_still_caught_in_a_decoder(factor):
    assert status_of_decode({SMALL: factor}) == "mismatch"


@pytest.mark.parametrize(("factor", "status"), [(1.0, "inconclusive"), (-1.0, "mismatch")])
def test_a_signal_that_is_lost_in_one_call_excuses_no_fault_in_another(factor, status):
    table = torch.tensor([[4.0, -4.0], [-3.0, 3.0]])
    subject = TorchSubject(Fn(lambda token: table[token]), (torch.tensor([0]),))
    subject.calls = [[torch.tensor([token])] for token in range(2)]
    evidence = Evidence(subject, subject.reference(keeps_state=False), "16a8w", ERROR_MODEL)
    lost, kept = -0.6 * table[:1], 0.9 * table[1:]
    evidence.add_simulation(lambda _: [[lost], [kept]], quantized=True)
    assert evidence.judge([[lost], [factor * kept]]).status == status
