"""Finds where a model's time on HTP goes, by estimating its parts as models of their own.

The compiler gives no figure for a single op. So the model is split along its modules, each part is estimated,
and a part that takes much of the time is split again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from suite.core.errors import OutOfTime
from suite.graph.blocks import Block, blocks_of, cut_of, name_of, split_by_module
from suite.graph.nodes import Graph
from suite.probes.prober import Prober
from suite.probes.reduce import ReductionBudget
from suite.probes.target import Target
from suite.records.cost import Cost
from suite.report.text import plural

_MOST_PARTS_IN_A_SPLIT = 12
# Before anything is estimated, a part is split while it has more than this share of the model's blocks.
_LARGE_SHARE_OF_BLOCKS = 0.25
# Afterwards, a part is split while it has more than this share of the time.
_LARGE_SHARE_OF_TIME = 0.2
_MOST_PARTS = 40
_OUT_OF_TIME = "the budget ended first. Raise --budget, and run it again to go on"


@dataclass(frozen=True, kw_only=True)
class EstimatedPart:
    """Some neighbouring nodes of a model, with their share of its time on HTP."""

    name: str
    blocks: Sequence[Block]
    # The part's estimate as a model of its own. Both are None if it has none.
    cost: Cost | None
    share: float | None


@dataclass(frozen=True, kw_only=True)
class TimeShares:
    """Where a model's time goes."""

    # The parts do not overlap, and come in the model's order.
    parts: Sequence[EstimatedPart] = ()
    # The cycles of the first parts together, before any was split again, over those of the whole model.
    sum_over_whole: float | None = None
    # For each node that has a share, its name and that share.
    by_node: Sequence[tuple[str, float]] = ()
    # Why there are no parts, as a clause.
    obstacle: str = ""


class ShareFinder:
    """Estimates the parts of one pair's model within a budget of seconds."""

    def __init__(self, prober: Prober, target: Target, budget: float, say: Callable[[str], None]) -> None:
        self._prober = prober
        self._target = target
        self._budget = ReductionBudget(budget)
        self._say = say

    def find(self, whole: Cost, on_cpu: Sequence[str]) -> TimeShares:
        """Divide the time of a model whose estimate is `whole`. The nodes named in `on_cpu` get none."""
        try:
            graph = self._prober.graph(self._target)
        except OutOfTime:
            return TimeShares(obstacle=_OUT_OF_TIME)
        if isinstance(graph, str):
            return TimeShares(obstacle=graph)
        blocks = blocks_of(graph)
        if not blocks:
            return TimeShares(obstacle="it computes nothing from its inputs")

        parts: list[EstimatedPart] = []
        sum_over_whole = None
        with self._budget.spending():
            parts = self._estimated(graph, _first_split(graph, blocks), blocks, whole, share=1.0)
            sum_over_whole = sum(_cycles(part.cost) for part in parts) / (whole.cycles or 1)
            unsplittable: list[EstimatedPart] = []
            while costliest := _next_to_split(parts, unsplittable):
                runs = split_by_module(graph, costliest.blocks, _MOST_PARTS_IN_A_SPLIT)
                smaller = self._estimated(
                    graph, runs, blocks, costliest.cost or whole, costliest.share or 0.0
                )
                if any(part.share is None for part in smaller):
                    unsplittable.append(costliest)
                    continue
                position = parts.index(costliest)
                parts[position : position + 1] = smaller
        if not parts:
            return TimeShares(obstacle=_OUT_OF_TIME)
        by_node = _shares_by_node(graph, parts, on_cpu)
        return TimeShares(parts=parts, sum_over_whole=sum_over_whole, by_node=by_node)

    def _estimated(
        self,
        graph: Graph,
        runs: Sequence[Sequence[Block]],
        all_blocks: Sequence[Block],
        whole: Cost,
        share: float,
    ) -> list[EstimatedPart]:
        """Estimate each run of blocks, and divide `share` among them. Together they cost `whole`."""
        names = [name_of(graph, run, all_blocks) for run in runs]
        costs = []
        for number, (name, run) in enumerate(zip(names, runs, strict=True), 1):
            self._say(f"Estimating {name} ({number} of {plural(len(runs), 'part')})")
            costs.append(self._cost_of(graph, run))
        own_cycles = without_edges([cost or Cost() for cost in costs], whole)
        total = sum(own_cycles) or 1
        return [
            EstimatedPart(name=name, blocks=run, cost=cost, share=share * cycles / total if cost else None)
            for name, run, cost, cycles in zip(names, runs, costs, own_cycles, strict=True)
        ]

    def _cost_of(self, graph: Graph, blocks: Sequence[Block]) -> Cost | None:
        """Estimate some blocks as a model of their own. Raises OutOfTime once the budget has ended."""
        result = self._prober.estimate(self._target, cut_of(graph, blocks), within=self._budget.left)
        if result is None or result.cost is None:
            return None
        # A part that is wholly on the CPU, or that the lowering folds away, takes none of HTP's time.
        return result.cost if result.cost.cycles is not None or not result.partitions else None


def without_edges(parts: Sequence[Cost], whole: Cost) -> list[float]:
    """Return each part's cycles, without what it pays only because it stands alone.

    Alone, a part reads its inputs from DDR, changes their layout, and writes its outputs back. So the parts
    add up to more than the whole, and that excess is taken off them in proportion to the size of their edges.
    """
    excess = max(sum(map(_cycles, parts)) - _cycles(whole), 0)
    all_edge_bytes = sum(part.edge_bytes or 0 for part in parts) or 1
    return [max(_cycles(part) - excess * (part.edge_bytes or 0) / all_edge_bytes, 0.0) for part in parts]


def _cycles(cost: Cost | None) -> int:
    return (cost.cycles or 0) if cost else 0


def _first_split(graph: Graph, blocks: Sequence[Block]) -> list[list[Block]]:
    """Split a model along its modules until no part is most of it. That saves estimating it many times."""
    runs = [list(blocks)]
    while len(runs) < _MOST_PARTS_IN_A_SPLIT:
        largest = max(runs, key=len)
        if len(largest) <= max(_LARGE_SHARE_OF_BLOCKS * len(blocks), 1):
            break
        position = runs.index(largest)
        runs[position : position + 1] = split_by_module(graph, largest, _MOST_PARTS_IN_A_SPLIT)
    return runs


def _next_to_split(
    parts: Sequence[EstimatedPart], unsplittable: Sequence[EstimatedPart]
) -> EstimatedPart | None:
    """Return the costliest part that is worth splitting, if there is one."""
    candidates = [
        part
        for part in parts
        if (part.share or 0.0) > _LARGE_SHARE_OF_TIME and len(part.blocks) > 1 and part not in unsplittable
    ]
    if len(parts) >= _MOST_PARTS:
        return None
    return max(candidates, key=lambda part: part.share or 0.0, default=None)


def _shares_by_node(
    graph: Graph, parts: Sequence[EstimatedPart], on_cpu: Sequence[str]
) -> list[tuple[str, float]]:
    """Divide each part's share evenly among its blocks on HTP. A node that is fused into another gets 0."""
    shares: dict[str, float] = {}
    cpu_nodes = set(on_cpu)
    for part in parts:
        if part.share is None:
            continue
        names = [graph.steps[index].name for block in part.blocks for index in block.nodes]
        on_htp = [name for name in names if name not in cpu_nodes]
        mains = {graph.steps[block.main].name for block in part.blocks}
        paying = [name for name in on_htp if name in mains] or on_htp
        shares |= dict.fromkeys(on_htp, 0.0)
        shares |= {name: part.share / len(paying) for name in paying}
    return list(shares.items())
