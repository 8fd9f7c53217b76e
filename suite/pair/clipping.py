"""Finds the tensors of a quantized model whose scales lose their values. Runs in the child."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from suite.flows import onnx_on_cpu
from suite.flows.base import EdgeScale, Tensors
from suite.judge.bounds import decibels
from suite.sources import edge_scales
from suite.sources.onnx_files import save
from suite.sources.onnx_nodes import optional_input
from suite.sources.onnx_subject import OnnxSubject
from suite.sources.subject import Subject
from suite.sources.tensors import buffers_restored, copies

# A scale that suits its tensor keeps more than this, even in 8 bits with a few outliers.
_HARMFUL_DB = 18.0
# An attention mask adds a number at least this far below zero, and is meant to be clipped.
_MASK_FILL = -1e4
_RELU6_END = 6.0
# Each call keeps every activation at once, and a few calls show a share well enough.
_MAX_CALLS = 8
_TENSORS_SHOWN = 3
_ONNX_ACTIVATIONS = ("Relu", "Clip")


@dataclass
class ScaleLoss:
    """What one quantizer does to the values that reach it, summed over the calls."""

    tensor: str
    edge: EdgeScale
    # The least and the greatest integer.
    lowest: int
    highest: int
    # Whether a range from 0 may be doing the work of a ReLU that the quantizer removed.
    may_be_activation: bool = False
    value_count: int = 0
    clipped_count: int = 0
    zeroed_count: int = 0
    # Sums of squares: of the values, of the errors of the clipped ones, and of the errors of the others.
    signal: float = 0.0
    clipping_error: float = 0.0
    rounding_error: float = 0.0

    @property
    def range(self) -> tuple[float, float]:
        """Return the least and the greatest float that the scale holds."""
        return edge_scales.float_range(self.edge, self.lowest, self.highest)

    @property
    def sqnr(self) -> float:
        return decibels(self.signal**0.5, (self.clipping_error + self.rounding_error) ** 0.5)

    def add(self, tensor: torch.Tensor) -> None:
        """Count one call's values."""
        low, high = self.range
        step = self.edge.scale
        values = tensor.double().flatten()
        values = values[values.isfinite() & (values > _MASK_FILL)]
        if self.may_be_activation and low == 0:
            # What the removed ReLU or ReLU6 would have cut off is no loss.
            is_relu6 = abs(high - _RELU6_END) < step
            values = values.clamp(0, high if is_relu6 else None)
        rounded = (values.clamp(low, high) / step).round() * step
        is_clipped = (values < low - step / 2) | (values > high + step / 2)
        errors = (values - rounded).square()
        self.value_count += values.numel()
        self.clipped_count += int(is_clipped.sum())
        self.zeroed_count += int(((rounded == 0) & (values != 0)).sum())
        self.signal += float(values.square().sum())
        self.clipping_error += float(errors[is_clipped].sum())
        self.rounding_error += float(errors[~is_clipped].sum())

    def __str__(self) -> str:
        start = f"the scale of {self.tensor}, {self.edge.scale:.6g},"
        if self.clipping_error >= self.rounding_error:
            low, high = self.range
            share = self.clipped_count / self.value_count
            return f"{start} holds only {low:.4g} to {high:.4g}, and clips {share:.1%} of its values"
        share = self.zeroed_count / self.value_count
        return f"{start} is too coarse, and rounds {share:.1%} of its values to 0"


def lost_signal_cause(subject: Subject) -> str:
    """Name the scales that lose most of a model's signal. The text is empty if no scale stands out."""
    losses = harmful_scales(subject)
    parts = [str(loss) for loss in losses[:_TENSORS_SHOWN]]
    if len(losses) > _TENSORS_SHOWN:
        parts.append(f"and {len(losses) - _TENSORS_SHOWN} more such scales")
    return "; ".join(parts)


def harmful_scales(subject: Subject) -> list[ScaleLoss]:
    """Measure each per-tensor quantizer in the model's own run, and return the harmful ones, worst first.

    The model must have been exported.
    """
    calls = subject.calls[:_MAX_CALLS]
    inside = _in_onnx(subject, calls) if isinstance(subject, OnnxSubject) else _in_torch(subject, calls)
    losses = [*_at_inputs(subject, calls), *inside]
    return sorted((loss for loss in losses if loss.sqnr < _HARMFUL_DB), key=lambda loss: loss.sqnr)


def _at_inputs(subject: Subject, calls: Sequence[Tensors]) -> Iterator[ScaleLoss]:
    """Measure the integer inputs that were made from the user's floats."""
    for index, edge in subject.input_scales.items():
        limits = torch.iinfo(calls[0][index].dtype)
        loss = ScaleLoss(subject.input_names[index], edge, limits.min, limits.max)
        for inputs in calls:
            if inputs[index] in subject.unquantized_inputs:
                loss.add(subject.unquantized_inputs[inputs[index]])
        yield loss


def _in_onnx(subject: OnnxSubject, calls: Sequence[Tensors]) -> list[ScaleLoss]:
    """Measure the QuantizeLinear nodes, in a copy of the model that returns what reaches each of them."""
    model = subject.model.clone()
    may_be_activation = _may_have_lost_an_activation(subject)
    losses: dict[ir.Value, ScaleLoss] = {}
    for node in model.graph:
        edge = edge_scales.onnx_scale_at(node, 1) if node.op_type == "QuantizeLinear" else None
        if edge and (dtype := _quantized_dtype(node)).is_integer():
            losses[_copy_of_input(node)] = ScaleLoss(
                _name_for_message(node), edge, dtype.min, dtype.max, may_be_activation=may_be_activation
            )
    if not losses:
        return []
    model.graph.outputs[:] = list(losses)
    run = onnx_on_cpu(save(model))
    for inputs in calls:
        for loss, tensor in zip(losses.values(), run(inputs), strict=True):
            loss.add(tensor)
    return list(losses.values())


def _copy_of_input(quantizer: ir.Node) -> ir.Value:
    """Copy what a node quantizes. The value itself may be the graph's input, or have other quantizers."""
    identity = ir.node("Identity", quantizer.inputs[:1], name=f"{quantizer.name} input")
    identity.outputs[0].name = f"{quantizer.outputs[0].name} before"
    quantizer.graph.insert_before(quantizer, identity)
    return identity.outputs[0]


def _quantized_dtype(quantizer: ir.Node) -> ir.DataType:
    """Return what a QuantizeLinear gives: its zero point's dtype, or its `output_dtype`, or else uint8."""
    zero_point = optional_input(quantizer, 2)
    if zero_point is not None:
        return ir.convenience.get_const_tensor(zero_point).dtype
    return ir.DataType(quantizer.attributes.get_int("output_dtype", 0) or ir.DataType.UINT8)


def _name_for_message(quantizer: ir.Node) -> str:
    """Name the model's output, if that is what the node quantizes, and else the node's input."""
    integers = quantizer.outputs[0]
    floats = [reader.outputs[0] for reader in integers.consumers() if reader.op_type == "DequantizeLinear"]
    for value in (integers, *floats):
        if value.is_graph_output():
            return value.name
    return quantizer.inputs[0].name


def _may_have_lost_an_activation(subject: OnnxSubject) -> bool:
    """Say whether a quantizer may have removed a Relu or a Clip, and left its work to the range before it."""
    if not isinstance(subject.float_model, OnnxSubject):
        return True
    return _activation_count(subject.model) < _activation_count(subject.float_model.model)


def _activation_count(model: ir.Model) -> int:
    return sum(node.op_type in _ONNX_ACTIVATIONS for node in model.graph)


class _QuantizerMeter(torch.fx.Interpreter):
    """Runs a converted model, and measures what reaches each of its quantizers."""

    def __init__(self, module: torch.fx.GraphModule, subject: Subject) -> None:
        super().__init__(module)
        self.losses: dict[torch.fx.Node, ScaleLoss] = {}
        input_names = dict(zip(module.graph.find_nodes(op="placeholder"), subject.input_names, strict=True))
        for node in module.graph.nodes:
            if edge := edge_scales.torch_scale_of(node, "quantize_per_tensor"):
                operand, _scale, _zero_point, lowest, highest = node.args[:5]
                name = input_names.get(operand) or _name_with_module(operand, subject)
                self.losses[node] = ScaleLoss(name, edge, lowest, highest)

    def run_node(self, node: torch.fx.Node) -> Any:
        if node in self.losses:
            self.losses[node].add(self.env[node.args[0]])
        return super().run_node(node)


def _name_with_module(node: torch.fx.Node, subject: Subject) -> str:
    module, _ = subject.places.get(node.name, ("", ""))
    return f"{node.name} (in {module})" if module else node.name


def _in_torch(subject: Subject, calls: Sequence[Tensors]) -> list[ScaleLoss]:
    """Measure the `quantize_per_tensor` nodes of a converted PyTorch model."""
    if not subject.program:
        return []
    module = subject.program.module(check_guards=False)
    meter = _QuantizerMeter(module, subject)
    with torch.no_grad(), buffers_restored(module, subject.mutated_buffers):
        for inputs in calls:
            meter.run(*copies(inputs), enable_io_processing=False)
    return list(meter.losses.values())
