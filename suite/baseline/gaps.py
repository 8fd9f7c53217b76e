"""Finds the pairs of a run that cost far more than another lowering of the same model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from suite.baseline.cycles import MARGIN, cycles_of
from suite.records.precision import FP16
from suite.records.result import Result

# One framework is slow if its lowering costs this many times the other's.
FRAMEWORK_RATIO = 2.0
# A smaller gap is about a hundredth of a millisecond, and is lost in the cost of the call itself.
LEAST_EXTRA_CYCLES = 30_000


@dataclass(frozen=True)
class SpeedGap:
    """Two results of one model, of which `slow` should not cost so much more than `fast`."""

    slow: Result
    fast: Result

    @property
    def is_between_frameworks(self) -> bool:
        """Whether the flows differ in their framework. If not, 8 bits are slower than fp16."""
        return self.slow.framework != self.fast.framework

    @property
    def least_ratio(self) -> float:
        return FRAMEWORK_RATIO if self.is_between_frameworks else 1 + MARGIN

    @property
    def extra_cycles(self) -> int:
        return cycles_of(self.slow) - cycles_of(self.fast)

    @property
    def ratio(self) -> float:
        return cycles_of(self.slow) / cycles_of(self.fast)

    @property
    def is_wide(self) -> bool:
        """Tell whether the gap is real, and large enough to report."""
        # Work that was not counted could close the gap only if it is the faster flow's.
        is_fair = bool(self.fast.cost and self.fast.cost.complete and cycles_of(self.fast))
        return is_fair and self.ratio >= self.least_ratio and self.extra_cycles >= LEAST_EXTRA_CYCLES


def gaps_in(results: Sequence[Result]) -> list[SpeedGap]:
    """Return each wide gap between two results of one model, starting with the most cycles."""
    results_by_model = defaultdict(list)
    for result in results:
        if cycles_of(result):
            model = (result.target, result.case, result.dtype, result.soc, result.seed, result.device)
            results_by_model[model].append(result)
    gaps = [
        SpeedGap(slow, fast)
        for same_model in results_by_model.values()
        for slow, fast in permutations(same_model, 2)
        if _should_keep_up(slow, fast)
    ]
    return sorted((gap for gap in gaps if gap.is_wide), key=lambda gap: (-gap.extra_cycles, gap.slow.key))


def _should_keep_up(result: Result, rival: Result) -> bool:
    """Tell whether `result` is expected to be about as fast as `rival`."""
    if result.framework != rival.framework:
        return result.precision == rival.precision
    is_in_8_bits = result.number_format.activation_bits == 8 and result.quantized
    return is_in_8_bits and rival.number_format == FP16 and not rival.quantized
