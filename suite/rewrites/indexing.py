"""Other spellings of ops that take or give indices."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
import torch
from torch.fx import Node

from suite.rewrites.chains import Chain, OnnxChain, TorchChain
from suite.rewrites.onnx_edits import (
    NodeWriter,
    attribute_of,
    each_onnx_node,
    has_static_shape,
    shape_of,
    stored_input,
)
from suite.rewrites.torch_edits import (
    add_call,
    arguments_of,
    aten_name,
    constant_node,
    constant_value,
    each_torch_node,
    example,
    respell,
    set_argument,
)

_INDEX_DTYPES = (torch.int32, torch.int64)


def _counted_from_zero(index: torch.Tensor, size: int) -> torch.Tensor:
    return torch.where(index < 0, index + size, index)


@each_torch_node("index", "index_put", "index_put_")
def count_indices_from_zero_in_torch(node: Node) -> bool:
    old_indices = list(node.args[1])
    if any(index is not None and example(index).dtype not in _INDEX_DTYPES for index in old_indices):
        return False
    indices = []
    for index, size in zip(old_indices, example(node.args[0]).shape, strict=False):
        stored = None if index is None else constant_value(index)
        if index is not None and stored is None:
            index = add_call(node, _counted_from_zero, index, size)
        elif stored is not None and (stored < 0).any():
            index = constant_node(node, _counted_from_zero(stored, size))
        indices.append(index)
    return indices != old_indices and set_argument(node, "indices", indices)


@each_onnx_node("Gather", "GatherElements", "ScatterElements", "GatherND", "ScatterND")
def count_indices_from_zero_in_onnx(node: ir.Node) -> bool:
    shape, index, stored = shape_of(node.inputs[0]), node.inputs[1], stored_input(node, 1)
    if not has_static_shape(index) or (stored is not None and (stored >= 0).all()):
        return False
    if node.op_type.endswith("ND"):
        first_axis = attribute_of(node, "batch_dims", 0)
        sizes = np.array(shape[first_axis : first_axis + shape_of(index)[-1]], index.dtype.numpy())
    else:
        sizes = np.array(shape[attribute_of(node, "axis", 0)], index.dtype.numpy())
    writer = NodeWriter(node)
    if stored is None:
        is_negative = writer.add("Less", index, np.zeros((), sizes.dtype))
        counted = writer.add("Where", is_negative, writer.add("Add", index, sizes), index)
    else:
        counted = writer.constant(np.where(stored < 0, stored + sizes, stored))
    node.replace_input_with(1, counted)
    return True


def _gather_from_merged_axes(chain: Chain, first_axis: int, indices: Sequence[np.ndarray]) -> bool:
    """Index neighbouring axes by merging them into one. To take all in order needs only a reshape."""
    end = first_axis + len(indices)
    sizes = chain.shape[first_axis:end]
    positions = np.ravel_multi_index(np.broadcast_arrays(*indices), sizes, mode="wrap")
    chain.reshape([*chain.shape[:first_axis], math.prod(sizes), *chain.shape[end:]])
    chain.gather(first_axis, np.ravel(positions).tolist())
    return chain.finish()


@each_torch_node("index")
def index_as_gather_in_torch(node: Node) -> bool:
    axes = [axis for axis, index in enumerate(node.args[1]) if index is not None]
    stored = [constant_value(node.args[1][axis]) for axis in axes]
    indices = [index.numpy() for index in stored if index is not None and index.dtype in _INDEX_DTYPES]
    if len(indices) != axes[-1] - axes[0] + 1:
        return False
    return _gather_from_merged_axes(TorchChain(node), axes[0], indices)


@each_onnx_node("GatherND")
def index_as_gather_in_onnx(node: ir.Node) -> bool:
    stored = stored_input(node, 1)
    if stored is None or attribute_of(node, "batch_dims", 0):
        return False
    return _gather_from_merged_axes(OnnxChain(NodeWriter(node)), 0, list(np.moveaxis(stored, -1, 0)))


@each_torch_node(any_sizes=True)
def widen_indices_in_torch(node: Node) -> bool:
    operands = node.all_input_nodes
    if not (operands and example(operands[0]).is_floating_point()):
        return False
    given = [value for name, value in arguments_of(node).items() if name in ("index", "indices")]
    listed = [index for value in given for index in (value if isinstance(value, list) else [value])]
    narrow = [index for index in operands if index in listed and example(index).dtype == torch.int32]
    for index in narrow:
        node.replace_input_with(index, add_call(node, torch.ops.aten.to.dtype, index, torch.int64))
    return bool(narrow)


def _extreme_and_index(x: torch.Tensor, dim: int, keepdim: bool, is_max: bool) -> tuple[torch.Tensor, ...]:  # noqa: FBT001
    if is_max:
        return x.amax(dim, keepdim), x.argmax(dim, keepdim)
    return x.amin(dim, keepdim), x.argmin(dim, keepdim)


@each_torch_node("max", "min", any_sizes=True)
def split_max_and_index_in_torch(node: Node) -> bool:
    arguments = arguments_of(node)
    if "dim" not in arguments or example(node.args[0]).dtype == torch.bool:
        return False
    is_max = aten_name(node) == "max"
    return respell(node, _extreme_and_index, node.args[0], arguments["dim"], arguments["keepdim"], is_max)


def _top_values(x: torch.Tensor, count: int, dim: int, largest: bool) -> tuple[torch.Tensor, ...]:  # noqa: FBT001
    """Compute `topk` along the last axis, with indices that pass through int32, as HTP's are."""
    is_last = dim % x.ndim == x.ndim - 1
    values, indices = (x if is_last else x.transpose(dim, -1)).topk(count, largest=largest)
    indices = indices.to(torch.int32)
    if not is_last:
        values, indices = values.transpose(dim, -1).contiguous(), indices.transpose(dim, -1).contiguous()
    return values, indices.to(torch.int64)


def _sorting_order(x: torch.Tensor, count: int, dim: int, largest: bool) -> torch.Tensor:  # noqa: FBT001
    return _top_values(x, count, dim, largest)[1]


@each_torch_node("topk", "sort", "argsort")
def sort_as_topk_in_torch(node: Node) -> bool:
    x, arguments = node.args[0], arguments_of(node)
    # Only a stable sort promises an order among equal values, and `topk` does not.
    if arguments.get("stable") or not example(x).ndim:
        return False
    count = arguments.get("k", example(x).shape[arguments["dim"]])
    largest = arguments["largest"] if "largest" in arguments else arguments["descending"]
    function = _sorting_order if aten_name(node) == "argsort" else _top_values
    return respell(node, function, x, count, arguments["dim"], largest)


@each_onnx_node("TopK")
def break_ties_in_onnx(node: ir.Node) -> bool:
    """Make integers distinct, in the order that ONNX promises for equal ones: the lower index first."""
    x, writer = node.inputs[0], NodeWriter(node)
    if x.dtype not in (ir.DataType.INT32, ir.DataType.INT64):
        return False
    shape, dtype = shape_of(x), x.dtype.numpy()
    axis = attribute_of(node, "axis", -1) % len(shape)
    positions = np.arange(shape[axis], dtype=dtype).reshape([-1] + [1] * (len(shape) - axis - 1))
    spread = writer.add("Mul", x, np.array(shape[axis], dtype))
    keys = writer.add("Sub" if attribute_of(node, "largest", 1) else "Add", spread, positions)
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    _, indices = writer.add_with_outputs(2, "TopK", keys, node.inputs[1], **attributes)
    return writer.finish(writer.add("GatherElements", x, indices, axis=axis), indices)
