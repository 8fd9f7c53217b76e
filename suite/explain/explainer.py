"""Gathers the evidence on one pair, and ranks the nodes to blame."""

import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from suite.explain.layers import Analysis, Cause, Culprit, Layer, Tapping
from suite.flows.base import activation_bits
from suite.graph.nodes import Cut, Graph
from suite.probes.failure import Failure
from suite.probes.prober import Prober, ProbeResult, Target
from suite.probes.reduce import Reduction
from suite.records.codec import decode
from suite.records.result import REQUIREMENT, Result, Stage, Status

# A right result that is this near the float model has lost nothing worth a name.
_NOTHING_LOST_DB = 45.0
# A cut of more nodes than this has found no culprit.
_FEW_NODES = 12
_HINTS = 3
_FAR_DB = 20.0
# Tapping changes fusion. The blamed nodes explain the untapped result if they give its loss this nearly.
_AGREES_DB = 10.0


@dataclass(frozen=True)
class Explanation:
    result: Result
    layers: Sequence[Layer]
    culprits: Sequence[Culprit]
    # What could not be shown.
    caveats: Sequence[str]


def has_backend_fault(result: Result) -> bool:
    if result.rung == REQUIREMENT:
        return any(output.problem for output in result.outputs)
    return result.status in (Status.CRASH, Status.ERROR, Status.MISMATCH)


class _Search(Reduction):
    """Whatever stops a cut at the model's own stage must be mended too, though it is another bug."""

    def is_alike(self, seen: ProbeResult) -> bool:
        results = (seen.result, self.failure.result)
        stops = all(each.status in (Status.CRASH, Status.ERROR) for each in results)
        return super().is_alike(seen) or (stops and results[0].stage is results[1].stage)


class Explainer:
    def __init__(self, prober: Prober, say: Callable[[str], None]) -> None:
        self._prober, self._say = prober, say

    def explain(self, target: Target, seen: ProbeResult, budget: float) -> Explanation:
        """`budget` is for cutting the graph down, where the backend is at fault."""
        result, caveats = seen.result, []
        ran = bool(result.outputs) and result.rung in (None, "backend", REQUIREMENT)
        self._say("Tapping every value" + " on the backend" * ran)
        analysis = self.analyse(target, result, on_backend=ran)
        if ran and result.accuracy and all(layer.backend_db is None for layer in analysis.layers):
            caveats.append(
                "The backend could not run the graph with its values tapped, so they are not known."
            )
        if (
            any(row.simulation for row in result.accuracy)
            and Stage.QUANTIZE in result.stage_seconds
            and all(e.simulation_db is None for e in analysis.layers)
        ):
            caveats.append(
                "The graph could not be quantized with its values tapped, so it was not simulated."
            )
        culprits = list(analysis.culprits)
        if has_backend_fault(result):
            self._say("Cutting the graph down to what fails by itself")
            if fault := self.fault(target, seen, analysis, budget):
                others = [
                    e for e in culprits if e.cause is not Cause.BACKEND and e.nodes[0] != fault.nodes[0]
                ]
                culprits = [fault, *(each for each in others if ran and _matters(each, result))]
            else:
                caveats.append("No few nodes were found that fail by themselves.")
        elif (
            result.status is not Status.INCONCLUSIVE
            and not result.missed
            and _level(result) >= _NOTHING_LOST_DB
        ):
            culprits = []
        elif result.status.is_right:
            # An error that the untapped model does not show came of the tapping.
            culprits = [each for each in culprits if (each.effect_db or 0.0) > _level(result) - _AGREES_DB]
        if culprits and not culprits[0].reproduced and ran:
            level = culprits[0].effect_db or 0.0
            if (
                level > _level(result) + _AGREES_DB
                and _level(result) < _NOTHING_LOST_DB
                and level > _AGREES_DB
            ):
                caveats.append(
                    f"Alone, the first would leave {level:.0f} dB, and the model has {_level(result):.0f} "
                    "dB. So the loss is spread out, or comes of a fusion that tapping undoes."
                )
        return Explanation(result, _ranked(_placed(analysis.layers, seen), culprits), culprits, caveats)

    def analyse(
        self, target: Target, result: Result, on_backend: bool, within: float | None = None
    ) -> Analysis:
        """Of the call on which `result` is furthest off."""
        levels = [each.sqnr_db or 0.0 for each in result.outputs] or [0.0]
        call = levels.index(min(levels)) * max(result.calls, 1) // len(levels)

        def measure() -> object:
            folder = self._prober.scratch / "taps"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            request = replace(target.request(), settings=replace(target.settings, require={}))
            tapping = Tapping(request, call, on_backend, str(folder), max(2 * result.seconds, 20.0))
            if on_backend or activation_bits(result.precision):
                self._prober.job("suite.explain.measure:tap", tapping, target, within)
            return self._prober.job("suite.explain.analysis:analyse", tapping, target, within)[0].get(
                "analysis"
            )

        key = self._prober.key("analysis", target, call, on_backend)
        return decode(Analysis, self._prober.remembered(key, measure, target) or {"layers": []})

    def fault(
        self,
        target: Target,
        seen: ProbeResult,
        analysis: Analysis,
        budget: float,
        without: Collection[str] = (),
    ) -> Culprit | None:
        """The few nodes that fail as the whole does, untapped. `without` are nodes already dealt with."""
        if seen.result.rung == REQUIREMENT:
            seen = replace(seen, result=replace(seen.result, rung="backend", stage=Stage.RUN))
        failure = Failure.of(target, seen)
        graph = self._prober.graph(failure)
        if isinstance(graph, str):
            return None
        reduction = _Search(failure, graph, budget, lambda text: self._say(f"  {text}"))
        reduction.cut = Cut(tuple(index for index in graph.nodes if graph.steps[index].name not in without))
        reduction.narrow(self._prober, hints_from(graph, analysis, without), shrink_hint=True)
        if len(reduction.cut.nodes) > _FEW_NODES or not reduction.prove(self._prober):
            return None
        own = {layer.name: layer.own_backend_db for layer in analysis.layers}
        names = [graph.steps[index].name for index in reduction.cut.nodes]
        nodes = sorted(names, key=lambda name: 999 if (level := own.get(name)) is None else level)
        for tapped in analysis.culprits:
            if tapped.cause in (Cause.OVERFLOW, Cause.BACKEND) and set(tapped.nodes) & set(nodes):
                nodes, reach = (list(dict.fromkeys([*each, *nodes])) for each in (tapped.nodes, tapped.reach))
                return replace(tapped, nodes=nodes, reach=reach, reproduced=True)
        result = reduction.seen.result
        how = "gives a wrong answer" if result.status is Status.MISMATCH else f"fails to {result.stage}"
        alone = "by itself it" if len(nodes) == 1 else f"in a cut of {len(nodes)} nodes it"
        return Culprit(
            cause=Cause.BACKEND,
            nodes=nodes,
            detail=f"{alone} {how} ({result.message})",
            reach=nodes,
            reproduced=True,
        )


def _level(result: Result) -> float:
    return result.metrics.get("sqnr", result.sqnr_db or 0.0)


def _matters(culprit: Culprit, result: Result) -> bool:
    """Beside a fault of the backend's."""
    return (
        culprit.cause is not Cause.ROUNDING
        and (culprit.effect_db or 0.0) < max(_level(result), 0.0) + 2 * _AGREES_DB
    )


def hints_from(graph: Graph, analysis: Analysis, without: Collection[str] = ()) -> list[Cut]:
    """The likeliest nodes alone, and then with their neighbours, since a fault may need a fusion."""
    indices = {
        graph.steps[index].name: index for index in graph.nodes if graph.steps[index].name not in without
    }
    reads = {layer.name: layer.reads for layer in analysis.layers}
    suspects = [each for each in analysis.culprits if each.cause in (Cause.BACKEND, Cause.OVERFLOW)][:_HINTS]
    groups = []
    for each in suspects:
        before = [name for node in each.nodes for name in reads.get(node, ())]
        groups += [each.nodes, [*before, *each.nodes], [*before, *each.reach]]
    # The culprits are ranked by their effect, in which a quantizer's large loss can outrank a faulty kernel.
    for layer in [each for each in analysis.layers if _departs(each)][:_HINTS]:
        groups += [[layer.name], [*layer.reads, layer.name]]
    cuts = (Cut(tuple(sorted({indices[name] for name in group if name in indices}))) for group in groups)
    return [cut for cut in dict.fromkeys(cuts) if cut.nodes]


def _departs(layer: Layer) -> bool:
    """Whether the backend computes it far worse than its simulation does."""
    backend, simulated = layer.own_backend_db, layer.own_simulation_db
    return backend is not None and simulated is not None and backend < min(_FAR_DB, simulated - _FAR_DB)


def _placed(layers: Sequence[Layer], seen: ProbeResult) -> list[Layer]:
    """A node that the lowering folded into others has no place of its own."""
    result = seen.result
    partitions: dict[str, list[int | None]] = {}
    for origin, partition in seen.placement:
        partitions.setdefault(origin, []).append(partition)
    reasons = {node.node: node.reason for node in result.fallback_nodes}

    def placed(layer: Layer) -> Layer:
        if not seen.placement:
            return replace(layer, placement="cpu" if result.control else "unknown")
        found = partitions.get(layer.name, [])
        where = "folded" if not found else "cpu" if None in found else "htp"
        first = next((each for each in found if each is not None), None)
        return replace(layer, placement=where, partition=first, fallback_reason=reasons.get(layer.name, ""))

    return list(map(placed, layers))


def _ranked(layers: Sequence[Layer], culprits: Sequence[Culprit]) -> list[Layer]:
    causes: dict[str, Cause] = {}
    for culprit in culprits:
        causes |= {name: culprit.cause for name in culprit.nodes if name not in causes}
    ranks = {name: rank for rank, name in enumerate(causes, 1)}
    return [replace(layer, blame=ranks.get(layer.name), cause=causes.get(layer.name)) for layer in layers]
