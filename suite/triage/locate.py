"""Reduces each failure to its culprit, and finds any other fault that the first one hides.

A function here takes the prober of the thread that runs it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from suite.explain.explainer import Explainer, hints_from
from suite.flows import float_flow, flow_named
from suite.graph.nodes import Cut, Graph, trigger_of
from suite.probes.failure import Failure
from suite.probes.prober import Prober
from suite.probes.reduce import Reduction, ReductionBudget
from suite.probes.symptom import framework_of_result, has_generic_error, is_marginal
from suite.probes.target import Target
from suite.records.precision import FP16
from suite.records.result import Result, Stage, Status
from suite.triage.culprit import CulpritOps, OnnxCulprit
from suite.triage.member import Member

# From this many nodes on, one run that measures every node is cheaper than a blind search.
_LARGE_GRAPH_NODES = 80
_MOST_FAULTS_IN_A_MODEL = 3
_MOST_GUESSES_FROM_OTHER_CASES = 2
# A crash is repeated this often, to see whether it moves, as it does on a corrupt heap.
_CRASH_RUNS = 3
_LEAST_COMPARISON_SECONDS = 60.0
# Two runs whose SQNRs are this close gave the same answer.
_SAME_ANSWER_DB = 1.0


@dataclass(frozen=True)
class Locator:
    """Searches for culprits. `budget` is the seconds for one failure, and `say` reports progress."""

    budget: float
    say: Callable[[str], None]

    @property
    def comparison_seconds(self) -> float:
        """Return the time for one later run of a reduced model, which a small budget must not cut short."""
        return max(self.budget, _LEAST_COMPARISON_SECONDS)

    def locate(
        self, prober: Prober, members: Sequence[Member], earlier: Sequence[Member] = ()
    ) -> list[Member]:
        """Find the culprit of each member, and return a new member for each further fault in their models.

        `members` are of one case, so the first one's culprit is a good guess for the next. So are the ops
        to which `earlier` failures of other cases were reduced.
        """
        further: list[Member] = []
        same_case: list[Member] = []
        for member in members:
            if member.located or not member.failure.case:
                continue
            graph = prober.graph(member.failure)
            if isinstance(graph, str):
                member.note, member.located = graph, True
                read_verbose_log(prober, member)
                continue
            hidden = self._locate_all_faults(prober, member, graph, same_case, earlier)
            further += hidden
            same_case += [member, *hidden]
        return further

    def _locate_all_faults(
        self,
        prober: Prober,
        first: Member,
        graph: Graph,
        same_case: Sequence[Member],
        earlier: Sequence[Member],
    ) -> list[Member]:
        """Reduce a failure, then the failure of the graph without that culprit, and so on.

        Returns the failures after the first. All of the searches share one budget.
        """
        budget, nodes = ReductionBudget(self.budget), graph.nodes
        located: list[Member] = []
        member: Member | None = first
        while member:
            guesses = _earlier_culprits(member, [*same_case, *located]) + _same_ops(member, graph, earlier)
            hints = [cut for cut in guesses if set(cut.nodes) <= set(nodes)]
            reduction = self._reduce(prober, member, graph, nodes, budget, hints)
            located.append(member)
            if len(located) == _MOST_FAULTS_IN_A_MODEL:
                break
            nodes = _without_culprit(reduction, nodes)
            member = _hidden_failure(prober, member.failure, nodes, budget)
        return located[1:]

    def _reduce(
        self,
        prober: Prober,
        member: Member,
        graph: Graph,
        nodes: tuple[int, ...],
        budget: ReductionBudget,
        hints: Sequence[Cut],
    ) -> Reduction:
        """Search these nodes of the graph for a failure's culprit, and fill in the member's fields."""
        failure, result = member.failure, member.failure.result
        reduction = Reduction(failure, graph, budget, lambda text: self.say(f"  {result.id}: {text}"))
        reduction.cut = Cut(nodes)
        is_whole_large_graph = nodes == graph.nodes and len(nodes) >= _LARGE_GRAPH_NODES
        needs_suspects = is_whole_large_graph and not hints and result.stage is Stage.RUN
        if needs_suspects and result.outputs:
            with budget.spending():
                hints = self._suspects(prober, failure, graph, budget)
        reduction.narrow(prober, hints, shrink_hint=needs_suspects)

        member.reduction, member.culprit_ops = reduction, CulpritOps.of(reduction)
        member.reduced = prober.reduced(failure, reduction.cut)
        if member.reduced and not reduction.out_of_time:
            with budget.spending():
                _check_for_corrupt_heap(prober, reduction)
                _classify_wrong_answer(prober, member, reduction)
        read_verbose_log(prober, member)
        member.located = True
        return reduction

    def _suspects(self, prober: Prober, failure: Failure, graph: Graph, budget: ReductionBudget) -> list[Cut]:
        """Measure every node's error in one run, and return the cuts round the worst nodes."""
        assert failure.case
        self.say(f"  {failure.result.id}: measuring its {len(graph.nodes)} nodes, as `explain` does")
        target = Target(failure.case, failure.flow, failure.settings, failure.fingerprint)
        analysis = Explainer(prober, self.say).analyse(
            target, failure.result, on_backend=True, within=budget.left / 3
        )
        return hints_from(graph, analysis)


def read_verbose_log(prober: Prober, member: Member) -> None:
    """Run an error again at the verbose log level, if only that level shows what HTP's compiler says."""
    result, reduction = member.failure.result, member.reduction
    hides_cause = framework_of_result(result).hides_causes and has_generic_error(result)
    if result.status is not Status.ERROR or not hides_cause:
        return
    cut = reduction.cut if reduction and reduction.proven else None
    run = prober.probe(member.failure, cut, verbose=True)
    fails_alike = run.result.status is result.status and run.result.stage is result.stage
    if fails_alike and not (member.verbose_run and has_generic_error(run.result)):
        member.verbose_run = run


def _earlier_culprits(member: Member, same_case: Sequence[Member]) -> list[Cut]:
    """List the cuts to which like failures of the same case were reduced in other flows."""
    is_wrong_answer = member.failure.symptom.status is Status.MISMATCH
    cuts = [
        other.reduction.cut
        for other in same_case
        if other.reduction and other.reduction.proven and not other.reduction.out_of_time
        if (other.symptom.status is Status.MISMATCH) == is_wrong_answer
    ]
    return list(dict.fromkeys(cuts))


def _same_ops(member: Member, graph: Graph, earlier: Sequence[Member]) -> list[Cut]:
    """List the graph's first nodes whose op, in another case, failed alone with the same symptom."""
    failure = member.failure
    guilty_ops: set[str] = set()
    for other in earlier:
        fails_alike = other.failure.flow == failure.flow and other.failure.symptom == failure.symptom
        if fails_alike and len(other.trigger) == 1:
            guilty_ops.update(other.trigger)
    cuts = [Cut((index,)) for index in graph.nodes if graph.steps[index].op in guilty_ops]
    return cuts[:_MOST_GUESSES_FROM_OTHER_CASES]


def _check_for_corrupt_heap(prober: Prober, reduction: Reduction) -> None:
    """Repeat a crash, and mark the heap as corrupt if the process dies in the allocator or somewhere new."""
    if reduction.failure.symptom.status is not Status.CRASH or reduction.corrupts_heap:
        return
    for attempt in range(_CRASH_RUNS):
        run = prober.probe(reduction.failure, reduction.cut, attempt=attempt, within=reduction.budget.left)
        if run.symptom.status is Status.CRASH and (run.symptom.corrupt_heap or not reduction.is_alike(run)):
            reduction.corrupts_heap = True
            return


def _classify_wrong_answer(prober: Prober, member: Member, reduction: Reduction) -> None:
    """Learn whether the backend's wrong answer needs quantization, and which ONNX ops it comes from."""
    failure, result = reduction.failure, reduction.failing_run.result
    if result.status is not Status.MISMATCH or result.stage is not Stage.RUN or member.marginal:
        return
    flow = flow_named(result.flow)
    in_float = float_flow(flow)
    # What a case of several nodes did in float says nothing of a part of that case.
    is_known_in_float = failure.nodes <= 1 and member.fails_in_float
    if in_float not in (None, result.flow) and not is_known_in_float:
        run = prober.probe(failure, reduction.cut, flow=in_float, within=reduction.budget.left)
        member.fails_in_float = run.result.status is Status.MISMATCH
    if reduction.graph.onnx:
        member.onnx_trigger = trigger_of(reduction.graph, reduction.cut)
    elif flow.takes_onnx:
        _reduce_exported(prober, member, reduction)


def _reduce_exported(prober: Prober, member: Member, reduction: Reduction) -> None:
    """Export the reduced model to ONNX and reduce that too, since unlike ops may export to one faulty op."""
    failure, control = reduction.failure, framework_of_result(reduction.failing_run.result).control
    export = prober.exported(failure, reduction.cut, control) if control else None
    if not export:
        return
    case, settings, fingerprint = export
    onnx_failure = replace(failure, case=case, settings=settings, fingerprint=fingerprint)
    run = prober.probe(onnx_failure, None, within=reduction.budget.left)
    if not run.symptom.same_way(failure.symptom):
        member.within_fp16 = _is_excused_by_fp16(run.result, reduction.failing_run.result)
        return
    graph = prober.graph(onnx_failure)
    if isinstance(graph, str):
        return
    onnx_reduction = Reduction(onnx_failure, graph, reduction.budget, lambda _: None)
    onnx_reduction.narrow(prober)
    if not onnx_reduction.out_of_time and (reduced := prober.reduced(onnx_failure, onnx_reduction.cut)):
        member.onnx_culprit = OnnxCulprit.of(onnx_reduction, reduced)
        member.onnx_trigger = trigger_of(graph, onnx_reduction.cut)
        member.onnx_reduction = onnx_reduction


def _is_excused_by_fp16(exported: Result, original: Result) -> bool:
    """Tell whether the same answer passes when it is judged as the exported model's.

    For that model the judge rounds each step of an op's decomposition to fp16, and not only the op's result.
    """
    is_same_answer = abs((exported.sqnr_db or 0.0) - (original.sqnr_db or 0.0)) <= _SAME_ANSWER_DB
    return is_same_answer and not exported.status.fails and exported.number_format == FP16


def _without_culprit(reduction: Reduction, nodes: tuple[int, ...]) -> tuple[int, ...]:
    """Drop the culprit from these nodes, with the like nodes that a network repeats.

    Nothing is left if the search did not find the culprit.
    """
    if not reduction.proven or reduction.out_of_time:
        return ()
    steps = reduction.graph.steps
    guilty_uses = [(steps[index].op, steps[index].facts) for index in reduction.cut.nodes]
    return tuple(index for index in nodes if (steps[index].op, steps[index].facts) not in guilty_uses)


def _hidden_failure(
    prober: Prober, failure: Failure, nodes: tuple[int, ...], budget: ReductionBudget
) -> Member | None:
    """Run the nodes that are left without a culprit, and return their failure if they fail too."""
    with budget.spending():
        if nodes and prober.reduced(failure, Cut(nodes), budget.left):
            run = prober.probe(failure, Cut(nodes), within=budget.left)
            fails = run.symptom.status in (Status.CRASH, Status.MISMATCH, Status.ERROR)
            if fails and not is_marginal(run.result):
                return Member(failure.behind(run), fails_in_float=run.result.number_format.is_float)
    return None
