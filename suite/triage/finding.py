"""One fault: its failures, and what triage has established about it."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from suite.flows.framework import Owner
from suite.graph.nodes import ReducedModel, Step
from suite.probes.prober import ProbeResult
from suite.probes.scripts import ScriptRun
from suite.probes.symptom import same_wrong_answer
from suite.records.inspection import QnnOp, Root
from suite.records.result import Status
from suite.report.findings import STATE
from suite.triage.common import is_common
from suite.triage.fault import Fault
from suite.triage.group import Member, fault_of, signature
from suite.triage.roots import Evidence, same_ops_and_parameters

_RANKS = (Status.CRASH, Status.MISMATCH, Status.ERROR, Status.TIMEOUT, Status.OOM, Status.INVALID)


@dataclass(eq=False)
class Finding:
    members: Sequence[Member]
    # The member that the draft shows.
    lead: Member
    owner: Owner
    # Why the work on it stopped short, if it did.
    note: str = ""
    drafted: bool = False
    # The model in the draft; None where the failure could not be written out as one.
    reduced: ReducedModel | None = None
    evidence: Evidence | None = None
    root: Root = field(default_factory=Root)
    # The graph that QNN is given for `reduced`.
    qnn: Sequence[QnnOp] = ()
    workaround: str = ""
    fix: dict[str, str] = field(default_factory=dict)
    cured_by_avoiding: str = ""
    versions: str = ""
    # The title of the earlier finding that it is.
    known_as: str = ""
    # Whether the other framework fails alike for a reason of its own, and so is no evidence.
    stands_apart: bool = False
    reproduced: int = 0
    attempts: int = 0
    script: str = ""
    ran: ScriptRun | None = None
    verified: bool = False

    @property
    def status(self) -> Status:
        """A deadlock counts as a crash."""
        return self.lead.failure.symptom.status

    @property
    def within_fp16(self) -> bool:
        return self.lead.within_fp16 or bool(self.evidence and self.evidence.within_fp16)

    @property
    def is_bug(self) -> bool:
        return not (self.lead.marginal or self.within_fp16)

    @property
    def likelihood(self) -> int:
        """0 where a whole model hit it, 1 where it needs only what models commonly hold, and 2 for the
        rest."""
        results = (each.failure.result for each in self.members)
        if any(e.target == "models" or (e.from_own_file and e.from_model_file) for e in results):
            return 0
        reduced = self.lead.reduced
        unusual = not reduced or reduced.traits or self.status is Status.INVALID
        return 2 if unusual or not all(is_common(step.op, step.facts) for step in self.steps) else 1

    @property
    def seen(self) -> ProbeResult:
        """The failure as the draft shows it."""
        return self.lead.explained or self.lead.seen

    @property
    def signature(self) -> str:
        return signature(self.lead)

    @property
    def ids(self) -> list[str]:
        return sorted({member.failure.result.id for member in self.members})

    @property
    def steps(self) -> list[Step]:
        reduction = self.lead.reduction
        return [reduction.graph.steps[index] for index in reduction.cut.nodes] if reduction else []

    @property
    def nodes_before(self) -> int:
        return len(self.lead.reduction.graph.nodes) if self.lead.reduction else self.lead.failure.nodes

    @property
    def nodes_after(self) -> int:
        return len(self.steps) if self.lead.reduction else self.nodes_before

    @property
    def folder(self) -> str:
        """The same for the same fault in every run."""
        words = ["state"] if self.lead.culprit == STATE else [step.family for step in self.steps[:2]]
        words = words or [self.lead.failure.result.case]
        slug = re.sub(r"[^a-z0-9]+", "-", "-".join([self.status, *dict.fromkeys(words)]).lower())[:60]
        return f"{slug.strip('-')}-{hashlib.sha256(self.signature.encode(errors='replace')).hexdigest()[:6]}"

    @property
    def rank(self) -> tuple[object, ...]:
        """Crashes, then silent wrong answers, then errors; within each, what affects most cases."""
        cases = {member.failure.result.case for member in self.members}
        return (not self.is_bug, _RANKS.index(self.status), not self.verified, -len(cases), self.signature)


def one_each(findings: Sequence[Finding]) -> list[Finding]:
    """Findings with one root, or with one reduced model and one wrong answer, become the plainest of them."""
    kept: list[Finding] = []
    by_lead = {each.lead: each for each in findings}
    for finding in map(by_lead.__getitem__, plainest_first(list(by_lead))):
        if twin := next((each for each in kept if _are_one(each, finding)), None):
            twin.members = [*twin.members, *finding.members]
        else:
            kept.append(finding)
    return kept


def _are_one(one: Finding, other: Finding) -> bool:
    if one.known_as != other.known_as:
        # A new fault that joined a known one would get no draft.
        return False
    if one.root.text and other.root.text:
        return _share_a_root(one, other) or _are_spellings(one, other)
    models = one.lead.reduced, other.lead.reduced
    if (
        not (models[0] and models[1] and models[0].source == models[1].source)
        or one.owner.name != other.owner.name
    ):
        return False
    return same_wrong_answer(one.seen.result, other.seen.result)


def _share_a_root(one: Finding, other: Finding) -> bool:
    """Tell whether one part of the toolchain is at fault in both, and in one way.

    A root such as "QNN's `MatMul`, which dies of SIGFPE" fits several faults, so the failures must agree too.
    """
    if one.root != other.root:
        return False
    ours, theirs = fault_of(one.lead), fault_of(other.lead)
    symptom = Fault(
        status=ours.status,
        corrupt_heap=ours.corrupt_heap,
        signal=ours.signal,
        library=ours.library,
        frames=ours.frames,
        cause=ours.cause,
        problem=ours.problem,
    )
    return one.root.whole or symptom.covers(theirs)


def _are_spellings(one: Finding, other: Finding) -> bool:
    """ONNX says one thing in several ways, such as `Cast` and `CastLike`, and a root quotes the way."""
    ours, theirs = one.evidence, other.evidence
    if not (ours and theirs and ours.in_onnx and theirs.in_onnx and one.status is Status.MISMATCH):
        return False
    sides = [
        (each.owner.name, each.seen.symptom, each.seen.result.precision, evidence.ignored, model.traits)
        for each, evidence in ((one, ours), (other, theirs))
        if (model := each.lead.reduced)
    ]
    return same_ops_and_parameters(ours.ops, theirs.ops) and len(sides) == 2 and sides[0] == sides[1]


def plainest_first(members: Sequence[Member]) -> list[Member]:
    def complexity(member: Member) -> tuple[object, ...]:
        result, reduction = member.failure.result, member.reduction
        return (
            bool(member.note) or bool(reduction and reduction.out_of_time),
            member.marginal or member.within_fp16,
            result.status is Status.TIMEOUT,
            # A script cannot hold a custom op.
            any("." in op and not op.startswith("aten.") for op in result.graph_ops),
            len(reduction.cut.nodes) if reduction else member.failure.nodes,
            len(member.reduced.traits) if member.reduced else 0,
            not result.precision.startswith("fp"),
            result.dtype != "float32",
            member.failure.nodes,
            # The furthest off shows a fault best.
            round(result.sqnr_db or 0.0, -1),
            result.framework,
            result.key,
        )

    return sorted(members, key=complexity)
