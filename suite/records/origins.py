"""Traces the nodes of a lowered model back to the ops of the model that the user gave. Imports no torch."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Protocol


class Processor(StrEnum):
    HTP = "htp"
    CPU = "cpu"


class LoweredNode(Protocol):
    """What is needed of `flows.base.PlacedNode`."""

    @property
    def op(self) -> str: ...

    @property
    def origin(self) -> str: ...

    @property
    def partition(self) -> int | None: ...


def op_placement(
    nodes: Iterable[LoweredNode],
    fallback_ops: Mapping[str, int],
    model_nodes: Mapping[str, tuple[str, str]],
    graph_ops: Mapping[str, int],
) -> dict[str, Processor]:
    """Say where each of `graph_ops` ran. `model_nodes` gives the op and module of each origin.

    An op is on the CPU if any part of any of its nodes is. It is on HTP only if all of its nodes were seen
    there, and every node on the CPU is known to come from another op. Any other op is left out: it was
    folded away, or fused into a node that names another origin.
    """
    if not fallback_ops:
        # The status already says where everything ran.
        return {}
    on_cpu, delegated_origins, traced = set(), set(), 0
    for node in nodes:
        is_traced = bool(node.origin) and node.origin in model_nodes
        if node.partition is not None:
            if is_traced:
                delegated_origins.add(node.origin)
        elif node.op not in fallback_ops:
            # A conversion at a partition's edge belongs to no op of the model.
            continue
        elif is_traced:
            on_cpu.add(model_nodes[node.origin][0])
            traced += 1
        else:
            # The framework lost its origin, so only the very same op in the model can be named.
            on_cpu.add(node.op)
    placement = {op: Processor.CPU for op in graph_ops if op in on_cpu}
    if traced >= sum(fallback_ops.values()):
        delegated = Counter(model_nodes[origin][0] for origin in delegated_origins)
        placement |= {
            op: Processor.HTP
            for op, count in graph_ops.items()
            if op not in on_cpu and delegated[op] == count
        }
    return placement
