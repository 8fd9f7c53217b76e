"""The rewrites that change a quantized model's biases. They leave the float model as it is."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass
from torch.fx import GraphModule, Node

from suite.rewrites.onnx_edits import NodeWriter, attribute_of, stored_input
from suite.rewrites.onnx_op_graph import OnnxOpGraph
from suite.rewrites.op_graph import Op, OpGraph, OpKind, StoredOperand, by_channel, folded_weight
from suite.rewrites.torch_edits import constant_node, stored_tensor
from suite.rewrites.torch_op_graph import TorchOpGraph

# The share of int32's range that a bias may use. float32 rounds the very top of that range up to 2**31.
BIAS_HEADROOM = 0.999


def widen_bias_range_in_torch(
    float_module: GraphModule,
    prepared: GraphModule,
    names: Collection[str] | None,
    calibration: Sequence[Any],
) -> list[str]:
    """Widen the observed range of each bias that would overflow int32. Return the nodes that read those.

    The quantizer maps the largest bias to 2**31, which wraps round to -2**31 and so changes its sign.
    """
    changed = []
    for node in prepared.graph.find_nodes(op="call_module"):
        observer = prepared.get_submodule(node.target)
        readers = [user.name for user in node.users if names is None or user.name in names]
        is_int32 = getattr(observer, "quant_max", None) == torch.iinfo(torch.int32).max
        # A bias whose scale is derived from its layer's has no range of its own.
        if not (readers and is_int32 and hasattr(observer, "max_val")):
            continue
        scale, _ = observer.calculate_qparams()
        if (observer.max_val / scale > BIAS_HEADROOM * observer.quant_max).any():
            observer.max_val.div_(BIAS_HEADROOM**2)
            changed += readers
    return changed


def correct_biases_in_torch(
    float_module: GraphModule,
    converted: GraphModule,
    names: Collection[str] | None,
    calibration: Sequence[Any],
) -> list[str]:
    changed = correct_biases(TorchOpGraph(float_module), QuantizedTorchOpGraph(converted), names, calibration)
    converted.graph.eliminate_dead_code()
    converted.recompile()
    return changed


def correct_biases_in_onnx(
    float_model: ir.Model, quantized: ir.Model, names: Collection[str] | None, calibration: Sequence[Any]
) -> list[str]:
    changed = correct_biases(OnnxOpGraph(float_model), QuantizedOnnxOpGraph(quantized), names, calibration)
    RemoveUnusedNodesPass()(quantized)
    return changed


def correct_biases(
    floats: OpGraph, quantized: OpGraph, names: Collection[str] | None, calibration: Sequence[Any]
) -> list[str]:
    """Take out of each named layer's bias the mean error that its rounded weights add. Return those layers.

    The corrections are kept only if they bring the quantized model's outputs nearer to the float model's, on
    the calibration samples. The method is that of Nagel et al. (2019), with the inputs' means measured.
    """
    twins = {op.node.name: op for op in quantized.ops if op.kind is not OpKind.OUTPUT}
    biases = {
        layer: bias
        for layer in floats.ops
        if layer.kind is OpKind.LAYER and (names is None or layer.node.name in names)
        if (bias := _quantized_bias(layer, twins))
    }
    if not biases:
        return []
    reference = floats.run(calibration)
    error_before = _relative_error(quantized.run(calibration), reference)
    uncorrected = {bias: bias.values for bias in biases.values()}
    for layer, means in _input_means(floats, biases, calibration).items():
        weight_errors = (folded_weight(twins[layer.node.name]) - folded_weight(layer)).sum(axis=-1)
        shifts = (weight_errors * means.reshape(layer.groups, 1, -1)).sum(axis=-1)
        bias = biases[layer]
        quantized.store(bias, bias.values - shifts.reshape(bias.values.shape))

    if _relative_error(quantized.run(calibration), reference) < error_before:
        return [layer.name for layer in biases]
    for bias, values in uncorrected.items():
        quantized.store(bias, values)
    return []


def _quantized_bias(layer: Op, twins: dict[str, Op]) -> StoredOperand | None:
    """Find a float layer's bias in the quantized model: in the layer itself, or in an addition after it."""
    twin = twins.get(layer.node.name)
    if not (twin and twin.kind is OpKind.LAYER):
        return None
    holders = [twin]
    if len(layer.users) == 1 and layer.users[0].carried and layer.users[0].channel_axis == layer.channel_axis:
        holders.append(twins.get(layer.users[0].node.name, twin))
    groups, outputs_of_group, _, _ = folded_weight(layer).shape
    biases = [holder.offsets[0] for holder in holders if holder.offsets]
    return next((bias for bias in biases if bias.values.size == groups * outputs_of_group), None)


def _input_means(graph: OpGraph, layers: Collection[Op], calibration: Sequence[Any]) -> dict[Op, np.ndarray]:
    """Return the mean of each channel that each layer reads, in calibration."""
    means: dict[Op, list[np.ndarray]] = {layer: [] for layer in layers}
    for outputs in graph.observe({layer.inputs[0] for layer in layers}, calibration):
        for layer in layers:
            means[layer].append(by_channel(outputs[layer.inputs[0]], layer.channel_axis).mean(axis=1))
    return {layer: np.mean(means_by_call, axis=0) for layer, means_by_call in means.items()}


def _relative_error(outputs: Sequence[np.ndarray], reference: Sequence[np.ndarray]) -> float:
    """Add up each output's squared error as a share of its energy, so that a small output counts as well."""
    total = 0.0
    for output, right in zip(outputs, reference, strict=True):
        is_finite = np.isfinite(right)
        if energy := np.square(right[is_finite], dtype=np.float64).sum():
            total += np.square(output[is_finite] - right[is_finite], dtype=np.float64).sum() / energy
    return total


def _rounded(values: np.ndarray, scale: Any, zero_point: Any, lowest: int, highest: int) -> np.ndarray:
    """Quantize a bias. A value beyond the end of its range is clipped."""
    if highest == np.iinfo(np.int32).max:
        highest = int(highest * BIAS_HEADROOM)
    return np.clip(np.round(values.astype(np.float64) / scale) + zero_point, lowest, highest)


class QuantizedTorchOpGraph(TorchOpGraph):
    """A converted module, in which a weight is a node that dequantizes a stored tensor."""

    def read(self, node: Node) -> np.ndarray | None:
        if "dequantize" not in str(node.target) or stored_tensor(node.args[0] if node.args else None) is None:
            return super().read(node)
        arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), stored_tensor)
        return node.target(*arguments, **keywords).numpy()

    def store(self, operand: StoredOperand, values: np.ndarray) -> None:
        dequantize = operand.node.args[operand.position]
        if dequantize.op == "get_attr":
            return super().store(operand, values)
        _, scale, zero_point, *_, lowest, highest, dtype = torch.fx.map_arg(dequantize.args, stored_tensor)
        steps = _rounded(values, np.asarray(scale), np.asarray(zero_point), lowest, highest)
        integers = torch.tensor(steps).to(dtype)
        # Another layer may share the bias, so this one gets a node of its own.
        with self.module.graph.inserting_before(operand.node):
            own_node = self.module.graph.node_copy(dequantize)
        own_node.update_arg(0, constant_node(own_node, integers))
        operand.node.update_arg(operand.position, own_node)


class QuantizedOnnxOpGraph(OnnxOpGraph):
    """A QDQ model, in which a weight is the output of a DequantizeLinear of an initializer."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        # Each bias is stored with the scale that the quantizer gave it, so that a change can be undone.
        self._quantizers_nodes: dict[StoredOperand, ir.Node | None] = {}

    def read(self, value: ir.Value | None) -> np.ndarray | None:
        node = value and value.producer()
        if not (node and node.op_type == "DequantizeLinear") or stored_input(node, 0) is None:
            return super().read(value)
        scale, zero_point = _scale_and_zero_point(node)
        return (_integers_of(node).astype(np.float32) - zero_point) * scale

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
        integers = _rounded(values, scale, zero_point, limits.min, limits.max)
        # Another layer may share the bias, so this one gets a node of its own.
        own_bias = NodeWriter(operand.node).add(
            "DequantizeLinear", integers.astype(limits.dtype), *parameters, **dequantize.attributes
        )
        own_bias.producer().domain = dequantize.domain
        operand.node.replace_input_with(operand.position, own_bias)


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
