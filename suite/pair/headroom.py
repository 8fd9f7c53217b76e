"""Measures how far a simulation is from missing a bar that counts answers. Runs in the child.

A share of agreeing answers moves in jumps, and a few samples can all agree by luck. So the share alone tells
`tune` neither whether a recipe is safe, nor how much more accuracy the recipe needs. The *headroom* does: it
is how much the outputs' error could grow, in decibels, before a bar is missed.

With a few samples, the headroom is that of those very samples. With many, it is an estimate for new ones.
"""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from suite.judge import Calls, Tensor
from suite.judge.accuracy import missed
from suite.judge.bounds import rms
from suite.records.answers import COUNTING_BARS, has_many_samples

Measure = Callable[[Calls], Mapping[str, float]]
# Takes the position of an output and its error in one call, and returns the error to put in its place.
_ErrorChange = Callable[[int, np.ndarray], np.ndarray]

_STEP_DB = 3
_MOST_DB = 18
_LEAST_DB = -30
# An estimate rests on a share of changed answers that is worth at least this many samples.
_SAMPLES_TO_GO_BY = 8
# An error counts as rounding noise up to this many times the RMS error of the median sample.
_NOISE_PEAK = 5.0


@dataclass(frozen=True)
class _OutputErrors:
    """The errors of a simulation's outputs, which can be changed to see how the answers would then fare."""

    outputs: Calls
    floats: Calls
    measure: Measure

    def metrics_scaled_by(self, factor: float) -> Mapping[str, float]:
        return self._metrics_with(lambda _, error: factor * error)

    def metrics_of_noise(self, factor: float) -> Mapping[str, float]:
        """Measure the outputs with only their rounding noise, multiplied by a factor."""
        return self._metrics_with(lambda position, error: factor * self._noise_in(position, error))

    def metrics_of_excess(self) -> Mapping[str, float]:
        """Measure the outputs with only the part of their errors that is too large to be rounding noise."""
        return self._metrics_with(lambda position, error: error - self._noise_in(position, error))

    def _noise_in(self, position: int, error: np.ndarray) -> np.ndarray:
        return error.clip(-self._largest_noise[position], self._largest_noise[position])

    @cached_property
    def _largest_noise(self) -> Sequence[float]:
        """The size beyond which an error is not rounding noise, for each output."""
        errors = [
            [_rms_error(output, exact) for output, exact in zip(of_call, floats_of_call, strict=True)]
            for of_call, floats_of_call in zip(self.outputs, self.floats, strict=True)
        ]
        return (_NOISE_PEAK * np.median(errors, axis=0)).tolist()

    def _metrics_with(self, change: _ErrorChange) -> Mapping[str, float]:
        changed = [
            [
                _with_changed_error(output, exact, position, change)
                for position, (output, exact) in enumerate(zip(of_call, floats_of_call, strict=True))
            ]
            for of_call, floats_of_call in zip(self.outputs, self.floats, strict=True)
        ]
        return self.measure(changed)


def headroom_db(outputs: Calls, floats: Calls, bars: Mapping[str, float], measure: Measure) -> float | None:
    """Return the headroom, or None if no bar counts these outputs' answers.

    `floats` are the float model's outputs, and `measure` gives the metrics of any outputs.
    """
    counting_bars = {name: least for name, least in bars.items() if name in COUNTING_BARS}
    if not counting_bars:
        return None
    unscaled = measure(outputs)
    if not counting_bars.keys() <= unscaled.keys():
        return None
    errors = _OutputErrors(outputs, floats, measure)
    if has_many_samples(len(outputs), counting_bars):
        # An excess is mostly harmless, as when a confident prediction's logit is clipped at the end of its
        # range, and more noise would not make it larger. So it is not scaled, and only the answers that it
        # changes as it is are taken from those that the bar allows to change.
        of_excess = errors.metrics_of_excess()
        spare_shares = {name: of_excess.get(name, 0.0) - least for name, least in counting_bars.items()}
        if min(spare_shares.values()) > 0:
            return min(_estimated_headroom_db(errors, name, share) for name, share in spare_shares.items())
    return _own_headroom_db(errors, counting_bars, is_missed=bool(missed(unscaled, counting_bars)))


def _own_headroom_db(errors: _OutputErrors, bars: Mapping[str, float], *, is_missed: bool) -> int:
    """Return the headroom of these very samples, which is negative if they miss a bar."""

    def is_met(factor: float) -> bool:
        metrics = errors.metrics_scaled_by(factor)
        return all(metrics.get(name, 0.0) >= least for name, least in bars.items())

    if is_missed:
        smaller_errors = range(-_STEP_DB, _LEAST_DB, -_STEP_DB)
        return next((gain_db for gain_db in smaller_errors if is_met(10 ** (gain_db / 20))), _LEAST_DB)
    for gain_db in range(_STEP_DB, _MOST_DB + 1, _STEP_DB):
        # An error may happen to favour the right answer. On another sample it could have the other sign.
        factor = 10 ** (gain_db / 20)
        if not (is_met(factor) and is_met(-factor)):
            return gain_db - _STEP_DB
    return _MOST_DB


def _estimated_headroom_db(errors: _OutputErrors, bar: str, allowed_share: float) -> int:
    """Estimate by how much the noise may grow before it changes this share of the answers on new samples.

    An answer changes where the noise exceeds its lead over the runner-up, and small leads are about evenly
    spread. So the share of changed answers is taken to be proportional to the noise, and is counted where it
    is large enough for luck to matter little.
    """
    probe_share = max(allowed_share, _SAMPLES_TO_GO_BY / len(errors.outputs))

    def is_too_much(gain_db: int) -> bool:
        # If this gain changes `allowed_share`, then a gain that is this much larger changes `probe_share`.
        factor = 10 ** (gain_db / 20) * probe_share / allowed_share
        # On another sample the noise could have the other sign, so both signs count.
        changed = 1 - sum(errors.metrics_of_noise(sign * factor).get(bar, 0.0) for sign in (1, -1)) / 2
        return changed > probe_share and not math.isclose(changed, probe_share)

    gains_db = range(_LEAST_DB + 1, _MOST_DB + 1)
    return _LEAST_DB + bisect.bisect_left(gains_db, x=True, key=is_too_much)


def _rms_error(output: Tensor, exact: Tensor) -> float:
    if not _has_an_error_to_change(output, exact):
        return 0.0
    finite = np.isfinite(output.values) & np.isfinite(exact.values)
    return rms(output.values[finite] - exact.values[finite])


def _with_changed_error(output: Tensor, exact: Tensor, position: int, change: _ErrorChange) -> Tensor:
    """Change the error of one output. Integers, and values that are not finite in both models, are kept."""
    if not _has_an_error_to_change(output, exact):
        return output
    with np.errstate(all="ignore"):
        error = output.values - exact.values
        values = exact.values + change(position, error)
    return replace(output, values=np.where(np.isfinite(error), values, output.values))


def _has_an_error_to_change(output: Tensor, exact: Tensor) -> bool:
    return output.values.dtype.kind == "f" and output.values.shape == exact.values.shape
