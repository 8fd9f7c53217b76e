"""Stores what a model computes from its weights alone, so that the backend gets a plain constant."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.fx import GraphModule, Node

from suite.rewrites.onnx_edits import (
    NodeWriter,
    computed_outputs,
    has_static_shape,
    is_stored,
    model_node_of,
    shape_of,
)
from suite.rewrites.torch_edits import (
    aten_name,
    constant_node,
    example,
    has_tensors,
    may_be_constant,
    stored_tensor,
)

# An op that makes a tensor larger, as a broadcast does, is left in the graph above this many elements.
_LARGEST_BROADCAST = 2**22
# A backend wants stored weights for these ops. So an entry that names one reaches what computes its weights.
_TORCH_LAYERS = (
    "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "convolution",
    "linear", "layer_norm", "group_norm", "batch_norm", "instance_norm", "rms_norm",
)  # fmt: skip
_ONNX_LAYERS = (
    "Conv", "ConvTranspose", "Gemm", "MatMul", "LayerNormalization", "GroupNormalization",
    "BatchNormalization", "InstanceNormalization", "RMSNormalization",
)  # fmt: skip
# These ops are random, or they say how a weight is quantized.
_ONNX_NEVER_FOLDED = (
    "Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
    "RandomUniformLike", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear",
    "If", "Loop", "Scan",
)  # fmt: skip


def _is_worth_storing(result: Sequence[int], operands: Iterable[Sequence[int]]) -> bool:
    """Tell from the shapes whether an op's result is small, or no larger than what it is computed from."""
    return math.prod(result) <= max(_LARGEST_BROADCAST, sum(map(math.prod, operands)))


def with_sources(nodes: Iterable[Any], sources_of: Callable[[Any], Iterable[Any]]) -> set[Any]:
    """Return these nodes, and all that they are computed from."""
    reached, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in reached:
            reached.add(node)
            waiting += sources_of(node)
    return reached


def _computed_constants_in_torch(module: GraphModule) -> set[Node]:
    """Return the calls that depend on no input. An output of the model is left for the model to compute."""
    stored = {
        node for node in module.graph.nodes if stored_tensor(node) is not None and may_be_constant(node)
    }
    computed: set[Node] = set()
    for node in module.graph.nodes:
        operands = node.all_input_nodes
        if not all(operand in stored or operand in computed for operand in operands):
            continue
        if not may_be_constant(node) or any(user.op == "output" for user in node.users):
            continue
        if node.target is operator.getitem:
            computed.add(node)
        elif (
            aten_name(node) and not node.is_impure(impure_random=False) and has_tensors(node, any_sizes=False)
        ):
            result, shapes = example(node), [example(operand).shape for operand in operands]
            if not torch.is_tensor(result) or _is_worth_storing(result.shape, shapes):
                computed.add(node)
    return computed


def fold_constants_in_torch(module: GraphModule, nodes: Sequence[Node], calibration: Any) -> list[str]:
    """Store the value of each of these nodes that depends on no input, and of a layer's such operands."""
    computed = _computed_constants_in_torch(module)
    layers = [
        node
        for node in nodes
        if aten_name(node) in _TORCH_LAYERS and computed.intersection(node.all_input_nodes)
    ]
    # A node with several results is folded where each of them is picked.
    named = [node for node in nodes if node in computed]
    picks = [user for node in named for user in node.users if user.target is operator.getitem]
    operands = [operand for layer in layers for operand in layer.all_input_nodes]
    needed = with_sources(
        computed.intersection([*named, *picks, *operands]), operator.attrgetter("all_input_nodes")
    )
    folded = needed & computed
    changed = [node.name for node in nodes if node in folded or node in layers]

    interpreter = torch.fx.Interpreter(module, garbage_collect_values=False)
    with torch.no_grad():
        for node in sorted(needed):
            interpreter.env[node] = interpreter.run_node(node)
    for node in sorted(folded, reverse=True):
        _replace_by_value(node, interpreter.env[node])
    return changed


def _replace_by_value(node: Node, value: Any) -> None:
    """Give a stored copy of a node's value to the users that it has left, and remove the node."""
    for check in [user for user in node.users if aten_name(user) == "_assert_tensor_metadata"]:
        node.graph.erase_node(check)
    if node.users and torch.is_tensor(value):
        node.replace_all_uses_with(constant_node(node, value.clone()))
    if not node.users:
        node.graph.erase_node(node)


def computed_constants_in_onnx(graph: ir.Graph) -> set[ir.Node]:
    """Return the nodes that depend on no input. An output of the model is left for the model to compute."""
    computed: set[ir.Node] = set()
    for node in graph:
        operands = [value for value in node.inputs if value is not None]
        if node.domain or node.op_type in ("Constant", *_ONNX_NEVER_FOLDED):
            continue
        if not all(is_stored(value) or value.producer() in computed for value in operands):
            continue
        if any(value.is_graph_output() or not has_static_shape(value) for value in node.outputs):
            continue
        shapes = [shape_of(value) for value in operands if has_static_shape(value)]
        if _is_worth_storing(shape_of(node.outputs[0]), shapes):
            computed.add(node)
    return computed


def fold_constants_in_onnx(model: ir.Model, nodes: Sequence[ir.Node], calibration: Any) -> list[str]:
    """Store the value of each of these nodes that depends on no input, and of a layer's such operands."""
    computed = computed_constants_in_onnx(model.graph)
    layers = [
        node for node in nodes if node.op_type in _ONNX_LAYERS and computed.intersection(node.predecessors())
    ]
    operands = [source for layer in layers for source in layer.predecessors()]
    folded = computed & with_sources(computed.intersection([*nodes, *operands]), ir.Node.predecessors)
    changed = [model_node_of(node) for node in nodes if node in folded or node in layers]

    arrays = computed_outputs([node for node in model.graph if node in folded], {})
    for value, array in arrays.items():
        if any(reader not in folded for reader in value.consumers()):
            value.replace_all_uses_with(NodeWriter(value.producer()).constant(array))
    return changed
