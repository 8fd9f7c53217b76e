"""Keeps an attention's scores small, by taking the mean off its keys.

A vector that all keys share adds one number to all the scores of a query, which the softmax ignores. That
number can be thousands of times as large as the differences between the scores, which 16 bits then lose.
"""

import math

import onnx_ir as ir
import torch
from torch.fx import Node

from suite.rewrites.onnx_edits import (
    NodeWriter,
    attribute_of,
    each_onnx_node,
    has_static_shape,
    is_stored,
    shape_of,
    stored_input,
)
from suite.rewrites.torch_edits import (
    add_call,
    arguments_of,
    aten_name,
    constant_value,
    each_torch_node,
    example,
    set_argument,
)


def _without_mean(keys: torch.Tensor, axis: int) -> torch.Tensor:
    return keys - keys.mean(axis, keepdim=True)


def _only_softmax_reads_in_torch(scores: Node) -> bool:
    """Tell whether scores reach nothing but a softmax on their last axis, once they are scaled or masked."""
    if len(scores.users) != 1:
        return False
    (reader,) = scores.users
    op = aten_name(reader)
    if op == "softmax":
        return arguments_of(reader)["dim"] in (-1, example(scores).ndim - 1)
    if op not in ("add", "mul", "div") or reader.kwargs or example(reader).shape != example(scores).shape:
        return False
    is_scaled = reader.args[0] is scores and isinstance(reader.args[1], int | float)
    return (op == "add" or is_scaled) and _only_softmax_reads_in_torch(reader)


@each_torch_node("scaled_dot_product_attention", "matmul", "bmm")
def center_keys_in_torch(node: Node) -> bool:
    keys = node.args[1]
    if aten_name(node) == "scaled_dot_product_attention":
        return set_argument(node, "key", add_call(node, _without_mean, keys, -2))
    if not _only_softmax_reads_in_torch(node):
        return False
    # A product with a stored weight, as in a classifier, is no attention.
    if example(keys).ndim < 2 or not example(keys).is_floating_point() or constant_value(keys) is not None:
        return False
    node.update_arg(1, add_call(node, _without_mean, keys, -1))
    return True


def _only_softmax_reads_in_onnx(scores: ir.Value) -> bool:
    """Tell whether scores reach nothing but a softmax on their last axis, once they are scaled or masked."""
    if len(scores.uses()) != 1 or scores.is_graph_output():
        return False
    ((reader, position),) = scores.uses()
    result = reader.outputs[0]
    if reader.domain or not has_static_shape(result) or shape_of(result) != shape_of(scores):
        return False
    if reader.op_type == "Softmax":
        default_axis = -1 if reader.graph.opset_imports[""] >= 13 else 1
        return attribute_of(reader, "axis", default_axis) in (-1, len(shape_of(scores)) - 1)
    factor = stored_input(reader, 1) if reader.op_type in ("Mul", "Div") and position == 0 else None
    is_scaled = factor is not None and math.prod(factor.shape) == 1
    return (reader.op_type == "Add" or is_scaled) and _only_softmax_reads_in_onnx(result)


@each_onnx_node("MatMul")
def center_keys_in_onnx(node: ir.Node) -> bool:
    keys, writer = node.inputs[1], NodeWriter(node)
    are_keys = has_static_shape(keys) and len(shape_of(keys)) > 1 and not is_stored(keys)
    if not (are_keys and _only_softmax_reads_in_onnx(node.outputs[0])):
        return False
    mean = writer.reduce("ReduceMean", keys, [len(shape_of(keys)) - 1])
    node.replace_input_with(1, writer.add("Sub", keys, mean))
    return True
