"""The work on one failure, and on one finding. Each function takes the prober of the thread that runs it."""

import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from suite.flows import flow_named
from suite.flows.framework import Owner
from suite.graph.nodes import Cut
from suite.probes.failure import Failure
from suite.probes.prober import OutOfTime, Prober, ProbeResult, ScriptRun
from suite.probes.reduce import Reduction
from suite.probes.symptom import MARGIN_DB, Trace, framework_of_result, has_generic_error
from suite.records.result import Stage, Status
from suite.triage import attribute, script
from suite.triage.finding import Finding, plainest_first
from suite.triage.group import Member, culprit_of, lowered_culprit
from suite.triage.titles import title

# Two fresh runs that agree settle an error or a mismatch. A crash may come and go, so it gets them all.
_FEWEST_RUNS, _MOST_RUNS = 2, 5
_LEADS_TRIED = 3
_COMPARISON_SECONDS = 60.0
_WORKED_ON = (Status.CRASH, Status.MISMATCH, Status.ERROR)


def listed(members: Sequence[Member], note: str) -> Finding:
    """A finding as the run alone shows it. `note` says why, unless there is a better reason."""
    lead = plainest_first(members)[0]
    finding = Finding(members, lead, Owner("unknown", "No other flow was run to compare with."))
    if finding.status is Status.CRASH:
        finding.owner = attribute.owner_of(lead.seen, {})
    finding.note = obstacle(finding) or note
    return finding


def obstacle(finding: Finding) -> str:
    """Why this finding gets no draft."""
    if finding.status is Status.INVALID:
        return "the case itself raises, so mend the case"
    if finding.status not in _WORKED_ON:
        return "each probe would take the whole limit, so it is not reduced"
    if finding.lead.marginal and finding.lead.located:
        return f"it misses its bound by under {MARGIN_DB:.0f} dB, which the precision may explain"
    return finding.lead.failure.problem


@dataclass(frozen=True)
class Investigator:
    budget: float
    say: Callable[[str], None]

    def locate(self, prober: Prober, members: Sequence[Member]) -> None:
        """Find each one's culprit. They are of one case, so the first one's is a good guess for the next."""
        hints: list[Cut] = []
        for member in members:
            failure = member.failure
            if member.located or not failure.case:
                continue
            graph = prober.graph(failure)
            if isinstance(graph, str):
                member.note = graph
            else:
                reduction = Reduction(failure, graph, self.budget, self._saying(member))
                reduction.narrow(prober, hints)
                member.reduction, member.culprit = reduction, culprit_of(reduction)
                member.reduced = prober.reduced(failure, reduction.cut)
                if reduction.proven and not reduction.out_of_time and reduction.cut not in hints:
                    hints.append(reduction.cut)
                member.lowered = self._lowered(prober, reduction) if member.reduced else ""
            self._explain(prober, member)
            member.located = True

    def _lowered(self, prober: Prober, reduction: Reduction) -> str:
        """Unlike ops may export to one faulty ONNX op, so their exported model is reduced in turn."""
        result = reduction.seen.result
        failure, framework = reduction.failure, framework_of_result(result)
        on_htp = flow_named(result.flow).takes_onnx and (result.status, result.stage) == (
            Status.MISMATCH,
            Stage.RUN,
        )
        if not (on_htp and framework.control) or reduction.graph.onnx or reduction.out_of_time:
            return ""
        if not (made := prober.exported(failure, reduction.cut, framework.control)):
            return ""
        exported = replace(failure, case=made[0], settings=made[1], fingerprint=made[2])
        if not prober.probe(exported, None).symptom.same_way(failure.symptom):
            return ""
        if isinstance(graph := prober.graph(exported), str):
            return ""
        inner = Reduction(exported, graph, self.budget, lambda _: None)
        inner.narrow(prober)
        reduced = prober.reduced(exported, inner.cut)
        return lowered_culprit(inner, reduced) if reduced and not inner.out_of_time else ""

    def _saying(self, member: Member) -> Callable[[str], None]:
        return lambda text: self.say(f"  {member.failure.result.id}: {text}")

    def _explain(self, prober: Prober, member: Member) -> None:
        """A framework may pass on what the HTP compiler says only at its verbose level."""
        result = member.failure.result
        if (
            result.status is Status.ERROR
            and framework_of_result(result).hides_causes
            and member.needs_culprit
        ):
            cut = member.reduction.cut if member.reduction and member.reduction.proven else None
            seen = prober.probe(member.failure, cut, verbose=True)
            same = (seen.result.status, seen.result.stage) == (result.status, result.stage)
            if same and (not member.explained or not has_generic_error(seen.result)):
                member.explained = seen

    def draft(self, prober: Prober, finding: Finding) -> None:
        """Reduce, attribute, confirm and verify."""
        reduction = self._choose_lead(prober, finding)
        if finding.lead.marginal:
            finding.note = obstacle(finding)
            return
        lead, failure = finding.lead, finding.lead.failure
        if reduction:
            unpolished = reduction.cut, reduction.seen
            reduction.polish(prober)
            self._verify(prober, finding, reduction)
            if finding.script and not finding.verified and reduction.cut != unpolished[0]:
                # Not every op checks its shapes, so smaller ones may make a model with no one meaning.
                (reduction.cut, reduction.seen), finding.note = unpolished, ""
                self._verify(prober, finding, reduction)
        cut = reduction.cut if reduction else None

        finding.comparisons = self._comparisons(prober, failure, cut)
        asked = framework_of_result(failure.result).arbiter
        arbiter = prober.arbitrate(failure, cut, asked) if attribute.needs_arbiter(lead.seen) else ""
        results = [member.failure.result for member in finding.members]
        in_both = len({each.framework for each in results if each.case == failure.result.case}) > 1
        extreme = bool(finding.reduced and finding.reduced.extreme)
        finding.owner = attribute.owner_of(finding.seen, finding.comparisons, arbiter, extreme, in_both)

        self._confirm(prober, finding, cut)
        finding.drafted = True

    def _choose_lead(self, prober: Prober, finding: Finding) -> Reduction | None:
        """The plainest member that still fails once it is written out as source."""
        candidates = [each for each in plainest_first(finding.members) if each.failure.case][:_LEADS_TRIED]
        for member in candidates:
            self.locate(prober, [member])
            if member.reduction and not member.marginal and member.reduction.prove(prober):
                finding.lead, finding.note = member, ""
                return member.reduction
        finding.lead = candidates[0]
        finding.note = finding.lead.note or "its graph, written out as source, does not fail in the same way"
        return None

    def _comparisons(self, prober: Prober, failure: Failure, cut: Cut | None) -> dict[str, ProbeResult]:
        """A model that stayed large may take far longer in another flow, so each gets one budget."""
        onnx = bool(failure.case and failure.case.origin.holds_onnx)
        found = {}
        for role, flow in attribute.comparisons(flow_named(failure.result.flow), onnx).items():
            probe = partial(
                prober.probe, failure, cut, flow=flow, within=max(self.budget, _COMPARISON_SECONDS)
            )
            with suppress(OutOfTime):
                seen = found[role] = probe()
                if framework_of_result(seen.result).hides_causes and has_generic_error(seen.result):
                    found[role] = probe(verbose=True)
        return found

    def _confirm(self, prober: Prober, finding: Finding, cut: Cut | None) -> None:
        """The script's runs are already counted: each was a fresh process too."""
        failure, fresh = finding.lead.failure, 0
        fewest = _MOST_RUNS if finding.status is Status.CRASH else _FEWEST_RUNS
        while not fresh or finding.attempts < (
            fewest if finding.reproduced == finding.attempts else _MOST_RUNS
        ):
            seen = prober.probe(failure, cut, fresh=True, attempt=fresh)
            # Memory corruption dies of another signal in another place each time.
            crashed = seen.result.status is finding.status is Status.CRASH
            fresh += 1
            finding.attempts += 1
            finding.reproduced += crashed or seen.symptom.same_way(failure.symptom)

    def _verify(self, prober: Prober, finding: Finding, reduction: Reduction) -> None:
        self._explain(prober, finding.lead)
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
        finding.script = script.write(seen, reduced, reduction.graph.onnx, summary)
        intermittent = reduction.tries > 1 or finding.status is Status.CRASH
        for attempt in range(_MOST_RUNS - 1 if intermittent else 1):
            ran = prober.run_script(reduction.failure, reduction.cut, reduced, finding.script, attempt)
            if script.shows_the_fault(ran, seen):
                finding.ran, finding.verified = ran, True
                finding.reproduced, finding.attempts = 1, attempt + 1
                return
            if ran.code != 0:
                break
        finding.note = _how_it_ended(ran)


def _how_it_ended(ran: ScriptRun) -> str:
    if ran.code is None:
        return "the script passed its time or memory limit"
    if ran.code < 0:
        return f"the script died in another way ({signal.strsignal(-ran.code)})"
    reason = Trace.last_in(ran.output).exception or ran.output.strip().rpartition("\n")[2]
    return f"the script failed in another way ({reason[:200]})" if ran.code else "the script exits 0"
