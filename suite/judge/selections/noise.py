"""Measures how much noise a precision puts on the scores that a selection reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suite.judge.bounds import Array, rms
from suite.judge.outputs import Values

# Noise depends on a score's size, so it is measured for each octave: each range from 2**n to 2**(n + 1).
LOWEST_OCTAVE = -30
HIGHEST_OCTAVE = 30
_OCTAVE_SIZES = 2.0 ** np.arange(LOWEST_OCTAVE + 1, HIGHEST_OCTAVE + 2)
# From this many scores on, an error that they all share can be told from their own errors.
_SCORES_TO_SHOW_SHIFT = 8


@dataclass(frozen=True)
class ScoreNoise:
    """The noise on a tensor of scores, as two standard deviations for each octave, from the lowest up."""

    # The error of each score alone, which can change the score's place among the others.
    own: Array
    # The error that a score's neighbours have too, as from a coarse table. It matters only at a threshold.
    shared: Array

    @classmethod
    def in_proportion(cls, own: float, shared: float) -> "ScoreNoise":
        """Return noise that is the same share of a score's size in every octave."""
        return cls(own * _OCTAVE_SIZES, shared * _OCTAVE_SIZES)

    def shares_of(self, score: float) -> tuple[float, float]:
        """Return the own and the shared noise of a score, in proportion to its octave's size."""
        octave = int(_octaves(np.array(score)))
        size = _OCTAVE_SIZES[octave]
        return float(self.own[octave] / size), float(self.shared[octave] / size)

    def draw(self, scores: Values, generator: np.random.Generator) -> Array:
        """Return a random error for each score."""
        octaves = _octaves(scores)
        own_errors = self.own[octaves] * generator.standard_normal(scores.shape)
        return own_errors + self.shared[octaves] * generator.standard_normal()


def measured_noise(exact: Values, samples: Sequence[Values], bits: int | None) -> ScoreNoise:
    """Measure the noise from the errors of `samples`. With `bits`, add a step of the scores' range."""
    scores = exact.astype(np.float64).reshape(-1)
    usable = np.isfinite(scores) & ~_is_fill(scores)
    step = float(np.ptp(scores[usable])) / (2**bits - 1) if bits and usable.any() else 0.0
    comparable = [sample.reshape(-1) for sample in samples if sample.shape == exact.shape]

    own_noise: Array = np.zeros(len(_OCTAVE_SIZES))
    shared_noise: Array = np.zeros(len(_OCTAVE_SIZES))
    if comparable:
        errors = np.nan_to_num(np.stack(comparable)[:, usable] - scores[usable], posinf=0, neginf=0)
        octaves = _octaves(scores[usable])
        for octave in np.unique(octaves):
            own_noise[octave], shared_noise[octave] = _own_and_shared_noise(errors[:, octaves == octave])
    return ScoreNoise(_with_neighbours(own_noise) + step, _with_neighbours(shared_noise))


def _own_and_shared_noise(errors: Array) -> tuple[float, float]:
    """Split errors of shape (samples, scores) into each score's own, and a sample's shift of them all."""
    if errors.shape[1] < _SCORES_TO_SHOW_SHIFT:
        return rms(errors), 0.0
    shifts = errors.mean(axis=1, keepdims=True)
    return rms(errors - shifts), rms(shifts)


def _with_neighbours(noise: Array) -> Array:
    """Raise each octave's noise to what its neighbours show, since an octave of few scores may be lucky."""
    below = np.append(0.0, noise[:-1])
    above = np.append(noise[1:], 0.0)
    return np.maximum.reduce([noise, below, above / 2])


def _octaves(scores: Array) -> Values:
    """Return each score's position in the arrays of `ScoreNoise`."""
    sizes = np.clip(np.nan_to_num(np.abs(scores.astype(np.float64))), 2.0**LOWEST_OCTAVE, 2.0**HIGHEST_OCTAVE)
    return np.floor(np.log2(sizes)).astype(int) - LOWEST_OCTAVE


def _is_fill(scores: Array) -> Values:
    """Find a mask's fill, which is a repeated lowest value, and says nothing of the real scores."""
    is_lowest = scores == scores[np.isfinite(scores)].min(initial=np.inf)
    return is_lowest & (scores < 0) if is_lowest.sum() > 1 else np.zeros_like(is_lowest)
