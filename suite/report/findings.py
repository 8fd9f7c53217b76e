"""Triage's findings, as the reports show them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from suite.core.errors import UsageError


@dataclass(frozen=True)
class StoredFinding:
    title: str
    owner: str
    status: str
    cause: str
    ids: Sequence[str]
    evidence: str
    # Relative to the run.
    files: Sequence[str]


def read_findings(run: Path) -> list[StoredFinding]:
    file = run / "triage" / "findings.json"
    if not file.exists():
        return []
    try:
        return [_finding(run, entry) for entry in json.loads(file.read_text(encoding="utf-8-sig"))]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"cannot read {file} ({error!r}). Delete it, or run triage again.") from None


def _finding(run: Path, entry: dict) -> StoredFinding:
    evidence = ["repro verified" if entry["verified"] else "repro not verified"]
    if entry["attempts"]:
        evidence.append(f"failed {entry['reproduced']} of {entry['attempts']} fresh runs")
    if entry["nodes_before"] and entry["nodes_after"]:
        evidence.append(f"{entry['nodes_after']} of {entry['nodes_before']} nodes")
    files = sorted((run / "triage" / entry["dir"]).glob("*")) if entry["dir"] else []
    return StoredFinding(
        title=str(entry["title"]),
        owner=str(entry["owner"]),
        status=str(entry.get("status") or ""),
        cause=str(entry.get("cause") or ""),
        ids=list(map(str, entry["ids"])),
        evidence=", ".join(evidence),
        files=[f"triage/{entry['dir']}/{each.name}" for each in files if each.is_file()],
    )
