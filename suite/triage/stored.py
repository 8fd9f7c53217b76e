"""Recognises a failure as a finding that an earlier triage stored, in a run or with --export."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from suite.core.errors import UsageError
from suite.records.faults import Fault
from suite.records.findings import FINDINGS_FILE, FindingRecord, read_finding_records
from suite.records.triggers import Trigger, trigger_from
from suite.triage import older_findings
from suite.triage.common import is_common
from suite.triage.identity import fault_of, scrubbed
from suite.triage.member import Member


@dataclass(frozen=True)
class EarlierFinding:
    """A stored finding, which can tell whether a new failure has its fault."""

    record: FindingRecord

    def covers(self, observed: Sequence[Fault]) -> bool:
        """Tell whether a failure, as `identities_of` gives it, has this finding's fault."""
        return any(known.covers(fault) for known in self._faults for fault in observed)

    @cached_property
    def _faults(self) -> Sequence[Fault]:
        return [
            fault for form in self.record.forms for fault in form.faults or older_findings.faults_of(form)
        ]


@dataclass(frozen=True)
class Known:
    """The earlier findings that were given with --known."""

    findings: Sequence[EarlierFinding] = ()

    @classmethod
    def load(cls, paths: Sequence[Path]) -> "Known":
        """Read the findings of triaged runs, of exported folders, or of findings.json files."""
        records = [record for path in paths for record in read_finding_records(_index_in(path))]
        return cls([EarlierFinding(record) for record in records])

    @property
    def triggers(self) -> Iterator[tuple[str, str, Trigger]]:
        """Yield the flow, the fault's signature and the trigger of each stored failure that was reduced."""
        for record in (form for finding in self.findings for form in finding.record.forms):
            if record.culprits is not None:
                yield from ((culprit.flow, record.signature, culprit.trigger) for culprit in record.culprits)
            # The first release stored ops without their facts, which says too little if the ops are common.
            elif record.dir and not all(is_common(node.op) for node in record.layers):
                trigger = trigger_from((node.op, []) for node in record.layers)
                yield from ((flow, record.signature, trigger) for flow in record.flows)

    def title_of(self, members: Sequence[Member]) -> str:
        """Return the title of the first member's known finding, or nothing if any member is a new fault."""
        records = [self._record_of(member) for member in members]
        return records[0].title if records[0] and all(records) else ""

    def parted(self, members: Sequence[Member]) -> list[list[Member]]:
        """Part a group into its known failures and its new ones, so that the new ones get a draft."""
        new = [member for member in members if not self._record_of(member)]
        known = [member for member in members if member not in new]
        return [part for part in (known, new) if part]

    def _record_of(self, member: Member) -> FindingRecord | None:
        """Return the first earlier finding that has this failure's fault."""
        if not self.findings:
            return None
        observed = identities_of(member)
        return next((finding.record for finding in self.findings if finding.covers(observed)), None)


def identities_of(member: Member) -> list[Fault]:
    """Return a failure's fault, and also its fault as the run reported it, without the verbose log.

    An older finding may hold only the second.
    """
    views = [member, replace(member, verbose_run=None)] if member.verbose_run else [member]
    return [scrubbed(fault_of(view)) for view in views]


def _index_in(path: Path) -> Path:
    """Return the findings.json that a path given with --known stands for."""
    for file in (path, path / FINDINGS_FILE, path / "triage" / FINDINGS_FILE):
        if file.is_file():
            return file
    raise UsageError(
        f"{path} has no findings.json. Give a triaged run, or a folder that `triage --export` wrote."
    )
