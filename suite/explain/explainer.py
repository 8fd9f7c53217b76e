"""Gathers the evidence on one pair, and ranks the nodes to blame."""

import math
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from suite.core.errors import OutOfTime
from suite.explain.annotations import placed, ranked
from suite.explain.layers import AGREES_DB, Analysis, Cause, Culprit, Layer, Tapping
from suite.explain.shares import ShareFinder, TimeShares
from suite.graph.nodes import Cut, Graph
from suite.pair.speed_bars import with_speed_bars
from suite.probes.failure import Failure
from suite.probes.outcome import ProbeResult
from suite.probes.prober import Prober
from suite.probes.reduce import Reduction
from suite.probes.target import Target
from suite.probes.whole_pairs import cut_short
from suite.records.codec import decode
from suite.records.precision import Precision
from suite.records.result import REQUIREMENT, Result, Stage, Status
from suite.report.text import plural

# A right result that is this near the float model has lost nothing worth a name.
_NOTHING_LOST_DB = 45.0
_MOST_CULPRITS = 12
# A cut of more nodes than this has found no culprit.
_FEW_NODES = 12
# The search for a backend's fault starts from this many suspects of each kind.
_SUSPECTS = 3
# A suspect's SQNR on the backend is below this, and this far below its simulation's.
_FAR_DB = 20.0
# Finding the nodes' effects may take twice as long as the pair did, and at least this long.
_LEAST_EFFECT_SECONDS = 20.0
# These causes show on the backend, and not in a simulation.
_BACKEND_CAUSES = (Cause.BACKEND, Cause.OVERFLOW)
_GO_ON = "Raise --budget, and run it again to go on."


@dataclass(frozen=True)
class Explanation:
    """All that `explain` has found out about one result."""

    result: Result
    layers: Sequence[Layer]
    culprits: Sequence[Culprit]
    # Each is a sentence that says what could not be shown.
    caveats: Sequence[str]
    # Where the model's time goes. None unless an option asked for the estimate, and there is one.
    shares: TimeShares | None = None


@dataclass(frozen=True, kw_only=True)
class FailingCut:
    """A few nodes that fail as a model of their own, with all that it takes to run them again."""

    culprit: Culprit
    failure: Failure
    graph: Graph
    cut: Cut


def has_backend_fault(result: Result) -> bool:
    """Tell whether the toolchain went wrong, as opposed to the precision losing too much."""
    if result.rung == REQUIREMENT:
        return any(output.problem for output in result.outputs)
    return result.status in (Status.CRASH, Status.ERROR, Status.MISMATCH)


class _AnyStopReduction(Reduction):
    """Also accepts a cut that another bug stops at the model's own stage, since that must be mended too."""

    def is_alike(self, run: ProbeResult) -> bool:
        of_cut, of_model = run.result, self.failure.result
        both_stop = {of_cut.status, of_model.status} <= {Status.CRASH, Status.ERROR}
        return super().is_alike(run) or (both_stop and of_cut.stage is of_model.stage)


class Explainer:
    """Has children tap and cut a model, and reports its progress to `say`."""

    def __init__(self, prober: Prober, say: Callable[[str], None]) -> None:
        self._prober = prober
        self._say = say

    def explain(self, target: Target, run: ProbeResult) -> Explanation:
        """Explain the pair's run, as far as the prober's budget goes."""
        result = run.result
        backend_ran = bool(result.outputs) and result.rung in (None, "backend", REQUIREMENT)
        self._say(f"Recording every node's values{' on the backend' if backend_ran else ''}")
        try:
            analysis = self.analyse(target, result, on_backend=backend_ran)
        except OutOfTime:
            return unmeasured(target, run)
        caveats = list(_missing_figures(result, analysis.layers, backend_ran=backend_ran))
        if analysis.effects_left_out:
            caveats.append(
                f"The effects of {plural(analysis.effects_left_out, 'node')} were not measured. Those nodes "
                "have the smallest errors of their own."
            )

        culprits = analysis.culprits[:_MOST_CULPRITS]
        if not has_backend_fault(result):
            culprits = _culprits_of_the_loss(culprits, result)
        elif fault := self.fault(target, run, analysis, self._prober.budget.left):
            others = _culprits_beside(fault.culprit, culprits, result) if backend_ran else []
            culprits = [fault.culprit, *others]
        elif self._prober.budget.left <= 0:
            caveats.append(f"The budget ran out in the search for nodes that fail by themselves. {_GO_ON}")
        else:
            caveats.append("No few nodes were found that fail by themselves.")

        if backend_ran and culprits and _falls_short(culprits[0], result):
            caveats.append(
                f"Alone, the first would leave {culprits[0].effect_db:.0f} dB, and the model has "
                f"{_level(result):.0f} dB. So the loss is spread out, or comes of a fusion that is undone "
                "when the nodes' values are recorded."
            )
        layers = ranked(placed(analysis.layers, run), culprits)
        return self._with_speed(Explanation(result, layers, culprits, caveats), target)

    def _with_speed(self, explanation: Explanation, target: Target) -> Explanation:
        """Hold the result to the bars on speed, and divide its time among the layers on request."""
        result, settings = explanation.result, target.settings
        explanation = replace(explanation, result=with_speed_bars(result, settings.speed_bars))
        if not (settings.asks_for_estimate and result.cost and result.cost.cycles):
            return explanation
        on_cpu = [layer.name for layer in explanation.layers if layer.placement == "cpu"]
        shares = ShareFinder(self._prober, target, self._prober.budget.left, self._say).find(
            result.cost, on_cpu
        )
        by_node = {name: round(share, 6) for name, share in shares.by_node}
        layers = [replace(layer, cost_share=by_node.get(layer.name)) for layer in explanation.layers]
        caveats = list(explanation.caveats)
        if settings.recipe:
            caveats.append("The parts were estimated without the recipe, and the whole model with it.")
        return replace(explanation, layers=layers, shares=shares, caveats=caveats)

    def analyse(
        self,
        target: Target,
        result: Result,
        *,
        on_backend: bool,
        within: float | None = None,
        call: int | None = None,
    ) -> Analysis:
        """Measure every node on one call, which by default is the one on which `result` is furthest off.

        Raises OutOfTime if a child takes longer than `within` seconds.
        """
        if call is None:
            call = _worst_call(result)
        children, cache = self._prober.children, self._prober.cache
        key = cache.pair_key("analysis", target, call, on_backend)
        full_seconds = max(2 * result.seconds, _LEAST_EFFECT_SECONDS)
        was_hurried = False

        def tap_and_analyse() -> object:
            nonlocal was_hurried
            folder = self._prober.scratch / "taps"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            request = replace(target.request(), settings=replace(target.settings, require={}))
            tapping = Tapping(request, call, on_backend, str(folder), full_seconds)
            if on_backend or Precision.named(result.precision).is_quantized:
                children.call("suite.explain.measure:tap", tapping, target, within)
            if on_backend and target.settings.device:
                # What a device gave after its NPU had stopped must not be cached as the model's.
                self._prober.executor.check(target.flow, target.settings)
            # The child must also load the model, and what it finds must leave time to be used.
            tapping = replace(tapping, seconds=min(full_seconds, self._prober.budget.left / 3))
            fields = children.call("suite.explain.analysis:analyse", tapping, target, within).get("analysis")
            was_hurried = tapping.seconds < full_seconds
            return fields

        fields = cache.remembered(key, tap_and_analyse, target)
        analysis = decode(Analysis, fields) if fields else Analysis(layers=[])
        if was_hurried and analysis.effects_left_out:
            # A larger budget would measure more.
            cache.forget(key)
        return analysis

    def fault(
        self,
        target: Target,
        run: ProbeResult,
        analysis: Analysis,
        seconds: float,
        without: Collection[str] = (),
    ) -> FailingCut | None:
        """Return the few nodes that fail as the whole model does, if this many seconds find any.

        Nothing is tapped in them. `without` names nodes that have been dealt with, which are left out.
        """
        self._say("Cutting the graph down to what fails by itself")
        if run.result.rung == REQUIREMENT:
            # A cut has no requirement to miss, so it must show the wrong output that lies behind the miss.
            run = replace(run, result=replace(run.result, rung="backend", stage=Stage.RUN))
        failure = Failure.of(target, run)
        try:
            graph = self._prober.graph(failure)
            if isinstance(graph, str):
                return None
            reduction = _AnyStopReduction(failure, graph, seconds, lambda text: self._say(f"  {text}"))
            reduction.cut = Cut(tuple(_positions(graph, without).values()))
            reduction.narrow(self._prober, hints_from(graph, analysis, without), shrink_hint=True)
            if len(reduction.cut.nodes) > _FEW_NODES or not reduction.prove(self._prober):
                return None
        except OutOfTime:
            return None
        nodes = [step.name for step in reduction.steps]
        culprit = _culprit_of_a_cut(nodes, reduction.failing_run.result, analysis)
        return FailingCut(culprit=culprit, failure=failure, graph=graph, cut=reduction.cut)


def unmeasured(target: Target, run: ProbeResult | None) -> Explanation:
    """Return what is known of a pair when the budget has ended before its nodes were measured, or it ran."""
    layers = [Layer(name=name, op=op, module=module) for name, (op, module) in target.nodes.items()]
    caveats = [f"The budget ran out before any node was measured. {_GO_ON}"]
    if run is None:
        return Explanation(cut_short(target.request(), "the pair had run"), layers, [], caveats)
    result = with_speed_bars(run.result, target.settings.speed_bars)
    return Explanation(result, placed(layers, run), [], caveats)


def hints_from(graph: Graph, analysis: Analysis, without: Collection[str] = ()) -> list[Cut]:
    """Return the likeliest nodes as cuts: alone, and then with their neighbours, which a fusion may need."""
    reads = {layer.name: layer.reads for layer in analysis.layers}
    groups = []
    suspects = [culprit for culprit in analysis.culprits if culprit.cause in _BACKEND_CAUSES]
    for culprit in suspects[:_SUSPECTS]:
        makers = [name for node in culprit.nodes for name in reads.get(node, ())]
        groups += [culprit.nodes, [*makers, *culprit.nodes], [*makers, *culprit.reach]]
    # The culprits are ranked by their effect, in which a quantizer's large loss can outrank a faulty kernel.
    departing = [layer for layer in analysis.layers if _departs(layer)]
    for layer in departing[:_SUSPECTS]:
        groups += [[layer.name], [*layer.reads, layer.name]]

    positions = _positions(graph, without)
    cuts = (Cut(tuple(sorted({positions[name] for name in group if name in positions}))) for group in groups)
    return [cut for cut in dict.fromkeys(cuts) if cut.nodes]


def _positions(graph: Graph, without: Collection[str]) -> dict[str, int]:
    """Return the position of each node by its name, in order, except for the nodes in `without`."""
    return {graph.steps[index].name: index for index in graph.nodes if graph.steps[index].name not in without}


def _departs(layer: Layer) -> bool:
    """Tell whether the backend computes a node far worse than its simulation does."""
    backend, simulated = layer.own_backend_db, layer.own_simulation_db
    return backend is not None and simulated is not None and backend < min(_FAR_DB, simulated - _FAR_DB)


def _worst_call(result: Result) -> int:
    """Return the position of the call that has the worst output. A result lists its outputs call by call."""
    levels = [output.sqnr_db or 0.0 for output in result.outputs]
    if not levels:
        return 0
    return levels.index(min(levels)) * max(result.calls, 1) // len(levels)


def _level(result: Result) -> float:
    """Return the result's SQNR against the float model, or failing that the judge's figure."""
    return result.metrics.get("sqnr", result.sqnr_db or 0.0)


def _missing_figures(result: Result, layers: Sequence[Layer], *, backend_ran: bool) -> Iterator[str]:
    """Yield a caveat for each run that the model survived untapped, and not with its values tapped."""
    if backend_ran and result.accuracy and all(layer.backend_db is None for layer in layers):
        yield "The backend could not run the graph with every value as an output, so they are not known."
    was_simulated = any(row.simulation for row in result.accuracy) and Stage.QUANTIZE in result.stage_seconds
    if was_simulated and all(layer.simulation_db is None for layer in layers):
        yield "The graph could not be quantized with every value as an output, so it was not simulated."


def _culprits_of_the_loss(culprits: Sequence[Culprit], result: Result) -> Sequence[Culprit]:
    """Return the culprits that are worth naming for a result in which the backend has no fault."""
    is_in_question = result.status is Status.INCONCLUSIVE or bool(result.missed)
    if not is_in_question and _level(result) >= _NOTHING_LOST_DB:
        return []
    if result.status.is_right:
        # An error that the untapped model does not show came of the tapping.
        return [culprit for culprit in culprits if (culprit.effect_db or 0.0) > _level(result) - AGREES_DB]
    return culprits


def _culprits_beside(fault: Culprit, culprits: Sequence[Culprit], result: Result) -> list[Culprit]:
    """Return the culprits that lose enough to be worth naming beside a fault of the backend's."""
    matters_below = max(_level(result), 0.0) + 2 * AGREES_DB
    return [
        culprit
        for culprit in culprits
        if culprit.cause not in (Cause.BACKEND, Cause.ROUNDING)
        and culprit.nodes[0] != fault.nodes[0]
        and (culprit.effect_db or 0.0) < matters_below
    ]


def _falls_short(culprit: Culprit, result: Result) -> bool:
    """Tell whether the model has lost far more than a culprit that only tapping has shown can explain."""
    if culprit.reproduced or _level(result) >= _NOTHING_LOST_DB:
        return False
    return (culprit.effect_db or 0.0) > max(_level(result), 0.0) + AGREES_DB


def _culprit_of_a_cut(nodes: Sequence[str], result: Result, analysis: Analysis) -> Culprit:
    """Return the culprit for nodes that give this result by themselves. Tapping may know their cause."""
    own_db = {
        layer.name: layer.own_backend_db for layer in analysis.layers if layer.own_backend_db is not None
    }
    nodes = sorted(nodes, key=lambda name: own_db.get(name, math.inf))
    for tapped in analysis.culprits:
        if tapped.cause in _BACKEND_CAUSES and set(tapped.nodes) & set(nodes):
            return replace(
                tapped,
                nodes=list(dict.fromkeys([*tapped.nodes, *nodes])),
                reach=list(dict.fromkeys([*tapped.reach, *nodes])),
                reproduced=True,
            )
    where = "by itself" if len(nodes) == 1 else f"in a cut of {len(nodes)} nodes"
    how = "gives a wrong answer" if result.status is Status.MISMATCH else f"fails to {result.stage}"
    detail = f"{where} it {how} ({result.message})"
    return Culprit(cause=Cause.BACKEND, nodes=nodes, detail=detail, reach=nodes, reproduced=True)
