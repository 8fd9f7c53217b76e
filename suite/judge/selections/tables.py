"""Reads a call's outputs as tables of rows, and measures how far rows and answers are from one another."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from suite.judge import Tensor
from suite.judge.bounds import Array
from suite.judge.expectation import Values

# One call's outputs.
Answer = Sequence[Tensor]

# A value that moves by less than this share of its output's RMS has not jumped.
JUMP = 0.02
# Two rows that are nearer than the first distance are always one row, and beyond the second never.
SAME_ROW = 0.002
_OTHER_ROW = 0.15


@dataclass(frozen=True)
class Section:
    """One output's share of a table."""

    output: int
    # The reference's shape. Only the size of the row axis may differ between answers.
    shape: tuple[int, ...]
    dtype: str
    # How many leading axes, such as a batch, divide the output into groups that are selected independently.
    group_axes: int
    # None where each group is a single row.
    row_axis: int | None
    # What each column is divided by before rows are compared. None for integers, which must be equal.
    scales: Array | None = None

    @property
    def group_count(self) -> int:
        return math.prod(self.shape[: self.group_axes])

    @property
    def row_shape(self) -> tuple[int, ...]:
        axes = range(self.group_axes, len(self.shape))
        return tuple(self.shape[axis] for axis in axes if axis != self.row_axis)

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    def read(self, tensor: Tensor) -> Array | None:
        """Return the tensor as (groups, rows, columns), or None if it does not have this section's form."""
        if not self._fits(tensor):
            return None
        values = tensor.values
        row_count = 1
        if self.row_axis is not None:
            row_count = values.shape[self.row_axis]
            values = np.moveaxis(values, self.row_axis, self.group_axes)
        return values.astype(np.float64).reshape(self.group_count, row_count, self.width)

    def _fits(self, tensor: Tensor) -> bool:
        shape = tensor.values.shape
        if tensor.dtype != self.dtype or len(shape) != len(self.shape):
            return False
        return all(shape[axis] == self.shape[axis] for axis in range(len(shape)) if axis != self.row_axis)

    def write(self, rows: Array, like: Tensor) -> Tensor:
        """Turn (groups, rows, columns) back into a tensor of this form, with the dtype of `like`."""
        if self.row_axis is None:
            values = rows.reshape(self.shape)
        else:
            values = rows.reshape(*self.shape[: self.group_axes], rows.shape[1], *self.row_shape)
            values = np.moveaxis(values, self.group_axes, self.row_axis)
        if self.scales is None:
            values = values.round()
        return Tensor(values.astype(like.values.dtype), like.dtype)

    def squared_distances(self, rows: Array, others: Array) -> Array:
        """Return the mean squared difference of each two rows. Unequal integers differ by 1."""
        if self.scales is None:
            return cdist(rows, others, "hamming")
        scaled = [np.nan_to_num(side / self.scales, posinf=10, neginf=-10) for side in (rows, others)]
        return cdist(*scaled, "sqeuclidean") / self.width


@dataclass(frozen=True)
class Table:
    """Outputs whose rows move together, such as boxes, their scores and their labels."""

    sections: Sequence[Section]
    # Whether one row differs a little between the alternatives, and does not recur exactly.
    is_noisy: bool = False

    def read(self, answer: Answer) -> Array | None:
        """Return the sections side by side, as (groups, rows, columns), or None if they do not fit."""
        blocks = []
        for section in self.sections:
            block = section.read(answer[section.output]) if section.output < len(answer) else None
            if block is None:
                return None
            blocks.append(block)
        if len({block.shape[:2] for block in blocks}) > 1:
            return None
        return np.concatenate(blocks, axis=2)

    def write(self, rows: Array, answer: Answer) -> list[Tensor]:
        """Return `answer` with these rows in place of its own."""
        written = list(answer)
        for section, columns in self._columns():
            written[section.output] = section.write(rows[..., columns], answer[section.output])
        return written

    def distances(self, rows: Array, others: Array) -> Array:
        """Return how far each row is from each other one, in its worst section. Unrelated rows give 1."""
        worst = np.zeros((len(rows), len(others)))
        for section, columns in self._columns():
            squared = section.squared_distances(rows[:, columns], others[:, columns])
            worst = np.maximum(worst, np.sqrt(squared))
        return worst

    def _columns(self) -> Iterator[tuple[Section, slice]]:
        """Yield each section, with the columns that it has in the table."""
        start = 0
        for section in self.sections:
            yield section, slice(start, start + section.width)
            start += section.width


def same_row_distance(nearest: Array) -> float:
    """Return the distance up to which two rows are one, given each row's distance to its nearest match.

    Many rows may have no true match, so the lower quartile stands for the distance between true matches.
    """
    usual = float(np.quantile(nearest, 0.25)) if nearest.size else 0.0
    return float(np.clip(4 * usual, SAME_ROW, _OTHER_ROW))


def jumps(answer: Answer, reference: Answer) -> bool:
    """Say whether some output is further from the reference, in some value, than noise usually is."""
    return len(answer) == len(reference) and any(
        differing_answers(index, reference, [answer], JUMP) for index in range(len(reference))
    )


def differing_answers(index: int, reference: Answer, answers: Sequence[Answer], share: float) -> list[Answer]:
    """Return the answers in which this output has another shape, or a value off by `share` of its RMS."""
    exact = reference[index].values
    finite = exact[np.isfinite(exact)].astype(np.float64)
    allowed = share * np.sqrt(np.mean(finite**2)) if finite.size and exact.dtype.kind == "f" else 0.0

    def differs(values: Values) -> bool:
        if values.shape != exact.shape:
            return True
        return not np.allclose(values, exact, rtol=0, atol=allowed, equal_nan=True)

    return [answer for answer in answers if differs(answer[index].values)]
