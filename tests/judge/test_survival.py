"""A quantized backend must keep each part of an output that its simulation keeps."""

from collections.abc import Callable

import pytest
import torch
from torch import Tensor

from suite.judge import Verdict
from suite.records.result import Check
from tests.judge.builders import evidence_for, randn

Change = Callable[[Tensor], Tensor]

X = randn(7, 200)
FAULTS: dict[str, Change] = {
    "zeroed": torch.zeros_like,
    "constant": lambda part: part.mean().expand_as(part),
    "attenuated": lambda part: 0.6 * part,
    "variation attenuated": lambda part: part.mean() + 0.6 * (part - part.mean()),
}


def quantized(values: Tensor, bits: int) -> Tensor:
    step = (values.max().clamp(min=0) - values.min().clamp(max=0)) / (2**bits - 1)
    return (values / step).round() * step


def verdict_on(model: Change, bits: int, fault: Change = torch.clone, x: Tensor = X) -> Verdict:
    """Judge the simulation's own answer, after the fault. Its weights are as coarse as 8-bit ones."""
    weight_error = 0.008 * randn(*x.shape, seed=1)

    def simulate(given: Tensor) -> Tensor:
        return quantized(model(given + weight_error), bits)

    evidence = evidence_for(model, (x,), f"{bits}a8w")
    evidence.add_simulation(lambda calls: [[simulate(*inputs)] for inputs in calls], quantized=True)
    return evidence.judge([[fault(simulate(x))]])


def in_last_channel(fault: Change, axis: int = 0) -> Change:
    def spoil(output: Tensor) -> Tensor:
        spoiled = output.clone()
        spoiled.select(axis, -1).copy_(fault(output.select(axis, -1)))
        return spoiled

    return spoil


def detector(side: float) -> Change:
    return lambda x: torch.cat([x[:4].sigmoid() * side, (2 * x[4:]).sigmoid()])


def channels_of_sizes(*sizes: float) -> Change:
    return lambda x: x[: len(sizes)] * torch.tensor(sizes)[:, None]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("model", "bits"),
    [
        (detector(40), 8),
        (detector(640), 16),
        (channels_of_sizes(20, 4, 1), 8),
        (channels_of_sizes(999, 30, 1), 16),
    ],
)
def test_a_lost_channel_that_the_simulation_keeps_is_a_mismatch(model, bits, fault, axis):
    def moved(x: Tensor) -> Tensor:
        return model(x).movedim(0, axis)

    right = verdict_on(moved, bits)
    assert (right.status, right.warnings) == ("pass", [])
    assert verdict_on(moved, bits, in_last_channel(FAULTS[fault], axis)).status == "mismatch"


def test_a_lost_channel_is_named():
    verdict = verdict_on(detector(40), 8, in_last_channel(FAULTS["attenuated"]))
    assert verdict.message == f"output: scaled by {verdict.outputs[0].violation.measured:.3f}, in axis 0 at 6"


@pytest.mark.parametrize("rows", [4, 12])
def test_a_lost_channel_of_a_few_values_is_a_mismatch(rows):
    x = randn(7, rows)
    assert verdict_on(detector(20), 8, x=x).status == "pass"
    assert verdict_on(detector(20), 8, in_last_channel(torch.zeros_like), x).status == "mismatch"


@pytest.mark.parametrize(("offset", "bits"), [(20, 8), (60, 8), (-100, 8), (130, 8), (30, 16), (-120, 16)])
def test_a_signal_that_shrinks_round_an_offset_is_a_mismatch(offset, bits):
    assert verdict_on(lambda x: x + offset, bits).status == "pass"
    verdict = verdict_on(lambda x: x + offset, bits, FAULTS["variation attenuated"])
    assert verdict.status == "mismatch"
    if bits == 8 and abs(offset) >= 100:
        violation = verdict.outputs[0].violation
        assert violation.kind is Check.VARIATION and violation.measured == pytest.approx(0.6, abs=0.03)


def test_a_variation_that_the_simulation_loses_is_inconclusive():
    verdict = verdict_on(lambda x: x[:6] + torch.linspace(-130, 130, 6)[:, None], 8)
    assert verdict.status == "inconclusive" and "the variation round the mean" in verdict.message


def test_one_channel_of_three_that_the_simulation_loses_is_inconclusive():
    verdict = verdict_on(channels_of_sizes(300, 300, 1), 8)
    assert (verdict.status, verdict.message) == ("inconclusive", "output: quantization wipes out axis 0 at 2")


def test_a_channel_whose_variation_is_hardly_kept_gets_a_warning():
    verdict = verdict_on(lambda x: torch.cat([x[:6] * 20, x[6:] * 0.4 + 3]), 8)
    assert verdict.status == "pass"
    assert verdict.warnings == [
        "output: quantization leaves too little of the variation round the mean of axis 0 at 6 to check it"
    ]


def test_a_backend_that_truncates_keeps_its_small_channel():
    model = detector(40)
    step = model(X).max() / 255
    assert verdict_on(model, 8, lambda output: output - 0.9 * step).status == "pass"
