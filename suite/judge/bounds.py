"""Sets how far a right float output may be from the reference, as a whole and value by value.

An output's *scale* is the RMS of its reference, and its *noise* is the RMS error that the precision explains.
Every bound is made of those two, so no verdict depends on the units of an output.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from suite.records.result import EXACT_DB, Check, Region, Violation

Array = NDArray[np.float64]

FP16_MAX = 65504.0
# The error that any right implementation is allowed, as a share of the scale: 80 dB in fp32, and 40 dB in
# fewer bits. Small right cases give 49 dB or more on HTP in fp16.
FLOAT32_FLOOR = 1e-4
COARSE_FLOOR = 1e-2
# Wrong answers have measured up to 13 dB, and right simulations of deep networks 14 dB and over.
LOST_SIGNAL_DB = 13.0

# The allowed error is 10 dB over a noise that trials show.
_NOISES = 3.2
# It is only 6 dB over a simulation's noise, since right backends have been within 5 dB of that.
_SIMULATED_NOISES = 2.0
# A large noise gets a smaller margin, or the allowed error would be most of the signal: this many noises,
# plus this share of the scale.
_LARGE_NOISES = 1.6
_LARGE_NOISE_MARGIN = 0.03
# One wrong row hides in a large tensor's RMS, so each element has a bound too. An element may be off by this
# many allowed errors, and by this many more in proportion to its size.
_ELEMENT_SPREAD = 6.0
_ELEMENT_SHARE = 3.0
# Where a decision flips in a trial, the backend's value may jump this many times as far as the trial's did.
_JUMP_MARGIN = 1.5
# An error this many times the 90th percentile of all errors is a flipped decision, and is not noise.
_OUTLIER_RATIO = 10
# Noise averages out along the signal and a wrong gain does not, so the gain has a tighter bound of its own.
_GAIN_LIMIT = 0.05
# From this many values on, the noise has averaged out enough for the two tighter bounds: on the gain, and on
# the error of a quantized output.
_MANY_VALUES = 32
# From this size on, an RMS is taken in one pass, unless the sum of squares overflows or nearly underflows.
_LARGE_ARRAY = 2**14
_LEAST_SAFE_ENERGY = 1e-250


def rms(values: Array) -> float:
    """Return the root mean square, or 0 for no values."""
    if values.size >= _LARGE_ARRAY and values.dtype == np.float64:
        energy = float(np.vdot(values, values))
        if _LEAST_SAFE_ENERGY < energy < np.inf:
            return float(np.sqrt(energy / values.size))
    # Dividing by the peak keeps the squares in range, and gives equal values their exact size.
    peak = float(np.abs(values).max(initial=0.0))
    return peak * float(np.sqrt(np.mean(np.square(values / peak)))) if peak else 0.0


def decibels(signal: float, noise: float) -> float:
    """Return the ratio of two RMS values in dB. It is always finite, so that JSON can hold it."""
    if noise == 0:
        return EXACT_DB
    if signal == 0:
        return -EXACT_DB
    return float(np.clip(20 * (np.log10(signal) - np.log10(noise)), -EXACT_DB, EXACT_DB))


def same_class(left: Array, right: Array) -> NDArray[np.bool_]:
    """Return where two arrays are both finite, both NaN, or the same infinity."""
    both_finite = np.isfinite(left) & np.isfinite(right)
    if both_finite.all():
        return both_finite
    return both_finite | (np.isnan(left) & np.isnan(right)) | (left == right)


@dataclass(frozen=True, kw_only=True)
class Bound:
    """The errors that a right output may have, for a reference that is flat and finite."""

    scale: float
    noise: float
    # The RMS error that is allowed, after up to `offset` has been taken off every value.
    allowed: float
    # The RMS error that is allowed with that offset left in. An error above this is more than noise.
    far: float
    # The error that is allowed in each element.
    element: Array
    # Where rounding can flip a decision (a floor, a comparison, a chosen index), the size of the jump.
    jump: Array
    # A backend that truncates where its simulation rounds may be this far off in every value alike.
    offset: float

    def violation(self, actual: Array, target: Array) -> Violation | None:
        """Return the first bound that `actual` breaks. `target` is the reference or the simulation."""
        error = actual - target
        jumping = self._jumping
        is_allowed = np.abs(error[jumping]) <= _JUMP_MARGIN * self.jump[jumping] + self.element[jumping]
        error[jumping[is_allowed]] = 0.0
        if self._is_too_large(error):
            return self._size_violation(actual, target)
        return self._element_violation(error) or self._gain_violation(error, target)

    @cached_property
    def _jumping(self) -> NDArray[np.intp]:
        """The indices of the values that can jump, which are few or none."""
        return np.flatnonzero(self.jump > 0)

    def _is_too_large(self, error: Array) -> bool:
        centred = error - np.clip(error.mean(), -self.offset, self.offset) if self.offset else error
        return rms(centred) > self.allowed or rms(error) > self.far

    def _size_violation(self, actual: Array, target: Array) -> Violation:
        if not self.scale:
            return Violation(kind=Check.ZEROS, measured=float(np.abs(actual).max()))
        measured_db = decibels(self.scale, rms(actual - target))
        return Violation(kind=Check.SQNR, measured=measured_db, bound=decibels(self.scale, self.allowed))

    def _element_violation(self, error: Array) -> Violation | None:
        """Return the element that is furthest beyond its bound, named by its flat index."""
        worst = int(np.argmax(np.abs(error) - self.element))
        size = float(abs(error[worst]))
        if size > self.element[worst]:
            limit = float(self.element[worst] + _JUMP_MARGIN * self.jump[worst])
            return Violation(kind=Check.ELEMENT, region=Region(element=[worst]), measured=size, bound=limit)
        return None

    def _gain_violation(self, error: Array, target: Array) -> Violation | None:
        """Check the gain, which is the least-squares factor from the target to the output."""
        if np.count_nonzero(target) < _MANY_VALUES or not self.scale:
            return None
        unit_target = target / self.scale
        gain_error = float(np.dot(error / self.scale, unit_target) / np.dot(unit_target, unit_target))
        limit = max(_GAIN_LIMIT, self.noise / self.scale)
        if abs(gain_error) > limit:
            return Violation(kind=Check.GAIN, measured=1 + gain_error, bound=limit)
        return None


def step_noise(reference: Array, bits: int | None) -> float:
    """Return the noise of quantizing an output once over its own range, or 0 for a float precision.

    A quantizer's range always includes zero. An error that is even over one step has an RMS of the step
    divided by the root of 12.
    """
    if not bits:
        return 0.0
    span = max(reference.max(), 0.0) - min(reference.min(), 0.0)
    return float(span / (2**bits - 1) / np.sqrt(12))


def quantization_step(quantized: Array, noise_of_one_step: float) -> float:
    """Return the distance between two neighbouring values of a quantized output.

    An op that shares its input's range has a wider step than its own range would give.
    """
    gaps = np.diff(np.sort(quantized))
    gaps = gaps[gaps > 0]
    return float(max(np.sqrt(12) * noise_of_one_step, gaps.min() if gaps.size else 0.0))


def allowed_error(scale: float, noise: float, floor: float, noises: float = _NOISES) -> float:
    """Return the RMS error that a right output may have: fewer noises, as the noise nears the signal."""
    return max(floor * scale, min(noises * noise, _LARGE_NOISES * noise + _LARGE_NOISE_MARGIN * scale))


def limit_among_noisy_values(scale: float, noise: float) -> float:
    """Return how far off one value may be, where the values around it are known to have this noise."""
    return _ELEMENT_SPREAD * allowed_error(scale, noise, floor=0.0, noises=_SIMULATED_NOISES)


def bound_for(
    reference: Array,
    samples: Sequence[Array],
    floor: float,
    bits: int | None,
    noise_count: int,
    *,
    simulated: bool,
) -> Bound:
    """Derive the bound from `samples`, which are answers whose errors the precision explains.

    The first `noise_count` samples set the noise, and all of them show which values can jump. With
    `simulated`, the first sample is the quantizer's simulation.
    """
    scale = rms(reference)
    # Each element's bound, if the RMS error that is allowed were the whole scale.
    element_reach = _ELEMENT_SPREAD * scale + _ELEMENT_SHARE * np.abs(reference)
    noise_of_one_step = step_noise(reference, bits)
    noise = noise_of_one_step
    largest_deviations = np.zeros_like(reference)
    if samples:
        deviations = np.abs(np.stack(samples) - reference)
        largest_deviations = deviations.max(axis=0)
        sample_noises = _noises_without_jumps(deviations, floor * element_reach)[:noise_count]
        if simulated:
            noise = max(noise, sample_noises[0])
        # A sample can be lucky, so only the noisier half counts.
        noise = max(noise, rms(np.sort(sample_noises)[len(sample_noises) // 2 :]))

    far = allowed_error(scale, noise, floor)
    allowed = far
    step = 0.0
    if bits and reference.size >= _MANY_VALUES:
        # A backend's own requantizing is up to one step off, however exact the simulation is.
        step = quantization_step(samples[0] if simulated else np.empty(0), noise_of_one_step)
        allowed = min(far, max(allowed_error(scale, noise, floor, _SIMULATED_NOISES), step))

    element = far * (element_reach / scale if scale else np.full_like(reference, _ELEMENT_SPREAD))
    jump = np.where(largest_deviations > element / 2, largest_deviations, 0.0)
    return Bound(scale=scale, noise=noise, allowed=allowed, far=far, element=element, jump=jump, offset=step)


def _noises_without_jumps(deviations: Array, least_jump: Array) -> list[float]:
    """Return each sample's RMS error without its outliers, from deviations of shape (samples, values).

    A few flipped decisions must not widen the bound of every other element.
    """
    if (deviations <= least_jump).all():
        # No value can be an outlier then, whatever the percentile is, and that takes long to find.
        return [rms(deviation) for deviation in deviations]
    cutoff = np.maximum(_OUTLIER_RATIO * np.quantile(deviations, 0.9), least_jump)
    return [rms(np.where(deviation <= cutoff, deviation, 0.0)) for deviation in deviations]
