"""One fault: its failures, and what triage has established about it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from suite.flows.framework import Owner
from suite.graph.nodes import ReducedModel, Step
from suite.probes.prober import ProbeResult, ScriptRun
from suite.probes.symptom import same_wrong_answer
from suite.records.result import Status
from suite.triage.group import Member, signature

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
    comparisons: Mapping[str, ProbeResult] = field(default_factory=dict)
    reproduced: int = 0
    attempts: int = 0
    script: str = ""
    ran: ScriptRun | None = None
    verified: bool = False

    @property
    def status(self) -> Status:
        return self.lead.failure.result.status

    @property
    def seen(self) -> ProbeResult:
        """The failure as the draft shows it."""
        return self.lead.explained or self.lead.seen

    @property
    def signature(self) -> str:
        return signature(self.lead)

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
        words = [step.family for step in self.steps[:2]] or [self.lead.failure.result.case]
        slug = re.sub(r"[^a-z0-9]+", "-", "-".join([self.status, *dict.fromkeys(words)]).lower())[:60]
        return f"{slug.strip('-')}-{hashlib.sha256(self.signature.encode(errors='replace')).hexdigest()[:6]}"

    @property
    def rank(self) -> tuple[object, ...]:
        """Crashes, then silent wrong answers, then errors; within each, what affects most cases."""
        cases = {member.failure.result.case for member in self.members}
        return (self.lead.marginal, _RANKS.index(self.status), not self.verified, -len(cases), self.signature)


def twins(one: Finding, other: Finding) -> bool:
    """Whether two drafts came down to one model with one wrong answer."""
    if not (one.reduced and other.reduced and one.reduced.source == other.reduced.source):
        return False
    return same_wrong_answer(one.seen.result, other.seen.result)


def plainest_first(members: Sequence[Member]) -> list[Member]:
    def complexity(member: Member) -> tuple[object, ...]:
        result, reduction = member.failure.result, member.reduction
        return (
            bool(member.note),
            member.marginal,
            # A script cannot hold a custom op.
            any("." in op and not op.startswith("aten.") for op in result.graph_ops),
            len(reduction.cut.nodes) if reduction else member.failure.nodes,
            not result.precision.startswith("fp"),
            result.dtype != "float32",
            member.failure.nodes,
            # The furthest off shows a fault best.
            round(result.sqnr_db or 0.0, -1),
            result.framework,
            result.key,
        )

    return sorted(members, key=complexity)
