"""The rows that one selection may give, and the orders that it may give them in."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from suite.judge.bounds import Array
from suite.judge.regions import Mask
from suite.judge.selections.tables import SAME_ROW, Table, same_row_distance

# Rows of the pool, by their number, in the order that an answer has them.
RowIds = NDArray[np.intp]

# Beyond this many rows for each one that is selected, and so many to spare, noise decides nearly everything.
_MOST_GROWTH = 5
_SPARE_ROWS = 40
# From this many rows on, their usual distance from their matches measures the noise.
_ROWS_TO_SHOW_NOISE = 8
# A matched row may be this much further from its match than is usual for one row in two answers.
_MATCH_SPREAD = 4.0
# The judge allows one value more error than this at any precision.
_ALWAYS_CLOSE = 0.03
# Two rows must have been seen together in this share of the runs before their order counts as settled.
_SETTLING_SHARE = 1 / 3
# A match costs its squared distance. All rows beyond this distance are equally unrelated.
_FARTHEST = 3.0
# A match costs this much more if the row was never seen near that position, which outweighs any distance.
_OUT_OF_PLACE_COST = 10.0
# A match costs this much less if every run has the row, which outweighs all other costs.
_REQUIRED_REWARD = 100.0


class TooManyRows(Exception):
    """The alternatives have too little in common to say which rows are right."""


class RowPool:
    """Every row that one group has in the reference or in an alternative. The reference's come first.

    A *run* is one of those answers, as the numbers of its rows.
    """

    def __init__(self, table: Table, reference: Array, alternatives: Sequence[Array]) -> None:
        """Gather the distinct rows of these answers, each of which is (rows, columns)."""
        self._table = table
        self.rows = reference
        self.reference_ids: RowIds = np.arange(len(reference))
        alternative_runs = [self._add(rows) for rows in alternatives]
        self._denoise_new_rows(alternatives, alternative_runs)
        self._twins = _identical_rows(self.rows)
        self._runs = [self._with_twins_in_order(ids) for ids in (self.reference_ids, *alternative_runs)]

        # Each row's position in each run, or NaN where the run lacks it.
        self._positions = np.full((len(self._runs), len(self.rows)), np.nan)
        for positions, ids in zip(self._positions, self._runs, strict=True):
            positions[ids] = np.arange(len(ids))
        self._is_required = ~np.isnan(self._positions).any(axis=0)
        self._first_positions = np.fmin.reduce(self._positions, axis=0)
        self._last_positions = np.fmax.reduce(self._positions, axis=0)
        # A rare row was seen at few of the positions that it can have, so each may stray as far as any did.
        self._slack = 1 + np.nan_to_num(self._last_positions - self._first_positions).max(initial=0)

    def match(self, rows: Array) -> RowIds | None:
        """Return the pool's row that each of these stands for, or None if there are more than it has."""
        if len(rows) > len(self.rows):
            return None
        ids = self._cheapest_match(rows)
        levelled = self._without_offsets(rows, ids)
        return ids if levelled is rows else self._cheapest_match(levelled)

    def _without_offsets(self, rows: Array, ids: RowIds) -> Array:
        """Take out the error that all rows share, such as a column of scores that was rounded to zero.

        Such an error says nothing of which row is which. The judge still sees it. If there is no such error,
        `rows` itself is returned.
        """
        if len(rows) < _ROWS_TO_SHOW_NOISE:
            return rows
        with np.errstate(invalid="ignore"):
            errors = np.nan_to_num(rows - self.rows[ids], posinf=0, neginf=0)
        levelled = rows - _median_row(errors)
        offset_distance = self._table.distances(rows[:1], levelled[:1]).item()
        return levelled if offset_distance > _ALWAYS_CLOSE else rows

    def _cheapest_match(self, rows: Array) -> RowIds:
        """Give each row a different row of the pool, at the least total cost."""
        cost = np.minimum(self._table.distances(rows, self.rows), _FARTHEST) ** 2
        cost[self._is_out_of_place(np.arange(len(rows))[:, None], slice(None))] += _OUT_OF_PLACE_COST
        # A row with a wrong value is still taken for the row that must be there, and is judged against it.
        cost[:, self._is_required] -= _REQUIRED_REWARD
        _, ids = linear_sum_assignment(cost)
        return self._with_twins_in_order(ids)

    def allows(self, ids: RowIds) -> bool:
        """Say whether near ties alone can give these rows in this order."""
        lengths = {len(run) for run in self._runs}
        has_wrong_length = len(lengths) == 1 and len(ids) not in lengths
        lacks_required_row = self._is_required[ids].sum() < self._is_required.sum()
        if has_wrong_length or lacks_required_row:
            return False
        if self._is_out_of_place(np.arange(len(ids)), ids).any():
            return False
        return not self._reverses_a_settled_order(ids)

    def _reverses_a_settled_order(self, ids: RowIds) -> bool:
        """Say whether two of the rows come in an order that no run has, though many runs have both rows."""
        # At [i, j], the number of runs that have the answer's row i before its row j, and after it.
        before = np.zeros((len(ids), len(ids)), dtype=np.uint8)
        after = np.zeros_like(before)
        for positions in self._positions[:, ids]:
            before += positions[:, None] < positions[None, :]
            after += positions[:, None] > positions[None, :]
        is_always_after = (before == 0) & (after >= _SETTLING_SHARE * len(self._runs))
        return bool(np.triu(is_always_after).any())

    def nearest_run(self, ids: RowIds) -> RowIds | None:
        """Return the run of the same length that has most of these rows in the same place."""
        of_this_length = [run for run in self._runs if len(run) == len(ids)]
        return max(of_this_length, key=lambda run: int((run == ids).sum()), default=None)

    def are_close(self, rows: Array, ids: RowIds) -> Mask:
        """Say of each row whether it really is the one that it was matched to, and not just the nearest."""
        matches = self.rows[ids]
        distances = np.diagonal(self._table.distances(self._without_offsets(rows, ids), matches))
        # A row that is larger than the others, such as the best score's, has larger errors too.
        sizes = self._table.distances(matches, np.zeros((1, matches.shape[1])))[:, 0]
        relative = distances / np.maximum(sizes, 1.0)
        return relative <= max(_ALWAYS_CLOSE, _MATCH_SPREAD * same_row_distance(relative))

    def _is_out_of_place(self, positions: RowIds, ids: RowIds | slice) -> Mask:
        """Say whether each position is far from all those that the row has had in the runs."""
        is_too_early = positions < self._first_positions[ids] - self._slack
        is_too_late = positions > self._last_positions[ids] + self._slack
        return is_too_early | is_too_late

    def _add(self, rows: Array) -> RowIds:
        """Match these rows to the pool's, add those that it lacks, and return the number of each."""
        distances = self._table.distances(rows, self.rows)
        limit = SAME_ROW
        if self._table.is_noisy or len(rows) >= _ROWS_TO_SHOW_NOISE:
            limit = same_row_distance(distances.min(axis=1, initial=1.0))
        positions, matches = linear_sum_assignment(np.minimum(distances, 2 * limit) ** 2)
        is_known = distances[positions, matches] <= limit
        ids = np.full(len(rows), -1)
        ids[positions[is_known]] = matches[is_known]
        is_new = ids < 0
        ids[is_new] = len(self.rows) + np.arange(is_new.sum())
        self.rows = np.concatenate([self.rows, rows[is_new]])
        if len(self.rows) > _MOST_GROWTH * max(len(rows), len(self.reference_ids)) + _SPARE_ROWS:
            raise TooManyRows
        return ids

    def _denoise_new_rows(self, alternatives: Sequence[Array], runs: Sequence[RowIds]) -> None:
        """Replace each row that the reference lacks by its median, since only noisy runs have shown it."""
        all_rows = np.concatenate(alternatives)
        all_ids = np.concatenate(runs)
        for row_id in range(len(self.reference_ids), len(self.rows)):
            self.rows[row_id] = _median_row(all_rows[all_ids == row_id])

    def _with_twins_in_order(self, ids: RowIds) -> RowIds:
        """Renumber identical rows, such as padding, in ascending order, since they cannot be told apart."""
        ordered = ids.copy()
        for twins in self._twins:
            is_twin = np.isin(ids, twins)
            ordered[is_twin] = twins[: is_twin.sum()]
        return ordered


def _median_row(rows: Array) -> Array:
    """Return each column's median. It is never a mean of two values, so that a label stays an integer."""
    return np.quantile(rows, 0.5, axis=0, method="lower")


def _identical_rows(rows: Array) -> list[RowIds]:
    """Return each set of two or more rows that are equal bit for bit."""
    by_value: dict[bytes, list[int]] = {}
    for row_id, row in enumerate(rows):
        by_value.setdefault(row.tobytes(), []).append(row_id)
    return [np.array(ids) for ids in by_value.values() if len(ids) > 1]
