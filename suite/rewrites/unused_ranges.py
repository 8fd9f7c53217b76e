"""Narrows a quantized activation's range to the values that can still change the model's outputs.

A quantizer gives each activation the whole range that calibration saw. But a ReLU treats all negative values
alike, and so does the sum before a ReLU, once one operand is too negative for the other to make up for it.
A GELU gives zero for all that is far enough below zero. Clipping those values changes no output, and leaves
finer steps for the rest.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from torch.fx import GraphModule, Node

from suite.rewrites.chains import ONNX_RESHAPES, TORCH_RESHAPES
from suite.rewrites.onnx_edits import NodeWriter, model_node_of, stored_input
from suite.rewrites.torch_edits import aten_name, quantizing_op_name

# The least and the greatest of some values.
Interval = tuple[float, float]
EVERY_VALUE = (-math.inf, math.inf)
# A range that would keep more than this share of its width is left alone.
MOST_WIDTH_KEPT = 0.95
# These ops may give their output any scale. One that only moves values, such as a reshape, may not.
TORCH_RESCALING_OPS = ("conv1d", "conv2d", "conv3d", "linear", "add", "add_")
ONNX_RESCALING_OPS = ("Conv", "Gemm", "MatMul", "Add")
# These only move the values of their first input, so their output keeps its scale and is trimmed with it.
TORCH_MOVING_OPS = (*TORCH_RESHAPES, "permute", "transpose", "slice")
ONNX_MOVING_OPS = (*ONNX_RESHAPES, "Transpose", "Slice")
# Below this interval a GELU is within 1e-8 of zero, with or without its approximation by tanh.
NEEDED_BY_GELU = (-6.0, math.inf)


@dataclass(eq=False, kw_only=True)
class QuantizedActivation:
    """A computed tensor that is rounded to the integers from 0 to `quant_max`, with one scale.

    It also stands for each reshaped, permuted or sliced copy of that tensor which has the same scale.
    """

    scale: float
    zero_point: int
    quant_max: int
    # For the tensor and each copy: the function that writes a new scale and zero point into the model.
    stores: list[Callable[[float, int], None]]
    # The name of the node that computes the tensor.
    producer: str
    may_change: bool
    # For each reader that is not a sum: the interval outside which its result no longer changes.
    needed_by_readers: list[Interval] = field(default_factory=list)
    # For each sum that reads the tensor: the other operand, and the result.
    sums: list[tuple["QuantizedActivation", "QuantizedActivation"]] = field(default_factory=list)

    @property
    def least(self) -> float:
        return -self.zero_point * self.scale

    @property
    def greatest(self) -> float:
        return (self.quant_max - self.zero_point) * self.scale

    def merged_into(self, original: "QuantizedActivation | None") -> "QuantizedActivation":
        """If this copy has the grid of `original`, add its `stores` there and return that. Else return it."""
        if original is None or original.grid != self.grid:
            return self
        original.stores += self.stores
        return original

    @property
    def grid(self) -> tuple[float, int, int]:
        return self.scale, self.zero_point, self.quant_max


def trim_unused_ranges(activations: Sequence[QuantizedActivation]) -> list[str]:
    """Narrow each range that may be changed, and return the names of the nodes whose outputs got a new one.

    `activations` are in the model's order. They are trimmed from the last to the first, since what a sum
    needs of its operands depends on what is needed of the sum.
    """
    changed = []
    used_ranges: dict[QuantizedActivation, Interval] = {}
    for activation in reversed(activations):
        least, greatest = used_ranges[activation] = _used_range(activation, used_ranges)
        old_width = activation.greatest - activation.least
        if activation.may_change and 0 < greatest - least < MOST_WIDTH_KEPT * old_width:
            activation.scale = float(np.float32((greatest - least) / activation.quant_max))
            activation.zero_point = round(-least / activation.scale)
            for store in activation.stores:
                store(activation.scale, activation.zero_point)
            changed.append(activation.producer)
    return changed[::-1]


def _used_range(
    activation: QuantizedActivation, later_ranges: Mapping[QuantizedActivation, Interval]
) -> Interval:
    """Return the part of an activation's range that some reader needs. It holds 0, as every range must.

    `later_ranges` has the same for the activations that come after this one.
    """
    needed = [(0.0, 0.0), *activation.needed_by_readers]
    for other, total in activation.sums:
        least_total, greatest_total = later_ranges[total]
        # Beyond these ends the sum is outside its own used range, whatever the other operand is.
        needed.append((least_total - other.greatest, greatest_total - other.least))
    lower_ends, upper_ends = zip(*needed, strict=True)
    return max(activation.least, min(lower_ends)), min(activation.greatest, max(upper_ends))


def _is_copied_to(
    nodes: Iterable[Any], activation: QuantizedActivation, activations: Mapping[Any, QuantizedActivation]
) -> bool:
    """Tell whether these nodes, which follow one reader of an activation, only quantize a copy of it.

    Such a reader needs no more of the range than the copy's own readers do.
    """
    return [activations.get(node) for node in nodes] == [activation]


def trim_unused_ranges_in_torch(
    float_module: GraphModule,
    converted: GraphModule,
    names: Collection[str] | None,
    calibration: Sequence[Any],
) -> list[str]:
    activations: dict[Node, QuantizedActivation] = {}
    for node in converted.graph.nodes:
        if quantizing_op_name(node) == "quantize_per_tensor" and node.args[3] == 0:
            source, scale, zero_point, _, quant_max, _ = node.args
            can_rescale = aten_name(source) in TORCH_RESCALING_OPS and len(source.users) == 1
            activation = QuantizedActivation(
                scale=scale,
                zero_point=zero_point,
                quant_max=quant_max,
                stores=[partial(_store_in_torch, node)],
                producer=source.name,
                may_change=can_rescale and (names is None or source.name in names),
            )
            activations[node] = activation.merged_into(_moved_in_torch(source, activations))
    for quantize_node, activation in activations.items():
        for dequantize_node in quantize_node.users:
            if quantizing_op_name(dequantize_node) != "dequantize_per_tensor":
                activation.needed_by_readers.append(EVERY_VALUE)
            for reader in dequantize_node.users:
                if other_and_total := _torch_sum_with(dequantize_node, reader, activations):
                    activation.sums.append(other_and_total)
                elif not _is_copied_to(reader.users, activation, activations):
                    activation.needed_by_readers.append(_values_that_pass(reader))
    changed = trim_unused_ranges(list(dict.fromkeys(activations.values())))
    converted.recompile()
    return changed


def _moved_in_torch(
    node: Node, activations: Mapping[Node, QuantizedActivation]
) -> QuantizedActivation | None:
    """Return the activation that a node reads, if the node only moves its values."""
    if aten_name(node) not in TORCH_MOVING_OPS or quantizing_op_name(node.args[0]) != "dequantize_per_tensor":
        return None
    return activations.get(node.args[0].args[0])


def _torch_sum_with(
    operand: Node, reader: Node, activations: Mapping[Node, QuantizedActivation]
) -> tuple[QuantizedActivation, QuantizedActivation] | None:
    """Return the other operand and the result, if a reader is a plain sum of which all are quantized."""
    if aten_name(reader) not in ("add", "add_") or reader.kwargs or len(reader.users) != 1:
        return None
    others = [argument for argument in reader.args if argument is not operand]
    if len(others) != 1 or not isinstance(others[0], Node):
        return None
    if quantizing_op_name(others[0]) != "dequantize_per_tensor":
        return None
    other, total = activations.get(others[0].args[0]), activations.get(next(iter(reader.users)))
    return (other, total) if other and total and other is not activations[operand.args[0]] else None


def _values_that_pass(reader: Node) -> Interval:
    """Return the interval outside which a node's result no longer changes. Most ops have no such bound."""
    match aten_name(reader).removesuffix("_"), reader.args[1:]:
        case "relu", ():
            return 0.0, math.inf
        case "gelu", ():
            return NEEDED_BY_GELU
        case "relu6", ():
            return 0.0, 6.0
        case "hardtanh", (int() | float() as least, int() | float() as greatest):
            return least, greatest
    return EVERY_VALUE


def _store_in_torch(quantize_node: Node, scale: float, zero_point: int) -> None:
    for node in (quantize_node, *quantize_node.users):
        node.update_arg(1, scale)
        node.update_arg(2, zero_point)


def trim_unused_ranges_in_onnx(
    float_model: ir.Model, quantized: ir.Model, names: Collection[str] | None, calibration: Sequence[Any]
) -> list[str]:
    """Trim what sums and GELUs read. This format's quantizer has already folded each ReLU into a range."""
    quantized.graph.sort()
    activations: dict[ir.Node, QuantizedActivation] = {}
    for node in quantized.graph:
        if activation := _onnx_activation(node, names):
            activations[node] = activation.merged_into(_moved_in_onnx(node.inputs[0].producer(), activations))
    for quantize_node, activation in activations.items():
        for dequantize_node in _onnx_readers(quantize_node):
            if dequantize_node is None or dequantize_node.op_type != "DequantizeLinear":
                activation.needed_by_readers.append(EVERY_VALUE)
                continue
            for reader in _onnx_readers(dequantize_node):
                if reader and (other_and_total := _onnx_sum_with(dequantize_node, reader, activations)):
                    activation.sums.append(other_and_total)
                elif reader and reader.op_type == "Gelu":
                    activation.needed_by_readers.append(NEEDED_BY_GELU)
                elif not (reader and _is_copied_to(_onnx_readers(reader), activation, activations)):
                    activation.needed_by_readers.append(EVERY_VALUE)
    changed = trim_unused_ranges(list(dict.fromkeys(activations.values())))
    RemoveUnusedNodesPass()(quantized)
    return changed


def _moved_in_onnx(
    node: ir.Node | None, activations: Mapping[Any, QuantizedActivation]
) -> QuantizedActivation | None:
    """Return the activation that a node reads, if the node only moves its values."""
    source = node.inputs[0].producer() if node and node.op_type in ONNX_MOVING_OPS else None
    if source is None or source.op_type != "DequantizeLinear":
        return None
    return activations.get(source.inputs[0].producer())


def _onnx_activation(node: ir.Node, names: Collection[str] | None) -> QuantizedActivation | None:
    """Describe what a node quantizes, if it is a QuantizeLinear to unsigned integers with one scale."""
    if node.op_type != "QuantizeLinear":
        return None
    scale, zero_point = stored_input(node, 1), stored_input(node, 2)
    if scale is None or zero_point is None or scale.size != 1 or zero_point.dtype.kind != "u":
        return None
    source = node.inputs[0].producer()
    can_rescale = (
        source is not None and source.op_type in ONNX_RESCALING_OPS and _onnx_readers(source) == [node]
    )
    return QuantizedActivation(
        scale=scale.item(),
        zero_point=zero_point.item(),
        quant_max=np.iinfo(zero_point.dtype).max,
        stores=[partial(_store_in_onnx, node, scale.dtype, zero_point.dtype)],
        producer=model_node_of(source) if source else "",
        may_change=can_rescale and (names is None or source.name in names),
    )


def _onnx_readers(node: ir.Node) -> list[ir.Node | None]:
    """Return the nodes that read a node's output, and None if it is an output of the model."""
    output = node.outputs[0]
    return [*output.consumers(), *([None] if output.is_graph_output() else [])]


def _onnx_sum_with(
    operand: ir.Node, reader: ir.Node, activations: Mapping[Any, QuantizedActivation]
) -> tuple[QuantizedActivation, QuantizedActivation] | None:
    """Return the other operand and the result, if a reader is a sum of which all are quantized."""
    if reader.op_type != "Add" or len(_onnx_readers(reader)) != 1:
        return None
    others = [value.producer() for value in reader.inputs if value.producer() is not operand]
    if len(others) != 1 or others[0] is None or others[0].op_type != "DequantizeLinear":
        return None
    other, total = activations.get(others[0].inputs[0].producer()), activations.get(_onnx_readers(reader)[0])
    is_another = other is not activations[operand.inputs[0].producer()]
    return (other, total) if other and total and is_another else None


def _store_in_onnx(
    quantize_node: ir.Node, scale_dtype: np.dtype, integer_dtype: np.dtype, scale: float, zero_point: int
) -> None:
    # Other tensors may share the old parameters, so these nodes get new ones.
    writer = NodeWriter(quantize_node)
    for position, parameter in ((1, np.array(scale, scale_dtype)), (2, np.array(zero_point, integer_dtype))):
        value = writer.constant(parameter)
        for node in (quantize_node, *quantize_node.outputs[0].consumers()):
            node.replace_input_with(position, value)
