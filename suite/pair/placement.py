"""Says where in the model each node that fell back is, and what is known to move it. Runs in the child."""

from collections.abc import Collection

from suite.flows.base import Lowered, PlacedNode
from suite.flows.htp import obstacle
from suite.records.result import FallbackNode
from suite.sources.subject import Subject

_MOST = 200


def counts(node: PlacedNode, lowered: Lowered) -> bool:
    """A conversion at a partition's edge does not."""
    return node.op in (lowered.fallback_ops if node.partition is None else lowered.delegated_ops)


def fallback_nodes(lowered: Lowered, subject: Subject, on_cpu: Collection[str]) -> list[FallbackNode]:
    """The first of each op come first, so that the limit leaves out no op."""
    found: dict[str, list[FallbackNode]] = {}
    for node in lowered.nodes:
        if node.partition is None and counts(node, lowered):
            module, source = subject.places.get(node.origin, ("", ""))
            cause, remedy = obstacle(node, subject.dynamic_sizes, in_onnx_file=subject.onnx_model is not None)
            reason = "; ".join(filter(None, [cause, node.reason]))
            if node.origin in on_cpu:
                reason, remedy = "the recipe keeps it on the CPU", ""
            found.setdefault(node.op, []).append(
                FallbackNode(node.op, node.origin, module, source, reason, remedy)
            )
    ranked = sorted((turn, op) for op, nodes in found.items() for turn in range(len(nodes)))
    return [found[op][turn] for turn, op in ranked[:_MOST]]
