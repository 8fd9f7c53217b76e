"""Triage's findings, as the reports show them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from suite.records.findings import BUG, FINDINGS_FILE, SLOW, FindingRecord, read_finding_records
from suite.records.result import Result
from suite.report.advice import some_of

DRAFT_FILE = "issue.md"
_MODELS_NAMED = 12


@dataclass(frozen=True)
class Blame:
    """A pair's failure was reduced to this one op."""

    id: str
    op: str
    status: str


@dataclass(frozen=True)
class StoredFinding:
    """What a report shows of one finding of a triaged run. merged.json stores these fields."""

    title: str
    owner: str
    status: str
    cause: str
    ids: Sequence[str]
    # How far the finding was verified, confirmed and reduced.
    evidence: str
    # The draft and its script, as paths relative to the run.
    files: Sequence[str]
    root: str = ""
    workaround: str = ""
    versions: str = ""
    blames: Sequence[Blame] = ()
    # The SoCs on which its pairs failed in the run that was triaged. An empty list stands for any SoC.
    socs: Sequence[str] = ()
    kind: str = BUG
    # The experiment that shows the root. Earlier releases named roots without one.
    root_evidence: str = ""
    ruled_out: Sequence[str] = ()
    nearest_pass: str = ""
    real_models: Sequence[str] = ()
    # Why triage wrote no draft, or could not verify the one that it wrote.
    obstacle: str = ""

    @property
    def draft(self) -> str | None:
        """Return the path of the draft, if there is one."""
        return next((file for file in self.files if file.endswith(f"/{DRAFT_FILE}")), None)

    @property
    def name(self) -> str:
        """Return a name that the finding keeps from night to night: its draft's folder, or else a digest."""
        if self.draft:
            return Path(self.draft).parent.name
        digest = hashlib.sha256(self.title.encode(errors="replace")).hexdigest()
        return f"{self.status or 'finding'}-{digest[:6]}"

    def facts(self) -> list[tuple[str, str]]:
        """Return a label and a line of Markdown for each fact that is known of the finding."""
        facts = [
            ("Root" if self.root_evidence else "Suspected root, not proven", self.root),
            ("Evidence", self.root_evidence),
            ("Ruled out", " ".join(self.ruled_out)),
            ("Nearest pass", self.nearest_pass),
            ("Real models", some_of(self.real_models, _MODELS_NAMED)),
            ("Workaround", self.workaround),
            ("Versions", self.versions),
        ]
        if self.draft:
            facts.append(("Not verified", self.obstacle))
        else:
            facts.append(("No draft", self.obstacle or "the run does not record why. Run `triage` again"))
        return [(label, text) for label, text in facts if text]

    def covers(self, result: Result) -> bool:
        """Tell whether a result that has one of this finding's ids is one of its pairs."""
        is_affected = result.status.fails or self.status == SLOW
        return is_affected and (not self.socs or result.soc in self.socs)


def read_findings(run: Path, results: Sequence[Result]) -> list[StoredFinding]:
    """Return the findings of the run in this folder. A run that was not triaged has none."""
    file = run / "triage" / FINDINGS_FILE
    if not file.exists():
        return []
    failing = [result for result in results if result.status.fails]
    return [_shown(record, run, failing) for record in read_finding_records(file)]


def _shown(record: FindingRecord, run: Path, failing: Sequence[Result]) -> StoredFinding:
    """Return what a report shows of a stored finding."""
    ids = dict.fromkeys(record.ids)
    files = sorted((run / "triage" / record.dir).glob("*")) if record.dir else []
    return StoredFinding(
        title=record.title,
        owner=record.owner,
        status=record.status,
        cause=record.cause,
        ids=list(ids),
        evidence=_evidence(record),
        files=[f"triage/{record.dir}/{file.name}" for file in files if file.is_file()],
        root=record.root,
        workaround=record.workaround,
        versions=record.versions,
        blames=_blames(record),
        socs=sorted({result.soc for result in failing if result.id in ids}),
        kind=record.kind if record.is_bug else "no bug",
        root_evidence=record.evidence,
        ruled_out=record.ruled_out,
        nearest_pass=record.nearest_pass,
        real_models=record.real_models,
        obstacle=_obstacle(record, files),
    )


def _obstacle(record: FindingRecord, files: Sequence[Path]) -> str:
    """Say why a finding has no draft, or one that is not verified. `files` are those in its folder."""
    if not record.dir:
        return record.note
    if not any(file.name == DRAFT_FILE for file in files):
        return f"`triage/{record.dir}/{DRAFT_FILE}` is no longer in the run's folder"
    return "" if record.verified else record.note


def _evidence(record: FindingRecord) -> str:
    """Say how far a finding was verified, confirmed and reduced."""
    phrases = ["repro verified" if record.verified else "repro not verified"]
    if record.attempts:
        phrases.append(f"failed {record.reproduced} of {record.attempts} fresh runs")
    if record.nodes_before and record.nodes_after:
        phrases.append(f"{record.nodes_after} of {record.nodes_before} nodes")
    return ", ".join(phrases)


def _blames(record: FindingRecord) -> list[Blame]:
    """List the finding's pairs that were reduced to a single op, each with that op."""
    if not record.is_bug or record.needs_state:
        return []
    if record.culprits is None:
        # The first release stored only the nodes of the one pair that it drafted.
        drafted_ops = list({node.op for node in record.layers})
        reductions = [(pair_id, drafted_ops, record.status) for pair_id in record.ids]
    else:
        reductions = [(culprit.id, list(culprit.trigger), culprit.status) for culprit in record.culprits]
    return [Blame(pair_id, ops[0], status) for pair_id, ops, status in reductions if len(ops) == 1]
