"""Checks that a quantized backend keeps each part of an output that its simulation keeps.

In 8 bits a small part may be only a few steps high, so a bound on the size of its error cannot tell a lost
part from a noisy one. Its gain can: noise leaves the gain near 1, and a part that is zeroed, constant or
attenuated has another.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suite.judge import regions
from suite.judge.bounds import LOST_SIGNAL_DB, Array, quantization_step, rms
from suite.judge.regions import Division, Mask
from suite.records.result import Check, Region, Violation

# docs/judge.md gives the reason for each figure.
_LEAST_LIMIT = 0.2
# A part that could shrink to 0.6 of its size and pass does not count as checked.
_WIDEST_LIMIT = 0.4
_NOISES, _NOISES_OF_ONE_VALUE = 1.5, 8.0
_OFFSET_STEPS = 1.5
_TABLE_ERRORS = 4.0
# The most that a table explains, as a share of the output's peak. Its error depends on the value, so a band
# of size can hold all of its worst, where a position holds a mixture.
_TABLE_SHARE_IN_BAND, _TABLE_SHARE_AT_POSITION = 2.0**-8, 2.0**-12
# The noise of fewer values than this is not known from those values alone.
_STEADY_VALUES, _MANY_TRIALS = 8, 9
_FEWEST_VARYING_VALUES = 4
# A mean of this many standard deviations is an offset, and the variation round it is then the signal.
_OFFSET, _OFFSET_VALUES = 8.0, 16
_REAL_SHARE = 0.25


@dataclass(frozen=True)
class Unchecked:
    """A part of which the simulation keeps too little for the backend to be held to it."""

    region: Region
    # Whether only the variation round the part's mean is lost.
    keeps_mean: bool
    # Whether it is too much of the output to pass with a warning.
    is_large: bool


@dataclass(frozen=True)
class _Signal:
    """What each part of one division must keep: its values, or their variation round the part's mean."""

    division: Division
    counted: Mask
    reference: Array
    kind: Check

    @property
    def is_by_size(self) -> bool:
        return self.division.first_band is not None

    @cached_property
    def count(self) -> Array:
        return self.division.sums(self.counted)

    @cached_property
    def size(self) -> Array:
        return self.size_of(self.reference)

    @cached_property
    def exists(self) -> Mask:
        fewest = _FEWEST_VARYING_VALUES if self.kind is Check.VARIATION else 1
        # Subtracting the mean of equal values leaves a residue, and float32 leaves one in near-equal values.
        return (self.count >= fewest) & (self.size > 1e-6 * np.abs(self.mean(self.reference)))

    @cached_property
    def _values(self) -> Array:
        return self._component(self.reference)

    def mean(self, values: Array) -> Array:
        return self.division.sums(values * self.counted) / np.maximum(self.count, 1)

    def size_of(self, values: Array) -> Array:
        """Return each part's RMS of `values`, which for a variation is taken round their mean."""
        return np.sqrt(self.mean(self._component(values) ** 2))

    def gain_error(self, error: Array) -> Array:
        """Return how far from 1 this error takes each part's gain."""
        return np.where(self.exists, self.mean(error * self._values) / self.size**2, 0.0)

    def _component(self, values: Array) -> Array:
        return values - self.mean(values)[self.division.labels] if self.kind is Check.VARIATION else values


@dataclass(frozen=True)
class Survival:
    """The parts of one quantized output. Every array has its shape, and is 0 where a value is not judged."""

    judged: Mask
    reference: Array
    # The backend's, from the reference.
    error: Array
    divisions: Sequence[tuple[Division, Mask]]
    # How the simulation departs from the reference. A model that came quantized has none.
    simulation_error: Array | None
    # How each trial departs from the reference.
    trial_errors: Sequence[Array]
    # The same, only for the trials that ran the quantized model on slightly moved inputs.
    jitter_errors: Sequence[Array]
    # Of one rounding to the output's own range.
    step_noise: float
    # Whether no more trials are to be had.
    final: bool

    def violation(self) -> Violation | None:
        """Return the first part whose gain is neither the reference's, the simulation's, nor between them."""
        for signal, limit in self._limits:
            measured, simulated = signal.gain_error(self.error), signal.gain_error(self._simulated)
            explained = np.clip(measured, np.minimum(simulated, 0.0), np.maximum(simulated, 0.0))
            # Where even a gain of 0 is within the limit, the part is too small to have a gain.
            excess = np.where(signal.exists & (limit < 1), np.abs(measured - explained) / limit, 0.0)
            worst = int(excess.argmax())
            if excess[worst] > 1:
                region, _ = signal.division.region(np.arange(signal.division.count) == worst)
                gain, bound = 1 + float(measured[worst]), float(limit[worst])
                return Violation(kind=signal.kind, region=region, measured=gain, bound=bound)
        return None

    def unchecked(self) -> Unchecked | None:
        """Return the gravest part that the simulation loses, or that could shrink much and still pass."""
        return max(self._unchecked(), key=lambda part: part.is_large, default=None)

    def _unchecked(self) -> Iterator[Unchecked]:
        for signal, limit in self._limits:
            # Every output has small values, and a few values may be small by chance.
            if signal.is_by_size or signal.count.max() < _STEADY_VALUES:
                continue
            is_noise = signal.size_of(self._simulated) > signal.size * 10 ** (-LOST_SIGNAL_DB / 20)
            lost = signal.exists & (is_noise | (limit >= _WIDEST_LIMIT))
            if not lost.any():
                continue
            has_offset = np.abs(signal.mean(self.reference)) > _OFFSET * signal.size
            round_offset = lost & has_offset & (is_noise | (limit >= 1)) & (signal.count >= _OFFSET_VALUES)
            is_large = signal.count[round_offset].sum() >= _REAL_SHARE * signal.count.sum()
            region, _ = signal.division.region(round_offset if is_large else lost)
            yield Unchecked(region, keeps_mean=signal.kind is Check.VARIATION, is_large=bool(is_large))

    @cached_property
    def _simulated(self) -> Array:
        return np.zeros_like(self.reference) if self.simulation_error is None else self.simulation_error

    @cached_property
    def _step(self) -> float:
        return quantization_step((self.reference + self._simulated)[self.judged], self.step_noise)

    @cached_property
    def _limits(self) -> list[tuple[_Signal, Array]]:
        """Each signal, with how far a right backend may take the gain of each of its parts."""
        signals = [
            _Signal(division, counted, self.reference, kind)
            for division, counted in [(regions.whole(self.reference), self.judged), *self.divisions]
            for kind in (Check.GAIN, Check.VARIATION)
        ]
        # A band's variation is only what its narrow limits leave, and is no signal.
        return [
            (signal, self._limit(signal))
            for signal in signals
            if not (signal.is_by_size and signal.kind is Check.VARIATION)
        ]

    def _limit(self, signal: _Signal) -> Array:
        noises = np.maximum(_NOISES, _NOISES_OF_ONE_VALUE / np.sqrt(np.maximum(signal.count, 1)))
        allowed = np.maximum(noises * self._noise(signal), self._table_error(signal))
        if signal.kind is Check.GAIN:
            # A backend that truncates where its simulation rounds moves every value one way.
            share_of_mean = np.abs(signal.mean(self.reference)) / signal.size
            allowed = np.maximum(allowed, _OFFSET_STEPS * self._step * share_of_mean)
        limit = np.maximum(_LEAST_LIMIT, allowed / signal.size)
        for trial_error in self.trial_errors:
            # A decision that flips in a trial, such as the choice of a row, may flip on the backend.
            limit = np.maximum(limit, _NOISES * np.abs(signal.gain_error(trial_error)))
        return limit

    def _noise(self, signal: _Signal) -> Array:
        """Return the error that quantization explains in each part."""
        simulated = [] if self.simulation_error is None else [self.simulation_error]
        noise = np.maximum(self._step / np.sqrt(12), signal.size_of(self._simulated))
        is_few = signal.count < _STEADY_VALUES
        if self.jitter_errors and (is_few.any() or not simulated):
            in_trials = np.sqrt(np.mean([signal.size_of(error) ** 2 for error in self.jitter_errors], axis=0))
            noise = np.where(is_few | (not simulated), np.maximum(noise, in_trials), noise)
        if self.final and not self._has_many_trials:
            # A few trials of a few values can all be lucky, so the whole output's noise counts for them.
            errors = [*simulated, *self.jitter_errors]
            of_whole_output = max((rms(error[self.judged]) for error in errors), default=0.0)
            noise = np.where(is_few, np.maximum(noise, of_whole_output), noise)
        return noise

    @cached_property
    def _has_many_trials(self) -> bool:
        """Only trials that differ count. A model whose inputs are integers gives the same answer in all."""
        return len({error.tobytes() for error in self.jitter_errors}) >= _MANY_TRIALS

    def _table_error(self, signal: _Signal) -> Array:
        """Return the error that the backend's distance from its simulation elsewhere explains in each part.

        A lookup table is as far off for small values as for large ones, and the simulation has none. A part's
        own error is left out, so that a fault cannot widen its own bound.
        """
        squares = signal.division.sums((self.error - self._simulated) ** 2 * signal.counted)
        others = np.maximum(signal.count.sum() - signal.count, 1)
        elsewhere = np.sqrt(np.maximum(squares.sum() - squares, 0.0) / others)
        if signal.division.holds_channels(signal.count):
            # Unlike quantities share no table, so the one that is nearest its simulation shows the error.
            distances = np.sqrt(squares / np.maximum(signal.count, 1))
            elsewhere = np.array([np.delete(distances, part).min() for part in range(distances.size)])
        share = _TABLE_SHARE_IN_BAND if signal.is_by_size else _TABLE_SHARE_AT_POSITION
        return np.minimum(_TABLE_ERRORS * elsewhere, share * np.abs(self.reference).max())
