"""Traces the nodes of a lowered model back to the ops of the model that the user gave. Imports no torch."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Protocol


class Processor(StrEnum):
    """Where an op ran."""

    HTP = "htp"
    CPU = "cpu"


class LoweredNode(Protocol):
    """The part of `flows.base.PlacedNode` that this module needs, which may not import that layer."""

    @property
    def op(self) -> str:
        """The node's op, as the framework names it."""

    @property
    def origin(self) -> str:
        """The name of the model's node that this one was made from, or "" if the framework lost that."""

    @property
    def partition(self) -> int | None:
        """The number of the delegated partition that holds the node, or None if it is on the CPU."""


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
    cpu_ops = set()
    delegated_origins = set()
    traced_cpu_nodes = 0
    for node in nodes:
        is_traced = bool(node.origin) and node.origin in model_nodes
        if node.partition is not None:
            if is_traced:
                delegated_origins.add(node.origin)
        elif node.op not in fallback_ops:
            # A conversion at a partition's edge belongs to no op of the model.
            continue
        elif is_traced:
            model_op, _ = model_nodes[node.origin]
            cpu_ops.add(model_op)
            traced_cpu_nodes += 1
        else:
            # The framework lost the node's origin, so only the very same op in the model can be named.
            cpu_ops.add(node.op)

    placement = {op: Processor.CPU for op in graph_ops if op in cpu_ops}
    if traced_cpu_nodes < sum(fallback_ops.values()):
        # A node of unknown origin is on the CPU, and it could be a part of any op.
        return placement
    delegated_counts = Counter(model_nodes[origin][0] for origin in delegated_origins)
    for op, count in graph_ops.items():
        if op not in cpu_ops and delegated_counts[op] == count:
            placement[op] = Processor.HTP
    return placement
