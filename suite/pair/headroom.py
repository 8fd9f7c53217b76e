"""Measures how far a simulation is from missing a bar that counts answers. Runs in the child.

A share of agreeing answers moves in jumps, and a few samples can all agree by luck. So the share alone tells
`tune` neither whether a recipe is safe, nor how much more accuracy the recipe needs. The *headroom* does: it
is how much the outputs' error could grow, in decibels, before a bar is missed.

With a few samples, the headroom is that of those very samples. With many, it is an estimate for new ones.
"""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from suite.judge import Calls, Tensor
from suite.judge.accuracy import missed
from suite.judge.bounds import rms
from suite.records.answers import COUNTING_BARS, counts_many_samples

_STEP_DB = 3
_MOST_DB = 18
_LEAST_DB = -30
# An estimate rests on at least this many changed answers, since one or two are a matter of luck.
_ANSWERS_TO_GO_BY = 8
# An error counts as rounding noise up to this many times the RMS error of the median sample.
_NOISE_PEAK = 5.0
# An error that is scaled by this factor changes hardly any near tie.
_FAR_SMALLER = 0.125


def headroom_db(
    outputs: Calls, floats: Calls, bars: Mapping[str, float], measure: Callable[[Calls], Mapping[str, float]]
) -> float | None:
    """Return the headroom, which is negative for a miss, or None if no bar counts these outputs' answers.

    `floats` are the float model's outputs, and `measure` gives the metrics of any outputs.
    """
    counting_bars = {name: least for name, least in bars.items() if name in COUNTING_BARS}
    if not counting_bars:
        return None
    unscaled = measure(outputs)
    if not counting_bars.keys() <= unscaled.keys():
        return None

    has_many_samples = counts_many_samples(len(outputs), counting_bars)
    largest_noise = _largest_noise(outputs, floats) if has_many_samples else [math.inf] * len(outputs[0])

    def metrics_at(factor: float) -> Mapping[str, float]:
        return measure(_with_scaled_error(outputs, floats, factor, largest_noise))

    def is_met(factor: float) -> bool:
        metrics = metrics_at(factor)
        return all(metrics.get(name, 0.0) >= least for name, least in counting_bars.items())

    # The estimate is of near ties. If a far smaller error still misses the bar, some samples are far off.
    if has_many_samples and is_met(_FAR_SMALLER):
        return min(
            _estimated_headroom_db(metrics_at, name, least, len(outputs))
            for name, least in counting_bars.items()
        )
    if missed(unscaled, counting_bars):
        smaller_errors = range(-_STEP_DB, _LEAST_DB, -_STEP_DB)
        return next((gain_db for gain_db in smaller_errors if is_met(10 ** (gain_db / 20))), _LEAST_DB)
    for gain_db in range(_STEP_DB, _MOST_DB + 1, _STEP_DB):
        # An error may happen to favour the right answer. On another sample it could have the other sign.
        factor = 10 ** (gain_db / 20)
        if not (is_met(factor) and is_met(-factor)):
            return gain_db - _STEP_DB
    return _MOST_DB


def _estimated_headroom_db(
    metrics_at: Callable[[float], Mapping[str, float]], bar: str, least_share: float, samples: int
) -> int:
    """Estimate one bar's headroom on new samples. `metrics_at` measures the outputs with a scaled error.

    The error is enlarged until enough answers change to be counted well. An answer changes where the error
    exceeds its lead over the runner-up, and small leads are about evenly spread. So the share of changed
    answers is taken to be proportional to the error, which gives the error that the bar allows.
    """
    allowed_share = 1 - least_share
    counted_share = max(allowed_share, _ANSWERS_TO_GO_BY / samples)

    def changes_too_many(headroom: int) -> bool:
        factor = 10 ** (headroom / 20) * counted_share / allowed_share
        # On another sample the error could have the other sign, so both signs count.
        agreeing = sum(metrics_at(sign * factor).get(bar, 0.0) for sign in (1, -1)) / 2
        return 1 - agreeing > counted_share and not math.isclose(1 - agreeing, counted_share)

    candidates = range(_LEAST_DB + 1, _MOST_DB + 1)
    return _LEAST_DB + bisect.bisect_left(candidates, x=True, key=changes_too_many)


def _largest_noise(outputs: Calls, floats: Calls) -> list[float]:
    """Return for each output the size beyond which an error is not rounding noise.

    Such an error mostly comes of a sure answer whose score is clipped at the end of its range. Enlarging it
    would change an answer that more noise never would.
    """
    errors = [
        [_rms_error(output, exact) for output, exact in zip(of_call, floats_of_call, strict=True)]
        for of_call, floats_of_call in zip(outputs, floats, strict=True)
    ]
    return list(_NOISE_PEAK * np.median(errors, axis=0))


def _rms_error(output: Tensor, exact: Tensor) -> float:
    if not _has_an_error_to_scale(output, exact):
        return 0.0
    finite = np.isfinite(output.values) & np.isfinite(exact.values)
    return rms(output.values[finite] - exact.values[finite])


def _with_scaled_error(outputs: Calls, floats: Calls, factor: float, largest_noise: Sequence[float]) -> Calls:
    return [
        [
            _scaled(output, exact, factor, largest)
            for output, exact, largest in zip(of_call, floats_of_call, largest_noise, strict=True)
        ]
        for of_call, floats_of_call in zip(outputs, floats, strict=True)
    ]


def _scaled(output: Tensor, exact: Tensor, factor: float, largest_noise: float) -> Tensor:
    """Multiply the error of one output. Integers, and what is not finite in the float model, are kept.

    Of an error beyond `largest_noise`, the excess may be made smaller or change its sign, but does not grow.
    """
    if not _has_an_error_to_scale(output, exact):
        return output
    with np.errstate(all="ignore"):
        error = output.values - exact.values
        noise = error.clip(-largest_noise, largest_noise)
        values = exact.values + factor * noise + np.clip(factor, -1, 1) * (error - noise)
    return replace(output, values=np.where(np.isfinite(exact.values), values, output.values))


def _has_an_error_to_scale(output: Tensor, exact: Tensor) -> bool:
    return output.values.dtype.kind == "f" and output.values.shape == exact.values.shape
