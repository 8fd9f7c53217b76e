"""How much noise a precision puts on the scores that a selection reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suite.judge.bounds import Array, rms
from suite.judge.outputs import Values


@dataclass(frozen=True)
class ScoreNoise:
    """The noise on a score x has the standard deviation min(relative * |x|, absolute) + constant."""

    relative: float = 0.0
    absolute: float = 0.0
    constant: float = 0.0

    def deviation(self, scores: Array) -> Array:
        return np.minimum(self.relative * np.abs(scores), self.absolute) + self.constant


def measured_noise(exact: Values, samples: Sequence[Values], bits: int | None) -> ScoreNoise:
    """Fit the noise to the errors of `samples`, so that it covers the scores of every size.

    With `bits`, the scores are also quantized over their range.
    """
    scores = exact.astype(np.float64).reshape(-1)
    usable = np.isfinite(scores) & ~_is_fill(scores)
    if not usable.any():
        return ScoreNoise()
    step = float(np.ptp(scores[usable])) / (2**bits - 1) if bits else 0.0
    fitting = [sample.reshape(-1) for sample in samples if sample.shape == exact.shape]
    if not fitting:
        return ScoreNoise(constant=step)

    errors = np.nan_to_num(np.stack(fitting)[:, usable] - scores[usable], posinf=0, neginf=0)
    sizes = np.abs(scores[usable])
    octaves = np.frexp(sizes)[1]
    relative = absolute = 0.0
    for octave in np.unique(octaves[sizes > 0]):
        in_octave = (octaves == octave) & (sizes > 0)
        absolute = max(absolute, rms(errors[:, in_octave]))
        relative = max(relative, rms(errors[:, in_octave] / sizes[in_octave]))
    return ScoreNoise(relative, absolute, step)


def _is_fill(scores: Array) -> Values:
    """Find a repeated lowest value, such as a mask's, whose size says nothing of the real scores."""
    is_lowest = scores == scores[np.isfinite(scores)].min(initial=np.inf)
    return is_lowest if is_lowest.sum() > 1 else np.zeros_like(is_lowest)
