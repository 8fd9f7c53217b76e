"""Ways to divide an output into parts, each of which is then judged at its own scale."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from suite.judge.bounds import Array
from suite.records.result import Region

Mask = NDArray[np.bool_]

# A band holds the sizes from one power of 4 to the next.
_BAND_BITS = 2
_MOST_RANGES = 32
_SHORT_AXIS, _CHANNEL_VALUES = 8, 32


@dataclass(frozen=True)
class Division:
    """An output's values, each with the number of its part."""

    labels: NDArray[np.intp]
    count: int
    # The axis whose positions the parts are. Without one, they are bands of size, from 4 ** `first_band` up.
    axis: int | None = None
    first_band: int | None = None

    def sums(self, values: NDArray[np.generic]) -> Array:
        if self.axis is None:
            return np.bincount(self.labels.ravel(), values.ravel(), self.count).astype(np.float64)
        return values.sum(tuple(each for each in range(values.ndim) if each != self.axis), np.float64)

    def holds_channels(self, counts: Array) -> bool:
        """Whether each part, of so many values, is a quantity of its own, such as a score beside a box."""
        return self.axis is not None and self.count <= _SHORT_AXIS and bool(counts.max() >= _CHANNEL_VALUES)

    def region(self, chosen: Mask) -> tuple[Region, Mask]:
        """The chosen parts, or as many of them as one region can name; and which those are."""
        edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
        edges = edges[: 1 if self.axis is None else _MOST_RANGES].tolist()
        named = chosen & (np.arange(self.count) < edges[-1][1])
        if self.axis is not None:
            return Region(axis=self.axis, ranges=edges), named
        if self.first_band is None:
            return Region(), named
        least, most = (2.0 ** (_BAND_BITS * (self.first_band + edge)) for edge in edges[0])
        return Region(least=least, most=most), named


def whole(reference: Array) -> Division:
    return Division(np.zeros(reference.shape, np.intp), 1)


def by_position(reference: Array) -> Iterator[Division]:
    for axis, size in enumerate(reference.shape):
        if size > 1:
            shape = [size if each == axis else 1 for each in range(reference.ndim)]
            yield Division(np.arange(size).reshape(shape), size, axis)


def by_size(reference: Array) -> Division:
    """For a part that is scattered. The caller gives zeros, which are in no band, no weight."""
    bands = (np.frexp(reference)[1].astype(np.intp) - 1) // _BAND_BITS
    return Division(bands - bands.min(), int(np.ptp(bands)) + 1, first_band=int(bands.min()))
