"""Shows a quantized model to the rewrites that change its stored integers, and makes their changes to it."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass
from torch.fx import GraphModule, Node

from suite.rewrites.onnx_edits import NodeWriter, attribute_of, stored_input
from suite.rewrites.onnx_op_graph import OnnxOpGraph
from suite.rewrites.op_graph import Op, OpGraph, OpKind, StoredOperand
from suite.rewrites.torch_edits import constant_node, stored_tensor
from suite.rewrites.torch_op_graph import TorchOpGraph

# The share of int32's range that a bias may use. float32 rounds the very top of that range up to 2**31.
BIAS_HEADROOM = 0.999


@dataclass(frozen=True)
class QuantizationGrid:
    """The values that a quantized tensor can hold. The scale and the zero point broadcast against it."""

    scale: np.ndarray
    zero_point: np.ndarray
    # The least and the greatest integer.
    lowest: int
    highest: int

    def integers_for(self, values: np.ndarray) -> np.ndarray:
        """Quantize some values. One beyond the end of the range is clipped."""
        highest = self.highest
        if highest == np.iinfo(np.int32).max:
            highest = int(highest * BIAS_HEADROOM)
        steps = np.round(values.astype(np.float64) / self.scale)
        return np.clip(steps + self.zero_point, self.lowest, highest)


class QuantizedOpGraph(OpGraph):
    """A quantized model. An operand's values are dequantized when it is read, and quantized when stored."""

    @abstractmethod
    def grid_of(self, operand: StoredOperand) -> QuantizationGrid | None:
        """Return an operand's grid, or None unless it has one scale in all or one for each channel."""

    @abstractmethod
    def is_shared(self, operand: StoredOperand) -> bool:
        """Tell whether another node reads a quantized operand too, so that storing it would add a copy."""


# Takes the float model, the quantized one, the float layers that it may change, and the calibration calls.
# Returns the names of the layers that it changed.
LayerRewrite = Callable[[OpGraph, QuantizedOpGraph, Sequence[Op], Sequence[Any]], list[str]]


def rewrite_layers_in_torch(
    rewrite: LayerRewrite,
    float_module: GraphModule,
    converted: GraphModule,
    names: Collection[str] | None,
    calibration: Sequence[Any],
) -> list[str]:
    """Apply a rewrite to the named layers of a converted module, and remove the operands that it replaced."""
    floats = TorchOpGraph(float_module)
    changed = rewrite(floats, QuantizedTorchOpGraph(converted), _named_layers(floats, names), calibration)
    converted.graph.eliminate_dead_code()
    converted.recompile()
    return changed


def rewrite_layers_in_onnx(
    rewrite: LayerRewrite,
    float_model: ir.Model,
    quantized: ir.Model,
    names: Collection[str] | None,
    calibration: Sequence[Any],
) -> list[str]:
    """Apply a rewrite to the named layers of a QDQ model, and remove the operands that it replaced."""
    floats = OnnxOpGraph(float_model)
    changed = rewrite(floats, QuantizedOnnxOpGraph(quantized), _named_layers(floats, names), calibration)
    RemoveUnusedNodesPass()(quantized)
    return changed


def _named_layers(graph: OpGraph, names: Collection[str] | None) -> list[Op]:
    return [op for op in graph.ops if op.kind is OpKind.LAYER and (names is None or op.node.name in names)]


def twins_in(quantized: OpGraph) -> dict[str, Op]:
    """Return a quantized model's ops by the names of their nodes.

    A layer's *twin* is the op that has its name. A layer that the quantizer has replaced has none.
    """
    return {op.node.name: op for op in quantized.ops if op.kind is not OpKind.OUTPUT}


def store_if_nearer(
    floats: OpGraph,
    quantized: OpGraph,
    new_values: Mapping[StoredOperand, np.ndarray],
    calibration: Sequence[Any],
) -> bool:
    """Give operands new values if that brings the outputs nearer to the float model's. Tell if it does."""
    reference = floats.run(calibration)
    error_before = _relative_error(quantized.run(calibration), reference)
    old_values = {operand: operand.values for operand in new_values}
    for operand, values in new_values.items():
        quantized.store(operand, values)
    if _relative_error(quantized.run(calibration), reference) < error_before:
        return True
    for operand, values in old_values.items():
        quantized.store(operand, values)
    return False


def _relative_error(outputs: Sequence[np.ndarray], reference: Sequence[np.ndarray]) -> float:
    """Add up each output's squared error as a share of its energy, so that a small output counts as well."""
    total = 0.0
    for output, right in zip(outputs, reference, strict=True):
        is_finite = np.isfinite(right)
        if output.shape != right.shape:
            # The model has selected another number of rows, so the whole output counts as lost.
            total += 1.0
        elif energy := np.square(right[is_finite], dtype=np.float64).sum():
            total += np.square(output[is_finite] - right[is_finite], dtype=np.float64).sum() / energy
    return total


class QuantizedTorchOpGraph(TorchOpGraph, QuantizedOpGraph):
    """A converted module, in which a weight is a node that dequantizes a stored tensor."""

    def read(self, node: Node) -> np.ndarray | None:
        if "dequantize" not in str(node.target) or stored_tensor(node.args[0] if node.args else None) is None:
            return super().read(node)
        arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), stored_tensor)
        return node.target(*arguments, **keywords).numpy()

    def grid_of(self, operand: StoredOperand) -> QuantizationGrid | None:
        dequantize = operand.node.args[operand.position]
        if "dequantize_per_" not in str(dequantize.target):
            return None
        _, scale, zero_point, *axis, lowest, highest, _ = torch.fx.map_arg(dequantize.args, stored_tensor)
        shape = [1] * operand.values.ndim
        if axis:
            shape[axis[0]] = -1
        scale, zero_point = (np.asarray(parameter).reshape(shape) for parameter in (scale, zero_point))
        return QuantizationGrid(scale, zero_point, lowest, highest)

    def is_shared(self, operand: StoredOperand) -> bool:
        dequantize = operand.node.args[operand.position]
        return len(dequantize.users) > 1 or len(dequantize.args[0].users) > 1

    def store(self, operand: StoredOperand, values: np.ndarray) -> None:
        dequantize = operand.node.args[operand.position]
        if dequantize.op == "get_attr":
            return super().store(operand, values)
        grid = self.grid_of(operand)
        assert grid
        integers = torch.tensor(grid.integers_for(values)).to(dequantize.args[-1]).contiguous()
        # Another layer may share the operand, so this one gets a node of its own.
        with self.module.graph.inserting_before(operand.node):
            own_node = self.module.graph.node_copy(dequantize)
        own_node.update_arg(0, constant_node(own_node, integers))
        operand.node.update_arg(operand.position, own_node)


class QuantizedOnnxOpGraph(OnnxOpGraph, QuantizedOpGraph):
    """A QDQ model, in which a weight is the output of a DequantizeLinear of an initializer."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        # Each operand is stored with the scale that the quantizer gave it, so that a change can be undone.
        self._quantizers_nodes: dict[StoredOperand, ir.Node | None] = {}

    def read(self, value: ir.Value | None) -> np.ndarray | None:
        node = value and value.producer()
        if not (node and node.op_type == "DequantizeLinear") or stored_input(node, 0) is None:
            return super().read(value)
        scale, zero_point = _scale_and_zero_point(node)
        return (_integers_of(node).astype(np.float32) - zero_point) * scale

    def grid_of(self, operand: StoredOperand) -> QuantizationGrid | None:
        dequantize = operand.node.inputs[operand.position].producer()
        if not (dequantize and dequantize.op_type == "DequantizeLinear"):
            return None
        limits = np.iinfo(_integers_of(dequantize).dtype)
        # The quantizer keeps a signed weight's range symmetric.
        return QuantizationGrid(*_scale_and_zero_point(dequantize), max(limits.min, -limits.max), limits.max)

    def is_shared(self, operand: StoredOperand) -> bool:
        dequantized = operand.node.inputs[operand.position]
        return len(dequantized.uses()) > 1 or len(dequantized.producer().inputs[0].uses()) > 1

    def store(self, operand: StoredOperand, values: np.ndarray) -> None:
        producer = operand.node.inputs[operand.position].producer()
        dequantize = self._quantizers_nodes.setdefault(operand, producer)
        if not (dequantize and dequantize.op_type == "DequantizeLinear"):
            return super().store(operand, values)
        limits = np.iinfo(_integers_of(dequantize).dtype)
        parameters = dequantize.inputs[1:]
        scale, zero_point = _scale_and_zero_point(dequantize)
        steps = np.round(values / scale) + zero_point
        # The bias after a MatMul is quantized like an activation, with a range that has no room to spare.
        if limits.bits < 32 and scale.size == 1 and (steps.min() < limits.min or steps.max() > limits.max):
            lowest, highest = values.min(initial=0), values.max(initial=0)
            scale = np.array((highest - lowest) / (limits.max - limits.min), np.float32)
            zero_point = np.round(limits.min - lowest / scale)
            parameters = (scale, np.array(zero_point, limits.dtype))
        integers = QuantizationGrid(scale, zero_point, limits.min, limits.max).integers_for(values)
        # Another layer may share the operand, so this one gets a node of its own.
        own_value = NodeWriter(operand.node).add(
            "DequantizeLinear", integers.astype(limits.dtype), *parameters, **dequantize.attributes
        )
        own_value.producer().domain = dequantize.domain
        operand.node.replace_input_with(operand.position, own_value)


def _integers_of(dequantize: ir.Node) -> np.ndarray:
    integers = stored_input(dequantize, 0)
    assert integers is not None
    return integers


def _scale_and_zero_point(dequantize: ir.Node) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters of a DequantizeLinear, shaped so that they broadcast against its input."""
    scale, zero_point = stored_input(dequantize, 1), stored_input(dequantize, 2)
    assert scale is not None
    shape = [1] * _integers_of(dequantize).ndim
    if scale.size > 1:
        shape[attribute_of(dequantize, "axis", 1)] = -1
    zero_point = np.zeros_like(scale) if zero_point is None else zero_point.astype(np.float32)
    return scale.reshape(shape), zero_point.reshape(shape)
