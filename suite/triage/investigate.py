"""The work on one failure, and on one finding. Each function takes the bench of the thread that runs it."""

import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from suite import causes
from suite.flows import flow_named
from suite.result import Stage, Status
from suite.triage import attribute, script
from suite.triage.bench import Bench, OutOfTime, Ran, Seen
from suite.triage.failures import Failure
from suite.triage.finding import Finding, plainest_first
from suite.triage.graph import Cut
from suite.triage.group import Member, culprit_of, lowered_culprit
from suite.triage.reduce import Reduction
from suite.triage.symptom import MARGIN_DB, Trace
from suite.triage.titles import title

# Two fresh runs that agree settle an error or a mismatch. A crash may come and go, so it gets them all.
_FEWEST_RUNS, _MOST_RUNS = 2, 5
_LEADS_TRIED = 3
_WITNESS_SECONDS = 60.0
_WORKED_ON = (Status.CRASH, Status.MISMATCH, Status.ERROR)


def listed(members: Sequence[Member], note: str) -> Finding:
    """A finding as the run alone shows it. `note` says why, unless there is a better reason."""
    lead = plainest_first(members)[0]
    finding = Finding(members, lead, attribute.Owner("unknown", "No other flow was run to compare with."))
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

    def locate(self, bench: Bench, members: Sequence[Member]) -> None:
        """Find each one's culprit. They are of one case, so the first one's is a good guess for the next."""
        hints: list[Cut] = []
        for member in members:
            failure = member.failure
            if member.located or not failure.case:
                continue
            graph = bench.graph(failure)
            if isinstance(graph, str):
                member.note = graph
            else:
                reduction = Reduction(failure, graph, self.budget, self._saying(member))
                reduction.narrow(bench, hints)
                member.reduction, member.culprit = reduction, culprit_of(reduction)
                member.specimen = bench.specimen(failure, reduction.cut)
                if reduction.proven and not reduction.out_of_time and reduction.cut not in hints:
                    hints.append(reduction.cut)
                member.lowered = self._lowered(bench, reduction) if member.specimen else ""
            self._explain(bench, member)
            member.located = True

    def _lowered(self, bench: Bench, reduction: Reduction) -> str:
        """Unlike ops may export to one faulty ONNX op, so their exported model is reduced in turn."""
        result = reduction.seen.result
        on_htp = (result.framework, result.status, result.stage) == (
            "onnxruntime",
            Status.MISMATCH,
            Stage.RUN,
        )
        if not on_htp or reduction.graph.onnx or reduction.out_of_time:
            return ""
        exported = bench.as_onnx(reduction.failure, reduction.cut)
        if not exported or isinstance(graph := bench.graph(exported), str):
            return ""
        inner = Reduction(exported, graph, self.budget, lambda _: None)
        inner.narrow(bench)
        specimen = bench.specimen(exported, inner.cut)
        return lowered_culprit(inner, specimen) if specimen and not inner.out_of_time else ""

    def _saying(self, member: Member) -> Callable[[str], None]:
        return lambda text: self.say(f"  {member.failure.result.id}: {text}")

    def _explain(self, bench: Bench, member: Member) -> None:
        """ONNX Runtime passes on what the HTP compiler says only at its verbose level."""
        result = member.failure.result
        if (result.status, result.framework) == (Status.ERROR, "onnxruntime") and member.needs_culprit:
            cut = member.reduction.cut if member.reduction and member.reduction.proven else None
            seen = bench.probe(member.failure, cut, verbose=True)
            same = (seen.result.status, seen.result.stage) == (result.status, result.stage)
            if same and (not member.explained or not causes.says_nothing(seen.result.message)):
                member.explained = seen

    def draft(self, bench: Bench, finding: Finding) -> None:
        """Reduce, attribute, confirm and verify."""
        reduction = self._choose_lead(bench, finding)
        if finding.lead.marginal:
            finding.note = obstacle(finding)
            return
        lead, failure = finding.lead, finding.lead.failure
        if reduction:
            unpolished = reduction.cut, reduction.seen
            reduction.polish(bench)
            self._verify(bench, finding, reduction)
            if finding.script and not finding.verified and reduction.cut != unpolished[0]:
                # Not every op checks its shapes, so smaller ones may make a model with no one meaning.
                (reduction.cut, reduction.seen), finding.note = unpolished, ""
                self._verify(bench, finding, reduction)
        cut = reduction.cut if reduction else None

        finding.witnesses = self._witnesses(bench, failure, cut)
        arbiter = bench.arbitrate(failure, cut) if attribute.needs_arbiter(lead.seen) else ""
        results = [member.failure.result for member in finding.members]
        in_both = len({each.framework for each in results if each.case == failure.result.case}) > 1
        extreme = bool(finding.specimen and finding.specimen.extreme)
        finding.owner = attribute.owner_of(finding.seen, finding.witnesses, arbiter, extreme, in_both)

        self._confirm(bench, finding, cut)
        finding.drafted = True

    def _choose_lead(self, bench: Bench, finding: Finding) -> Reduction | None:
        """The plainest member that still fails once it is written out as source."""
        candidates = [each for each in plainest_first(finding.members) if each.failure.case][:_LEADS_TRIED]
        for member in candidates:
            self.locate(bench, [member])
            if member.reduction and not member.marginal and member.reduction.prove(bench):
                finding.lead, finding.note = member, ""
                return member.reduction
        finding.lead = candidates[0]
        finding.note = finding.lead.note or "its graph, written out as source, does not fail in the same way"
        return None

    def _witnesses(self, bench: Bench, failure: Failure, cut: Cut | None) -> dict[str, Seen]:
        """A model that stayed large may take far longer in another flow, so each gets one budget."""
        onnx = bool(failure.case and failure.case.location.endswith(".onnx"))
        found = {}
        for role, flow in attribute.witnesses(flow_named(failure.result.flow), onnx).items():
            probe = partial(bench.probe, failure, cut, flow=flow, within=max(self.budget, _WITNESS_SECONDS))
            with suppress(OutOfTime):
                seen = found[role] = probe()
                if seen.result.framework == "onnxruntime" and causes.says_nothing(seen.result.message):
                    found[role] = probe(verbose=True)
        return found

    def _confirm(self, bench: Bench, finding: Finding, cut: Cut | None) -> None:
        """The script's runs are already counted: each was a fresh process too."""
        failure, fresh = finding.lead.failure, 0
        fewest = _MOST_RUNS if finding.status is Status.CRASH else _FEWEST_RUNS
        while not fresh or finding.attempts < (
            fewest if finding.reproduced == finding.attempts else _MOST_RUNS
        ):
            seen = bench.probe(failure, cut, fresh=True, attempt=fresh)
            # Memory corruption dies of another signal in another place each time.
            crashed = seen.result.status is finding.status is Status.CRASH
            fresh += 1
            finding.attempts += 1
            finding.reproduced += crashed or seen.symptom.same_way(failure.symptom)

    def _verify(self, bench: Bench, finding: Finding, reduction: Reduction) -> None:
        self._explain(bench, finding.lead)
        finding.specimen = specimen = bench.specimen(reduction.failure, reduction.cut)
        seen = reduction.seen
        assert specimen
        if not script.can_write(seen.result):
            finding.note = f"triage knows no script for the flow {seen.result.flow}"
            return
        if specimen.custom_op:
            finding.note = f"it needs the custom op {specimen.custom_op}, which only the case defines"
            return
        summary = title(finding).replace("`", "") + "."
        finding.script = script.write(seen, specimen, reduction.graph.onnx, summary)
        intermittent = reduction.tries > 1 or finding.status is Status.CRASH
        for attempt in range(_MOST_RUNS - 1 if intermittent else 1):
            ran = bench.run_script(reduction.failure, reduction.cut, specimen, finding.script, attempt)
            if script.shows_the_fault(ran, seen):
                finding.ran, finding.verified = ran, True
                finding.reproduced, finding.attempts = 1, attempt + 1
                return
            if ran.code != 0:
                break
        finding.note = _how_it_ended(ran)


def _how_it_ended(ran: Ran) -> str:
    if ran.code is None:
        return "the script passed its time or memory limit"
    if ran.code < 0:
        return f"the script died in another way ({signal.strsignal(-ran.code)})"
    reason = Trace.last_in(ran.output).exception or ran.output.strip().rpartition("\n")[2]
    return f"the script failed in another way ({reason[:200]})" if ran.code else "the script exits 0"
