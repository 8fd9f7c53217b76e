"""Tells where each op of a case's own graph ran, when only a part of the case reached HTP.

`fallback_ops` cannot tell that: a framework renames, decomposes and fuses ops, so `cat` is `Concat` there,
and an `Add` may be a part of `linear`.
"""

import re
from collections.abc import Collection, Mapping

from suite.records.op_names import bare
from suite.records.origins import Processor
from suite.records.result import Result


def placement_of(result: Result) -> Mapping[str, Processor]:
    """Return the processor of each op in `graph_ops` for which the result holds evidence."""
    return result.op_placement or dict.fromkeys(_on_cpu_in_older_result(result), Processor.CPU)


def _on_cpu_in_older_result(result: Result) -> set[str]:
    """Find the ops that fell back, in a result without `op_placement`. Nothing in it shows an op on HTP."""
    origin_ops = {_op_of_exported_node(node.node, result.graph_ops) for node in result.fallback_nodes}
    # An ATen node with an origin may be a part of another op, so its own name is no evidence.
    traced_names = {node.op for node in result.fallback_nodes if node.node and node.op.startswith("aten")}
    untraced_names = result.fallback_ops.keys() - traced_names
    return {
        op
        for op in result.graph_ops
        if op in origin_ops or any(_is_spelling_of(name, op) for name in untraced_names)
    }


def _op_of_exported_node(node: str, graph_ops: Collection[str]) -> str | None:
    """Return the op that a node such as `cat_3` is named after, if only one op of the graph fits."""
    # torch.fx names a node after its op, and adds a number if that name is taken. Overloads share the name.
    name = re.sub(r"_\d+$", "", node).strip("_")
    candidates = [op for op in graph_ops if "." in op and op.split(".")[1].strip("_") == name]
    return candidates[0] if len(candidates) == 1 else None


def _is_spelling_of(name: str, op: str) -> bool:
    """Tell whether a framework's name means this op. An ONNX name never matches an ATen op."""
    if name.startswith("aten") and op.startswith("aten"):
        return bare(name) == bare(op)
    return name == op
