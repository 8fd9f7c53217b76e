"""Reads which nodes the QNN provider took, and why it left the others on the CPU. Runs in the child."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx
import onnxruntime as ort

from suite.flows import graphs, htp, log_reader
from suite.flows.base import PlacedNode, Slot
from suite.flows.lowering import Setup
from suite.flows.onnxruntime import compiled, logs, options, source
from suite.flows.onnxruntime.origins import Origins

# ONNX Runtime adds such an ending to a node's name when it changes the node's layout, or fuses it.
_RENAMED = re.compile(r"_token_\d+$|/\w+Fusion/?$")


@dataclass(frozen=True)
class AssignedNode:
    """One node of a session's graph, and where the session put it."""

    op: str
    name: str
    # The number of its QNN partition, or None if it runs on the CPU.
    partition: int | None


def assigned_nodes(session: ort.InferenceSession) -> list[AssignedNode]:
    """Return each node of a session's graph, with its partition."""
    nodes = []
    partition_count = 0
    for subgraph in session.get_provider_graph_assignment_info():
        partition = None
        if subgraph.ep_name == source.PROVIDER:
            partition = partition_count
            partition_count += 1
        nodes += [AssignedNode(node.op_type, node.name, partition) for node in subgraph.get_nodes()]
    return nodes


def count_ops(assigned: Sequence[AssignedNode]) -> graphs.OpCounts:
    """Count the ops on HTP, the ops on the CPU, and the partitions."""
    on_htp = [node for node in assigned if node.partition is not None]
    return graphs.count_placement(
        delegated=Counter(node.op for node in on_htp),
        cpu=Counter(node.op for node in assigned if node.partition is None),
        partitions=len({node.partition for node in on_htp}),
        converts=source.is_conversion,
    )


def placed_nodes(
    graph: onnx.GraphProto, origins: Origins, assigned: Sequence[AssignedNode], verbose_log: str, setup: Setup
) -> list[PlacedNode]:
    """Describe each node of a session that was opened on `graph`, with its reason if it is on the CPU."""
    graph_nodes = {node.name: node for node in graph.node}
    slots = _computed_slots(graph)
    reader = log_reader()
    logged_reasons = {
        refusal.node: reader.one_line(refusal.reason)
        for refusal in logs.refusals(verbose_log, reader.errors_in)
    }
    placed = []
    for node in assigned:
        in_graph = _find_in_graph(node.name, graph_nodes)
        model_nodes = origins.get(in_graph.name)
        on_cpu = node.partition is None
        placed.append(
            PlacedNode(
                op=node.op,
                origin=model_nodes[0] if model_nodes else "",
                partition=node.partition,
                reason=_reason(node.op, logged_reasons.get(node.name, ""), setup) if on_cpu else "",
                tensors=[slots[name] for name in (*in_graph.input, *in_graph.output) if name in slots],
            )
        )
    return placed


def _find_in_graph(name: str, graph_nodes: Mapping[str, onnx.NodeProto]) -> onnx.NodeProto:
    """Return the graph's node for a session's node. It is empty for one that the session added."""
    return graph_nodes.get(name) or graph_nodes.get(_RENAMED.sub("", name)) or onnx.NodeProto()


def _computed_slots(graph: onnx.GraphProto) -> dict[str, Slot]:
    """Return the dtype and shape of each value that is not a weight, where the graph declares them."""
    weights = {weight.name for weight in graph.initializer}
    return {
        value.name: compiled.slot(value)
        for value in (*graph.input, *graph.output, *graph.value_info)
        if value.name not in weights and value.type.tensor_type.elem_type
    }


def _reason(op: str, logged_reason: str, setup: Setup) -> str:
    """Say why a node is on the CPU. The provider's log does not say who kept a whole op type there."""
    if logs.KEPT_BY_AFFINITY not in logged_reason:
        return htp.decode_dtypes(logged_reason)
    if op in setup.cpu_ops:
        return f"the recipe keeps one {op} on the CPU, and ONNX Runtime can do that only for all of them"
    if op in options.op_affinity(setup.options):
        return "the file in --flow-option op_affinity keeps it on the CPU"
    return (
        "the provider leaves it on the CPU by default. To try it on HTP, give --flow-option "
        f"op_affinity=FILE, where FILE holds {options.affinity_example(op, 'HTP')}"
    )
