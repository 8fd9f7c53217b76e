"""Keeps every answer of a pair in the order of the rows that the backend selected. Runs in the child.

Where scores nearly tie, a right backend may select other rows than the float model, or put them in another
order. Rows are then compared with the same rows, and not with those at the same positions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from suite.judge import Calls, Verdict
from suite.pair.judged_tensors import for_judge
from suite.pair.postprocess import Postprocess
from suite.pair.trials import TrialBudget
from suite.records.error_model import ErrorModel
from suite.records.result import Stage, Status
from suite.sources.decisions import decisions_of
from suite.sources.subject import Subject

# These two modules import SciPy, which takes longer than a small pair. They are imported where they are
# needed, so that only a model that selects pays for that.
if TYPE_CHECKING:
    from suite.judge.selections.line_up import LineUp
    from suite.pair.near_ties import NearTies

_ROUNDED_SAMPLES = 3
# Where more of the rows than this are others than the float model's, the selection itself is lost.
_LOST_SHARE = 0.25


class RowOrder:
    """Reorders rows, but only once `line_up` has found a selection whose near ties leave a choice."""

    def __init__(
        self,
        subject: Subject,
        reference: Calls,
        errors: ErrorModel,
        postprocess: Postprocess | None,
        seconds: float,
    ) -> None:
        self._subject = subject
        self._reference = reference
        self._errors = errors
        self._postprocess = postprocess
        self._budget = TrialBudget(seconds)
        # How the rows line up that the model selects, and those that the user's postprocess selects.
        self._model_line_up: LineUp | None = None
        self._postprocess_line_up: LineUp | None = None

    @property
    def _line_ups(self) -> list[LineUp]:
        return [line_up for line_up in (self._model_line_up, self._postprocess_line_up) if line_up]

    def line_up(self, backend: Calls, simulation: Calls | None, bits: int | None) -> bool:
        """Follow the selections in `backend` from now on. Return whether any order may have changed."""
        was_lined_up = bool(self._line_ups)
        self._model_line_up = None
        self._postprocess_line_up = None
        if not (self._subject.mutated_inputs or self._subject.mutated_buffers):
            # A search that fails or runs out of time leaves the rows as they are, which is the strictest.
            self._budget.attempt(partial(self._search, backend, simulation, bits))
        return was_lined_up or bool(self._line_ups)

    def outputs(self, calls: Calls, *, is_judged: bool = False) -> Calls:
        """Return the model's outputs in the backend's order. In a judged run, a wrong order stays."""
        return _in_order(self._model_line_up, calls, is_judged=is_judged)

    def postprocessed(self, calls: Calls, *, is_judged: bool = False) -> Calls:
        """Return the postprocess's arrays in the backend's order. In a judged run, a wrong order stays."""
        return _in_order(self._postprocess_line_up, calls, is_judged=is_judged)

    def applied_to(self, verdict: Verdict) -> Verdict:
        """Say which rows changed. The verdict is inconclusive if over a quarter came in or dropped out."""
        for line_up in self._line_ups:
            verdict = _with_changed_rows(verdict, line_up)
        return verdict

    def _search(self, backend: Calls, simulation: Calls | None, bits: int | None) -> None:
        """Line up the model's own selections, and then the postprocess's."""
        if any(len(outputs) != len(right) for outputs, right in zip(backend, self._reference, strict=True)):
            return
        if self._near_ties:
            line_up = self._near_ties.line_up(self._reference, backend, self._samples(simulation), bits)
            # A line-up in which no call has a choice is false.
            self._model_line_up = line_up or None
        if self._postprocess:
            self._postprocess_line_up = self._search_postprocess(self._postprocess, backend, simulation, bits)

    def _search_postprocess(
        self, postprocess: Postprocess, backend: Calls, simulation: Calls | None, bits: int | None
    ) -> LineUp | None:
        reference = self.outputs(self._reference)
        backend = self.outputs(backend, is_judged=True)
        if _shapes(backend) != _shapes(reference):
            return None
        from suite.pair.near_ties import line_up_postprocess

        def ordered_samples() -> list[Calls]:
            return [self.outputs(sample) for sample in self._samples(simulation)]

        inputs = self._subject.calls
        return line_up_postprocess(postprocess, inputs, reference, backend, ordered_samples, bits) or None

    def _samples(self, simulation: Calls | None) -> Sequence[Calls]:
        """Return some runs that are right at the backend's precision."""
        return [simulation, *self._rounded_samples] if simulation else self._rounded_samples

    @cached_property
    def _rounded_samples(self) -> list[Calls]:
        return [
            for_judge(self._subject.run_rounded(half=True, errors=self._errors, trial=trial))
            for trial in range(_ROUNDED_SAMPLES)
        ]

    @cached_property
    def _near_ties(self) -> NearTies | None:
        decisions = decisions_of(self._subject)
        if decisions is None:
            return None
        from suite.pair.near_ties import NearTies

        return NearTies(self._subject, decisions, self._errors)


def _with_changed_rows(verdict: Verdict, line_up: LineUp) -> Verdict:
    """Warn of the rows that changed, or make the verdict inconclusive if too many did."""
    changes = line_up.changes()
    if not (changes.moved or changes.added or changes.dropped):
        return verdict
    counts = (
        f"of {changes.rows} selected rows, {changes.moved} changed places, {changes.added} came in "
        f"and {changes.dropped} dropped out, where scores nearly tie"
    )
    is_lost = max(changes.added, changes.dropped) > max(1, _LOST_SHARE * changes.rows)
    if is_lost and verdict.status is not Status.MISMATCH:
        message = f"this precision cannot tell which rows to select: {counts}"
        return replace(verdict, status=Status.INCONCLUSIVE, stage=Stage.COMPARE, message=message, blind=True)
    warning = f"{counts}. Each row was compared with the same row of the float model"
    return replace(verdict, warnings=[*verdict.warnings, warning])


def _in_order(line_up: LineUp | None, calls: Calls, *, is_judged: bool) -> Calls:
    if line_up is None:
        return calls
    return line_up.rearrange_judged(calls) if is_judged else line_up.rearrange_sample(calls)


def _shapes(calls: Calls) -> list[list[tuple[int, ...]]]:
    return [[tensor.values.shape for tensor in outputs] for outputs in calls]
