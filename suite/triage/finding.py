"""One fault: its failures, and what triage has established about it."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from suite.flows import FRAMEWORKS
from suite.flows.framework import Owner
from suite.graph.nodes import ReducedModel, Step
from suite.probes.outcome import ProbeResult
from suite.probes.scripts import ScriptRun
from suite.probes.symptom import framework_of_result
from suite.records.findings import FindingRecord
from suite.records.inspection import QnnOp
from suite.records.result import Result, Stage, Status
from suite.triage import python_stack, rules
from suite.triage.evidence import RootEvidence
from suite.triage.identity import signature
from suite.triage.member import Member, plainest_first
from suite.triage.nearest import NearestPass
from suite.triage.owners import PYTORCH, UNKNOWN
from suite.triage.root_cause import RootCause, root_sentence
from suite.triage.rules import Attribution
from suite.triage.workaround import Workaround

_WORST_FIRST = (Status.CRASH, Status.MISMATCH, Status.ERROR, Status.TIMEOUT, Status.OOM, Status.INVALID)
_DRAFTED_STATUSES = (Status.CRASH, Status.MISMATCH, Status.ERROR)
_UNATTRIBUTED = Attribution(Owner(UNKNOWN, "No other flow was run to compare with."))
_SLUG_CHARS = 60


@dataclass(eq=False)
class Finding:
    """The failures of one fault. `investigate` names the owner and the root, and `confirm` adds the rest."""

    members: Sequence[Member]
    # The member that the draft shows.
    lead: Member
    # Why the work on the finding stopped short, if it did.
    note: str = ""
    # The title of the earlier finding, given with --known, that has the same fault.
    known_as: str = ""
    # Whether the other framework fails alike for a reason of its own, so that its failure is no evidence.
    stands_apart: bool = False
    # The trigger of a finding with the same signature, from which these failures were parted for lack of it.
    lacks_trigger: str = ""
    # The findings that were merged into this one. Their failures are among its members.
    merged: Sequence[FindingRecord] = ()
    # The name under which the finding has been published, if it is to keep that.
    published_as: str = ""
    # What the review of a published finding gave: the start of its title, and its likely cause.
    reviewed_subject: str = ""
    reviewed_cause: str = ""

    evidence: RootEvidence | None = None
    attribution: Attribution = _UNATTRIBUTED

    drafted: bool = False
    # The model in the draft, and the graph that QNN is given for it. Not every failure can be written out.
    reduced: ReducedModel | None = None
    qnn_graph: Sequence[QnnOp] = ()
    # The other framework's run of that very model, and whether that model passes with the nearest change.
    other_framework_run: ProbeResult | None = None
    is_nearest_pass_confirmed: bool = False
    workaround: Workaround = field(default_factory=Workaround)
    script: str = ""
    # The run in which the script failed as the finding does.
    verifying_run: ScriptRun | None = None
    # How many new processes failed, and how many ran.
    reproduced: int = 0
    attempts: int = 0
    # Which toolchains have the fault, in words.
    versions: str = ""

    @property
    def owner(self) -> Owner:
        return self.attribution.owner

    @property
    def root(self) -> RootCause | None:
        return self.attribution.root

    @property
    def root_text(self) -> str:
        """Return the root as a phrase of Markdown, or nothing if no root is known."""
        return root_sentence(self.root)

    @property
    def verified(self) -> bool:
        """Tell whether the repro script was seen to fail as the finding does."""
        return self.verifying_run is not None

    @property
    def status(self) -> Status:
        """Return the status of the lead's symptom, in which a deadlock counts as a crash."""
        return self.lead.failure.symptom.status

    @property
    def within_fp16(self) -> bool:
        """Tell whether the lowered model is as wrong on the CPU, in fp16."""
        return self.lead.within_fp16 or bool(self.evidence and self.evidence.within_fp16)

    @property
    def is_bug(self) -> bool:
        """Tell whether the failure is more than the precision can explain."""
        return not (self.lead.marginal or self.within_fp16)

    @property
    def missing_feature(self) -> str:
        """Return what the framework says that it lacks, or nothing if the finding is a bug."""
        return python_stack.missing_feature(self.shown_run)

    @property
    def real_models(self) -> list[str]:
        """Return the names of the whole models among the failing cases."""
        models = [result for result in self.results if result.target == "models" or result.from_model_file]
        return sorted({result.case for result in models})

    @property
    def nearest_pass(self) -> NearestPass | None:
        return self.evidence.nearest_pass if self.evidence else None

    @property
    def tracker(self) -> str:
        """Return the GitHub repository in which to file the finding, or nothing if none is known."""
        result = self.shown_run.result
        framework = framework_of_result(result)
        trackers = {PYTORCH: "pytorch/pytorch"}
        for known_framework in (*FRAMEWORKS.values(), framework):
            trackers.update(known_framework.trackers)
        # QAIRT has no public tracker. Qualcomm's engineers read the trackers of the frameworks' QNN parts.
        substitute = PYTORCH if result.stage is Stage.EXPORT else framework.bridge or framework.name
        return trackers.get(self.owner.name) or trackers.get(substitute, "")

    @property
    def shown_run(self) -> ProbeResult:
        """Return the failing run that the draft shows."""
        return self.lead.verbose_run or self.lead.reduced_run

    @property
    def signature(self) -> str:
        return signature(self.lead)

    @property
    def results(self) -> list[Result]:
        """Return the results of the failing pairs, as the triaged run had them."""
        return [member.failure.result for member in self.members]

    @property
    def ids(self) -> list[str]:
        merged_ids = [pair for record in self.merged for pair in record.ids]
        return sorted({*merged_ids, *(result.id for result in self.results)})

    @property
    def flows(self) -> list[str]:
        return sorted({result.flow for result in self.results})

    @property
    def steps(self) -> list[Step]:
        """Return the nodes to which the lead was reduced. There are none if it was not reduced."""
        return self.lead.reduction.steps if self.lead.reduction else []

    @property
    def nodes_before(self) -> int:
        return len(self.lead.reduction.graph.nodes) if self.lead.reduction else self.lead.failure.nodes

    @property
    def nodes_after(self) -> int:
        return len(self.steps) if self.lead.reduction else self.nodes_before

    @property
    def folder(self) -> str:
        """Return the name of the draft's folder, which is the same for the same fault in every run."""
        if self.published_as:
            return self.published_as
        if self.lead.needs_state:
            words = ["state"]
        else:
            words = [step.family for step in self.steps[:2]] or [self.lead.failure.result.case]
        name = "-".join([self.status, *dict.fromkeys(words)])
        slug = re.sub(r"[^a-z0-9]+", "-", name.lower())[:_SLUG_CHARS].strip("-")
        digest = hashlib.sha256((self.signature + self.lacks_trigger).encode(errors="replace")).hexdigest()
        return f"{slug}-{digest[:6]}"

    @property
    def rank(self) -> tuple[object, ...]:
        """Return the key that sorts crashes first, then wrong answers, and then by the number of cases."""
        cases = {result.case for result in self.results}
        severity = _WORST_FIRST.index(self.status)
        return (not self.is_bug, severity, not self.verified, -len(cases), self.signature)


def listed(members: Sequence[Member], note: str = "") -> Finding:
    """Make a finding from what is known of its failures, without running anything.

    `note` says why no more was done, unless an obstacle gives a better reason.
    """
    finding = Finding(members, plainest_first(members)[0])
    if finding.status is Status.CRASH:
        finding.attribution = Attribution(rules.owner_of_crash(finding.lead.reduced_run))
    finding.note = obstacle(finding) or note
    return finding


def obstacle(finding: Finding) -> str:
    """Say why a finding can get no draft, or return nothing if it can get one."""
    if finding.status is Status.INVALID:
        return "the case itself raises, so mend the case"
    if finding.status not in _DRAFTED_STATUSES:
        return "each attempt at a smaller model would take the whole limit, so it is not reduced"
    if finding.lead.marginal and finding.lead.located:
        return "it misses its bound by so little that the precision may explain it"
    if finding.within_fp16:
        return "it is no bug: the same decomposition is as wrong in fp16 on the CPU"
    if finding.known_as:
        return f"it is known already, as {finding.known_as}"
    return finding.lead.failure.problem
