"""Cuts a model down to the few ops that account for a gap in speed between two flows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from suite.baseline.cycles import cycles_of
from suite.baseline.gaps import LEAST_EXTRA_CYCLES, SpeedGap
from suite.graph.blocks import Block, blocks_of, cut_of
from suite.graph.nodes import Cut, Graph
from suite.probes.failure import Failure
from suite.probes.prober import Prober
from suite.probes.reduce import ReductionBudget
from suite.records.result import Result

# Up to this many blocks, the search tries to leave out each one. With more, it tries halves.
_FEW_BLOCKS = 6
# A block is left out if the rest keeps this share of the extra cycles.
_SHARE_TO_KEEP = 0.6
# It is also left out if each remaining block has this share of the extra cycles that each had before.
_SHARE_TO_KEEP_PER_BLOCK = 0.9
# HTP takes up to about this many cycles to quantize or dequantize one value.
_CYCLES_TO_CONVERT_A_VALUE = 1.0
_BYTES_OF_A_FLOAT = 4


@dataclass(frozen=True)
class SlowCut:
    """Some blocks of a model, and the gap that they show as a model of their own."""

    blocks: Sequence[Block]
    cut: Cut
    gap: SpeedGap

    @property
    def extra_cycles(self) -> float:
        return extra_cycles_inside(self.gap)

    @property
    def is_wide(self) -> bool:
        """Tell whether the gap is wide enough to report even without the conversions at the cut's edges."""
        ratio_inside = 1 + self.extra_cycles / cycles_of(self.gap.fast)
        return self.gap.is_wide and ratio_inside >= self.gap.least_ratio


def extra_cycles_inside(gap: SpeedGap) -> float:
    """Return a gap's extra cycles, without those that may come from converting float inputs and outputs.

    A cut has float edges where the whole model has none. One framework converts them on HTP and the other on
    the CPU, so any cut with large edges would seem to show a gap.
    """
    slow_edges, _ = converted_values(gap.slow)
    fast_edges, _ = converted_values(gap.fast)
    return gap.extra_cycles - max(slow_edges - fast_edges, 0) * _CYCLES_TO_CONVERT_A_VALUE


def converted_values(result: Result) -> tuple[float, float]:
    """Return how many values a lowering quantizes or dequantizes on HTP: at its edges, and inside."""
    if result.cost is None:
        return 0, 0
    written = result.cost.qnn_op_bytes
    bytes_of_an_integer = (result.number_format.activation_bits or 8) // 8
    values = (
        written.get("Quantize", 0) / bytes_of_an_integer + written.get("Dequantize", 0) / _BYTES_OF_A_FLOAT
    )
    at_edges = min(values, (result.cost.edge_bytes or 0) / _BYTES_OF_A_FLOAT)
    return at_edges, values - at_edges


class GapSearch:
    """Searches one model. `slow` and `fast` are its pairs in the gap's two flows."""

    def __init__(
        self, prober: Prober, graph: Graph, slow: Failure, fast: Failure, say: Callable[[str], None]
    ) -> None:
        self._prober = prober
        self._graph = graph
        self._slow = slow
        self._fast = fast
        self._say = say
        # Whether the search came to its end before the budget did.
        self.is_finished = False

    def smallest(self, seconds: float) -> SlowCut | None:
        """Return the fewest blocks that show the gap, or None if no cut was seen to show it in time."""
        budget = ReductionBudget(seconds)
        best = None
        with budget.spending():
            blocks: Sequence[Block] = blocks_of(self._graph)
            while len(blocks) > _FEW_BLOCKS and (half := self._slowest(_halves(blocks), budget)):
                # A half that is not slow enough by itself may still hold the ops that are.
                blocks = half.blocks
                best = half if half.is_wide else best
                self._say(f"  {len(blocks)} ops take {half.extra_cycles:,.0f} extra cycles")
            if len(blocks) <= _FEW_BLOCKS:
                best = self._without_needless_blocks(blocks, budget) or best
            self.is_finished = True
        return best

    def _without_needless_blocks(self, blocks: Sequence[Block], budget: ReductionBudget) -> SlowCut | None:
        """Leave out each block without which most of the gap stays. Return the rest if its gap is wide."""
        best = self._slowest([blocks], budget)
        if best is None:
            return None
        for block in reversed(blocks):
            rest = [other for other in best.blocks if other != block]
            smaller = self._slowest([rest], budget) if rest else None
            if smaller is None:
                continue
            keeps_most = smaller.extra_cycles >= _SHARE_TO_KEEP * best.extra_cycles
            # Where several ops are each slow in the same way, one of them is enough for a report.
            keeps_cost_per_block = smaller.extra_cycles / len(
                rest
            ) >= _SHARE_TO_KEEP_PER_BLOCK * best.extra_cycles / len(best.blocks)
            if (keeps_most or keeps_cost_per_block) and (smaller.is_wide or not best.is_wide):
                best = smaller
        return best if best.is_wide else None

    def _slowest(self, candidates: Sequence[Sequence[Block]], budget: ReductionBudget) -> SlowCut | None:
        """Return the candidate with the most extra cycles, if any has enough to count."""
        cuts = [slow_cut for blocks in candidates if (slow_cut := self._measured(blocks, budget))]
        slow_enough = [slow_cut for slow_cut in cuts if slow_cut.extra_cycles >= LEAST_EXTRA_CYCLES]
        return max(slow_enough, key=lambda slow_cut: slow_cut.extra_cycles, default=None)

    def _measured(self, blocks: Sequence[Block], budget: ReductionBudget) -> SlowCut | None:
        """Estimate some blocks in both flows. Return None unless both give figures that can be compared."""
        # The cycles do not depend on the values, so seeded ones take the place of the model's own.
        cut = replace(cut_of(self._graph, blocks), tidy=True)
        fast = self._prober.estimate(self._fast, cut, within=budget.left)
        if not (fast and fast.cost and fast.cost.cycles) or fast.fallback_ops:
            return None
        slow = self._prober.estimate(self._slow, cut, within=budget.left)
        return SlowCut(blocks, cut, SpeedGap(slow, fast)) if slow else None


def _halves(blocks: Sequence[Block]) -> list[Sequence[Block]]:
    """Return the two halves. They overlap a little, so that a short pattern is whole in one of them."""
    middle = len(blocks) // 2
    return [blocks[: middle + 1], blocks[middle - 1 :]]
