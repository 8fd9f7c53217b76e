"""Defines and reads merged.json, which says what runs a merged run was made of."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from suite.core.errors import UsageError
from suite.records.codec import decode
from suite.records.runs import Manifest
from suite.report.findings import StoredFinding
from suite.report.trend import TrendPoint

# The file lies beside a merged run's run.json.
MERGED = "merged.json"


@dataclass(frozen=True)
class SweepPart:
    """Describes one of the runs that were merged."""

    manifest: Manifest
    # The pairs that the run selected and has no result for.
    missing: Sequence[str] = ()


@dataclass(frozen=True)
class Absence:
    """Names a run that was expected and never arrived, or a merged run that has lost some of its lines."""

    # The name of the run's folder.
    run: str
    is_partial: bool = False

    def __str__(self) -> str:
        return f"part of {self.run}/results.jsonl" if self.is_partial else f"the run {self.run}"


@dataclass(frozen=True)
class MergeRecord:
    """Holds the fields of merged.json."""

    parts: list[SweepPart]
    # The number of lines that were written to results.jsonl.
    results: int
    # `absences` as text, which is all that earlier releases wrote or read.
    absent: list[str]
    trend: list[TrendPoint]
    findings: list[StoredFinding]
    absences: list[Absence] = field(default_factory=list)


def read_merge_record(folder: Path) -> MergeRecord:
    """Read the merged.json in a folder, and raise UsageError if it is damaged."""
    file = folder / MERGED
    try:
        record = decode(MergeRecord, json.loads(file.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {file} ({error!r}). Merge its runs again.") from None
    if record.absences:
        return record
    return replace(record, absences=[_absence_in_earlier_release(text) for text in record.absent])


def _absence_in_earlier_release(text: str) -> Absence:
    """Recover an absence from the text that an earlier release stored for it."""
    if text.startswith("part of "):
        return Absence(text.removeprefix("part of ").removesuffix("/results.jsonl"), is_partial=True)
    return Absence(text.removeprefix("the run "))
