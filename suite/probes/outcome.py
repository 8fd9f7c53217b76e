"""How a probe ends: with a result, or with the end of its budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from suite.core.errors import OutOfTime
from suite.probes.symptom import Symptom
from suite.records.inspection import Inspection
from suite.records.result import Result

__all__ = ["OutOfTime", "ProbeResult"]


@dataclass(frozen=True)
class ProbeResult:
    """One run of a pair or of a cut."""

    result: Result
    log: str
    # For each lowered node, the name of the node that it came from, and its partition or None for the CPU.
    placement: Sequence[tuple[str, int | None]] = ()
    inspection: Inspection | None = None

    @cached_property
    def symptom(self) -> Symptom:
        return Symptom.of(self.result, self.log)
