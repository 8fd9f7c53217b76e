"""How much noise a precision puts on the scores that a selection reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suite.judge.bounds import Array, rms
from suite.judge.outputs import Values

# Noise depends on a score's size, so it is measured for each octave: each range from 2**n to 2**(n + 1).
LOWEST_OCTAVE, HIGHEST_OCTAVE = -30, 30
_OCTAVE_SIZES = 2.0 ** np.arange(LOWEST_OCTAVE + 1, HIGHEST_OCTAVE + 2)
# From this many scores on, an error that they all share can be told from their own errors.
_SCORES_TO_SHOW_SHIFT = 8


@dataclass(frozen=True)
class ScoreNoise:
    """Two standard deviations for each octave, from the lowest to the highest."""

    # Of each score's own error, which can change its place among the others.
    own: Array
    # Of the error that its neighbours have too, as from a coarse table, which matters only at a threshold.
    shared: Array

    @classmethod
    def in_proportion(cls, own: float, shared: float) -> "ScoreNoise":
        return cls(own * _OCTAVE_SIZES, shared * _OCTAVE_SIZES)

    def shares_of(self, score: float) -> tuple[float, float]:
        """Return the own and the shared noise of a score, in proportion to its octave's size."""
        octave = _octaves(np.array(score))
        return self.own[octave] / _OCTAVE_SIZES[octave], self.shared[octave] / _OCTAVE_SIZES[octave]

    def draw(self, scores: Values, chance: np.random.Generator) -> Array:
        """Return a random error for each score."""
        octaves = _octaves(scores)
        own = self.own[octaves] * chance.standard_normal(scores.shape)
        return own + self.shared[octaves] * chance.standard_normal()


def measured_noise(exact: Values, samples: Sequence[Values], bits: int | None) -> ScoreNoise:
    """Measure the noise from the errors of `samples`. With `bits`, add a step of the scores' range."""
    scores = exact.astype(np.float64).reshape(-1)
    usable = np.isfinite(scores) & ~_is_fill(scores)
    step = float(np.ptp(scores[usable])) / (2**bits - 1) if bits and usable.any() else 0.0
    fitting = [sample.reshape(-1) for sample in samples if sample.shape == exact.shape]
    own, shared = np.zeros((2, len(_OCTAVE_SIZES)))
    if fitting:
        all_errors = np.nan_to_num(np.stack(fitting)[:, usable] - scores[usable], posinf=0, neginf=0)
        octaves = _octaves(scores[usable])
        for octave in np.unique(octaves):
            errors = all_errors[:, octaves == octave]
            shifts = np.zeros(1)
            if errors.shape[1] >= _SCORES_TO_SHOW_SHIFT:
                shifts = errors.mean(axis=1, keepdims=True)
            own[octave], shared[octave] = rms(errors - shifts), rms(shifts)
    return ScoreNoise(_with_neighbours(own) + step, _with_neighbours(shared))


def _with_neighbours(deviations: Array) -> Array:
    """An octave with few scores may have been lucky, so the octaves on either side of it count too."""
    below, above = np.append(0.0, deviations[:-1]), np.append(deviations[1:], 0.0)
    return np.maximum.reduce([deviations, below, above / 2])


def _octaves(scores: Array) -> Values:
    """Return each score's position in the arrays of `ScoreNoise`."""
    sizes = np.clip(np.nan_to_num(np.abs(scores.astype(np.float64))), 2.0**LOWEST_OCTAVE, 2.0**HIGHEST_OCTAVE)
    return np.floor(np.log2(sizes)).astype(int) - LOWEST_OCTAVE


def _is_fill(scores: Array) -> Values:
    """Find a mask's fill, which is a repeated lowest value, and says nothing of the real scores."""
    is_lowest = scores == scores[np.isfinite(scores)].min(initial=np.inf)
    return is_lowest & (scores < 0) if is_lowest.sum() > 1 else np.zeros_like(is_lowest)
