"""Rebuilds the reference from the rows that the backend chose, where those choices are right."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from suite.judge import Calls
from suite.judge.bounds import Array
from suite.judge.selections.pool import RowIds, RowPool, TooManyRows
from suite.judge.selections.tables import Answer, Table, find_tables, has_distinct_rows

# Gives one call's answers with noise on the deciding scores, this many times the precision's own.
Alternatives = Callable[[float], Sequence[Answer]]
_RowFilter = Callable[[RowPool, Array, RowIds], NDArray[np.bool_]]

# The judge allows a backend 3.2 times the measured noise, so the first level is a little above that. The
# others are for a quantizer, whose noise on the scores shows only in how it disorders the rows.
_NOISE_LEVELS = (4.0, 8.0, 16.0, 32.0, 64.0)


@dataclass(frozen=True)
class Selection:
    """One table of a call, with a pool of rows for each of its groups."""

    table: Table
    pools: Sequence[RowPool]

    def match(self, answer: Answer) -> list[RowIds] | None:
        groups = self.table.read(answer)
        if groups is None:
            return None
        matches = [pool.match(rows) for pool, rows in zip(self.pools, groups, strict=True)]
        return None if any(ids is None for ids in matches) else [ids for ids in matches if ids is not None]

    def allows(self, answer: Answer) -> bool:
        matches = self.match(answer)
        return matches is not None and all(map(RowPool.allows, self.pools, matches))

    def explains(self, answer: Answer) -> bool:
        """Say whether the answer's order is allowed, and each of its rows really is in the pool."""
        groups, matches = self.table.read(answer), self.match(answer)
        if groups is None or matches is None or not all(map(RowPool.allows, self.pools, matches)):
            return False
        return all(close.all() for close in map(RowPool.are_close, self.pools, groups, matches))

    def chosen_by(self, backend: Answer) -> list[RowIds]:
        """Return the backend's rows if they are allowed, and else the nearest answer that is."""
        in_reference = [pool.reference_ids for pool in self.pools]
        if (matches := self.match(backend)) is None:
            return in_reference
        chosen = []
        for pool, ids in zip(self.pools, matches, strict=True):
            allowed = ids if pool.allows(ids) else pool.nearest_run(ids)
            if allowed is None:
                return in_reference
            chosen.append(allowed)
        return chosen

    def rearrange_sample(self, answer: Answer, chosen: Sequence[RowIds]) -> Answer:
        """Rearrange a sample. The pool's row replaces any that is far from it, which would pass for noise."""
        return self._with_rows(answer, chosen, RowPool.are_close)

    def rearrange_judged(self, answer: Answer, chosen: Sequence[RowIds]) -> Answer:
        """Rearrange a run that is being judged. A wrong order or row stays, for the judge to find."""
        if not self.allows(answer):
            return answer
        return self._with_rows(answer, chosen, lambda pool, rows, ids: np.ones(len(ids), dtype=bool))

    def _with_rows(self, answer: Answer, chosen: Sequence[RowIds], to_keep: _RowFilter) -> Answer:
        """Return the answer with the chosen rows, in their order. A row that it lacks is the pool's own."""
        groups, matches = self.table.read(answer), self.match(answer)
        if groups is None or matches is None:
            return answer
        rearranged = []
        for pool, rows, ids, chosen_ids in zip(self.pools, groups, matches, chosen, strict=True):
            known, kept = pool.rows.copy(), to_keep(pool, rows, ids)
            known[ids[kept]] = rows[kept]
            rearranged.append(known[chosen_ids])
        return self.table.write(np.stack(rearranged), answer)


@dataclass(frozen=True)
class RowChanges:
    """How the backend's rows differ from the reference's, over all calls."""

    rows: int = 0
    moved: int = 0
    # Rows that only the backend has, and rows that only the reference has.
    added: int = 0
    dropped: int = 0


class LineUp:
    """Puts any answer's rows in the order of the backend's. It is false if it has no selection."""

    def __init__(self, selections: Sequence[Sequence[Selection]], backend: Calls) -> None:
        # For each call, each of its selections with the rows that were chosen from it.
        self._calls = [
            [(selection, selection.chosen_by(answer)) for selection in of_call]
            for of_call, answer in zip(selections, backend, strict=False)
        ]

    def __bool__(self) -> bool:
        return any(self._calls)

    def rearrange_sample(self, calls: Calls) -> Calls:
        """Rearrange the reference, or a run that shows the precision's noise."""
        return self._rearranged(calls, Selection.rearrange_sample)

    def rearrange_judged(self, calls: Calls) -> Calls:
        """Rearrange a run that is being judged. A wrong order is left as it is, for the judge to find."""
        return self._rearranged(calls, Selection.rearrange_judged)

    def changes(self) -> RowChanges:
        rows = moved = added = dropped = 0
        for selection, chosen in (pair for of_call in self._calls for pair in of_call):
            for pool, ids in zip(selection.pools, chosen, strict=True):
                shared = ids[ids < len(pool.reference_ids)]
                rows += max(len(ids), len(pool.reference_ids))
                moved += int((shared != np.sort(shared)).sum())
                added += len(ids) - len(shared)
                dropped += len(pool.reference_ids) - len(shared)
        return RowChanges(rows, moved, added, dropped)

    def _rearranged(
        self, calls: Calls, rearrange: Callable[[Selection, Answer, Sequence[RowIds]], Answer]
    ) -> Calls:
        answers = list(calls)
        for number, of_call in enumerate(self._calls[: len(answers)]):
            for selection, chosen in of_call:
                answers[number] = rearrange(selection, answers[number], chosen)
        return answers


def open_selections(
    reference: Answer, samples: Sequence[Answer], alternatives: Alternatives
) -> list[Selection]:
    """Find the choices that the precision leaves open in one call.

    `samples` are answers that are known to be right at this precision. If no level of noise gives their
    rows, the outputs are not understood, and no choice counts as open.
    """
    with suppress(TooManyRows):
        for level in _NOISE_LEVELS:
            selections = _selections(reference, alternatives(level))
            if _explain_all(selections, reference, samples):
                if level == _NOISE_LEVELS[0]:
                    return selections
                # This level was only just enough for the samples, and the backend's errors are others.
                return _selections(reference, alternatives(2 * level))
    return []


def open_postprocess_selections(
    reference: Answer, samples: Sequence[Answer], alternatives: Alternatives
) -> list[Selection]:
    """Do as `open_selections`, for a function whose selections cannot be seen, and which may have none.

    Its alternatives have noise on every value, so only rows that stay recognisable under that noise count.
    """
    answers = alternatives(_NOISE_LEVELS[0])
    tables = [
        table for table in find_tables(reference, answers) if has_distinct_rows(table, reference, answers)
    ]
    with suppress(TooManyRows):
        selections = _with_pools(tables, reference, answers)
        if _explain_all(selections, reference, samples):
            return selections
    return []


def _selections(reference: Answer, alternatives: Sequence[Answer]) -> list[Selection]:
    return _with_pools(find_tables(reference, alternatives), reference, alternatives)


def _with_pools(
    tables: Sequence[Table], reference: Answer, alternatives: Sequence[Answer]
) -> list[Selection]:
    selections = []
    for table in tables:
        exact, *others = (rows for rows in map(table.read, (reference, *alternatives)) if rows is not None)
        pools = [
            RowPool(table, exact[group], [rows[group] for rows in others]) for group in range(len(exact))
        ]
        selections.append(Selection(table, pools))
    return selections


def _explain_all(selections: Sequence[Selection], reference: Answer, samples: Sequence[Answer]) -> bool:
    """An output that no table holds must at least keep its shape in every sample."""
    tabled = {section.output for selection in selections for section in selection.table.sections}
    return all(
        all(selection.explains(sample) for selection in selections)
        and all(
            got.values.shape == exact.values.shape
            for index, (got, exact) in enumerate(zip(sample, reference, strict=False))
            if index not in tabled
        )
        for sample in samples
    )
