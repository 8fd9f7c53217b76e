"""Rebuilds the reference from the rows that the backend chose, where those choices are right."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np

from suite.judge import Calls
from suite.judge.selections.discovery import find_tables, has_distinct_rows
from suite.judge.selections.pool import RowIds, RowPool, TooManyRows
from suite.judge.selections.tables import Answer, Table

# Gives one call's answers with noise on the deciding scores, this many times the precision's own.
Alternatives = Callable[[float], Sequence[Answer]]

# The judge allows a backend 3.2 times the measured noise, so the first level is a little above that. The
# others are for a quantizer, whose noise on the scores shows only in how it disorders the rows.
_NOISE_LEVELS = (4.0, 8.0, 16.0, 32.0, 64.0)


@dataclass(frozen=True)
class Selection:
    """One table of a call, with a pool of rows for each of its groups."""

    table: Table
    pools: Sequence[RowPool]

    def match(self, answer: Answer) -> list[RowIds] | None:
        """Return the pool's rows that each group of the answer holds, or None if some group does not fit."""
        groups = self.table.read(answer)
        if groups is None:
            return None
        matches = []
        for pool, rows in zip(self.pools, groups, strict=True):
            ids = pool.match(rows)
            if ids is None:
                return None
            matches.append(ids)
        return matches

    def allows(self, answer: Answer) -> bool:
        """Say whether near ties alone can give the answer's choice of rows, and their order."""
        matches = self.match(answer)
        return matches is not None and all(map(RowPool.allows, self.pools, matches))

    def explains(self, answer: Answer) -> bool:
        """Say whether the answer's order is allowed, and each of its rows really is in the pool."""
        groups = self.table.read(answer)
        matches = self.match(answer)
        if groups is None or matches is None or not all(map(RowPool.allows, self.pools, matches)):
            return False
        return all(is_close.all() for is_close in map(RowPool.are_close, self.pools, groups, matches))

    def chosen_by(self, backend: Answer) -> list[RowIds]:
        """Return the backend's rows if they are allowed, and else the nearest answer that is."""
        in_reference = [pool.reference_ids for pool in self.pools]
        matches = self.match(backend)
        if matches is None:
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
        return self._with_rows(answer, chosen, keeps_far_rows=False)

    def rearrange_judged(self, answer: Answer, chosen: Sequence[RowIds]) -> Answer:
        """Rearrange a run that is being judged. A wrong order or row stays, for the judge to find."""
        if not self.allows(answer):
            return answer
        return self._with_rows(answer, chosen, keeps_far_rows=True)

    def _with_rows(self, answer: Answer, chosen: Sequence[RowIds], *, keeps_far_rows: bool) -> Answer:
        """Return the answer with the chosen rows, in their order. A row that it lacks is the pool's own."""
        groups = self.table.read(answer)
        matches = self.match(answer)
        if groups is None or matches is None:
            return answer
        rearranged = []
        for pool, rows, ids, chosen_ids in zip(self.pools, groups, matches, chosen, strict=True):
            is_kept = np.ones(len(ids), dtype=bool) if keeps_far_rows else pool.are_close(rows, ids)
            rows_by_id = pool.rows.copy()
            rows_by_id[ids[is_kept]] = rows[is_kept]
            rearranged.append(rows_by_id[chosen_ids])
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
    """Puts any answer's rows in the order of the backend's. A line-up that has no selection is false."""

    def __init__(self, selections: Sequence[Sequence[Selection]], backend: Calls) -> None:
        # For each call, each of its selections with the rows that were chosen from it.
        self._choices_by_call = [
            [(selection, selection.chosen_by(answer)) for selection in of_call]
            for of_call, answer in zip(selections, backend, strict=False)
        ]

    def __bool__(self) -> bool:
        return any(self._choices_by_call)

    def rearrange_sample(self, calls: Calls) -> Calls:
        """Rearrange the reference, or a run that shows the precision's noise."""
        return self._rearranged(calls, Selection.rearrange_sample)

    def rearrange_judged(self, calls: Calls) -> Calls:
        """Rearrange a run that is being judged. A wrong order is left as it is, for the judge to find."""
        return self._rearranged(calls, Selection.rearrange_judged)

    def changes(self) -> RowChanges:
        """Count the rows that the backend moved, added and dropped."""
        rows = moved = added = dropped = 0
        for selection, chosen in chain.from_iterable(self._choices_by_call):
            for pool, ids in zip(selection.pools, chosen, strict=True):
                # A pool numbers the reference's rows first, in the reference's order.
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
        for call, choices in enumerate(self._choices_by_call[: len(answers)]):
            for selection, chosen in choices:
                answers[call] = rearrange(selection, answers[call], chosen)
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
            if not _explain_all(selections, reference, samples):
                continue
            if level == _NOISE_LEVELS[0]:
                return selections
            # This level was only just enough for the samples, and the backend's errors are not theirs.
            return _selections(reference, alternatives(2 * level))
    return []


def open_postprocess_selections(
    reference: Answer, samples: Sequence[Answer], alternatives: Alternatives
) -> list[Selection]:
    """Find the open choices of a function whose selections cannot be seen, and which may have none.

    Its alternatives have noise on every value, so only rows that stay recognisable under that noise count.
    """
    answers = alternatives(_NOISE_LEVELS[0])
    tables = [
        table for table in find_tables(reference, answers) if has_distinct_rows(table, reference, answers)
    ]
    with suppress(TooManyRows):
        selections = [_with_pools(table, reference, answers) for table in tables]
        if _explain_all(selections, reference, samples):
            return selections
    return []


def _selections(reference: Answer, alternatives: Sequence[Answer]) -> list[Selection]:
    return [_with_pools(table, reference, alternatives) for table in find_tables(reference, alternatives)]


def _with_pools(table: Table, reference: Answer, alternatives: Sequence[Answer]) -> Selection:
    """Gather a pool for each group of the table, from the answers that have the table's form."""
    reference_groups, *alternative_groups = (
        groups for groups in map(table.read, (reference, *alternatives)) if groups is not None
    )
    pools = [
        RowPool(table, reference_rows, [groups[group] for groups in alternative_groups])
        for group, reference_rows in enumerate(reference_groups)
    ]
    return Selection(table, pools)


def _explain_all(selections: Sequence[Selection], reference: Answer, samples: Sequence[Answer]) -> bool:
    """Say whether the selections explain every sample, and each output outside them keeps its shape."""
    in_tables = {section.output for selection in selections for section in selection.table.sections}
    for sample in samples:
        if not all(selection.explains(sample) for selection in selections):
            return False
        for index, (output, exact) in enumerate(zip(sample, reference, strict=False)):
            if index not in in_tables and output.values.shape != exact.values.shape:
                return False
    return True
