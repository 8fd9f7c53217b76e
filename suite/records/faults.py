"""The identity of a failure, as data, and the one comparison that says whether two are the same fault."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from suite.records import triggers
from suite.records.codec import plain
from suite.records.result import EXACT_DB, Stage, Status
from suite.records.triggers import Trigger

# The `problem` of an int32 buffer that was read as int64.
PACKED = "packed"
# The `culprit` of a fault that needs state, and no particular op.
STATE = "a mutated buffer"
# Python's own exceptions read alike wherever they are raised, so such a `cause` alone identifies no fault.
PLAIN_EXCEPTIONS = ("IndexError", "KeyError", "TypeError", "AttributeError", "Assert")

# The fixed phrases of signatures. Changing one renames the folders of findings.
HEAP_TAG = "the heap is corrupted"
PACKED_TAG = "an int64 output holds int32 pairs"
MARGINAL_TAG = "near the bound"
FP16_TAG = "within fp16"
CONTROL_TAG = "without QNN"
QUANTIZED_TAG = "quantized only"
SEPARATOR = " | "
FRAME_SEPARATOR = " < "

# Two runs of a script show one fault if their SQNRs are this close, or both are below the level of noise.
_ALIKE_DB = 3.0
_NOISE_DB = -10.0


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
    # Whether the answer only just misses its bound, and whether fp16's rounding would explain its error.
    marginal: bool = False
    within_fp16: bool = False
    # Whether the control flow fails too, and whether the float flow is right.
    without_qnn: bool | None = None
    quantized_only: bool | None = None
    # How far off the answer is. Only a script has this, since only a script's values are fixed.
    sqnr_db: float | None = None
    # The reduced model, where the fields above are not enough: its ops and their modes, and its size.
    culprit: str | None = None
    nodes: int | None = None
    # Each of the culprit's ops, with facts about its use, such as its mode or an input's dtype.
    trigger: Trigger = field(default_factory=dict, hash=False)

    def covers(self, observed: "Fault") -> bool:
        """Tell whether `observed` is an occurrence of this fault: it has all that is known of this one."""
        for name in _COMPARED_EXACTLY:
            known_value, observed_value = getattr(self, name), getattr(observed, name)
            # A process that crashes cannot always print its stack.
            is_unprinted = name == "site" and observed_value is None and observed.status is Status.CRASH
            if known_value is not None and known_value != observed_value and not is_unprinted:
                return False
        return _as_far_off(self.sqnr_db, observed.sqnr_db) and self._is_triggered_by(observed.trigger)

    def _is_triggered_by(self, observed: Trigger) -> bool:
        """Tell whether a reduced model has this fault's ops and no others, used as the fault needs."""
        if not self.trigger:
            return True
        needed, present = triggers.uses_in(self.trigger), triggers.uses_in(observed)
        # Without a culprit nothing says which arguments the fault needs, so every fact counts.
        if self.culprit is not None:
            needed = [(op, _unusual(facts)) for op, facts in needed]
            present = [(op, _unusual(facts)) for op, facts in present]
        same_ops = triggers.ops_in(self.trigger) == triggers.ops_in(observed)
        return same_ops and triggers.holds(triggers.trigger_from(needed), present)

    def without_trigger(self) -> "Fault":
        """Return the fault without its reduced model's nodes. A run's failures are grouped by this."""
        return replace(self, nodes=None, trigger={})

    def without_context(self) -> "Fault":
        """Return only how the failure shows, without the model, the framework or the stage that showed it."""
        return Fault(
            status=self.status,
            corrupt_heap=self.corrupt_heap,
            signal=self.signal,
            library=self.library,
            frames=self.frames,
            cause=self.cause,
            problem=self.problem,
        )

    @property
    def signature(self) -> str:
        """Return the fault's name, which is the same in every run and release. It leaves out the trigger."""
        parts = [self.status, self.stage, *self._signature_details()]
        return SEPARATOR.join(part for part in parts if part)

    def _signature_details(self) -> list[str | None]:
        """List the parts of the signature that follow the status and the stage."""
        if self.corrupt_heap:
            return [HEAP_TAG, self.framework, self.culprit]
        if self.status is Status.CRASH:
            return [self.signal, self.library, FRAME_SEPARATOR.join(self.frames or ()), self.culprit]
        if self.status is Status.ERROR:
            return [self.site, self.cause, self.framework, self.culprit]
        if self.status is not Status.MISMATCH:
            return [self.culprit, self.cause]
        if self.problem == PACKED:
            return [self.framework, self.rung, PACKED_TAG]
        return [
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

    def stored(self) -> dict[str, Any]:
        """Return the fault as JSON data: its status, and the fields that are not at their defaults."""
        defaults = plain(Fault(status=self.status))
        return {
            name: value for name, value in plain(self).items() if name == "status" or value != defaults[name]
        }


_COMPARED_EXACTLY = [member.name for member in fields(Fault) if member.name not in ("sqnr_db", "trigger")]


def _as_far_off(known_db: float | None, observed_db: float | None) -> bool:
    """Tell whether two SQNRs may come from one fault. A missing one agrees with any."""
    if known_db is None or observed_db is None:
        return True
    # Memory that was never written is far off by a different amount each time.
    both_noise = all(-EXACT_DB < level < _NOISE_DB for level in (known_db, observed_db))
    return both_noise or abs(known_db - observed_db) <= _ALIKE_DB


def _unusual(facts: Sequence[str]) -> list[str]:
    """Keep the facts that set one use of an op apart, such as a mode, and reduce each dtype to its kind.

    Axes and plain numbers are dropped, since two reductions of one fault rarely agree on them.
    """
    kept = []
    for fact in triggers.essential(facts):
        name, value = triggers.name_and_value(fact)
        if dtype := re.fullmatch(r"(?:b?(float)|u?(int))\d+", value):
            kept.append(f"{name}: {dtype[1] or dtype[2]}")
        elif value != "a number" and not triggers.is_axis(name, facts):
            kept.append(fact)
    return kept
