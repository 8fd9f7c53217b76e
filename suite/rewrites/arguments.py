"""Rewrites that keep an op, and give it its arguments in another form."""

import re

import onnx_ir as ir
import torch
from torch.fx import Node

from suite.rewrites.onnx_edits import NodeWriter, each_onnx_node
from suite.rewrites.torch_edits import (
    add_call,
    arguments_of,
    aten_name,
    each_torch_node,
    example,
    respell,
    set_argument,
)

# The rank of an unbatched input, for the ops that do not have their number of spatial axes in their name.
_UNBATCHED_RANKS = {"pixel_shuffle": 3, "pixel_unshuffle": 3, "scaled_dot_product_attention": 3}
_ONNX_OPS_ON_ANY_NUMBERS = (
    "Abs", "Add", "Cast", "Concat", "Equal", "Greater", "Less", "Max", "Min",
    "Mul", "Neg", "Relu", "Sign", "Sub",
)  # fmt: skip
# These move the elements of their first input, and their other inputs must stay integers.
_ONNX_OPS_THAT_MOVE = ("Expand", "Gather", "GatherElements", "GatherND", "Slice", "Tile")


def _call_on(node: Node, replacements: dict[Node, Node]) -> Node:
    """Add a call of the node's own op, with other nodes in place of some of its operands."""
    positional, keywords = torch.fx.map_arg((node.args, node.kwargs), lambda old: replacements.get(old, old))
    call = add_call(node, node.target, *positional)
    call.kwargs = keywords
    return call


@each_torch_node(any_sizes=True)
def add_batch_dimension_in_torch(node: Node) -> bool:
    op = aten_name(node)
    spatial_axes = re.search(r"([123])d", op)
    unbatched_rank = int(spatial_axes[1]) + 1 if spatial_axes else _UNBATCHED_RANKS.get(op)
    operands = node.args[:3] if op == "scaled_dot_product_attention" else node.all_input_nodes[:1]
    if not (operands and example(operands[0]).ndim == unbatched_rank and torch.is_tensor(example(node))):
        return False
    batched = {operand: add_call(node, torch.unsqueeze, operand, 0) for operand in operands}
    return respell(node, torch.squeeze, _call_on(node, batched), 0)


@each_torch_node(any_sizes=True)
def give_default_list_in_torch(node: Node) -> bool:
    """Spell out a pool's stride, which is its kernel size when it is left empty."""
    arguments = arguments_of(node)
    if "kernel_size" not in arguments or arguments.get("stride") != []:
        return False
    return set_argument(node, "stride", arguments["kernel_size"])


@each_torch_node(any_sizes=True)
def count_axis_from_zero_in_torch(node: Node) -> bool:
    if not node.all_input_nodes:
        return False
    # These two count the axes of their result.
    rank = example(node if aten_name(node) in ("unsqueeze", "stack") else node.all_input_nodes[0]).ndim
    changed = False
    for name, given in arguments_of(node).items():
        axes = given if isinstance(given, list) else [given]
        is_axis = re.fullmatch(r"dims?|dim[012]|(start|end)_dim|axis", name)
        if is_axis and rank and any(isinstance(axis, int) and axis < 0 for axis in axes):
            counted = [axis % rank for axis in axes]
            changed = set_argument(node, name, counted if isinstance(given, list) else counted[0])
    return changed


@each_torch_node()
def compute_in_float_in_torch(node: Node) -> bool:
    operands, result = node.all_input_nodes, example(node)
    writes_in_place = aten_name(node).endswith("_") and not aten_name(node).startswith("__")
    only_reshapes = node.target.is_view and aten_name(node) not in ("slice", "to")
    if writes_in_place or only_reshapes:
        return False
    if not (operands and torch.is_tensor(result)) or example(operands[0]).is_floating_point():
        return False
    given = [value for name, value in arguments_of(node).items() if name in ("index", "indices", "condition")]
    selectors = [index for value in given for index in (value if isinstance(value, list) else [value])]
    dtype = example(operands[0]).dtype
    numbers = [
        operand for operand in operands if example(operand).dtype == dtype and operand not in selectors
    ]
    if not (numbers and _takes_floats(node, numbers)):
        return False
    floats = {operand: add_call(node, torch.ops.aten.to.dtype, operand, torch.float32) for operand in numbers}
    return respell(node, torch.ops.aten.to.dtype, _call_on(node, floats), result.dtype)


def _takes_floats(node: Node, numbers: list[Node]) -> bool:
    """Tell whether the op still runs if these operands are floats, which a bitwise op does not."""

    def ones_for(operand: Node) -> torch.Tensor:
        tensor = example(operand)
        return (
            torch.ones(tensor.shape) if operand in numbers else torch.zeros(tensor.shape, dtype=tensor.dtype)
        )

    positional, keywords = torch.fx.map_arg((node.args, node.kwargs), ones_for)
    try:
        node.target(*positional, **keywords)
    except (RuntimeError, TypeError, IndexError):
        return False
    return True


@each_onnx_node(*_ONNX_OPS_ON_ANY_NUMBERS, *_ONNX_OPS_THAT_MOVE)
def compute_in_float_in_onnx(node: ir.Node) -> bool:
    result_dtype = node.outputs[0].dtype
    if node.inputs[0].dtype.is_floating_point() or result_dtype is None or result_dtype.is_floating_point():
        return False
    writer = NodeWriter(node)
    count = 1 if node.op_type in _ONNX_OPS_THAT_MOVE else len(node.inputs)
    floats = [writer.add("Cast", value, to=int(ir.DataType.FLOAT)) for value in node.inputs[:count]]
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    result = writer.add(node.op_type, *floats, *node.inputs[count:], **attributes)
    return writer.finish(writer.add("Cast", result, to=int(result_dtype)))


@each_torch_node("add", "add_", "sub", "sub_", "rsub", any_sizes=True)
def apply_alpha_in_torch(node: Node) -> bool:
    """Multiply the operand by `alpha` before the op, which then has none."""
    arguments = arguments_of(node)
    alpha, scaled_name = arguments.get("alpha", 1), "self" if aten_name(node) == "rsub" else "other"
    if alpha == 1:
        return False
    operand = arguments[scaled_name]
    scaled = add_call(node, torch.mul, operand, alpha) if isinstance(operand, Node) else operand * alpha
    set_argument(node, scaled_name, scaled)
    node.args, node.kwargs = node.args[:2], {}
    return True
