"""Widens the bound of single values in a position that is far noisier than the rest of its output.

A KV cache is such an output. A call computes one of its positions and copies the others, so the noise of the
whole cache is a small share of the noise that the computed values have.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from suite.judge import regions
from suite.judge.bounds import Array, limit_among_noisy_values

# A position stands out if its noise is this many times that of the median position along its axis.
_NOISY_RATIO = 10
# The noise of a position with fewer values than this is not known.
_FEWEST_VALUES = 32
# The RMS of normal noise, over the median of its sizes. A few flipped decisions do not move a median.
_RMS_OVER_MEDIAN = 1.48


def element_limits(
    deviations: Sequence[Array], indices: NDArray[np.intp], shape: tuple[int, ...], scale: float
) -> Array:
    """Return how far off each judged value may be for its position's noise, or 0 if none stands out.

    The judged values are at the flat `indices` of an output of this shape, and `scale` is their RMS. Each of
    `deviations` is a right answer's error there. The other values, such as a mask's fill, count as exact.
    """
    sizes = np.zeros((len(deviations), *shape))
    for number, deviation in enumerate(deviations):
        sizes.reshape(len(deviations), -1)[number, indices] = np.abs(deviation)
    limits = np.zeros(shape)
    for axis, length in enumerate(shape):
        if not deviations or limits.size < _FEWEST_VALUES * length:
            continue
        other_axes = regions.axes_but(axis, len(shape))
        noises = _RMS_OVER_MEDIAN * np.max([np.median(size, axis=other_axes) for size in sizes], axis=0)
        of_positions = np.zeros(length)
        for position in np.flatnonzero(noises > _NOISY_RATIO * np.median(noises)):
            of_positions[position] = limit_among_noisy_values(scale, noises[position])
        limits = np.maximum(limits, np.expand_dims(of_positions, other_axes))
    return limits.ravel()[indices]
