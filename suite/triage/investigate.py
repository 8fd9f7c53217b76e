"""The work on one finding. Each function takes the prober of the thread that runs it."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.flows.framework import Owner
from suite.graph.nodes import Cut
from suite.probes.prober import Prober
from suite.probes.reduce import Reduction
from suite.probes.scripts import ScriptRun
from suite.probes.symptom import MARGIN_DB, Trace
from suite.records.result import Stage, Status
from suite.triage import attribute, script, workaround
from suite.triage.examine import examine
from suite.triage.finding import Finding, plainest_first
from suite.triage.group import Member
from suite.triage.locate import Locator
from suite.triage.roots import Evidence
from suite.triage.titles import title

# Two runs that agree settle an error or a mismatch. A crash may come and go, so it gets them all.
_FEWEST_RUNS, _MOST_RUNS = 2, 5
_LEADS_TRIED = 3
_COMPARISON_SECONDS = 60.0
_SHARED_OWNERS = ("qairt", "pytorch", "unknown")
_WORKED_ON = (Status.CRASH, Status.MISMATCH, Status.ERROR)


def listed(members: Sequence[Member], note: str) -> Finding:
    """A finding as the run alone shows it. `note` says why, unless there is a better reason."""
    lead = plainest_first(members)[0]
    finding = Finding(members, lead, Owner("unknown", "No other flow was run to compare with."))
    if finding.status is Status.CRASH:
        finding.owner = attribute.owner_of(Evidence(seen=lead.seen))
    finding.note = obstacle(finding) or note
    return finding


def split_off(finding: Finding) -> Finding | None:
    """A root in one framework cannot explain the failures of the other, which become a finding too."""
    framework = finding.lead.failure.result.framework
    theirs = [each for each in finding.members if each.failure.result.framework != framework]
    if not theirs or finding.owner.name in _SHARED_OWNERS:
        return None
    finding.members = [each for each in finding.members if each not in theirs]
    return replace(listed(theirs, finding.note), stands_apart=True)


def obstacle(finding: Finding) -> str:
    """Why this finding gets no draft."""
    if finding.status is Status.INVALID:
        return "the case itself raises, so mend the case"
    if finding.status not in _WORKED_ON:
        return "each probe would take the whole limit, so it is not reduced"
    if finding.lead.marginal and finding.lead.located:
        return f"it misses its bound by under {MARGIN_DB:.0f} dB, which the precision may explain"
    if finding.within_fp16:
        return "it is no bug: the same decomposition is as wrong in fp16 on the CPU"
    if finding.known_as:
        return f"it is known already, as {finding.known_as}"
    return finding.lead.failure.problem


@dataclass(frozen=True)
class Investigator:
    locator: Locator

    @property
    def _seconds(self) -> float:
        return max(self.locator.budget, _COMPARISON_SECONDS)

    def attribute(self, prober: Prober, finding: Finding) -> None:
        """Choose the member to show, and name its owner and its root."""
        candidates = [each for each in plainest_first(finding.members) if each.failure.case]
        self._attribute(prober, finding, candidates[:_LEADS_TRIED])
        # One case may hit a second fault in the flows that it is compared with, and another not.
        first = finding.lead
        others = [each for each in candidates if each.failure.result.case != first.failure.result.case]
        for member in others[: _LEADS_TRIED - 1]:
            if finding.evidence and _doubt(finding):
                self._attribute(prober, again := replace(finding, evidence=None, note=""), [member])
                if again.evidence and _doubt(again) < _doubt(finding) and not again.note:
                    vars(finding).update(vars(again))

    def _attribute(self, prober: Prober, finding: Finding, candidates: Sequence[Member]) -> None:
        reduction = self._choose_lead(prober, finding, candidates)
        if not obstacle(finding):
            evidence = examine(prober, finding, reduction, self._seconds)
            if finding.stands_apart:
                own = {role: seen for role, seen in evidence.others.items() if role != "other"}
                evidence = replace(evidence, others=own, in_both=False)
            finding.evidence = evidence
        if why := obstacle(finding):
            finding.note = why
        else:
            assert finding.evidence
            finding.owner, finding.root = attribute.attribute(finding.evidence)

    def draft(self, prober: Prober, finding: Finding) -> None:
        """Look for a workaround, polish, verify and confirm."""
        assert finding.evidence
        reduction = (
            finding.lead.reduction if finding.lead.reduction and finding.lead.reduction.proven else None
        )
        if reduction:
            found = workaround.find(prober, reduction, finding.evidence, self._seconds)
            finding.workaround, finding.cured_by_avoiding, finding.note = found.text, found.trigger, ""
            finding.fix = dict(found.fix)
            unpolished = reduction.cut, reduction.seen
            # Smaller tensors would overrun other memory, or none.
            if not reduction.corrupts_heap:
                reduction.polish(prober)
            self._verify(prober, finding, reduction)
            if finding.script and not finding.verified and reduction.cut != unpolished[0]:
                (reduction.cut, reduction.seen), finding.note = unpolished, ""
                self._verify(prober, finding, reduction)
        self._confirm(prober, finding, reduction.cut if reduction else None)
        finding.drafted = True

    def _choose_lead(
        self, prober: Prober, finding: Finding, candidates: Sequence[Member]
    ) -> Reduction | None:
        """The first that still fails once it is written out as source."""
        for member in candidates:
            self.locator.locate(prober, [member])
            if member.reduction and not member.marginal and member.reduction.prove(prober):
                finding.lead = member
                return member.reduction
        finding.lead = candidates[0]
        finding.note = finding.lead.note or "its graph, written out as source, does not fail in the same way"
        return None

    def _confirm(self, prober: Prober, finding: Finding, cut: Cut | None) -> None:
        """The script's runs are already counted.

        Without a script, a new interpreter rules out the speed-ups.
        """
        lead, attempt = finding.lead, 0
        fewest = _MOST_RUNS if finding.status is Status.CRASH else _FEWEST_RUNS
        while not attempt or finding.attempts < (
            fewest if finding.reproduced == finding.attempts else _MOST_RUNS
        ):
            shows_graph = not attempt and bool(finding.evidence and finding.evidence.inspection.qnn)
            fresh = not (attempt or finding.verified)
            seen = prober.probe(lead.failure, cut, fresh=fresh, attempt=attempt, inspect=shows_graph)
            if seen.inspection and seen.result.stage is not Stage.EXPORT:
                finding.qnn = seen.inspection.qnn
            attempt += 1
            finding.attempts += 1
            # Only a corrupt heap dies in another place each time.
            died_anywhere = lead.corrupts_heap and seen.symptom.status is Status.CRASH
            if died_anywhere or seen.symptom.same_way(lead.failure.symptom):
                finding.reproduced += 1

    def _verify(self, prober: Prober, finding: Finding, reduction: Reduction) -> None:
        self.locator.explain(prober, finding.lead)
        finding.reduced = reduced = prober.reduced(reduction.failure, reduction.cut)
        seen = reduction.seen
        assert reduced
        if not script.can_write(seen.result):
            finding.note = f"triage knows no script for the flow {seen.result.flow}"
            return
        if reduced.custom_op:
            finding.note = f"it needs the custom op {reduced.custom_op}, which only the case defines"
            return
        summary = title(finding).replace("`", "") + "."
        finding.script = script.write(seen, reduced, reduction.graph.onnx, summary, reduction.corrupts_heap)
        intermittent = reduction.tries > 1 or finding.status is Status.CRASH
        inputs = [name for name, *_ in reduced.tensors[: reduced.inputs]]
        new_heap = intermittent or seen.result.unwritten_memory
        for attempt in range(_MOST_RUNS - 1 if intermittent else 1):
            ran = prober.run_script(
                reduction.failure, reduction.cut, reduced, finding.script, attempt, new_heap=new_heap
            )
            if script.shows_the_fault(ran, seen, reduction.corrupts_heap, inputs):
                finding.ran, finding.verified = ran, True
                finding.reproduced, finding.attempts = 1, attempt + 1
                return
            if ran.code != 0:
                break
        finding.note = _how_it_ended(ran)


def _doubt(finding: Finding) -> int:
    """2 with no owner, and 1 where a second fault spoilt the comparison with the other framework."""
    assert finding.evidence
    if finding.owner.name == "unknown":
        return 2
    other = finding.evidence.others.get("other")
    is_spoilt = other and other.result.status is finding.status is Status.MISMATCH
    return int(bool(is_spoilt) and finding.owner.name != "qairt")


def _how_it_ended(ran: ScriptRun) -> str:
    if ran.code is None:
        return "the script passed its time or memory limit"
    if ran.code < 0:
        return f"the script died in another way ({signal.strsignal(-ran.code)})"
    reason = Trace.last_in(ran.output).exception or ran.output.strip().rpartition("\n")[2]
    return f"the script failed in another way ({reason[:200]})" if ran.code else "the script exits 0"
