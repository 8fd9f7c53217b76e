"""Turns the compiler's estimates of a model's partitions into milliseconds on one SoC. Imports no torch.

The coefficients in latency_fits.json were fitted to times that Qualcomm measured on real devices.
`python -m benchmarks.latency` makes them again, and docs/reference/estimates.md gives the method.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from suite.records.codec import decode
from suite.records.cost import Cost
from suite.records.precision import Precision

FITS_FILE = Path(__file__).with_name("latency_fits.json")
# A precision that nobody has measured borrows the fit of the one with the same bits of activations.
_MEASURED_PRECISIONS = {None: "fp16", 8: "8a8w", 16: "16a8w"}
# Nothing shows how wrong a borrowed fit is, so its range is made this many times as wide at each end.
_WIDENING_OF_A_BORROWED_FIT = 1.5
# None of the measured models has one of these QNN ops.
_UNMEASURED_OPS = ("MatMul", "Softmax", "Gather", "Lstm", "Gru")


@dataclass(frozen=True, kw_only=True)
class LatencyFit:
    """A formula for the latency of one precision on one SoC, and the range of its errors."""

    # The milliseconds that each unit of one of `quantities` adds.
    milliseconds_per: Mapping[str, float]
    # The range runs from the formula's value divided by this factor, to that value multiplied by it.
    range_factor: float
    # The device that was measured, how many models were, and the cycles of the largest of those.
    device: str
    models: int
    most_cycles: int


@dataclass(frozen=True, kw_only=True)
class LatencyFits:
    """The content of latency_fits.json."""

    credit: str
    # The release of QAIRT whose estimates were fitted, as major.minor.
    qairt: str
    # The fit of each SoC, and then of each precision.
    fits: Mapping[str, Mapping[str, LatencyFit]]


@cache
def shipped_fits() -> LatencyFits:
    return decode(LatencyFits, json.loads(FITS_FILE.read_text(encoding="utf-8")))


def quantities(cost: Cost, partitions: int) -> dict[str, float]:
    """Return the figures of an estimated model that a fit charges for. Each partition is one call."""
    return {"calls": partitions, "million_cycles": (cost.cycles or 0) / 1e6}


def milliseconds(milliseconds_per: Mapping[str, float], amounts: Mapping[str, float]) -> float:
    """Apply a fit's formula to a model's `quantities`."""
    return sum(rate * amounts[name] for name, rate in milliseconds_per.items())


def with_latency(
    cost: Cost, partitions: int, soc: str, precision: Precision, qairt: str | None, *, is_mixed: bool = False
) -> Cost:
    """Add the latency on `soc` to an estimate that has its cycles, or else the reason why there is none.

    `precision` is that of most of the model, and `is_mixed` says that much of it has another.
    """
    shipped = shipped_fits()
    measured_precision = _MEASURED_PRECISIONS.get(precision.activation_bits, "")
    fit = shipped.fits.get(soc, {}).get(measured_precision)
    if fit is None:
        measured_socs = [name for name, fits in shipped.fits.items() if measured_precision in fits]
        reason = f"no times are published for {precision} on {soc}, so there are cycles but no milliseconds"
        if measured_socs:
            reason += f". These have them: --soc {','.join(measured_socs)}"
        return replace(cost, why_missing=reason)

    notes = [*cost.notes, *_doubts(cost, fit)]
    if qairt and not qairt.startswith(f"{shipped.qairt}."):
        notes.append(
            f"the milliseconds were fitted to the cycles of QAIRT {shipped.qairt}, and this is {qairt}"
        )
    range_factor = fit.range_factor
    if is_mixed:
        range_factor *= _WIDENING_OF_A_BORROWED_FIT
        notes.append(
            f"the model mixes precisions, and the fit for {measured_precision} was used for all of it"
        )
    elif precision.name != measured_precision:
        range_factor *= _WIDENING_OF_A_BORROWED_FIT
        notes.append(f"no times are published for {precision}, so the fit for {measured_precision} was used")
    latency_ms = milliseconds(fit.milliseconds_per, quantities(cost, partitions))
    return replace(
        cost,
        latency_ms=round(latency_ms, 4),
        low_ms=round(latency_ms / range_factor, 4),
        high_ms=round(latency_ms * range_factor, 4),
        notes=notes,
    )


def _doubts(cost: Cost, fit: LatencyFit) -> list[str]:
    """Say how this model differs from those that were measured, since the range holds only for their kind."""
    if unmeasured_ops := [op for op in _UNMEASURED_OPS if op in cost.qnn_ops]:
        return [
            f"only CNNs were measured, and none with {' or '.join(unmeasured_ops)}, so the true time may lie "
            "outside the range"
        ]
    if (cost.cycles or 0) > 2 * fit.most_cycles:
        return [
            "this model is far larger than any that was measured, so the true time may lie outside the range"
        ]
    return []
