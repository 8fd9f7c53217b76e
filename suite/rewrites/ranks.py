"""Folds ops on tensors of rank 5 and more into ops of rank 4.

Each op is rewritten alone: its operands are reshaped to rank 4, and its result is reshaped back. The next op
starts from before that last reshape, so a tensor of high rank remains only where an op that does not fit
reads it.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise, permutations

import onnx_ir as ir
import torch
from torch.fx import Node

from suite.rewrites.chains import (
    HTP_RANK,
    Chain,
    OnnxChain,
    TorchChain,
    is_onnx_reshape,
    is_torch_reshape,
    reshaped,
)
from suite.rewrites.onnx_edits import NodeWriter, attribute_of, each_onnx_node, has_static_shape, shape_of
from suite.rewrites.torch_edits import add_call, aten_name, each_torch_node, example, respell

# PyTorch tags most elementwise ops as pointwise, and not these.
_MORE_TORCH_ELEMENTWISE = ("hardswish", "hardsigmoid", "gelu", "to", "_to_copy", "masked_fill", "where")
_ONNX_ELEMENTWISE = (
    "Abs", "Add", "And", "Cast", "Ceil", "Clip", "Div", "Elu", "Equal", "Erf", "Exp", "Floor", "Gelu",
    "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "LeakyRelu", "Less", "LessOrEqual", "Log", "Max",
    "Min", "Mul", "Neg", "Not", "Or", "Pow", "PRelu", "Reciprocal", "Relu", "Round", "Sigmoid", "Sign",
    "Softplus", "Sqrt", "Sub", "Tanh", "Where",
)  # fmt: skip


def permute_in_steps(chain: Chain, order: Sequence[int]) -> bool:
    """Permute a tensor of any rank by a few transposes of rank 4 at most."""
    size_at = [chain.shape[axis] for axis in order]
    # Each axis is known by its place in the result, and an axis of size 1 has no effect on the data.
    places = [list(order).index(axis) for axis, size in enumerate(chain.shape) if size > 1]
    sizes = [size_at[place] for place in sorted(places)]
    axes = [sorted(places).index(place) for place in places]
    while _count_of_runs(axes) > 1:
        groups, moved = min(_transposes_of(axes), key=lambda step: _count_of_runs(_after(*step)))
        chain.reshape([math.prod(sizes[axis] for axis in group) for group in groups])
        chain.permute(moved)
        axes = _after(groups, moved)
    return chain.finish()


def _count_of_runs(axes: Sequence[int]) -> int:
    """Count the stretches of axes that are in their final order already."""
    return 1 + sum(second != first + 1 for first, second in pairwise(axes))


def _transposes_of(axes: list[int]) -> Iterator[tuple[list[list[int]], Sequence[int]]]:
    """Yield each way to merge the axes into a few groups, with each order of those. Low ranks come first."""
    for cut_count in range(1, HTP_RANK):
        for cuts in combinations(range(1, len(axes)), cut_count):
            groups = [axes[start:end] for start, end in pairwise((0, *cuts, len(axes)))]
            for moved in permutations(range(len(groups))):
                yield groups, moved


def _after(groups: list[list[int]], moved: Sequence[int]) -> list[int]:
    return [axis for number in moved for axis in groups[number]]


def merge_leading_axes(chains: Sequence[Chain], result: Sequence[int], kept: int) -> bool:
    """Reshape operands that broadcast to `result` to rank 4, if they can be. The last `kept` axes stay."""
    result = list(result)
    shapes = [[1] * (len(result) - len(chain.shape)) + chain.shape for chain in chains]
    while len(result) > HTP_RANK:
        mergeable = (
            axis
            for axis in range(len(result) - kept - 1)
            if all(shape[axis : axis + 2] in (result[axis : axis + 2], [1, 1]) for shape in shapes)
        )
        axis = next(mergeable, None)
        if axis is None:
            return False
        for shape in (result, *shapes):
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
    for chain, shape in zip(chains, shapes, strict=True):
        # A scalar stays one, since its rank decides the dtype of the result, and some ops require it.
        chain.reshape(shape if chain.shape else [])
    return True


def einsum_as_matmul(equation: str, chains: Sequence[Chain], result: Sequence[int]) -> bool:
    """Make the operands of an einsum those of a matmul of rank 4. Say whether it is such a product."""
    operands, arrow, output = equation.replace(" ", "").partition("->")
    terms = operands.split(",")
    if not arrow or len(terms) != 2 or "." in equation or len(output) < 2:
        return False
    batch, row, column = output[:-2], output[-2], output[-1]
    summed = "".join(set(terms[0]) - set(output))
    wanted = (batch + row + summed, batch + summed + column)
    is_product = len(summed) == 1 and all(
        term in (right, batch + right[:-3:-1]) for term, right in zip(terms, wanted, strict=True)
    )
    if not (is_product and merge_leading_axes(chains, result, kept=2)):
        return False
    for chain, term, right in zip(chains, terms, wanted, strict=True):
        if term != right:
            chain.permute([0, 1, 3, 2])
    return True


@each_torch_node()
def fold_to_rank_4_in_torch(node: Node) -> bool:
    op, result = aten_name(node), example(node)
    if is_torch_reshape(node):
        source = node.args[0]
        return example(source).ndim > HTP_RANK and is_torch_reshape(source) and TorchChain(node).finish()
    if not torch.is_tensor(result) or result.ndim <= HTP_RANK:
        return False
    if op in ("permute", "transpose", "swapaxes", "swapdims", "movedim"):
        # Each axis of this tensor has its own number as its size, so the op's result shows its order.
        numbered = torch.empty(list(range(result.ndim)), device="meta")
        return permute_in_steps(TorchChain(node), node.target(numbered, *node.args[1:]).shape)
    if op == "einsum":
        chains = [TorchChain(node, operand) for operand in node.args[1]]
        if not einsum_as_matmul(node.args[0], chains, result.shape):
            return False
        folded = add_call(node, torch.matmul, *(chain.value() for chain in chains))
        return respell(node, reshaped, folded, list(result.shape))
    return _fold_torch_operands(node)


def _fold_torch_operands(node: Node) -> bool:
    """Run an op that treats its leading axes alike on operands of rank 4."""
    op, shape = aten_name(node), list(example(node).shape)
    is_elementwise = torch.Tag.pointwise in node.target.tags or op in _MORE_TORCH_ELEMENTWISE
    arguments, operands = list(node.args), node.all_input_nodes
    if is_elementwise and not op.endswith("_"):
        kept = 0
    elif op == "matmul" and all(example(operand).ndim >= 2 for operand in operands):
        kept = 2
    elif op in ("softmax", "log_softmax") and arguments[1] in (-1, len(shape) - 1):
        kept, arguments[1] = 1, -1
    elif op in ("linear", "layer_norm"):
        kept, operands = 1 if op == "linear" else len(arguments[1]), operands[:1]
    else:
        return False
    chains = [TorchChain(node, operand) for operand in operands]
    if not (operands and merge_leading_axes(chains, shape, kept)):
        return False
    folded_operands = {operand: chain.value() for operand, chain in zip(operands, chains, strict=True)}
    positional, keywords = torch.fx.map_arg(
        (arguments, node.kwargs), lambda old: folded_operands.get(old, old)
    )
    folded = add_call(node, node.target, *positional)
    folded.kwargs = keywords
    return respell(node, reshaped, folded, shape)


@each_onnx_node()
def fold_to_rank_4_in_onnx(node: ir.Node) -> bool:
    writer, shape = NodeWriter(node), shape_of(node.outputs[0])
    if is_onnx_reshape(node):
        source = node.inputs[0]
        return (
            len(shape_of(source)) > HTP_RANK
            and is_onnx_reshape(source.producer())
            and OnnxChain(writer).finish()
        )
    if len(shape) <= HTP_RANK or len(node.outputs) > 1:
        return False
    if node.op_type == "Transpose":
        return permute_in_steps(OnnxChain(writer), attribute_of(node, "perm", range(len(shape))[::-1]))
    return all(value is None or has_static_shape(value) for value in node.inputs) and _fold_onnx_operands(
        writer
    )


def _fold_onnx_operands(writer: NodeWriter) -> bool:
    """Run an op that treats its leading axes alike on operands of rank 4."""
    node = writer.node
    op, shape = node.op_type, shape_of(node.outputs[0])
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    operands = [value for value in node.inputs if value is not None]
    # Before opset 13, Softmax has another default axis.
    is_on_last_axis = attributes.get("axis", -1 if writer.opset >= 13 else 1) in (-1, len(shape) - 1)
    chains = [OnnxChain(writer, operand) for operand in operands]
    if op in _ONNX_ELEMENTWISE:
        fits = merge_leading_axes(chains, shape, kept=0)
    elif op == "MatMul" and all(len(chain.shape) >= 2 for chain in chains):
        # A matrix of weights needs no batch axes.
        fits = merge_leading_axes([chain for chain in chains if len(chain.shape) > 2], shape, kept=2)
    elif op == "Einsum":
        fits = einsum_as_matmul(attributes.pop("equation"), chains, shape)
        op = "MatMul"
    elif op in ("Softmax", "LogSoftmax", "LayerNormalization") and is_on_last_axis:
        fits = merge_leading_axes(chains[:1], shape, kept=1)
        attributes["axis"] = -1
    else:
        fits = False
    if not fits:
        return False
    folded_operands = iter(chains)
    inputs = [None if value is None else next(folded_operands).value() for value in node.inputs]
    folded = writer.add(op, *inputs, **attributes)
    return writer.finish(writer.add("Reshape", folded, shape))
