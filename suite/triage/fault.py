"""The identity of a failure, as data, and the one comparison that says whether two are the same fault."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from suite.probes.symptom import kind_of
from suite.records import triggers
from suite.records.codec import plain
from suite.records.result import EXACT_DB, Stage, Status
from suite.records.triggers import Trigger

# The `problem` of an int32 buffer that was read as int64.
PACKED = "packed"
# The fixed phrases of signatures. Changing one renames the folders of findings.
HEAP_TAG, PACKED_TAG = "the heap is corrupted", "an int64 output holds int32 pairs"
MARGINAL_TAG, FP16_TAG = "near the bound", "within fp16"
CONTROL_TAG, QUANTIZED_TAG = "without QNN", "quantized only"
SEPARATOR, FRAME_SEPARATOR = " | ", " < "

_ALIKE_DB, _NOISE_DB = 3.0, -10.0
_AXIS_PLACES = ("first", "last", "inner")


@dataclass(frozen=True, kw_only=True)
class Fault:
    """What the failures of one fault have in common.

    A field is None where it was not observed, or does not tell this kind of fault from another.
    """

    status: Status
    stage: Stage | None = None
    # None where the failure names its own cause, which is then the same through either framework.
    framework: str | None = None
    # A crash, with the library that faulted and its top frames.
    signal: str | None = None
    library: str | None = None
    frames: tuple[str, ...] | None = None
    corrupt_heap: bool = False
    # The framework's innermost Python frame, and the toolchain's message without its names and numbers.
    site: str | None = None
    cause: str | None = None
    # A wrong answer: the intermediate model that first gave it, and how it is wrong.
    rung: str | None = None
    problem: str | None = None
    # The kinds of dtype that the culprit takes and gives, such as "float".
    input_kind: str | None = None
    output_kind: str | None = None
    # Whether it only just misses its bound, and whether fp16's rounding would explain its error.
    marginal: bool = False
    within_fp16: bool = False
    # Whether the control flow fails too, and whether the float flow is right.
    without_qnn: bool | None = None
    quantized_only: bool | None = None
    # Only for a script, whose values are fixed.
    sqnr_db: float | None = None
    # The reduced model, where the fields above are not enough: its ops and their modes, and its size.
    culprit: str | None = None
    nodes: int | None = None
    # Each of those ops, with facts about its use, such as its mode or an input's dtype.
    trigger: Trigger = field(default_factory=dict)

    def covers(self, other: "Fault") -> bool:
        """Tell whether `other` is an occurrence of this fault: it has all that is known of this one."""
        for name in _COMPARED_EXACTLY:
            ours, theirs = getattr(self, name), getattr(other, name)
            # A process that crashes cannot always print its stack.
            is_unprinted = name == "site" and theirs is None and other.status is Status.CRASH
            if ours is not None and ours != theirs and not is_unprinted:
                return False
        return _as_far_off(self.sqnr_db, other.sqnr_db) and self._is_triggered_by(other.trigger)

    def _is_triggered_by(self, other: Trigger) -> bool:
        if not self.trigger:
            return True
        needed, present = triggers.uses_in(self.trigger), triggers.uses_in(other)
        # Without a culprit nothing says which arguments the fault needs, so every fact counts.
        if self.culprit is not None:
            needed = [(op, _unusual(facts)) for op, facts in needed]
            present = [(op, _unusual(facts)) for op, facts in present]
        same_ops = triggers.ops_in(self.trigger) == triggers.ops_in(other)
        return same_ops and triggers.holds(triggers.trigger_from(needed), present)

    @property
    def signature(self) -> str:
        """The fault's name, which is the same in every run and release. It leaves out the trigger."""
        parts: list[str | None]
        if self.corrupt_heap:
            parts = [HEAP_TAG, self.framework, self.culprit]
        elif self.status is Status.CRASH:
            parts = [self.signal, self.library, FRAME_SEPARATOR.join(self.frames or ()), self.culprit]
        elif self.status is Status.ERROR:
            parts = [self.site, self.cause, self.framework, self.culprit]
        elif self.status is not Status.MISMATCH:
            parts = [self.culprit, self.cause]
        elif self.problem == PACKED:
            parts = [self.framework, self.rung, PACKED_TAG]
        else:
            parts = [
                MARGINAL_TAG if self.marginal else None,
                FP16_TAG if self.within_fp16 else None,
                self.framework,
                CONTROL_TAG if self.without_qnn else None,
                self.rung,
                QUANTIZED_TAG if self.quantized_only else None,
                self.culprit,
                f"{self.input_kind} to {self.output_kind}" if self.input_kind else self.output_kind,
                self.problem,
            ]
        return SEPARATOR.join(part for part in (self.status, self.stage, *parts) if part)

    def stored(self) -> dict[str, Any]:
        """Return it as JSON data, without the fields that are at their defaults."""
        defaults = plain(Fault(status=self.status)) | {"status": None}
        return {name: value for name, value in plain(self).items() if value != defaults[name]}


_COMPARED_EXACTLY = [member.name for member in fields(Fault) if member.name not in ("sqnr_db", "trigger")]


def _as_far_off(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return True
    # Memory that was never written is far off by a different amount each time.
    both_noise = max(one, other) < _NOISE_DB and min(one, other) > -EXACT_DB
    return both_noise or abs(one - other) <= _ALIKE_DB


def _unusual(facts: Sequence[str]) -> list[str]:
    """Keep the facts that set one use of an op apart, such as a mode, and reduce each dtype to its kind.

    Axes and plain numbers are dropped, since two reductions of one fault rarely agree on them.
    """
    kept = []
    for fact in triggers.essential(facts):
        name, _, value = fact.partition(": ")
        is_axis = any(f"{name}: {place}" in facts for place in _AXIS_PLACES)
        if re.fullmatch(r"(b?float|u?int)\d+", value):
            kept.append(f"{name}: {kind_of(value)}")
        elif not is_axis and value != "a number":
            kept.append(fact)
    return kept
