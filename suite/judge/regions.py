"""Divides an output into parts, each of which is then judged at its own scale, and names those parts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from suite.judge.bounds import Array
from suite.records.result import Check, Region, Violation

Mask = NDArray[np.bool_]

# A band holds the sizes from one power of 4 to the next.
_BAND_BITS = 2
# The most ranges of positions that one region names.
_MOST_RANGES = 32
# The positions of an axis are channels if there are at most this many, and each has at least so many values.
_MOST_CHANNELS = 8
_FEWEST_CHANNEL_VALUES = 32


@dataclass(frozen=True)
class Division:
    """One way to divide an output: not at all, by position along an axis, or into bands of size."""

    # The number of each value's part. The array broadcasts to the output's shape.
    labels: NDArray[np.intp]
    # How many parts there are.
    count: int
    # For a division by position, the axis.
    axis: int | None = None
    # For a division by size, part 0 holds the sizes from 4 ** `first_band` up.
    first_band: int | None = None

    @property
    def is_by_size(self) -> bool:
        return self.first_band is not None

    def sums(self, values: NDArray[np.generic]) -> Array:
        """Return the sum of `values`, which have the output's shape, over each part."""
        if self.axis is None:
            return np.bincount(self.labels.ravel(), values.ravel(), self.count).astype(np.float64)
        return values.sum(axes_but(self.axis, values.ndim), np.float64)

    def holds_channels(self, counts: Array) -> bool:
        """Say whether each part, of so many values, is a quantity of its own, as a score beside a box is."""
        is_short_axis = self.axis is not None and self.count <= _MOST_CHANNELS
        return is_short_axis and bool(counts.max() >= _FEWEST_CHANNEL_VALUES)

    def region(self, chosen: Mask) -> tuple[Region, Mask]:
        """Return a region that names as many of the chosen parts as one region can, and which those are."""
        # Each run of chosen parts, as [start, stop). A region has only one range of sizes.
        runs = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
        ranges = runs[: 1 if self.axis is None else _MOST_RANGES].tolist()
        _, last_stop = ranges[-1]
        named = chosen & (np.arange(self.count) < last_stop)
        if self.axis is not None:
            return Region(axis=self.axis, ranges=ranges), named
        if self.first_band is None:
            return Region(), named
        least, most = (2.0 ** (_BAND_BITS * (self.first_band + edge)) for edge in ranges[0])
        return Region(least=least, most=most), named

    def region_of_part(self, part: int) -> Region:
        region, _ = self.region(np.arange(self.count) == part)
        return region


def whole(reference: Array) -> Division:
    """Return the division whose only part is the whole output."""
    return Division(np.zeros(reference.shape, np.intp), 1)


def by_position(reference: Array) -> Iterator[Division]:
    """Yield a division for each axis that has more than one position."""
    for axis, length in enumerate(reference.shape):
        if length > 1:
            labels = np.expand_dims(np.arange(length), axes_but(axis, reference.ndim))
            yield Division(labels, length, axis)


def by_size(reference: Array) -> Division:
    """Return the division into bands of size, which finds a quiet part that is scattered among loud values.

    Zeros belong to no band, so the caller must give them no weight.
    """
    _, exponents = np.frexp(reference)
    bands = (exponents.astype(np.intp) - 1) // _BAND_BITS
    return Division(bands - bands.min(), int(np.ptp(bands)) + 1, first_band=int(bands.min()))


def axes_but(excluded: int, rank: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(rank) if axis != excluded)


def element_at(flat_index: int, shape: tuple[int, ...]) -> Region:
    """Return the region of one element of an output of this shape."""
    return Region(element=[int(position) for position in np.unravel_index(flat_index, shape)])


def violation_at_first(kind: Check, is_wrong: Mask, shape: tuple[int, ...]) -> Violation:
    """Return a violation that counts the wrong elements of a flat mask, and names the first of them."""
    region = element_at(int(np.argmax(is_wrong)), shape)
    return Violation(kind=kind, region=region, measured=float(is_wrong.sum()), bound=0.0)


def masked(values: Array, counted: Mask) -> Array:
    """Weight each value by 1 if it is counted and by 0 if not, so that sums leave the others out."""
    return values * counted
