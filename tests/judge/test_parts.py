"""Each part of an output is judged at its own scale."""

import time

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from suite import ErrorModel
from suite.judge.part_errors import Parts
from suite.pair.evidence import Evidence
from suite.records.result import Check
from suite.sources.torch_subject import TorchSubject
from tests.judge.builders import Fn, evidence_for, fp16, int8, randn, status

BOXES, SCORES = randn(2, 4, 50), randn(2, 20, 50, seed=1) * 2 - 4


def detect(boxes, scores):
    return torch.cat([boxes.sigmoid() * 640, scores.sigmoid()], 1)


def violation(function, inputs, answer):
    assert status(function, inputs, fp16(function(*inputs))) == "pass"
    verdict = evidence_for(function, inputs).judge([[fp16(answer)]])
    assert verdict.status == "mismatch", verdict.message
    return verdict.outputs[0].violation


def shuffled(tensor):
    order = torch.randperm(tensor.numel(), generator=torch.Generator().manual_seed(0))
    return tensor.flatten()[order].view_as(tensor)


SPOILED = {"zeroed": lambda s: s - 100, "shuffled": shuffled, "one class on": lambda s: s.roll(1, 1)}


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("spoil", SPOILED)
def test_scores_beside_boxes_on_any_axis(spoil, axis):
    def model(boxes, scores):
        return detect(boxes, scores).movedim(1, axis)

    region = violation(model, (BOXES, SCORES), model(BOXES, SPOILED[spoil](SCORES))).region
    assert (region.axis, region.ranges) == (axis, [[4, 24]])


@pytest.mark.parametrize("spoil", SPOILED)
def test_scores_scattered_among_boxes(spoil):
    def model(boxes, scores):
        return shuffled(detect(boxes, scores))

    region = violation(model, (BOXES, SCORES), model(BOXES, SPOILED[spoil](SCORES))).region
    assert region.axis is None and region.most <= 1


def test_a_quiet_channel_of_a_product():
    x, weight = randn(32, 64), randn(64, 128, seed=1)
    weight[:, 7] *= 0.01
    region = violation(lambda x: x @ weight, (x,), (x @ weight).index_fill(1, torch.tensor(7), 0)).region
    assert (region.axis, region.ranges) == (1, [[7, 8]])


def test_everything_lost_but_one_outlier():
    x = randn(256)
    x[9] = 2e4
    assert violation(torch.neg, (x,), -x * (x > 100)).region.ranges == [[0, 9], [10, 256]]


def test_wrong_scores_under_an_added_mask():
    x, mask = randn(32, 32) * 3, torch.full((32, 32), -1e4).triu(1)
    assert violation(lambda x: x + mask, (x,), x.T + mask).measured < 3


def test_the_small_values_of_exp_negated():
    x = (randn(32, 32) * 3).clamp(max=10)
    assert violation(torch.exp, (x,), x.exp() * (x + 3).sign()).region.most <= 0.25


@pytest.mark.parametrize(
    "offset", [60.0, torch.tensor([0.0, 60.0, 0.0, 0.0]), torch.tensor([60.0, -60.0] * 2)]
)
def test_the_variation_halved_round_an_offset(offset):
    x = randn(256, 4)
    fault = violation(
        lambda x: x + offset, (x,), x * torch.where(torch.as_tensor(offset) != 0, 0.5, 1.0) + offset
    )
    assert fault.kind in (Check.VARIATION, Check.SQNR) and (
        fault.kind is Check.SQNR or 0.45 < fault.measured < 0.55
    )


def images():
    y, x = torch.meshgrid(torch.linspace(0, 1, 128), torch.linspace(0, 1, 128), indexing="ij")
    blobs = F.interpolate(randn(1, 1, 3, 3), 128, mode="bicubic")[0, 0] / 4 + 0.5
    return {"waves": (3 * x).sin() * (2 * y).cos() + 1, "blobs": blobs, "ramp": (x + y) / 2}


def enlarge(image, **how):
    return F.interpolate(image, 256, **({"mode": "bilinear"} | how))


MISREAD = {
    "shifted": lambda image: F.pad(enlarge(image)[..., 1:], (0, 1, 0, 0), mode="replicate"),
    "align_corners": lambda image: enlarge(image, align_corners=True),
    "nearest": lambda image: enlarge(image, mode="nearest"),
}


@pytest.mark.parametrize("misread", MISREAD)
@pytest.mark.parametrize("name", ["waves", "blobs", "ramp"])
def test_a_smooth_image_read_in_the_wrong_place(name, misread):
    image = images()[name][None, None]
    fault = violation(enlarge, (image,), MISREAD[misread](image))
    assert fault.kind is Check.SHIFT and fault.region.axis in (2, 3)


def simulated(function, inputs, answer=None, simulate=None):
    simulate = simulate or (lambda *xs: int8(function(*xs)))
    evidence = evidence_for(function, inputs, "8a8w")
    evidence.add_simulation(lambda calls: [[simulate(*call)] for call in calls], quantized=True)
    return evidence.judge([[simulate(*inputs) if answer is None else answer]])


@pytest.mark.parametrize("rows", [1, 16])
def test_a_dropped_bias_is_wrong_in_8_bits(rows):
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(512, 64).requires_grad_(requires_grad=False), randn(rows, 512, seed=1)

    def simulate(x, bias=linear.bias):
        return int8(F.linear(int8(x), int8(linear.weight), bias))

    assert simulated(linear, (x,), simulate=simulate).status == "pass"
    assert simulated(linear, (x,), simulate(x, None), simulate).status == "mismatch"


def test_a_part_that_quantization_wipes_out_is_inconclusive_and_named():
    verdict = simulated(detect, (BOXES, SCORES))
    assert (verdict.status, verdict.message) == (
        "inconclusive",
        "output: quantization wipes out axis 1 at 4:24",
    )
    assert simulated(lambda *xs: shuffled(detect(*xs)), (BOXES, SCORES)).status == "inconclusive"


@pytest.mark.parametrize(
    "function",
    [lambda x: x * torch.tensor([1.0, 1e-3, 1.0, 1.0] + [1.0] * 60), lambda x: (4 * x).softmax(-1)],
)
def test_a_quiet_channel_or_a_softmaxs_tail_gets_a_warning(function):
    verdict = simulated(function, (randn(16, 64),))
    assert verdict.status == "pass" and "wipes out" in verdict.warnings[-1]


def test_an_output_that_mostly_overflows_is_still_judged():
    x = randn(16, 32)

    def model(x):
        return (x + 12).exp()

    right = fp16(model(x))
    assert status(model, (x,), right) == status(model, (x,), right.clamp(max=65504)) == "inconclusive"
    for wrong in (right * torch.nan, -right, right.where(right.isinf(), 0)):
        assert status(model, (x,), wrong) == "mismatch"
    assert status(lambda x: model(x + 10), (x,), right * torch.nan) == "mismatch"


def test_a_warning_quotes_the_worst_call():
    x = randn(64)
    subject = TorchSubject(Fn(torch.neg), (x,))
    subject.calls = [[x * 0.06], [x * 0.04], [x]]
    evidence = Evidence(subject, subject.reference(keeps_state=True), "8a8w", ErrorModel())

    def simulate(calls):
        return [[-(values / 0.02).round() * 0.02] for (values,) in calls]

    evidence.add_simulation(simulate, quantized=True)
    assert evidence.judge(simulate(subject.calls)).warnings[0].startswith("call 2, output is checked to")


def test_trials_that_run_out_of_time_leave_a_mismatch_one():
    calls = []

    def slow_after_the_reference(x):
        time.sleep(3600 * len(calls))
        calls.append(x)
        return -x

    verdict = evidence_for(slow_after_the_reference, (randn(64),), trial_seconds=0.1).judge([[randn(64)]])
    assert verdict.status == "mismatch" and "ran out of time" in verdict.warnings[0]


def cache_violation(spoil):
    """Judge a cache whose last slot was computed, and whose one tiny new value was lucky in all 3 trials."""
    dice = np.random.default_rng(0)
    cache = dice.normal(size=(60, 768))
    cache[-1, np.abs(cache[-1]) < 0.004] = 1.0
    cache[-1, 0] = 0.0005

    def rounding_error(error_of_the_tiny_value):
        error = cache * dice.normal(size=cache.shape) * 2**-11
        error[-1] = dice.normal(size=768) * 0.005
        error[-1, 0] = error_of_the_tiny_value
        return error

    parts = Parts(
        judged=np.ones(cache.shape, bool),
        reference=cache,
        deviations=[rounding_error(0.0006) for _ in range(3)],
        step_noise=0.0,
        least_noise=0.0,
        simulated=False,
        final=True,
        jittered_count=0,
    )
    return parts.violation(spoil(cache + rounding_error(0.008)) - cache)


def test_one_computed_value_among_tiny_copied_ones_may_be_as_far_off_as_its_neighbours():
    assert cache_violation(lambda cache: cache) is None


@pytest.mark.parametrize(
    "spoil",
    [
        lambda cache: np.where(np.abs(cache) < 0.01, 0.0, cache),
        lambda cache: np.concatenate([cache[:-1], 0.8 * cache[-1:]]),
        lambda cache: np.concatenate([cache[:-1], cache[-2:-1]]),
    ],
    ids=["small values flushed", "new slot scaled", "new slot stale"],
)
def test_a_fault_in_such_a_cache_is_still_caught(spoil):
    assert cache_violation(spoil).kind is Check.SQNR


def logits_violation(dice, *, classes=1000, fault=0.0):
    """Judge one call of an 8-bit classifier whose noise is 1, and whose first logit may be off by `fault`."""
    reference = dice.normal(size=(1, classes)) * 10
    reference[0, 0] = 10.0
    error, *jittered = dice.normal(size=(18, 1, classes))
    if fault:
        error[0, 0] = fault
    parts = Parts(
        judged=np.ones(reference.shape, bool),
        reference=reference,
        # Rounding to fp16 leaves next to no error, beside that of the runs on moved inputs.
        deviations=[*np.zeros_like(jittered), *jittered],
        step_noise=0.1,
        least_noise=0.0,
        simulated=False,
        final=True,
        jittered_count=len(jittered),
    )
    return parts.violation(error)


def test_none_of_a_thousand_noisy_logits_fails_by_chance():
    dice = np.random.default_rng(0)
    assert not any(logits_violation(dice) for _ in range(300))


@pytest.mark.parametrize(("classes", "fault"), [(1000, 6.0), (1000, -6.0), (100, 6.0)])
def test_one_wrong_logit_among_noisy_ones_is_named(classes, fault):
    region = logits_violation(np.random.default_rng(0), classes=classes, fault=fault).region
    assert (region.axis, region.ranges) == (1, [[0, 1]])
