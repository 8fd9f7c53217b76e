"""Checks that a quantized backend keeps each part of an output that its simulation keeps.

In 8 bits a small part may be only a few steps high, so a bound on the size of its error cannot tell a lost
part from a noisy one. Its gain can, which is the least-squares factor from the reference to the output. Noise
leaves the gain near 1, and a part that is zeroed, constant or attenuated has another gain.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suite.judge import regions
from suite.judge.bounds import LOST_SIGNAL_DB, Array, quantization_step, rms
from suite.judge.regions import Division, Mask
from suite.records.result import Check, Region, Violation

# A gain may always be this far from 1. That still catches a part that shrinks to 0.6 of its size.
_LEAST_LIMIT = 0.2
# A part that could shrink to 0.6 of its size and pass does not count as checked.
_WIDEST_LIMIT = 0.4
# Noise does not follow the signal, so its effect on the gain falls with the root of the number of values.
# The margin is this many noises for one value, and never falls below this many.
_NOISES_OF_ONE_VALUE = 8.0
_NOISES = 1.5
# A backend that truncates where its simulation rounds moves every value one way, by up to this many steps.
_OFFSET_STEPS = 1.5
# A lookup table may be this many times further off in one part than it is in the others.
_TABLE_ERRORS = 4.0
# The most that a table explains, as a share of the output's peak. Its error depends on the value, so a band
# of size can hold all of its worst, where a position holds a mixture.
_TABLE_SHARE_IN_BAND = 2.0**-8
_TABLE_SHARE_AT_POSITION = 2.0**-12
# The noise of fewer values than this is not known from those values alone, but only from so many trials.
_STEADY_VALUES = 8
_MANY_TRIALS = 9
_FEWEST_VARYING_VALUES = 4
# Subtracting the mean of equal values leaves a residue, and float32 leaves one in near-equal values. A signal
# under this share of its mean is such a residue.
_RESIDUE_SHARE = 1e-6
# A mean of this many standard deviations, over at least so many values, is an offset. The variation round
# the offset is then the signal.
_OFFSET_DEVIATIONS = 8.0
_OFFSET_VALUES = 16
# This share of the output is too much to leave unchecked with only a warning.
_REAL_SHARE = 0.25
# A trial has lost a part that it leaves at under this share of its size. That matters from this many values.
_LOST_SHARE = 0.01
_VALUES_OF_LARGE_PART = 32


@dataclass(frozen=True)
class Unchecked:
    """A part of which the simulation keeps too little for the backend to be held to it."""

    region: Region
    # Whether only the variation round the part's mean is lost.
    keeps_mean: bool
    # Whether it is too much of the output to pass with a warning.
    is_large: bool
    # Whether the simulation keeps the part, and the backend's loss of it is excused only by a trial.
    is_lost_by_backend: bool = False


@dataclass(frozen=True)
class _Signal:
    """What each part of one division must keep: its values, or their variation round the part's mean.

    Every result is an array with one number for each part.
    """

    division: Division
    reference: Array
    # GAIN for the values themselves, and VARIATION for their variation.
    kind: Check

    @property
    def count(self) -> Array:
        return self.division.counts

    @cached_property
    def size(self) -> Array:
        return np.sqrt(self._mean_product(self._values, self._values))

    @cached_property
    def size_of_mean(self) -> Array:
        return np.abs(self.division.means(self.reference))

    @cached_property
    def exists(self) -> Mask:
        """Whether each part has any such signal, and so a gain."""
        fewest = _FEWEST_VARYING_VALUES if self.kind is Check.VARIATION else 1
        return (self.count >= fewest) & (self.size > _RESIDUE_SHARE * self.size_of_mean)

    @cached_property
    def _values(self) -> Array:
        return self._component(self.reference)

    def size_of(self, values: Array) -> Array:
        """Return each part's RMS of `values`, which for a variation is taken round their mean."""
        component = self._component(values)
        return np.sqrt(self._mean_product(component, component))

    def gain_error(self, error: Array) -> Array:
        """Return how far from 1 this error takes each part's gain."""
        return np.where(self.exists, self._mean_product(error, self._values) / self.size**2, 0.0)

    def _mean_product(self, left: Array, right: Array) -> Array:
        return self.division.sums_of_products(left, right) / np.maximum(self.count, 1)

    def _component(self, values: Array) -> Array:
        """Return the values, less the mean of their part if the signal is a variation."""
        if self.kind is Check.VARIATION:
            return values - self.division.means(values)[self.division.labels]
        return values


@dataclass(frozen=True, kw_only=True)
class Survival:
    """The parts of one quantized output. Every array has its shape, and is 0 where a value is not judged."""

    judged: Mask
    reference: Array
    # How the backend departs from the reference.
    error: Array
    # The ways to divide the output.
    divisions: Sequence[Division]
    # How the simulation departs from the reference. A model that came quantized has no simulation.
    simulation_error: Array | None
    # How each trial departs from the reference.
    trial_errors: Sequence[Array]
    # The same, only for the trials that ran the quantized model on slightly moved inputs.
    jitter_errors: Sequence[Array]
    # The noise of one rounding to the output's own range.
    step_noise: float
    # Whether no more trials are to be had.
    final: bool

    def violation(self) -> Violation | None:
        """Return the first part whose gain is neither the reference's, the simulation's, nor between them."""
        for signal, limit in self._limits:
            measured = signal.gain_error(self.error)
            simulated = signal.gain_error(self._simulation_error_or_zero)
            explained = np.clip(measured, np.minimum(simulated, 0.0), np.maximum(simulated, 0.0))
            # Where even a gain of 0 is within the limit, the part is too small to have a gain.
            excess = np.where(signal.exists & (limit < 1), np.abs(measured - explained) / limit, 0.0)
            worst = int(excess.argmax())
            if excess[worst] > 1:
                return Violation(
                    kind=signal.kind,
                    region=signal.division.region_of_part(worst),
                    measured=1 + float(measured[worst]),
                    bound=float(limit[worst]),
                )
        return None

    def unchecked(self) -> Unchecked | None:
        """Return the gravest part that the simulation loses, or that could shrink much and still pass."""
        return max(self._unchecked_parts(), key=lambda part: part.is_large, default=None)

    def _unchecked_parts(self) -> Iterator[Unchecked]:
        for signal, limit in self._limits:
            # Every output has small values, and a few values may be small by chance.
            if signal.division.is_by_size or signal.count.max() < _STEADY_VALUES:
                continue
            simulation_noise = signal.size_of(self._simulation_error_or_zero)
            is_noise = simulation_noise > signal.size * 10 ** (-LOST_SIGNAL_DB / 20)
            is_unchecked = signal.exists & (is_noise | (limit >= _WIDEST_LIMIT))
            if not is_unchecked.any():
                continue
            if (is_lost := is_unchecked & ~is_noise & self._is_excused_by_a_lost_trial(signal)).any():
                region, _ = signal.division.region(is_lost)
                yield Unchecked(region, keeps_mean=False, is_large=True, is_lost_by_backend=True)
            # A variation round an offset is all that its part has to say, so losing much of that is grave.
            has_offset = signal.size_of_mean > _OFFSET_DEVIATIONS * signal.size
            is_wholly_lost = is_unchecked & (is_noise | (limit >= 1))
            is_grave = is_wholly_lost & has_offset & (signal.count >= _OFFSET_VALUES)
            is_large = bool(signal.count[is_grave].sum() >= _REAL_SHARE * signal.count.sum())
            region, _ = signal.division.region(is_grave if is_large else is_unchecked)
            yield Unchecked(region, keeps_mean=signal.kind is Check.VARIATION, is_large=is_large)

    def _is_excused_by_a_lost_trial(self, signal: _Signal) -> Mask:
        """Return the large parts in which the backend's gain is not the simulation's, and a trial's is 0.

        A trial in fp16 loses whole rows where a square overflows, which a quantized op need not do.
        """
        is_lost_in_a_trial = np.zeros(signal.division.count, dtype=bool)
        if signal.kind is not Check.GAIN or self.simulation_error is None:
            return is_lost_in_a_trial
        in_fp16 = self.trial_errors[: len(self.trial_errors) - len(self.jitter_errors)]
        for trial_error in in_fp16:
            is_lost_in_a_trial |= signal.size_of(self.reference + trial_error) < _LOST_SHARE * signal.size
        departs = np.abs(signal.gain_error(self._from_simulation)) > _LEAST_LIMIT
        return is_lost_in_a_trial & departs & (signal.count >= _VALUES_OF_LARGE_PART)

    @cached_property
    def _simulation_error_or_zero(self) -> Array:
        return np.zeros_like(self.reference) if self.simulation_error is None else self.simulation_error

    @cached_property
    def _from_simulation(self) -> Array:
        return self.error - self._simulation_error_or_zero

    @cached_property
    def _peak(self) -> float:
        return float(np.abs(self.reference).max())

    @cached_property
    def _step(self) -> float:
        simulation = self.reference + self._simulation_error_or_zero
        return quantization_step(simulation[self.judged], self.step_noise)

    @cached_property
    def _limits(self) -> list[tuple[_Signal, Array]]:
        """Each signal, with how far a right backend may take the gain of each of its parts."""
        signals = []
        for division in [regions.whole(self.judged), *self.divisions]:
            signals.append(_Signal(division, self.reference, Check.GAIN))
            # A band's variation is only what its narrow limits leave, and is no signal.
            if not division.is_by_size:
                signals.append(_Signal(division, self.reference, Check.VARIATION))
        return [(signal, self._limit(signal)) for signal in signals]

    def _limit(self, signal: _Signal) -> Array:
        """Return the largest change of each part's gain that any one cause explains.

        The causes are noise, a lookup table, truncation, and a decision that flips.
        """
        noises = np.maximum(_NOISES, _NOISES_OF_ONE_VALUE / np.sqrt(np.maximum(signal.count, 1)))
        allowed = np.maximum(noises * self._noise(signal), self._table_error(signal))
        if signal.kind is Check.GAIN:
            # Truncation moves every value one way, which changes the gain as far as the signal is its mean.
            share_of_mean = signal.size_of_mean / signal.size
            allowed = np.maximum(allowed, _OFFSET_STEPS * self._step * share_of_mean)
        limit = np.maximum(_LEAST_LIMIT, allowed / signal.size)
        for trial_error in self.trial_errors:
            # A decision that flips in a trial, such as the choice of a row, may flip on the backend.
            limit = np.maximum(limit, _NOISES * np.abs(signal.gain_error(trial_error)))
        return limit

    def _noise(self, signal: _Signal) -> Array:
        """Return the error that quantization explains in each part."""
        noise = np.maximum(self._step / np.sqrt(12), signal.size_of(self._simulation_error_or_zero))
        has_few_values = signal.count < _STEADY_VALUES
        needs_trials = has_few_values | (self.simulation_error is None)
        if self.jitter_errors and needs_trials.any():
            powers = [signal.size_of(error) ** 2 for error in self.jitter_errors]
            noise = np.where(needs_trials, np.maximum(noise, np.sqrt(np.mean(powers, axis=0))), noise)
        if self.final and has_few_values.any() and not self._has_many_trials:
            # A few trials of a few values can all be lucky, so the whole output's noise counts for them.
            errors = [self._simulation_error_or_zero, *self.jitter_errors]
            of_whole_output = max(rms(error[self.judged]) for error in errors)
            noise = np.where(has_few_values, np.maximum(noise, of_whole_output), noise)
        return noise

    @cached_property
    def _has_many_trials(self) -> bool:
        """Whether enough trials differ. A model whose inputs are integers gives the same answer in all."""
        return len({error.tobytes() for error in self.jitter_errors}) >= _MANY_TRIALS

    def _table_error(self, signal: _Signal) -> Array:
        """Return the error that the backend's distance from its simulation elsewhere explains in each part.

        A lookup table is as far off for small values as for large ones, and the simulation has none. A part's
        own error is left out, so that a fault cannot widen its own bound.
        """
        energies = signal.division.energies(self._from_simulation)
        if signal.division.holds_channels:
            # Unlike quantities share no table, so the one that is nearest its simulation shows the error.
            distances = np.sqrt(energies / np.maximum(signal.count, 1))
            elsewhere = np.array([np.delete(distances, part).min() for part in range(distances.size)])
        else:
            count_elsewhere = np.maximum(signal.count.sum() - signal.count, 1)
            elsewhere = np.sqrt(np.maximum(energies.sum() - energies, 0.0) / count_elsewhere)
        share = _TABLE_SHARE_IN_BAND if signal.division.is_by_size else _TABLE_SHARE_AT_POSITION
        return np.minimum(_TABLE_ERRORS * elsewhere, share * self._peak)
