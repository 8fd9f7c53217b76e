"""Says where in the model each node that fell back is, and what is known to move it. Runs in the child."""

from collections.abc import Collection

from suite.flows.base import Lowered, PlacedNode
from suite.flows.htp import obstacle
from suite.records.result import FallbackNode
from suite.sources.subject import Subject

_MAX_FALLBACK_NODES = 200


def counts(node: PlacedNode, lowered: Lowered) -> bool:
    """Say whether a node is among the ops that a result counts. A conversion at a partition's edge is not."""
    counted_ops = lowered.fallback_ops if node.partition is None else lowered.delegated_ops
    return node.op in counted_ops


def fallback_nodes(lowered: Lowered, subject: Subject, on_cpu: Collection[str]) -> list[FallbackNode]:
    """Describe the nodes that stayed on the CPU. `on_cpu` names those that the recipe put there.

    The first node of every op comes before the second of any, so that the limit leaves out no op.
    """
    nodes_by_op: dict[str, list[FallbackNode]] = {}
    for node in lowered.nodes:
        if node.partition is None and counts(node, lowered):
            nodes_by_op.setdefault(node.op, []).append(_described(node, subject, on_cpu))
    in_turns = sorted((turn, op) for op, nodes in nodes_by_op.items() for turn in range(len(nodes)))
    return [nodes_by_op[op][turn] for turn, op in in_turns[:_MAX_FALLBACK_NODES]]


def _described(node: PlacedNode, subject: Subject, on_cpu: Collection[str]) -> FallbackNode:
    """Give a node its place in the model, the reason that it fell back, and any remedy."""
    module, source = subject.places.get(node.origin, ("", ""))
    if node.origin in on_cpu:
        return FallbackNode(node.op, node.origin, module, source, reason="the recipe keeps it on the CPU")
    cause, remedy = obstacle(node, subject.dynamic_sizes, in_onnx_file=subject.onnx_model is not None)
    reason = "; ".join(text for text in (cause, node.reason) if text)
    return FallbackNode(node.op, node.origin, module, source, reason, remedy)
