"""The checks that a bound on the whole output cannot make: of its small parts, and of its fine detail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suite.judge import regions
from suite.judge.bounds import LOST_SIGNAL_DB, Array, decibels, rms
from suite.judge.regions import Division, Mask
from suite.judge.survival import Survival
from suite.records.result import Check, Region, Violation

# docs/judge.md gives the reason for each figure.
_PART_FLOOR = 0.1
_NOISES, _QUANTIZED_NOISES = 8.0, 4.0
# With few trials, the noise of a few values is not known.
_MANY_TRIALS, _FEWEST_VALUES = 9, 8
_OFFSET, _VARIATION_GAIN, _VARIATION_VALUES = 8.0, 0.2, 16
_SMOOTH, _SMOOTH_LENGTH, _SHIFT, _SHIFT_NOISES, _SHIFT_FLOOR = 0.1, 16, 0.1, 4.0, 2.0**-10
_QUIET, _REAL_SHARE = 16.0, 0.25


@dataclass(frozen=True)
class Parts:
    """Every array has the output's shape, and is 0 where a value is not judged."""

    judged: Mask
    reference: Array
    # How each answer that the precision explains departs from the reference. A simulation's comes first.
    deviations: Sequence[Array]
    # Of one quantization step over the output's range; 0 for a float precision.
    step_noise: float = 0.0
    least_noise: float = 0.0
    simulated: bool = False
    # Whether no more trials are to be had.
    final: bool = False
    # How many of the deviations, the last ones, are from moved inputs.
    jittered: int = 0

    @cached_property
    def _noise(self) -> Array:
        """Each value's mean square."""
        total = sum((np.square(each) for each in self.deviations), np.zeros_like(self.reference))
        return (
            np.maximum(total / max(len(self.deviations), 1), max(self.step_noise, self.least_noise) ** 2)
            * self.judged
        )

    @cached_property
    def _divisions(self) -> list[tuple[Division, Mask]]:
        """Each with the values that count in it. The shortest axis is the likeliest to hold unlike things."""
        along = sorted(regions.by_position(self.reference), key=lambda each: each.count)
        return [
            *((each, self.judged) for each in along),
            (regions.by_size(self.reference), self.reference != 0),
        ]

    def violation(self, error: Array) -> Violation | None:
        """`error` is from the reference. A backend may follow the simulation in its place."""
        found = self._violation(error)
        if found and self.simulated and not self._violation(error - self.deviations[0]):
            return None
        return found

    def survival(self, error: Array) -> Survival | None:
        """Return the check that a backend with this error keeps each part, or None for a float precision."""
        if not self.step_noise:
            return None
        return Survival(
            self.judged,
            self.reference,
            error,
            self._divisions,
            simulation_error=self.deviations[0] if self.simulated else None,
            trial_errors=self.deviations[1:] if self.simulated else self.deviations,
            jitter_errors=self.deviations[len(self.deviations) - self.jittered :],
            step_noise=self.step_noise,
            final=self.final,
        )

    def _violation(self, error: Array) -> Violation | None:
        if not error.any():
            return None
        checks = (self._shift(error), self._at_own_scale(error), self._variation(error))
        return next((found for check in checks for found in check), None)

    def _at_own_scale(self, error: Array) -> Iterator[Violation]:
        factor = _QUANTIZED_NOISES if self.step_noise else _NOISES
        fewest = _FEWEST_VALUES if self.final and len(self.deviations) < _MANY_TRIALS else 1
        explained = self._noise
        if self.step_noise:
            # Integer arithmetic and its tables are as far off for small values as for the largest.
            sizes = np.abs(self.reference)
            explained = np.maximum(explained, rms(error[sizes * _QUIET >= sizes.max()]) ** 2)
        found = []
        for division, counted in self._divisions:
            signal, off, noise = (
                division.sums(each * counted) for each in (self.reference**2, error**2, explained)
            )
            allowed = np.maximum(_PART_FLOOR**2 * signal, factor**2 * noise)
            wrong = (off > allowed) & (signal > 0) & (division.sums(counted) >= fewest)
            if wrong.any():
                region, named = division.region(wrong)
                measured, bound = (_level(signal, each, named) for each in (off, allowed))
                violation = Violation(kind=Check.SQNR, region=region, measured=measured, bound=bound)
                found.append((division.axis is None, measured, violation))
        # The division that sets the wrong values apart best. Positions say more than sizes do.
        return (each[2] for each in sorted(found, key=lambda each: each[:2]))

    def _variation(self, error: Array) -> Iterator[Violation]:
        """Where an offset dwarfs the signal, the gain of what is left without it."""
        for division, counted in [(regions.whole(self.reference), self.judged), *self._divisions]:
            count = division.sums(counted)
            mean = division.sums(self.reference * counted) / np.maximum(count, 1)
            varying = (self.reference - mean[division.labels]) * counted
            signal = division.sums(varying**2)
            offset = (count >= _VARIATION_VALUES) & (signal > 0) & (count * mean**2 > _OFFSET**2 * signal)
            if not offset.any():
                continue
            gain = division.sums(error * varying) / signal
            limit = np.maximum(
                _VARIATION_GAIN, _NOISES * np.sqrt(division.sums(self._noise * counted) / signal)
            )
            excess = np.where(offset, np.abs(gain) / limit, 0.0)
            if excess[worst := int(excess.argmax())] > 1:
                region, _ = division.region(np.arange(division.count) == worst)
                measured, bound = 1 + float(gain[worst]), float(limit[worst])
                yield Violation(kind=Check.VARIATION, region=region, measured=measured, bound=bound)

    def _shift(self, error: Array) -> Iterator[Violation]:
        """A smooth signal that is read in the wrong place is off by little, and in step with its slope."""
        scale = rms(self.reference)
        if not self.judged.all() or rms(error) <= _SHIFT_FLOOR * scale:
            return
        for axis, length in enumerate(error.shape):
            if length < _SMOOTH_LENGTH or error.size < _FEWEST_VALUES * length:
                continue
            slope = np.gradient(self.reference, axis=axis)
            if not 0 < (steepness := rms(slope)) < _SMOOTH * scale:
                continue
            measured, *explained = (_displacement(each, slope, axis) for each in (error, *self.deviations))
            noise = max(rms(np.array(explained)), self.step_noise / steepness / np.sqrt(error.size / length))
            bound = max(_SHIFT, _SHIFT_FLOOR * scale / steepness, _SHIFT_NOISES * noise)
            if measured > bound and measured * steepness > rms(error) / 2:
                region = Region(axis=axis, ranges=[[0, length]])
                yield Violation(kind=Check.SHIFT, region=region, measured=measured, bound=float(bound))

    def lost_in_simulation(self) -> tuple[Region, bool] | None:
        """A quiet part of which the simulation keeps no signal, and whether it is too much to pass over."""
        signal, off = self.reference**2, self.deviations[0] ** 2
        lost_at = 10 ** (-LOST_SIGNAL_DB / 10)
        is_probability = self.reference.min() >= 0 and self.reference.max() <= 1
        is_softmax = is_probability and any(
            np.allclose(self.reference.sum(axis), 1, atol=1e-2) for axis in range(self.reference.ndim)
        )
        slight = None
        for division, counted in self._divisions:
            count, held = division.sums(counted), division.sums(signal)
            level = held / np.maximum(count, 1)
            lost = (
                (held > 0)
                & (division.sums(off * counted) > lost_at * held)
                & (level * _QUIET**2 < level.max())
            )
            if not lost.any():
                continue
            share = count[lost].sum() / count.sum()
            if division.axis is None:
                region = Region(least=0.0, most=division.region(lost & (lost.cumsum() == lost.sum()))[0].most)
                if share > 2 * _REAL_SHARE and not is_probability:
                    return region, True
                slight = slight or (region if share > _REAL_SHARE else None)
            elif count.max() >= _FEWEST_VALUES or share > _REAL_SHARE:
                region, _ = division.region(lost)
                is_block = (
                    len(region.ranges) == 1 and count.max() >= _FEWEST_VALUES and share > _REAL_SHARE / 8
                )
                is_many = lost.sum() > 1 and (share >= _REAL_SHARE or is_block)
                if (is_many or division.holds_channels(count)) and not is_softmax:
                    return region, True
                slight = slight or region
        return (slight, False) if slight else None


def _level(signal: Array, noise: Array, named: Mask) -> float:
    return decibels(float(np.sqrt(signal[named].sum())), float(np.sqrt(noise[named].sum())))


def _displacement(error: Array, slope: Array, axis: int) -> float:
    """The RMS, over an axis, of how far each position would have to move to give this error."""
    others = tuple(each for each in range(error.ndim) if each != axis)
    weight = np.square(slope).sum(others)
    explained = np.square((error * slope).sum(others))[weight > 0] / weight[weight > 0]
    return float(np.sqrt(explained.sum() / weight.sum()))
