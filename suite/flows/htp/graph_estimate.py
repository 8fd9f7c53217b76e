"""What the HTP compiler estimates for one partition, and how it must be asked. Imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# The compiler estimates for five SoCs only. Of those, this is the one that Qualcomm has published times for.
ESTIMATED_SOC = "QCS9100"
_ESTIMATED_SOCS_MEGABYTES = 8
_CYCLES_IN_A_MICROSECOND = 1497.6
_COUNTER_WRAPS_AT = 2**32
# The sizes are those in ExecuTorch's table of SoCs.
_SMALLER_ON_CHIP_MEGABYTES = {
    **dict.fromkeys(["QCM6490", "SSG2115P", "SSG2125P", "SXR1230P"], 2),
    **dict.fromkeys(["SAR2230P", "SM7675", "SM8350", "SM8635", "SW6100"], 4),
}


@dataclass(frozen=True)
class QnnNode:
    """One node that a framework gave QNN, with the size of all that it writes."""

    name: str
    op: str
    output_bytes: int
    # How many values it writes, by their quantized bits, or None for floats. Plain integers are left out.
    values_by_bits: Mapping[int | None, int]


@dataclass(frozen=True, kw_only=True)
class GraphEstimate:
    """The compiler's figures for one call of one partition on `ESTIMATED_SOC`. `Cost` describes them."""

    cycles: int
    traffic_bytes: int
    spill_bytes: int
    edge_bytes: int
    # How many of the compiler's inner ops have no cost, and so are left out of `cycles`, and the op of each
    # node that those were made from.
    count_without_cost: int = 0
    ops_without_cost: Sequence[str] = ()
    nodes: Sequence[QnnNode] = ()


def on_chip_megabytes(soc: str) -> int:
    """Return how much on-chip memory (VTCM) to estimate with, so that the spills are those of this SoC."""
    return _SMALLER_ON_CHIP_MEGABYTES.get(soc, _ESTIMATED_SOCS_MEGABYTES)


def unwrapped_cycles(reported: int, microseconds: int) -> int:
    """Return a graph's true cycles, from the cycles and the time that the compiler reports.

    The compiler counts cycles in 32 bits, so a graph that takes over 1.4 seconds gets a negative count, and
    one that takes 2.9 seconds gets a tiny one. Its time does not wrap, and shows how often the count did.
    """
    low_bits = reported % _COUNTER_WRAPS_AT
    wraps = round((microseconds * _CYCLES_IN_A_MICROSECOND - low_bits) / _COUNTER_WRAPS_AT)
    return low_bits + max(wraps, 0) * _COUNTER_WRAPS_AT
