"""How a probe ends: with a result, or with the end of its budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from suite.core.errors import OutOfTime
from suite.pair.execute import Record
from suite.probes.symptom import Symptom, trimmed
from suite.records.generation import GraphNotes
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
    # For all the graphs of a model that generates: the notes on each, by its name.
    graph_notes: Mapping[str, GraphNotes] = field(default_factory=dict)

    @classmethod
    def of(cls, record: Record) -> "ProbeResult":
        """Return the part of a child's record that is worth keeping."""
        return cls(
            record.result, trimmed(record.log), record.placement, record.inspection, record.graph_notes
        )

    @cached_property
    def symptom(self) -> Symptom:
        return Symptom.of(self.result, self.log)
