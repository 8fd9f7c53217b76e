"""Finds the errors that a bound on the whole output cannot see, in its small parts and its fine detail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suite.judge import regions
from suite.judge.bounds import Array, decibels, rms
from suite.judge.regions import Division, Mask
from suite.judge.survival import Survival
from suite.records.result import Check, Region, Violation

# An output has many parts, and none may fail by chance, so a part's bound is looser than the whole output's.
# A part's RMS error may be this share of its own RMS (20 dB), or this many of its own noises.
_PART_FLOOR = 0.1
_NOISES = 8.0
# A quantized part gets fewer noises, because its noise is taken to be at least the error of the loud values.
_QUANTIZED_NOISES = 4.0
# A value is quiet if it is this many times smaller than the loudest.
QUIET_RATIO = 16.0
# With fewer trials than this, the noise of a part with fewer values than this is not known.
_MANY_TRIALS = 9
FEWEST_VALUES = 8

# A mean of this many standard deviations, over at least so many values, is an offset that dwarfs the signal.
_OFFSET_DEVIATIONS = 8.0
_OFFSET_VALUES = 16
# The gain of the variation round such an offset may be this far from 1.
_VARIATION_GAIN_LIMIT = 0.2
# The mean of equal float64 values may be off by this share, depending on the order of the sum.
_SUM_ROUNDING = 1e-12

# An output is smooth along an axis of at least this length, if neighbours differ by under this share of it.
_SMOOTH_LENGTH = 16
_SMOOTH_SLOPE = 0.1
# A smooth output may seem displaced by this many positions, or by this many times what the trials show.
_SHIFT_LIMIT = 0.1
_SHIFT_NOISES = 4.0
# An error under this share of the output's RMS is one rounding to fp16, and is never put down to a shift.
_SHIFT_FLOOR = 2.0**-10


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What the parts of one output are held to.

    Every array has the output's shape, and is 0 where a value is not judged.
    """

    judged: Mask
    reference: Array
    # How each answer that the precision explains departs from the reference. A simulation's comes first.
    deviations: Sequence[Array]
    # The noise of one quantization step over the output's range, or 0 for a float precision.
    step_noise: float
    # The noise that every value is taken to have, whatever the trials show.
    least_noise: float
    # Whether the first deviation is a simulation's.
    simulated: bool
    # Whether no more trials are to be had.
    final: bool
    # How many of the deviations, the last ones, are from jittered inputs.
    jittered_count: int

    @cached_property
    def divisions(self) -> list[Division]:
        """The ways to divide the output.

        The shortest axis comes first, because it is the likeliest to hold unlike things.
        """
        by_position = sorted(regions.by_position(self.judged), key=lambda division: division.count)
        return [*by_position, regions.by_size(self.reference)]

    @cached_property
    def _noise_power(self) -> Array:
        """Each value's mean squared error, over the answers that the precision explains."""
        total = sum((np.square(deviation) for deviation in self.deviations), np.zeros_like(self.reference))
        least_power = max(self.step_noise, self.least_noise) ** 2
        return np.maximum(total / max(len(self.deviations), 1), least_power)

    def violation(self, error: Array) -> Violation | None:
        """Return the first check that this error from the reference fails.

        A backend may follow the simulation in place of the reference, so it has to fail against both.
        """
        violation = self._first_violation(error)
        if violation and self.simulated and not self._first_violation(error - self.deviations[0]):
            return None
        return violation

    def survival(self, error: Array) -> Survival | None:
        """Return the check that a backend with this error keeps each part, or None for a float precision."""
        if not self.step_noise:
            return None
        return Survival(
            judged=self.judged,
            reference=self.reference,
            error=error,
            divisions=self.divisions,
            simulation_error=self.deviations[0] if self.simulated else None,
            trial_errors=self.deviations[1:] if self.simulated else self.deviations,
            jitter_errors=self.deviations[len(self.deviations) - self.jittered_count :],
            step_noise=self.step_noise,
            final=self.final,
        )

    def _first_violation(self, error: Array) -> Violation | None:
        if not error.any():
            return None
        return self._shift_violation(error) or self._size_violation(error) or self._variation_violation(error)

    def _size_violation(self, error: Array) -> Violation | None:
        """Return the parts whose error is too large for their own scale, from the clearest division.

        Positions tell the user more than sizes do. The lowest SQNR sets the wrong values apart best.
        """
        return min(
            self._size_violations(error),
            key=lambda violation: (violation.region.axis is None, violation.measured),
            default=None,
        )

    def _size_violations(self, error: Array) -> Iterator[Violation]:
        """Yield a violation for each division in which the error of some part is too large."""
        fewest_values = FEWEST_VALUES if self.final and len(self.deviations) < _MANY_TRIALS else 1
        noise_power = self._noise_power
        if self.step_noise:
            # Integer arithmetic and its tables are as far off for small values as for the largest.
            sizes = np.abs(self.reference)
            is_loud = sizes * QUIET_RATIO >= sizes.max()
            noise_power = np.maximum(noise_power, rms(error[is_loud]) ** 2)

        for division in self.divisions:
            signal_energy = division.energies(self.reference)
            error_energy = division.energies(error)
            noise_energy = division.sums(noise_power)
            noises = _quantized_noises(division) if self.step_noise else _NOISES
            allowed_energy = np.maximum(_PART_FLOOR**2 * signal_energy, noises**2 * noise_energy)
            can_be_judged = (signal_energy > 0) & (division.counts >= fewest_values)
            if fewest_values > 1:
                # A cache holds many copied values, which have next to no noise, and a few computed ones.
                # A few trials cannot tell the noise of those, and it has drowned the part in any case.
                is_drowned = allowed_energy > signal_energy
                rests_on_few = noise_energy**2 < fewest_values * division.energies(noise_power)
                can_be_judged &= ~(is_drowned & rests_on_few)
            is_wrong = can_be_judged & (error_energy > allowed_energy)
            if is_wrong.any():
                region, named = division.region(is_wrong)
                yield Violation(
                    kind=Check.SQNR,
                    region=region,
                    measured=_energy_db(signal_energy[named], error_energy[named]),
                    bound=_energy_db(signal_energy[named], allowed_energy[named]),
                )

    def _variation_violation(self, error: Array) -> Violation | None:
        """Check the gain of the variation round the mean, in each part where an offset dwarfs that variation.

        The offset is nearly all of such a part's RMS, so no other bound would notice a halved variation.
        """
        for division in [regions.whole(self.judged), *self.divisions]:
            counts = division.counts
            means = division.means(self.reference)
            variation = self.reference - means[division.labels]
            energy = division.energies(variation)
            is_dwarfed = counts * means**2 > _OFFSET_DEVIATIONS**2 * energy
            varies = energy > counts * (_SUM_ROUNDING * means) ** 2
            has_offset = (counts >= _OFFSET_VALUES) & varies & is_dwarfed
            if not has_offset.any():
                continue
            gain_errors = division.sums_of_products(error, variation) / energy
            relative_noise = np.sqrt(division.sums(self._noise_power) / energy)
            limits = np.maximum(_VARIATION_GAIN_LIMIT, _NOISES * relative_noise)
            excess = np.where(has_offset, np.abs(gain_errors) / limits, 0.0)
            worst = int(excess.argmax())
            if excess[worst] > 1:
                return Violation(
                    kind=Check.VARIATION,
                    region=division.region_of_part(worst),
                    measured=1 + float(gain_errors[worst]),
                    bound=float(limits[worst]),
                )
        return None

    def _shift_violation(self, error: Array) -> Violation | None:
        """Check that a smooth output was not read in the wrong place, as by a resize half a pixel off.

        Such an error is small, but it is in step with the output's slope, and noise is not.
        """
        scale = rms(self.reference)
        if not self.judged.all() or rms(error) <= _SHIFT_FLOOR * scale:
            return None
        for axis, length in enumerate(error.shape):
            if length < _SMOOTH_LENGTH or error.size < FEWEST_VALUES * length:
                continue
            if violation := self._shift_along(axis, error, scale):
                return violation
        return None

    def _shift_along(self, axis: int, error: Array, scale: float) -> Violation | None:
        slope = np.gradient(self.reference, axis=axis)
        steepness = rms(slope)
        if not 0 < steepness < _SMOOTH_SLOPE * scale:
            return None
        length = error.shape[axis]
        shifts_in_trials = [_displacement(deviation, slope, axis) for deviation in self.deviations]
        # Quantization noise averages out over the values that share a position.
        shift_from_steps = self.step_noise / steepness / np.sqrt(error.size / length)
        noise = max(rms(np.array(shifts_in_trials)), shift_from_steps)
        limit = max(_SHIFT_LIMIT, _SHIFT_FLOOR * scale / steepness, _SHIFT_NOISES * noise)

        shift = _displacement(error, slope, axis)
        explains_the_error = shift * steepness > rms(error) / 2
        if shift > limit and explains_the_error:
            region = Region(axis=axis, ranges=[[0, length]])
            return Violation(kind=Check.SHIFT, region=region, measured=shift, bound=float(limit))
        return None


def _quantized_noises(division: Division) -> Array:
    """Return how many noises each part of a quantized output may be off by.

    One of a classifier's thousand logits soon exceeds a bound that suits a single value. The chance that
    `k` values are off by `z` noises falls about as `exp(-k z**2 / 2)`. The bound is widened by that rule,
    until a false failure in any of the parts is as rare as it would be in an output with one part.
    """
    return np.sqrt(_QUANTIZED_NOISES**2 + 2 * np.log(division.count) / np.maximum(division.counts, 1))


def _energy_db(signal_energies: Array, noise_energies: Array) -> float:
    """Return the SQNR of several parts together, from each part's sums of squares."""
    return decibels(float(np.sqrt(signal_energies.sum())), float(np.sqrt(noise_energies.sum())))


def _displacement(error: Array, slope: Array, axis: int) -> float:
    """Return how far each position along an axis would have to move to give this error, as an RMS.

    Each position's move is the least-squares fit of its error to its slope. Steep positions count for more.
    """
    other_axes = regions.axes_but(axis, error.ndim)
    weights = np.square(slope).sum(other_axes)
    has_slope = weights > 0
    explained_energy = np.square((error * slope).sum(other_axes))[has_slope] / weights[has_slope]
    return float(np.sqrt(explained_energy.sum() / weights.sum()))
