"""A finding as findings.json holds it, and the one reader of that file. This module imports no torch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from suite.core.errors import UsageError
from suite.records import older_findings
from suite.records.codec import decode, plain
from suite.records.faults import Fault
from suite.records.triggers import Trigger

FINDINGS_FILE = "findings.json"
# The status of a finding that is a gap in speed, and no failure of its pairs.
SLOW = "slow"
# The kinds of finding. A feature is missing where the toolchain says that it has no code for the op.
BUG = "bug"
MISSING_FEATURE = "missing feature"


@dataclass(frozen=True)
class ReducedNode:
    """One node of a finding's reduced model, and where it was in the original model."""

    op: str
    module: str = ""
    source: str = ""


@dataclass(frozen=True, kw_only=True)
class PairCulprit:
    """The ops to which one failing pair was reduced."""

    id: str = ""
    flow: str = ""
    status: str
    trigger: Trigger


@dataclass(frozen=True)
class VerifiedScript:
    """How a repro script failed when it was verified, with a digest of the script's source."""

    digest: str
    fault: Fault


@dataclass(frozen=True, kw_only=True)
class FindingRecord:
    """One entry of findings.json. A field that an earlier release did not write has its default."""

    signature: str
    # The title and the workaround are Markdown.
    title: str
    status: str = ""
    cause: str = ""
    owner: str = ""
    owner_reason: str = ""
    # The GitHub repository in which to file it.
    tracker: str = ""
    kind: str = BUG
    # For a missing feature, what is missing, in Markdown.
    missing: str = ""
    # The part at fault, and the experiment that shows it, both in Markdown. Triage names no root without
    # evidence. Earlier releases did, so their roots are only guesses.
    root: str = ""
    evidence: str = ""
    # For a published finding, the likely cause that a reading of the toolchain's source gave, in Markdown.
    reviewed_cause: str = ""
    # What the experiments excluded, each as a sentence of Markdown.
    ruled_out: Sequence[str] = ()
    # The smallest change that was seen to make the reduced model pass, in Markdown.
    nearest_pass: str = ""
    # Whether triage varied the model and left out parts of the lowering. Earlier releases did neither.
    was_varied: bool = False
    # The real models in which a cut was run, and failed in this finding's way.
    real_models: Sequence[str] = ()
    # The reduced model's tensors and statements, without any values.
    model: str = ""
    # Findings with one owner are one fault if they have the same text here, and it is not empty.
    shared_cause: str = ""
    # The findings that were merged into this one. Each keeps its own name, title, triggers and workaround.
    merged: Sequence["FindingRecord"] = ()
    workaround: str = ""
    # The workaround as data, which `pair.known.workaround` words for another model and flow.
    fix: Mapping[str, str] = field(default_factory=dict)
    versions: str = ""
    # The failing pairs, with their flows and precisions.
    ids: Sequence[str] = ()
    flows: Sequence[str] = ()
    precisions: Sequence[str] = ()
    # The name of the draft's folder. It is empty where there is no draft.
    dir: str = ""
    # How many new processes failed, and how many ran.
    reproduced: int = 0
    attempts: int = 0
    nodes_before: int | None = None
    nodes_after: int | None = None
    layers: Sequence[ReducedNode] = ()
    verified: bool = True
    note: str = ""
    is_bug: bool = True
    # The title of the earlier finding, given with --known, that has the same fault.
    known_as: str = ""
    # None in the first release, which stored only the `layers` of the one pair that it drafted.
    culprits: Sequence[PairCulprit] | None = None
    # A user's model is suspected of this fault if the model holds one of these triggers.
    recognised_by: Sequence[Trigger] = ()
    # The `symptoms` as text, which is all that earlier releases wrote and read.
    marks: Sequence[str] = ()
    # The faults of its failures, as triage identified them. The first two releases stored none.
    faults: Sequence[Fault] = ()
    script: VerifiedScript | None = None
    # The faults of its failures as a run alone shows them, with no look at the graph.
    symptoms: Sequence[Fault] = ()
    # Whether a mutated buffer is to blame, and not the ops of the reduced model.
    needs_state: bool = False

    @property
    def has_proven_root(self) -> bool:
        return bool(self.root and self.evidence)

    @property
    def whole_models(self) -> list[str]:
        """Return those of `real_models` that were seen to fail whole, and not only in a cut."""
        starts = {model: tuple(f"test_{model}_{flow}_" for flow in self.flows) for model in self.real_models}
        return [model for model in starts if any(pair.startswith(starts[model]) for pair in self.ids)]

    @property
    def forms(self) -> list["FindingRecord"]:
        """Return each way in which the fault shows: this finding alone, and then those merged into it."""
        return [replace(self, merged=()), *self.merged]

    def stored(self) -> dict[str, Any]:
        """Return the finding as JSON data."""
        row = plain(self)
        row["merged"] = [record.stored() for record in self.merged]
        row["faults"] = [fault.stored() for fault in self.faults]
        row["symptoms"] = [symptom.stored() for symptom in self.symptoms]
        if self.script:
            row["script"]["fault"] = self.script.fault.stored()
        if self.culprits is None:
            del row["culprits"]
        return row


def read_finding_records(file: Path) -> list[FindingRecord]:
    """Read a findings.json of this release or an earlier one. Raises UsageError if the file is damaged."""
    try:
        records = decode(list[FindingRecord], json.loads(file.read_bytes()))
        return [_with_newer_fields(record) for record in records]
    except (OSError, ValueError) as error:
        raise UsageError(
            f"cannot read the findings in {file} ({error}). Delete that file, or run triage again."
        ) from None


def _with_newer_fields(record: FindingRecord) -> FindingRecord:
    """Fill in `symptoms` and `needs_state`, where the record is from a release that had neither."""
    if record.symptoms:
        return record
    return replace(
        record,
        symptoms=[older_findings.symptom_of(mark) for mark in record.marks],
        needs_state=older_findings.needs_state(record.signature),
    )
