"""Finds which outputs a selection acts on, and along which axes, from how the alternatives differ.

Read along the right axis, an alternative has mostly the reference's rows in another order. Read along any
other axis, nearly every row that changed looks new. So the right reading is the one with the fewest new rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from suite.judge.bounds import Array
from suite.judge.selections.tables import (
    JUMP,
    SAME_ROW,
    Answer,
    Section,
    Table,
    differing_answers,
    same_row_distance,
)

# Matching rows takes time in the square of their number. Larger outputs are judged in place.
_MOST_ROWS = 2000
_MOST_GROUPS = 1024
_MOST_WORK = 10**9
# A row of at most this many values is a record, such as a box and its score, whose fields have own scales.
_RECORD_WIDTH = 16
# Noise cannot pass for another row where a row has this many floats.
_DISTINCT_WIDTH = 3
# Rows are compared in float64, which would round a larger integer.
_LARGEST_EXACT_INTEGER = 2**53
# One row, computed in another order, differs by no more than this.
_EXACT_ROW = 1e-4
_MOSTLY_NEW = 0.5
# How many of the alternatives are enough to tell the axes apart.
_ALTERNATIVES_FOR_AXES = 4
# Shares of rows that differ by less than this are alike.
_BY_CHANCE = 0.002


@dataclass(frozen=True)
class _TableFit:
    """One reading of some outputs as a table, and how well it fits the alternatives."""

    table: Table
    new_row_share: float


def find_tables(reference: Answer, alternatives: Sequence[Answer]) -> list[Table]:
    """Group the outputs that differ between the alternatives into tables."""
    outputs = range(len(reference))
    # Only an output that jumps starts a table, but one that changes at all may join a table.
    jumping = [index for index in outputs if differing_answers(index, reference, alternatives, JUMP)]
    unplaced = [index for index in outputs if differing_answers(index, reference, alternatives, 0.0)]
    # Floats and large outputs come first, because their rows are the easiest to tell apart.
    jumping.sort(key=lambda index: (reference[index].values.dtype.kind != "f", -reference[index].values.size))
    tables = []
    for first in jumping:
        if first not in unplaced:
            continue
        companions = [index for index in unplaced if index != first]
        if table := _table_starting_from(first, companions, reference, alternatives):
            tables.append(table)
            placed = {section.output for section in table.sections}
            unplaced = [index for index in unplaced if index not in placed]
    return tables


def has_distinct_rows(table: Table, reference: Answer, alternatives: Sequence[Answer]) -> bool:
    """Say whether the table has rows of several floats, most of which the alternatives share."""
    return _is_wide_and_long(table) and _new_row_share(table, reference, alternatives) <= _MOSTLY_NEW


def _table_starting_from(
    first: int, companions: Sequence[int], reference: Answer, alternatives: Sequence[Answer]
) -> Table | None:
    """Find the row axis of one output, and add each of the companions whose rows move with its own."""
    candidates = [Table([section]) for section in _possible_sections(first, reference, alternatives)]
    if not candidates:
        return None
    with_jumps = differing_answers(first, reference, alternatives, JUMP)[:_ALTERNATIVES_FOR_AXES]
    fit = _best_exact_or_noisy_fit(candidates, reference, with_jumps)

    table = fit.table
    for companion in companions:
        for section in _possible_sections(companion, reference, alternatives):
            joined = replace(table, sections=[*table.sections, section])
            is_readable = all(joined.read(answer) is not None for answer in (reference, *alternatives))
            if is_readable and _moves_as_one(joined, fit.new_row_share, reference, with_jumps):
                table = joined
                break
    return table


def _best_exact_or_noisy_fit(
    candidates: Sequence[Table], reference: Answer, alternatives: Sequence[Answer]
) -> _TableFit:
    """Return the best fit in which rows recur exactly, or if most do not, one in which they recur nearly.

    Rows do not recur exactly where later layers mix them, or where a postprocess picks from noisy values.
    """
    exact_fit = _best_fit(candidates, reference, alternatives)
    noisy_candidates = [replace(table, is_noisy=True) for table in candidates if _is_wide_and_long(table)]
    if exact_fit.new_row_share > _MOSTLY_NEW and noisy_candidates:
        noisy_fit = _best_fit(noisy_candidates, reference, alternatives)
        return min(exact_fit, noisy_fit, key=lambda fit: fit.new_row_share)
    return exact_fit


def _best_fit(candidates: Sequence[Table], reference: Answer, alternatives: Sequence[Answer]) -> _TableFit:
    """Return the first candidate that finds about as few new rows as any."""
    fits = [_TableFit(table, _new_row_share(table, reference, alternatives)) for table in candidates]
    good_enough = 1.5 * min(fit.new_row_share for fit in fits) + _BY_CHANCE
    return next(fit for fit in fits if fit.new_row_share <= good_enough)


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
    distances_in_place = [
        np.diagonal(distances)
        for answer in alternatives
        for distances in _distances_by_group(joined, answer, reference)
    ]
    has_moved = np.concatenate(distances_in_place) > SAME_ROW
    moved_share = max(has_moved.mean() if has_moved.size else 0.0, new_share_before)
    half_way = (new_share_before + moved_share) / 2
    return _new_row_share(joined, reference, alternatives) <= half_way + _BY_CHANCE


def _new_row_share(table: Table, reference: Answer, alternatives: Sequence[Answer]) -> float:
    """Return the share of the alternatives' rows that the reference lacks."""
    shares = []
    for answer in alternatives:
        by_group = _distances_by_group(table, answer, reference)
        nearest = np.concatenate([distances.min(axis=1, initial=np.inf) for distances in by_group])
        limit = same_row_distance(np.minimum(nearest, 1.0)) if table.is_noisy else _EXACT_ROW
        is_new = nearest > limit
        shares.append(is_new.mean() if is_new.size else 0.0)
    return float(np.mean(shares))


def _distances_by_group(table: Table, answer: Answer, reference: Answer) -> Iterator[Array]:
    """Yield, for each group, the distance from each of the answer's rows to each of the reference's."""
    groups = table.read(answer)
    reference_groups = table.read(reference)
    assert groups is not None and reference_groups is not None
    for rows, reference_rows in zip(groups, reference_groups, strict=True):
        yield table.distances(rows, reference_rows)


def _possible_sections(index: int, reference: Answer, alternatives: Sequence[Answer]) -> list[Section]:
    """Return each way to read the output as rows, starting with those that keep the most values together."""
    exact = reference[index]
    is_float = exact.values.dtype.kind == "f"
    if not is_float and np.abs(exact.values.astype(float)).max(initial=0) >= _LARGEST_EXACT_INTEGER:
        return []
    tensors = [answer[index] for answer in (reference, *alternatives)]
    sections = []
    for group_axes, row_axis in _layouts(exact.values.ndim):
        section = Section(index, exact.values.shape, exact.dtype, group_axes, row_axis)
        blocks = [block for block in map(section.read, tensors) if block is not None]
        if len(blocks) == len(tensors) and _is_workable(section, max(block.shape[1] for block in blocks)):
            sections.append(replace(section, scales=_column_scales(blocks)) if is_float else section)
    return sections


def _layouts(rank: int) -> Iterator[tuple[int, int | None]]:
    """Yield each number of group axes with each row axis after them, and last the whole tensor as one row."""
    for group_axes in range(rank):
        for row_axis in range(group_axes, rank):
            yield group_axes, row_axis
    yield 0, None


def _is_workable(section: Section, row_count: int) -> bool:
    """Say whether the section has any values, and few enough for its rows to be matched in good time."""
    work = section.group_count * row_count**2 * section.width
    return 0 < work <= _MOST_WORK and row_count <= _MOST_ROWS and section.group_count <= _MOST_GROUPS


def _column_scales(blocks: Sequence[Array]) -> Array:
    """Return each column's own RMS for a record, and the RMS of all columns for a wider row."""
    rows = np.concatenate([block.reshape(-1, block.shape[2]) for block in blocks])
    power = np.mean(np.nan_to_num(rows, posinf=0, neginf=0) ** 2, axis=0)
    overall = float(np.sqrt(power.mean())) or 1.0
    if len(power) > _RECORD_WIDTH:
        return np.full_like(power, overall)
    # A column that is all zeros, or nearly so, must not blow its noise up into a distance.
    return np.maximum(np.sqrt(power), overall / 1000)
