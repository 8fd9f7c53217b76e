"""Reads a call's outputs as tables of rows, and finds which outputs and axes a selection acts on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from suite.judge import Tensor
from suite.judge.bounds import Array
from suite.judge.outputs import Values

# One call's outputs.
Answer = Sequence[Tensor]

# Matching rows takes time in the square of their number. Larger outputs are judged in place.
_MOST_ROWS, _MOST_GROUPS, _MOST_WORK = 2000, 1024, 10**9
# A row of at most this many values is a record, such as a box and its score, whose fields have own scales.
_RECORD_WIDTH = 16
# Noise cannot pass for another row where a row has this many floats.
_DISTINCT_WIDTH = 3
_LARGEST_EXACT_INTEGER = 2**53
# A value that moves by less than this share of its output's RMS has not jumped.
_JUMP = 0.02
# Two rows that are nearer than the first distance are always one row, and beyond the second never.
SAME_ROW, _OTHER_ROW = 0.002, 0.15
# One row, computed in another order, differs by no more than this.
_EXACT_ROW = 1e-4
_MOSTLY_NEW = 0.5
# How many of the alternatives are enough to tell the axes apart.
_ALTERNATIVES_FOR_AXES = 4
# Shares of rows that differ by less than this are alike.
_BY_CHANCE = 0.002


@dataclass(frozen=True)
class Section:
    """One output's share of a table."""

    output: int
    # The reference's. Only the size of the row axis may differ between answers.
    shape: tuple[int, ...]
    dtype: str
    # Its leading axes, such as a batch, divide it into groups that are selected independently.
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
        values, count = tensor.values, 1
        if tensor.dtype != self.dtype or values.ndim != len(self.shape):
            return None
        sizes = zip(values.shape, self.shape, strict=True)
        if any(size != own for axis, (size, own) in enumerate(sizes) if axis != self.row_axis):
            return None
        if self.row_axis is not None:
            values, count = np.moveaxis(values, self.row_axis, self.group_axes), values.shape[self.row_axis]
        return values.astype(np.float64).reshape(self.group_count, count, self.width)

    def write(self, rows: Array, like: Tensor) -> Tensor:
        """Undo `read`."""
        if self.row_axis is None:
            values = rows.reshape(self.shape)
        else:
            values = rows.reshape(*self.shape[: self.group_axes], rows.shape[1], *self.row_shape)
            values = np.moveaxis(values, self.group_axes, self.row_axis)
        return Tensor(
            (values if self.scales is not None else values.round()).astype(like.values.dtype), like.dtype
        )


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
            ours, theirs = rows[:, columns], others[:, columns]
            if section.scales is None:
                squared = cdist(ours, theirs, "hamming")
            else:
                ours, theirs = (
                    np.nan_to_num(side / section.scales, posinf=10, neginf=-10) for side in (ours, theirs)
                )
                squared = cdist(ours, theirs, "sqeuclidean") / section.width
            worst = np.maximum(worst, np.sqrt(squared))
        return worst

    def _columns(self) -> Iterator[tuple[Section, slice]]:
        start = 0
        for section in self.sections:
            yield section, slice(start, start + section.width)
            start += section.width


def same_row_distance(nearest: Array) -> float:
    """Return the distance up to which two rows are one, given each row's distance to its nearest match."""
    usual = float(np.quantile(nearest, 0.25)) if nearest.size else 0.0
    return float(np.clip(4 * usual, SAME_ROW, _OTHER_ROW))


def find_tables(reference: Answer, alternatives: Sequence[Answer]) -> list[Table]:
    """Group the outputs that differ between the alternatives into tables."""
    jumping = [index for index in range(len(reference)) if _differing(index, reference, alternatives, _JUMP)]
    unplaced = [index for index in range(len(reference)) if _differing(index, reference, alternatives, 0.0)]
    tables = []
    # Floats and large outputs come first, because their rows are the easiest to tell apart.
    jumping.sort(key=lambda index: (reference[index].values.dtype.kind != "f", -reference[index].values.size))
    for index in jumping:
        if index in unplaced and (table := _table_starting_from(index, unplaced, reference, alternatives)):
            tables.append(table)
            unplaced = [
                other for other in unplaced if all(section.output != other for section in table.sections)
            ]
    return tables


def jumps(answer: Answer, reference: Answer) -> bool:
    """Say whether some output is further from the reference, in some value, than noise usually is."""
    return len(answer) == len(reference) and any(
        _differing(index, reference, [answer], _JUMP) for index in range(len(reference))
    )


def has_distinct_rows(table: Table, reference: Answer, alternatives: Sequence[Answer]) -> bool:
    """Say whether the table has rows of several floats, most of which the alternatives share."""
    return _is_wide_and_long(table) and _new_row_share(table, reference, alternatives) <= _MOSTLY_NEW


def _differing(index: int, reference: Answer, alternatives: Sequence[Answer], share: float) -> list[Answer]:
    """Return the alternatives where this output has another shape, or a value off by `share` of its RMS."""
    exact = reference[index].values
    finite = exact[np.isfinite(exact)].astype(np.float64)
    allowed = share * np.sqrt(np.mean(finite**2)) if finite.size and exact.dtype.kind == "f" else 0.0

    def differs(values: Values) -> bool:
        if values.shape != exact.shape:
            return True
        return not np.allclose(values, exact, rtol=0, atol=allowed, equal_nan=True)

    return [answer for answer in alternatives if differs(answer[index].values)]


def _table_starting_from(
    index: int, others: Sequence[int], reference: Answer, alternatives: Sequence[Answer]
) -> Table | None:
    """Find this output's row axis, and add each of `others` whose rows move with its own."""
    telling = _differing(index, reference, alternatives, _JUMP)[:_ALTERNATIVES_FOR_AXES]
    candidates = [Table([section]) for section in _possible_sections(index, reference, alternatives)]
    if not candidates:
        return None
    table, share = _best_fitting(candidates, reference, telling)
    # Rows do not recur exactly where later layers mix them, or where a postprocess picks from noisy values.
    noisy = [replace(table, is_noisy=True) for table in candidates if _is_wide_and_long(table)]
    if share > _MOSTLY_NEW and noisy:
        table, share = min((table, share), _best_fitting(noisy, reference, telling), key=lambda fit: fit[1])

    for other in others:
        for section in _possible_sections(other, reference, alternatives) if other != index else ():
            joined = replace(table, sections=[*table.sections, section])
            fits = all(joined.read(answer) is not None for answer in (reference, *alternatives))
            if fits and _moves_as_one(joined, share, reference, telling):
                table = joined
                break
    return table


def _best_fitting(
    candidates: Sequence[Table], reference: Answer, alternatives: Sequence[Answer]
) -> tuple[Table, float]:
    """Return the first candidate that finds about as few new rows as any, with its share of those."""
    shares = [_new_row_share(table, reference, alternatives) for table in candidates]
    good_enough = 1.5 * min(shares) + _BY_CHANCE
    return next(fit for fit in zip(candidates, shares, strict=True) if fit[1] <= good_enough)


def _is_wide_and_long(table: Table) -> bool:
    """Say whether a row can be told from another under noise, and there are enough to measure that noise."""
    first = table.sections[0]
    float_width = sum(section.width for section in table.sections if section.scales is not None)
    return float_width >= _DISTINCT_WIDTH and first.row_axis is not None and first.shape[first.row_axis] > 1


def _moves_as_one(
    joined: Table, new_share_before: float, reference: Answer, alternatives: Sequence[Answer]
) -> bool:
    """Say whether the section that was just joined to a table moves with the table's rows.

    If it does, the share of new rows stays what it was before. If it belongs to another selection, every row
    that moves looks new. The line is drawn half way between those two shares.
    """
    exact, by_group = joined.read(reference), []
    assert exact is not None
    for groups in map(joined.read, alternatives):
        assert groups is not None
        by_group += [
            np.diagonal(joined.distances(*pair)) > SAME_ROW for pair in zip(groups, exact, strict=True)
        ]
    has_moved = np.concatenate(by_group)
    moved_share = max(has_moved.mean() if has_moved.size else 0.0, new_share_before)
    return (
        _new_row_share(joined, reference, alternatives) <= (new_share_before + moved_share) / 2 + _BY_CHANCE
    )


def _possible_sections(index: int, reference: Answer, alternatives: Sequence[Answer]) -> list[Section]:
    """Return each way to read the output as rows, starting with those that keep the most values together."""
    tensor, tensors = reference[index], [answer[index] for answer in (reference, *alternatives)]
    shape, is_float = tensor.values.shape, tensor.values.dtype.kind == "f"
    if not is_float and np.abs(tensor.values.astype(float)).max(initial=0) >= _LARGEST_EXACT_INTEGER:
        return []
    forms: list[tuple[int, int | None]] = [
        (group_axes, row_axis)
        for group_axes in range(len(shape))
        for row_axis in range(group_axes, len(shape))
    ]
    sections = []
    for group_axes, row_axis in [*forms, (0, None)]:
        section = Section(index, shape, tensor.dtype, group_axes, row_axis)
        blocks = [block for block in map(section.read, tensors) if block is not None]
        if len(blocks) == len(tensors) and _is_workable(section, max(block.shape[1] for block in blocks)):
            sections.append(replace(section, scales=_scales(blocks)) if is_float else section)
    return sections


def _is_workable(section: Section, rows: int) -> bool:
    work = section.group_count * rows**2 * section.width
    return 0 < work <= _MOST_WORK and rows <= _MOST_ROWS and section.group_count <= _MOST_GROUPS


def _scales(blocks: Sequence[Array]) -> Array:
    rows = np.concatenate([block.reshape(-1, block.shape[2]) for block in blocks])
    power = np.mean(np.nan_to_num(rows, posinf=0, neginf=0) ** 2, axis=0)
    whole = float(np.sqrt(power.mean())) or 1.0
    if len(power) > _RECORD_WIDTH:
        return np.full_like(power, whole)
    return np.maximum(np.sqrt(power), whole / 1000)


def _new_row_share(table: Table, reference: Answer, alternatives: Sequence[Answer]) -> float:
    """Return the share of the alternatives' rows that the reference lacks. The right axes make it small."""
    exact, shares = table.read(reference), []
    assert exact is not None
    for groups in map(table.read, alternatives):
        assert groups is not None
        pairs = zip(groups, exact, strict=True)
        nearest = np.concatenate([table.distances(*pair).min(axis=1, initial=np.inf) for pair in pairs])
        is_new = nearest > (same_row_distance(np.minimum(nearest, 1.0)) if table.is_noisy else _EXACT_ROW)
        shares.append(is_new.mean() if is_new.size else 0.0)
    return float(np.mean(shares))
