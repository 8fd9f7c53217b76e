"""Findings that an earlier triage stored: in a run, or in a folder that --export wrote."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from suite.core.errors import UsageError
from suite.flows import framework_for
from suite.records.codec import decode
from suite.records.triggers import Trigger, trigger_from
from suite.report.findings import STATE
from suite.triage import older_findings
from suite.triage.common import is_common
from suite.triage.fault import SEPARATOR, Fault
from suite.triage.group import Member, stored_fault_of

INDEX_FILE = "findings.json"


@dataclass(frozen=True)
class _Culprit:
    flow: str
    status: str
    trigger: Trigger


@dataclass(frozen=True)
class _Layer:
    op: str


@dataclass(frozen=True)
class VerifiedScript:
    """How a script failed when it was verified. `digest` is of its source."""

    digest: str
    fault: Fault


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What is read of findings.json. The first release wrote no culprits, and the second no faults."""

    signature: str
    title: str
    status: str = ""
    dir: str = ""
    ids: Sequence[str] = ()
    flows: Sequence[str] = ()
    layers: Sequence[_Layer] = ()
    nodes_after: int | None = None
    verified: bool = True
    is_bug: bool = True
    culprits: Sequence[_Culprit] | None = None
    marks: Sequence[str] = ()
    faults: Sequence[Fault] = ()
    script: VerifiedScript | None = None

    def covers(self, observed: Sequence[Fault]) -> bool:
        """Tell whether a failure, as `identities_of` gives it, is this finding's fault."""
        return any(known.covers(fault) for known in self._known_faults for fault in observed)

    @cached_property
    def _known_faults(self) -> Sequence[Fault]:
        if self.faults:
            return self.faults
        lead = older_findings.from_signature(self.signature)
        return [*self._with_triggers(lead), *self._from_marks(lead)] if lead else []

    def _with_triggers(self, lead: Fault) -> list[Fault]:
        if lead.culprit in (None, STATE):
            return [lead]
        culprits = self.culprits or ()
        sized = replace(lead, nodes=self.nodes_after) if self.layers else lead
        if len(culprits) < len(self.ids):
            # Some of its failures have no stored trigger, so the signature is all that is known of them.
            return [sized if len(self.ids) == 1 else lead]
        return [replace(sized, trigger=culprit.trigger) for culprit in culprits] or [sized]

    def _from_marks(self, lead: Fault) -> Iterator[Fault]:
        if len(self.ids) == 1 or not self.is_bug:
            return
        for mark in self.marks:
            triggers = [
                culprit.trigger
                for culprit in self.culprits or ()
                if mark.startswith(framework_for(culprit.flow, "").name + SEPARATOR) and culprit.trigger
            ]
            yield from older_findings.from_mark(mark, triggers, lead)


@dataclass(frozen=True)
class Known:
    entries: Sequence[Entry] = ()

    @classmethod
    def load(cls, paths: Sequence[Path]) -> "Known":
        return cls([entry for path in paths for entry in read_entries(_index_in(path))])

    @property
    def triggers(self) -> Iterator[tuple[str, str, Trigger]]:
        """Yield each trigger with its flow and its fault's signature."""
        for entry in self.entries:
            # With only its ops known, a finding of common ops says too little.
            if entry.culprits is None and entry.dir and not all(is_common(step.op) for step in entry.layers):
                trigger = trigger_from((step.op, []) for step in entry.layers)
                yield from ((flow, entry.signature, trigger) for flow in entry.flows)
            yield from ((culprit.flow, entry.signature, culprit.trigger) for culprit in entry.culprits or ())

    def title_of(self, members: Sequence[Member]) -> str:
        """Return the title of the first member's known finding, or nothing if any member is a new fault."""
        entries = [self._entry_of(member) for member in members]
        return entries[0].title if entries[0] and all(entries) else ""

    def parted(self, members: Sequence[Member]) -> list[list[Member]]:
        """Part a group into its known failures and its new ones, so that the new ones get a draft."""
        new = [member for member in members if not self._entry_of(member)]
        known = [member for member in members if member not in new]
        return [part for part in (known, new) if part]

    def _entry_of(self, member: Member) -> Entry | None:
        observed = identities_of(member) if self.entries else []
        return next((entry for entry in self.entries if entry.covers(observed)), None)


def identities_of(member: Member) -> list[Fault]:
    """Return a failure's fault, and also its fault as the run reported it, before triage looked deeper.

    An older finding may hold only the second.
    """
    views = [member, replace(member, explained=None)] if member.explained else [member]
    return [stored_fault_of(view) for view in views]


def _index_in(path: Path) -> Path:
    for file in (path, path / INDEX_FILE, path / "triage" / INDEX_FILE):
        if file.is_file():
            return file
    raise UsageError(
        f"{path} has no findings.json. Give a triaged run, or a folder that `triage --export` wrote."
    )


def read_entries(file: Path) -> list[Entry]:
    try:
        return decode(list[Entry], json.loads(file.read_bytes()))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"cannot read the findings in {file} ({error}). Run triage again to write them."
        ) from None
