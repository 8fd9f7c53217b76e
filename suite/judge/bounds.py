"""How far a right float output may be from the reference. docs/judge.md gives the reasons."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from suite.records.result import EXACT_DB, Check, Region, Violation

Array = NDArray[np.float64]

# The error, relative to the output's RMS, that any right implementation is allowed: 80 dB and 40 dB.
FLOAT32_FLOOR = 1e-4
COARSE_FLOOR = 1e-2
# Wrong answers have measured up to 13 dB, and right simulations of deep networks 14 dB and over.
LOST_SIGNAL_DB = 13.0
# The allowed error, in noises: 10 dB where the noise is from trials, and 6 dB where a simulation shows it.
_NOISES, _SIMULATED_NOISES = 3.2, 2.0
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
    # A simulation that is further off than this has more in it than noise.
    far: float
    element: Array
    # Where rounding can flip a decision (a floor, a comparison, a chosen index), the size of the jump.
    jump: Array
    # A backend that truncates where its simulation rounds may be this far off in every value alike.
    offset: float = 0.0

    def violation(self, actual: Array, target: Array) -> Violation | None:
        """An element is named by its flat index."""
        error = actual - target
        error[(self.jump > 0) & (np.abs(error) <= 1.5 * self.jump + self.element)] = 0.0
        centred = error - np.clip(error.mean(), -self.offset, self.offset) if self.offset else error
        if rms(centred) > self.allowed or rms(error) > self.far:
            if not self.scale:
                return Violation(kind=Check.ZEROS, measured=float(np.abs(actual).max()))
            measured, needed = (decibels(self.scale, each) for each in (rms(actual - target), self.allowed))
            return Violation(kind=Check.SQNR, measured=measured, bound=needed)
        worst = int(np.argmax(np.abs(error) - self.element))
        if (off := float(abs(error[worst]))) > self.element[worst]:
            limit = float(self.element[worst] + 1.5 * self.jump[worst])
            return Violation(kind=Check.ELEMENT, region=Region(element=[worst]), measured=off, bound=limit)
        if np.count_nonzero(target) >= _GAIN_ELEMENTS and self.scale:
            unit = target / self.scale
            gain = float(np.dot(error / self.scale, unit) / np.dot(unit, unit))
            if abs(gain) > (limit := max(_GAIN, self.noise / self.scale)):
                return Violation(kind=Check.GAIN, measured=1 + gain, bound=limit)
        return None


def step_noise(reference: Array, bits: int | None) -> float:
    """Of one rounding to the output's own range. `bits` is None for a float precision."""
    span = max(reference.max(), 0.0) - min(reference.min(), 0.0)
    return float(span / (2**bits - 1) / np.sqrt(12)) if bits else 0.0


def quantization_step(quantized: Array, noise_of_one_step: float) -> float:
    """Return the distance between two neighbouring values of a quantized output.

    An op that shares its input's range has a wider step than its own range would give.
    """
    gaps = np.diff(np.unique(quantized))
    return float(max(np.sqrt(12) * noise_of_one_step, gaps.min() if gaps.size else 0.0))


def allowed_error(scale: float, noise: float, floor: float, noises: float = _NOISES) -> float:
    """Return the RMS error that a right output may have: fewer noises, as the noise nears the signal."""
    return max(floor * scale, min(noises * noise, 1.6 * noise + 0.03 * scale))


def bound_for(
    reference: Array, samples: Sequence[Array], floor: float, bits: int | None, noisy: int, simulated: bool
) -> Bound:
    """`samples` are answers that the precision alone explains, of which the first `noisy` set the noise.

    With `simulated`, the first is the quantizer's simulation.
    """
    scale = rms(reference)
    reach = _ELEMENT_SPREAD * scale + _ELEMENT_SHARE * np.abs(reference)
    envelope = np.zeros_like(reference)
    noise = of_one_step = step_noise(reference, bits)
    if samples:
        deviations = np.abs(np.stack(samples) - reference)
        envelope = deviations.max(axis=0)
        # A few flipped decisions must not widen the bound of every other element.
        cutoff = np.maximum(10 * np.quantile(deviations, 0.9), floor * reach)
        levels = [rms(np.where(each <= cutoff, each, 0.0)) for each in deviations[:noisy]]
        noise = max(noise, levels[0] * simulated, rms(np.sort(levels)[len(levels) // 2 :]))

    far = allowed_error(scale, noise, floor)
    allowed, step = far, 0.0
    if bits and reference.size >= _GAIN_ELEMENTS:
        # A backend's own requantizing is up to one step off, however exact the simulation is.
        step = quantization_step(samples[0] if simulated else np.empty(0), of_one_step)
        allowed = min(allowed, max(allowed_error(scale, noise, floor, _SIMULATED_NOISES), step))
    element = far * (reach / scale if scale else np.full_like(reference, _ELEMENT_SPREAD))
    jump = np.where(envelope > element / 2, envelope, 0.0)
    return Bound(scale, noise, allowed, far, element, jump, step)
