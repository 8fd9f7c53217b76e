"""How far a right float output may be from the reference. docs/judge.md gives the reasons."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from suite.result import EXACT_DB

Array = NDArray[np.float64]

# The error, relative to the output's RMS, that any right implementation is allowed: 80 dB and 40 dB.
FLOAT32_FLOOR = 1e-4
HTP_FLOOR = 1e-2
# One element may be off by this many allowed errors, and by this many more in proportion to its size.
_ELEMENT_SPREAD = 6.0
_ELEMENT_SHARE = 3.0
# Noise averages out along the signal, so a wrong gain shows well inside the bound on the whole error.
_GAIN = 0.05
_GAIN_ELEMENTS = 32


def rms(values: Array) -> float:
    peak = float(np.abs(values).max(initial=0.0))
    return peak * float(np.sqrt(np.mean(np.square(values / peak)))) if peak else 0.0


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return EXACT_DB
    if signal == 0:
        return -EXACT_DB
    return float(np.clip(20 * (np.log10(signal) - np.log10(noise)), -EXACT_DB, EXACT_DB))


def same_class(one: Array, other: Array) -> NDArray[np.bool_]:
    """Where both are finite, both NaN, or the same infinity."""
    return (np.isfinite(one) & np.isfinite(other)) | (np.isnan(one) & np.isnan(other)) | (one == other)


@dataclass(frozen=True)
class Bound:
    """For a flat, finite reference."""

    scale: float
    noise: float
    allowed: float
    element: Array
    # Where rounding can flip a decision (a floor, a comparison, a chosen index), the size of the jump.
    jump: Array

    def violation(self, actual: Array, target: Array) -> tuple[str, int | None] | None:
        """What is wrong with `actual`, and at which element if it is one; None if nothing is."""
        error = actual - target
        error[(self.jump > 0) & (np.abs(error) <= 1.5 * self.jump + self.element)] = 0.0
        if rms(error) > self.allowed:
            if not self.scale:
                return f"holds values up to {np.abs(actual).max():.6g}, expected zeros", None
            needed = decibels(self.scale, self.allowed)
            return f"SQNR {decibels(self.scale, rms(actual - target)):.1f} dB, needs {needed:.1f} dB", None
        worst = int(np.argmax(np.abs(error) - self.element))
        if abs(error[worst]) > self.element[worst]:
            return f"is {actual[worst]:.6g}, expected {target[worst]:.6g}", worst
        if np.count_nonzero(target) >= _GAIN_ELEMENTS and self.scale:
            unit = target / self.scale
            gain = float(np.dot(error / self.scale, unit) / np.dot(unit, unit))
            if abs(gain) > max(_GAIN, self.noise / self.scale):
                return f"scaled by {1 + gain:.3f}", None
        return None


def bound_for(reference: Array, samples: Sequence[Array], floor: float, bits: int | None) -> Bound:
    """`samples` are answers that the precision alone explains. `bits` is None for a float precision."""
    scale = rms(reference)
    reach = _ELEMENT_SPREAD * scale + _ELEMENT_SHARE * np.abs(reference)
    envelope = np.zeros_like(reference)
    noise = 0.0
    if samples:
        deviations = np.abs(np.stack(samples) - reference)
        envelope = deviations.max(axis=0)
        # A few flipped decisions must not widen the bound of every other element.
        cutoff = np.maximum(10 * np.quantile(deviations, 0.9), floor * reach)
        levels = sorted(rms(np.where(each <= cutoff, each, 0.0)) for each in deviations)
        noise = rms(np.array(levels[len(levels) // 2 :]))
    if bits:
        step = (max(reference.max(), 0.0) - min(reference.min(), 0.0)) / (2**bits - 1)
        noise = max(noise, step / np.sqrt(12))
    # 10 dB over the noise where that is small, and less as the noise nears the signal.
    allowed = max(floor * scale, min(3.2 * noise, 1.6 * noise + 0.03 * scale))
    element = allowed * reach / scale if scale else np.full_like(reference, _ELEMENT_SPREAD * allowed)
    return Bound(scale, noise, allowed, element, np.where(envelope > element / 2, envelope, 0.0))
