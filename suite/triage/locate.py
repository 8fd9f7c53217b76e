"""Finds each failure's culprit, and any other fault behind it. Each function takes its thread's prober."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from suite.explain.explainer import Explainer, hints_from
from suite.flows import float_flow, flow_named
from suite.graph.nodes import Cut, Graph, trigger_of
from suite.probes.failure import Failure
from suite.probes.prober import Prober, Target
from suite.probes.reduce import Reduction, ReductionBudget
from suite.probes.symptom import framework_of_result, has_generic_error, is_marginal
from suite.records.result import Stage, Status
from suite.triage.group import Member, culprit_of, lowered_culprit

# From this many nodes on, one run with every value tapped is cheaper than a blind search.
_LARGE = 80
_MOST_FAULTS = 3
_GUESSES = 2
_CRASH_RUNS = 3


@dataclass(frozen=True)
class Locator:
    budget: float
    say: Callable[[str], None]

    def locate(
        self, prober: Prober, members: Sequence[Member], earlier: Sequence[Member] = ()
    ) -> list[Member]:
        """Returns the further faults that it found.

        `members` are of one case, so the first one's culprit is a good guess for the next. So are the ops
        that `earlier` failures of other cases came down to.
        """
        further: list[Member] = []
        located: list[Member] = []
        for member in members:
            failure = member.failure
            if member.located or not failure.case:
                continue
            graph = prober.graph(failure)
            if isinstance(graph, str):
                member.note, member.located = graph, True
                self.explain(prober, member)
                continue
            budget, nodes = ReductionBudget(self.budget), graph.nodes
            for _ in range(_MOST_FAULTS):
                hints = [
                    each for each in _hints(member, graph, located, earlier) if {*each.nodes} <= {*nodes}
                ]
                reduction = self._narrow(prober, member, graph, nodes, budget, hints)
                located.append(member)
                nodes = _rest(reduction, nodes)
                if not (behind := self._behind(prober, member, nodes, budget)):
                    break
                further.append(member := behind)
            else:
                further.pop()
        return further

    def _narrow(
        self,
        prober: Prober,
        member: Member,
        graph: Graph,
        nodes: tuple[int, ...],
        budget: ReductionBudget,
        hints: Sequence[Cut],
    ) -> Reduction:
        failure, result = member.failure, member.failure.result
        reduction = Reduction(failure, graph, budget, lambda text: self.say(f"  {result.id}: {text}"))
        reduction.cut = Cut(nodes)
        guessed = not hints and len(nodes) >= _LARGE and nodes == graph.nodes and result.stage is Stage.RUN
        with budget.spending():
            hints = self._suspects(prober, failure, graph, budget) if guessed and result.outputs else hints
        reduction.narrow(prober, hints, shrink_hint=guessed)
        member.reduction, member.culprit = reduction, culprit_of(reduction)
        member.reduced = prober.reduced(failure, reduction.cut)
        if member.reduced and not reduction.out_of_time:
            with budget.spending():
                self._look_closer(prober, member, reduction)
        self.explain(prober, member)
        member.located = True
        return reduction

    def _suspects(self, prober: Prober, failure: Failure, graph: Graph, budget: ReductionBudget) -> list[Cut]:
        assert failure.case
        self.say(f"  {failure.result.id}: tapping its {len(graph.nodes)} nodes, as `explain` does")
        target = Target(failure.case, failure.flow, failure.settings, failure.fingerprint)
        analysis = Explainer(prober, self.say).analyse(
            target, failure.result, on_backend=True, within=budget.left / 3
        )
        return hints_from(graph, analysis)

    def _look_closer(self, prober: Prober, member: Member, reduction: Reduction) -> None:
        failure, result = reduction.failure, reduction.seen.result
        if failure.symptom.status is Status.CRASH and not reduction.corrupts_heap:
            runs = (
                prober.probe(failure, reduction.cut, attempt=n, within=reduction.budget.left)
                for n in range(_CRASH_RUNS)
            )
            reduction.corrupts_heap = any(
                each.symptom.status is Status.CRASH
                and (each.symptom.corrupt_heap or not reduction.is_alike(each))
                for each in runs
            )
        if (result.status, result.stage) != (Status.MISMATCH, Stage.RUN) or member.marginal:
            return
        in_float = float_flow(flow_named(result.flow))
        # What the whole case did in float says nothing of a part of it.
        if in_float not in (None, result.flow) and (failure.nodes > 1 or not member.fails_in_float):
            seen = prober.probe(failure, reduction.cut, flow=in_float, within=reduction.budget.left)
            member.fails_in_float = seen.result.status is Status.MISMATCH
        if reduction.graph.onnx:
            member.lowered_trigger = trigger_of(reduction.graph, reduction.cut)
        elif flow_named(result.flow).takes_onnx:
            self._reduce_exported(prober, member, reduction)

    def _reduce_exported(self, prober: Prober, member: Member, reduction: Reduction) -> None:
        """Unlike ops may export to one faulty ONNX op, so their exported model is reduced in turn."""
        failure, control = reduction.failure, framework_of_result(reduction.seen.result).control
        if not (control and (made := prober.exported(failure, reduction.cut, control))):
            return
        exported = replace(failure, case=made[0], settings=made[1], fingerprint=made[2])
        seen = prober.probe(exported, None, within=reduction.budget.left)
        if not seen.symptom.same_way(failure.symptom):
            # The judge now rounds each step of the decomposition, and not only its result.
            alike = abs((seen.result.sqnr_db or 0.0) - (reduction.seen.result.sqnr_db or 0.0)) <= 1
            member.within_fp16 = alike and not seen.result.status.fails and seen.result.precision == "fp16"
        elif not isinstance(graph := prober.graph(exported), str):
            inner = Reduction(exported, graph, reduction.budget, lambda _: None)
            inner.narrow(prober)
            if not inner.out_of_time and (reduced := prober.reduced(exported, inner.cut)):
                member.lowered, member.lowered_trigger = (
                    lowered_culprit(inner, reduced),
                    trigger_of(graph, inner.cut),
                )

    def _behind(
        self, prober: Prober, member: Member, nodes: tuple[int, ...], budget: ReductionBudget
    ) -> Member | None:
        """The failure of what is left without the culprit, if that fails too."""
        failure = member.failure
        with budget.spending():
            if nodes and prober.reduced(failure, Cut(nodes), budget.left):
                seen = prober.probe(failure, Cut(nodes), within=budget.left)
                if seen.symptom.status in (Status.CRASH, Status.MISMATCH, Status.ERROR) and not is_marginal(
                    seen.result
                ):
                    return Member(failure.behind(seen), seen.result.precision.startswith("fp"))
        return None

    def explain(self, prober: Prober, member: Member) -> None:
        """A framework may pass on what the HTP compiler says only at its verbose level."""
        result = member.failure.result
        if (
            result.status is Status.ERROR
            and framework_of_result(result).hides_causes
            and has_generic_error(result)
        ):
            cut = member.reduction.cut if member.reduction and member.reduction.proven else None
            seen = prober.probe(member.failure, cut, verbose=True)
            same = (seen.result.status, seen.result.stage) == (result.status, result.stage)
            if same and (not member.explained or not has_generic_error(seen.result)):
                member.explained = seen


def _hints(
    member: Member, graph: Graph, located: Sequence[Member], earlier: Sequence[Member]
) -> Iterator[Cut]:
    failure = member.failure
    cuts = [
        each.reduction.cut
        for each in located
        if each.reduction and each.reduction.proven and not each.reduction.out_of_time
        if (each.symptom.status is Status.MISMATCH) == (failure.symptom.status is Status.MISMATCH)
    ]
    yield from dict.fromkeys(cuts)
    ops = {
        op
        for each in earlier
        if len(each.trigger) == 1
        and each.failure.flow == failure.flow
        and each.failure.symptom == failure.symptom
        for op in each.trigger
    }
    yield from [Cut((index,)) for index in graph.nodes if graph.steps[index].op in ops][:_GUESSES]


def _rest(reduction: Reduction, nodes: tuple[int, ...]) -> tuple[int, ...]:
    """Without the culprit, and without the nodes like it that a network repeats."""
    steps, culprit = reduction.graph.steps, reduction.cut.nodes
    if not reduction.proven or reduction.out_of_time:
        return ()
    alike = [(steps[index].op, steps[index].facts) for index in culprit]
    return tuple(index for index in nodes if (steps[index].op, steps[index].facts) not in alike)
