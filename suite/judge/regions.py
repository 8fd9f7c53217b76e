"""Divides an output into parts, each of which is then judged at its own scale, and names those parts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
    # The values that count. Every sum leaves the others out.
    counted: Mask
    # How many parts there are.
    count: int
    # For a division by position, the axis.
    axis: int | None = None
    # For a division by size, part 0 holds the sizes from 4 ** `first_band` up.
    first_band: int | None = None

    @property
    def is_by_size(self) -> bool:
        return self.first_band is not None

    @cached_property
    def counts(self) -> Array:
        """How many values count in each part."""
        if self._counts_all and not self.is_by_size:
            return np.full(self.count, self.counted.size / self.count)
        return self.sums(self.counted)

    @cached_property
    def _counts_all(self) -> bool:
        return bool(self.counted.all())

    def sums(self, values: NDArray[np.generic]) -> Array:
        """Return the sum of `values`, which have the output's shape, over each part."""
        values = self._only_counted(values)
        if self.is_by_size:
            return np.bincount(self.labels.ravel(), values.ravel(), self.count).astype(np.float64, copy=False)
        return np.einsum("bpa->p", self._by_part(values), dtype=np.float64)

    def sums_of_products(self, left: Array, right: Array) -> Array:
        """Return `sums(left * right)`, without making that product where the parts are positions."""
        if self.is_by_size:
            return self.sums(left * right)
        return np.einsum("bpa,bpa->p", self._by_part(self._only_counted(left)), self._by_part(right))

    def energies(self, values: Array) -> Array:
        """Return the sum of the squares of `values` over each part."""
        return self.sums_of_products(values, values)

    def means(self, values: Array) -> Array:
        return self.sums(values) / np.maximum(self.counts, 1)

    def _only_counted(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._counts_all else values * self.counted

    def _by_part(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the values with three axes: those before the parts' axis, that axis, and those after."""
        before = 1 if self.axis is None else math.prod(values.shape[: self.axis])
        return values.reshape(before, self.count, -1)

    @property
    def holds_channels(self) -> bool:
        """Whether each part is a quantity of its own, as a score beside a box is."""
        is_short_axis = self.axis is not None and self.count <= _MOST_CHANNELS
        return is_short_axis and bool(self.counts.max() >= _FEWEST_CHANNEL_VALUES)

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


def whole(counted: Mask) -> Division:
    """Return the division whose only part is the whole output."""
    return Division(np.zeros([1] * counted.ndim, np.intp), counted, 1)


def by_position(counted: Mask) -> Iterator[Division]:
    """Yield a division for each axis that has more than one position."""
    for axis, length in enumerate(counted.shape):
        if length > 1:
            labels = np.expand_dims(np.arange(length), axes_but(axis, counted.ndim))
            yield Division(labels, counted, length, axis)


def by_size(reference: Array) -> Division:
    """Return the division into bands of size, which finds a quiet part that is scattered among loud values.

    Zeros belong to no band, so they do not count.
    """
    _, exponents = np.frexp(reference)
    bands = (exponents - 1) // _BAND_BITS
    first_band = int(bands.min())
    labels = (bands - first_band).astype(np.intp)
    return Division(labels, reference != 0, int(bands.max()) - first_band + 1, first_band=first_band)


def axes_but(excluded: int, rank: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(rank) if axis != excluded)


def element_at(flat_index: int, shape: tuple[int, ...]) -> Region:
    """Return the region of one element of an output of this shape."""
    return Region(element=[int(position) for position in np.unravel_index(flat_index, shape)])


def violation_at_first(kind: Check, is_wrong: Mask, shape: tuple[int, ...]) -> Violation:
    """Return a violation that counts the wrong elements of a flat mask, and names the first of them."""
    region = element_at(int(np.argmax(is_wrong)), shape)
    return Violation(kind=kind, region=region, measured=float(is_wrong.sum()), bound=0.0)
