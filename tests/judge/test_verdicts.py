"""The judge on a model and an answer that the test gives, with no backend."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from suite import ErrorModel
from suite.pair.evidence import Evidence
from suite.records.result import Stage
from suite.sources.torch_subject import TorchSubject
from tests.judge.builders import Fn, evidence_for, fp16, int8, randn, status

X = randn(16, 32)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.floats(-3, 3), st.integers(0, 99))
def test_the_verdict_does_not_depend_on_the_scale(exponent, seed):
    x = randn(8, 16, seed=seed) * 10**exponent
    assert status(torch.neg, (x,), fp16(-x)) == "pass"
    assert status(torch.neg, (x,), fp16(-x) * 1.02) == "mismatch"


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ([X.reshape(32, 16)], "shape"),
        ([X[None]], "shape"),
        ([X.half()], "dtype"),
        ([X, X], "count"),
        ([X.where(X < 2, torch.inf)], "nonfinite"),
        ([X.flip(0)], "values"),
    ],
)
def test_a_mismatch_names_its_kind(answer, problem):
    verdict = evidence_for(torch.clone, (X,)).judge([answer])
    assert (verdict.status, verdict.stage, verdict.outputs[0].problem) == ("mismatch", "run", problem)


def test_a_mismatch_names_the_path_to_its_output():
    verdict = evidence_for(lambda x: {"a": x + 1, "b": [x * 2]}, (X,)).judge([[X + 1, X]])
    assert verdict.message.startswith("output['b'][0]: ")


@pytest.mark.parametrize("precision", ["fp16", "8a8w"])
def test_one_wrong_row_does_not_hide_in_a_good_sqnr(precision):
    x = randn(40_000, 8)
    evidence = evidence_for(torch.neg, (x,), precision)
    evidence.add_simulation(
        lambda calls: [[-int8(values)] for (values,) in calls], quantized=precision == "8a8w"
    )
    verdict = evidence.judge([[(-x).index_fill(0, torch.tensor(123), 0.0)]])
    assert verdict.outputs[0].sqnr_db > 40
    assert verdict.status == "mismatch" and "element [123, " in verdict.message


def test_integers_that_flip_as_often_as_in_the_simulation_are_no_mismatch():
    x = torch.arange(100)
    evidence = evidence_for(torch.neg, (x,), "8a8w")
    evidence.add_simulation(lambda calls: [[-values + (values < 5)] for (values,) in calls], quantized=True)
    assert evidence.judge([[-x + (x > 93)]]).status == "inconclusive"
    assert evidence.judge([[-x + (x > 50)]]).status == "mismatch"


def test_fp32_is_held_to_more_than_fp16():
    assert status(torch.sin, (X,), fp16(X.sin()), precision="fp32") == "mismatch"
    assert status(torch.sin, (X,), X.double().sin().float(), precision="fp32") == "pass"


def test_infinities_must_be_in_place_and_of_the_right_sign():
    masked = lambda x: x.masked_fill(x > 1, -torch.inf)  # noqa: E731
    assert status(masked, (X,), masked(X)) == "pass"
    assert status(masked, (X,), X.masked_fill(X > 1, torch.inf)) == "mismatch"
    assert status(masked, (X,), X.masked_fill(X > 1, torch.nan)) == "mismatch"


def test_a_large_fill_value_does_not_hide_the_data():
    masked = lambda x: x.masked_fill(x > 0, -1e4)  # noqa: E731
    assert status(masked, (X,), fp16(masked(X))) == "pass"
    assert status(masked, (X,), torch.where(X > 0, -1e4, 0.0)) == "mismatch"


@pytest.mark.parametrize(
    ("function", "answer"),
    [
        (lambda x: x * 1e-9, torch.zeros_like(X)),
        (lambda x: x * 1e-9, X * 1e-9 * 1.5),
        (lambda x: x * 1e6, fp16(X * 1e6)),
        (lambda x: (x + 3e4) - 3e4, torch.zeros_like(X)),
        (lambda x: x * 0.01 + 100, fp16(X * 0.01 + 100)),
        (lambda x: x + torch.rand_like(x) * 10, X + 5),
    ],
    ids=["underflow", "underflow_unflushed", "overflow", "cancellation", "shuffle_passes", "random"],
)
def test_a_check_that_could_not_fail_is_inconclusive(function, answer):
    assert status(function, (X,), answer) == "inconclusive"


def test_a_failure_outranks_a_doubt():
    assert status(lambda x: (x * 1e-9, x + 1), (X,), X * 0, X) == "mismatch"


@pytest.mark.parametrize("function", [torch.zeros_like, torch.ones_like, lambda x: x[:0], lambda x: x == x])
def test_an_exactly_matching_constant_or_empty_output_is_right(function):
    assert status(function, (X,), function(X)) == "pass"


def test_an_all_zero_reference_still_catches_a_wrong_answer():
    verdict = evidence_for(torch.zeros_like, (X,)).judge([[torch.full_like(X, 14)]])
    assert (verdict.status, verdict.message) == ("mismatch", "output: holds values up to 14, expected zeros")


def test_integers_are_exact():
    x = torch.arange(5000, 5100)
    assert status(torch.neg, (x,), -x) == "pass"
    assert status(torch.neg, (x,), -x + (x == 5050)) == "mismatch"


def test_either_index_of_a_tie_is_right_and_no_other():
    x = randn(8, 6).clamp(max=2)
    x[0, 1] = x[0, 4] = 3.0
    best = x.argmax(1)
    other_tied, plainly_wrong = best.clone(), best.clone()
    other_tied[0], plainly_wrong[3] = 4, (best[3] + 1) % 6
    assert status(lambda x: x.argmax(1), (x,), other_tied) == "pass"
    assert status(lambda x: x.argmax(1), (x,), plainly_wrong) == "mismatch"


@pytest.mark.parametrize("function", [torch.floor, lambda x: x >= 3, lambda x: x.int()])
def test_rounding_may_flip_a_close_decision_and_no_other(function):
    x = torch.cat([torch.tensor([2.9999, 2.9]), randn(60) * 3])
    assert not torch.equal(function(fp16(x)), function(x))
    assert status(function, (x,), function(fp16(x))) == "pass"
    assert status(function, (x,), function(torch.cat([torch.tensor([3.0, 3.0]), x[2:]]))) == "mismatch"


def test_a_value_that_fp16_holds_has_one_right_answer():
    x = torch.tensor([0.5, 1.5, 2.5, -0.5, -2.5, 3.25, 7.0])
    half_away_from_zero = (x.abs() + 0.5).floor() * x.sign()
    assert status(torch.round, (x,), half_away_from_zero) == "mismatch"


def test_only_a_tanh_after_a_product_may_be_coarse():
    x, weight = X / 8, torch.eye(32)
    assert status(torch.tanh, (x,), 0.97 * x.tanh()) == "mismatch"
    for gain, expected in ((0.97, "pass"), (0.9, "mismatch")):
        assert status(lambda x: (x @ weight).tanh(), (x,), gain * x.tanh()) == expected


def test_htps_tables_excuse_no_other_backend():
    x, weight = X / 8, torch.eye(32)
    subject = TorchSubject(Fn(lambda x: (x @ weight).tanh()), (x,))
    evidence = Evidence(subject, subject.reference(keeps_state=True), "fp16", ErrorModel())
    assert evidence.judge([[0.97 * x.tanh()]]).status == "mismatch"


def test_equal_values_stay_equal():
    y = torch.where(X > 0, X, X + 1)
    assert status(torch.ge, (X, y), y < X) == "mismatch"


def quantized(simulate, answer, prepared=None):
    evidence = evidence_for(torch.tanh, (X,), "8a8w")
    evidence.add_rung("prepared graph", Stage.QUANTIZE, [[X.tanh() if prepared is None else prepared]])
    evidence.add_simulation(lambda calls: [[simulate(x)] for (x,) in calls], quantized=simulate is not None)
    return evidence.judge([[answer]])


def test_a_quantized_backend_is_held_to_its_simulation():
    simulate = lambda x: int8(int8(x).tanh())  # noqa: E731
    assert quantized(simulate, simulate(X)).status == "pass"
    assert quantized(simulate, X.tanh()).status == "pass"
    assert quantized(simulate, X.clamp(-1, 1)).status == "mismatch"


def test_a_faulty_quantizer_does_not_widen_its_own_bound():
    wrong = X.clamp(-1, 1)
    verdict = quantized(lambda x: int8(x.clamp(-1, 1)), int8(wrong), prepared=wrong)
    assert (verdict.status, verdict.stage) == ("mismatch", "quantize")


def test_a_simulation_that_clips_a_few_values_supports_no_pass():
    clipping = lambda x: int8(x.tanh()).where(x < 2, 0.5)  # noqa: E731
    verdict = quantized(clipping, clipping(X))
    assert verdict.outputs[0].simulation_db > 13
    assert verdict.status == "inconclusive" and "far off" in verdict.message


def test_a_simulation_that_lost_the_signal_supports_no_pass():
    assert quantized(torch.zeros_like, torch.zeros_like(X)).status == "inconclusive"
    assert quantized(torch.zeros_like, X.tanh()).status == "inconclusive"


def test_a_quantized_flow_that_quantized_nothing_is_a_skip_unless_wrong():
    assert quantized(None, X.tanh()).status == "skip"
    assert quantized(None, -X.tanh()).status == "mismatch"


class Counter(torch.nn.Module):
    def __init__(self, reads):
        super().__init__()
        self.register_buffer("total", torch.zeros_like(X))
        self.reads = reads

    def forward(self, x):
        self.total += x
        return x + self.total if self.reads else -x


@pytest.mark.parametrize(
    ("reads", "first", "second", "expected"),
    [(True, 2, 3, "pass"), (True, 2, 2, "mismatch"), (False, -1, -1, "inconclusive")],
)
def test_a_buffer_inside_the_backend_is_judged_by_a_later_call(reads, first, second, expected):
    subject = TorchSubject(Counter(reads), (X,))
    evidence = Evidence(subject, subject.reference(keeps_state=True), "fp16", ErrorModel())
    assert evidence.judge([[first * X, None], [second * X, None]]).status == expected


def test_the_first_rung_that_departs_takes_the_blame():
    evidence = evidence_for(torch.tanh, (X,))
    evidence.add_rung("exported graph", Stage.EXPORT, [[X.sin()]])
    assert evidence.judge([[X.cos()]]).stage == "export"
