"""Keeps every answer of a pair in the order of the rows that the backend selected. Runs in the child."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from suite.flows.base import ErrorModel, Tensors
from suite.judge import Calls, Verdict
from suite.pair.postprocess import Postprocess
from suite.pair.trials import Series, TrialBudget
from suite.records.result import Stage, Status
from suite.sources.decisions import decisions_of
from suite.sources.subject import Subject

if TYPE_CHECKING:
    # These import SciPy, which takes longer than a small pair. Only a model that selects pays for that.
    from suite.judge.selections.line_up import LineUp
    from suite.pair.near_ties import NearTies

_ROUNDED_SAMPLES = 3
# Where more of the rows than this are others than the float model's, the selection itself is lost.
_LOST_SHARE = 0.25


class RowOrder:
    """Changes nothing until `line_up` has found a selection whose near ties leave a choice."""

    def __init__(
        self,
        subject: Subject,
        reference: Calls,
        errors: ErrorModel,
        postprocess: Postprocess | None,
        for_judge: Callable[[Sequence[Tensors]], Calls],
        seconds: float,
    ) -> None:
        self._subject, self._reference, self._errors = subject, reference, errors
        self._postprocess, self._for_judge, self._budget = postprocess, for_judge, TrialBudget(seconds)
        self._of_outputs: LineUp | None = None
        self._of_postprocess: LineUp | None = None

    def line_up(self, backend: Calls, simulation: Calls | None, bits: int | None) -> bool:
        """Follow the selections in `backend` from now on. Return whether any order may have changed."""
        was_lined_up = bool(self._of_outputs or self._of_postprocess)
        self._of_outputs = self._of_postprocess = None
        subject = self._subject
        if not (subject.mutated_inputs or subject.mutated_buffers):
            # A search that fails or runs out of time leaves the rows as they are, which is the strictest.
            Series(lambda _: self._search(backend, simulation, bits), self._budget).first(1)
        return was_lined_up or bool(self._of_outputs or self._of_postprocess)

    def outputs(self, calls: Calls, *, is_judged: bool = False) -> Calls:
        """Return the model's outputs in the backend's order. In a judged run, a wrong order stays."""
        return _in_order(self._of_outputs, calls, is_judged=is_judged)

    def postprocessed(self, calls: Calls, *, is_judged: bool = False) -> Calls:
        """Do the same for what the postprocess made of those outputs."""
        return _in_order(self._of_postprocess, calls, is_judged=is_judged)

    def applied_to(self, verdict: Verdict) -> Verdict:
        """Say which rows changed. The verdict is inconclusive if over a quarter came in or dropped out."""
        for line_up in filter(None, (self._of_outputs, self._of_postprocess)):
            changes = line_up.changes()
            if not (changes.moved or changes.added or changes.dropped):
                continue
            counts = (
                f"of {changes.rows} selected rows, {changes.moved} changed places, {changes.added} came in "
                f"and {changes.dropped} dropped out, where scores nearly tie"
            )
            is_lost = max(changes.added, changes.dropped) > max(1, _LOST_SHARE * changes.rows)
            if is_lost and verdict.status is not Status.MISMATCH:
                message = f"this precision cannot tell which rows to select: {counts}"
                verdict = replace(
                    verdict, status=Status.INCONCLUSIVE, stage=Stage.COMPARE, message=message, blind=True
                )
            else:
                warning = f"{counts}. Each row was compared with the same row of the float model"
                verdict = replace(verdict, warnings=[*verdict.warnings, warning])
        return verdict

    def _search(self, backend: Calls, simulation: Calls | None, bits: int | None) -> None:
        if any(len(got) != len(right) for got, right in zip(backend, self._reference, strict=True)):
            return

        @cache
        def samples() -> list[Calls]:
            return [*([simulation] if simulation else []), *self._rounded_samples]

        if self._near_ties:
            self._of_outputs = self._near_ties.line_up(self._reference, backend, samples(), bits) or None
        reference, backend = self.outputs(self._reference), self.outputs(backend, is_judged=True)
        if self._postprocess and _shapes(backend) == _shapes(reference):
            from suite.pair.near_ties import line_up_postprocess

            in_order = partial(_all_in_order, self._of_outputs, samples)
            inputs = self._subject.calls
            self._of_postprocess = (
                line_up_postprocess(self._postprocess, inputs, reference, backend, in_order, bits) or None
            )

    @cached_property
    def _rounded_samples(self) -> list[Calls]:
        trials = range(_ROUNDED_SAMPLES)
        return [self._for_judge(self._subject.run_rounded(True, self._errors, trial)) for trial in trials]

    @cached_property
    def _near_ties(self) -> NearTies | None:
        if (decisions := decisions_of(self._subject)) is None:
            return None
        from suite.pair.near_ties import NearTies

        return NearTies(self._subject, decisions, self._errors, lambda outputs: self._for_judge([outputs])[0])


def _in_order(line_up: LineUp | None, calls: Calls, *, is_judged: bool) -> Calls:
    if line_up is None:
        return calls
    return line_up.rearrange_judged(calls) if is_judged else line_up.rearrange_sample(calls)


def _all_in_order(line_up: LineUp | None, samples: Callable[[], Sequence[Calls]]) -> list[Calls]:
    return [_in_order(line_up, sample, is_judged=False) for sample in samples()]


def _shapes(calls: Calls) -> list[list[tuple[int, ...]]]:
    return [[tensor.values.shape for tensor in outputs] for outputs in calls]
