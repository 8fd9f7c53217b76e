"""Widens the bound of single values in a position that is far noisier than the rest of its output.

A KV cache is such an output. A call computes one of its positions and copies the others, so the noise of the
whole cache is a small share of the noise that the computed values have.
"""

from collections.abc import Sequence

import numpy as np

from suite.judge import regions
from suite.judge.bounds import Array, limit_among_noisy_values

# A position stands out if its noise is this many times that of the median position along its axis.
_NOISY_RATIO = 10
# The noise of a position with fewer values than this is not known.
_FEWEST_VALUES = 32
# The RMS of normal noise, over the median of its sizes. A few flipped decisions do not move a median.
_RMS_OVER_MEDIAN = 1.48


def element_limits(reference: Array, right_answers: Sequence[Array], scale: float) -> Array:
    """Return how far off each value may be for the noise of its position, or 0 if no position stands out.

    All arrays have the output's shape, and `scale` is the RMS of the reference.
    """
    limits = np.zeros_like(reference)
    deviations = [np.nan_to_num(np.abs(answer - reference), posinf=0.0) for answer in right_answers]
    for axis, length in enumerate(reference.shape):
        if not deviations or reference.size < _FEWEST_VALUES * length:
            continue
        other_axes = regions.axes_but(axis, reference.ndim)
        medians = [np.median(deviation, axis=other_axes) for deviation in deviations]
        noises = _RMS_OVER_MEDIAN * np.max(medians, axis=0)
        of_positions = np.zeros(length)
        for position in np.flatnonzero(noises > _NOISY_RATIO * np.median(noises)):
            of_positions[position] = limit_among_noisy_values(scale, noises[position])
        limits = np.maximum(limits, np.expand_dims(of_positions, other_axes))
    return limits
