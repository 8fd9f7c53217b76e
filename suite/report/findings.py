"""Triage's findings, as the reports show them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from suite.core.errors import UsageError
from suite.records.result import Result

# The culprit of a fault that needs state, and no particular op.
STATE = "a mutated buffer"


@dataclass(frozen=True)
class Blame:
    """A pair's failure was reduced to this one op."""

    id: str
    op: str
    status: str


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
    root: str = ""
    workaround: str = ""
    versions: str = ""
    blames: Sequence[Blame] = ()
    # Those on which its pairs failed in the run that was triaged. Any, if it is empty.
    socs: Sequence[str] = ()

    def covers(self, result: Result) -> bool:
        """For a result with one of its ids."""
        return result.status.fails and (not self.socs or result.soc in self.socs)


def read_findings(run: Path, results: Sequence[Result]) -> list[StoredFinding]:
    file = run / "triage" / "findings.json"
    if not file.exists():
        return []
    failing = [each for each in results if each.status.fails]
    try:
        return [_finding(run, entry, failing) for entry in json.loads(file.read_text(encoding="utf-8-sig"))]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"cannot read {file} ({error!r}). Delete it, or run triage again.") from None


def _finding(run: Path, entry: dict, failing: Sequence[Result]) -> StoredFinding:
    evidence = ["repro verified" if entry["verified"] else "repro not verified"]
    if entry["attempts"]:
        evidence.append(f"failed {entry['reproduced']} of {entry['attempts']} fresh runs")
    if entry["nodes_before"] and entry["nodes_after"]:
        evidence.append(f"{entry['nodes_after']} of {entry['nodes_before']} nodes")
    files = sorted((run / "triage" / entry["dir"]).glob("*")) if entry["dir"] else []
    ids = dict.fromkeys(map(str, entry["ids"]))
    return StoredFinding(
        title=str(entry["title"]),
        owner=str(entry["owner"]),
        ids=list(ids),
        evidence=", ".join(evidence),
        files=[f"triage/{entry['dir']}/{each.name}" for each in files if each.is_file()],
        blames=list(_blames(entry)),
        socs=sorted({each.soc for each in failing if each.id in ids}),
        **{key: str(entry.get(key) or "") for key in ("status", "cause", "root", "workaround", "versions")},
    )


def _blames(entry: dict) -> Iterator[Blame]:
    """The first release stored only the nodes of the one pair that it drafted."""
    if not entry.get("is_bug", True) or STATE in entry.get("signature", ""):
        return
    ops = {layer["op"]: () for layer in entry.get("layers", ())}
    drafted = [{"id": each, "status": entry.get("status"), "trigger": ops} for each in entry["ids"]]
    for culprit in entry.get("culprits", drafted):
        if len(culprit["trigger"]) == 1:
            yield Blame(str(culprit["id"]), str(*culprit["trigger"]), str(culprit["status"]))
