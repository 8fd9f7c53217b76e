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
from suite.sources.onnx_subject import OnnxSubject, save
from suite.sources.subject import Subject, buffers_restored, copies

# A scale that suits its tensor keeps more than this, even in 8 bits with a few outliers.
_HARMFUL_DB = 18.0
# An attention mask adds a number at least this far below zero, and is meant to be clipped.
_MASK = -1e4
_RELU6_END = 6.0
# Each call keeps every activation at once, and a few calls show a share well enough.
_CALLS, _TENSORS_SHOWN = 8, 3
_ONNX_ACTIVATIONS = ("Relu", "Clip")


@dataclass
class ScaleLoss:
    """What one quantizer does to the values that reach it, summed over the calls."""

    tensor: str
    edge: EdgeScale
    lowest: int
    highest: int
    # Whether a range from 0 may be doing the work of a ReLU that the quantizer removed.
    may_be_activation: bool = False
    values: int = 0
    clipped: int = 0
    zeroed: int = 0
    signal: float = 0.0
    clipping_error: float = 0.0
    rounding_error: float = 0.0

    @property
    def range(self) -> tuple[float, float]:
        """The least and the greatest float that the scale holds."""
        low, high = ((end - self.edge.zero_point) * self.edge.scale for end in (self.lowest, self.highest))
        return low, high

    @property
    def sqnr(self) -> float:
        return decibels(self.signal**0.5, (self.clipping_error + self.rounding_error) ** 0.5)

    def add(self, tensor: torch.Tensor) -> None:
        """Count one call's values."""
        (low, high), step = self.range, self.edge.scale
        values = tensor.double().flatten()
        values = values[values.isfinite() & (values > _MASK)]
        if self.may_be_activation and low == 0:
            values = values.clamp(0, high if abs(high - _RELU6_END) < step else None)
        rounded = (values.clamp(low, high) / step).round() * step
        is_clipped = (values < low - step / 2) | (values > high + step / 2)
        errors = (values - rounded).square()
        self.values += values.numel()
        self.clipped += int(is_clipped.sum())
        self.zeroed += int(((rounded == 0) & (values != 0)).sum())
        self.signal += float(values.square().sum())
        self.clipping_error += float(errors[is_clipped].sum())
        self.rounding_error += float(errors[~is_clipped].sum())

    def __str__(self) -> str:
        start = f"the scale of {self.tensor}, {self.edge.scale:.6g},"
        if self.clipping_error >= self.rounding_error:
            low, high = self.range
            share = self.clipped / self.values
            return f"{start} holds only {low:.4g} to {high:.4g}, and clips {share:.1%} of its values"
        return f"{start} is too coarse, and rounds {self.zeroed / self.values:.1%} of its values to 0"


def lost_signal_cause(subject: Subject) -> str:
    """Name the scales that lose most of a model's signal. The text is empty if no scale stands out."""
    losses = harmful_scales(subject)
    more = f"; and {len(losses) - _TENSORS_SHOWN} more such scales" if len(losses) > _TENSORS_SHOWN else ""
    return "; ".join(map(str, losses[:_TENSORS_SHOWN])) + more


def harmful_scales(subject: Subject) -> list[ScaleLoss]:
    """Measure each per-tensor quantizer in the model's own run, and return the harmful ones, worst first.

    The subject must have been exported.
    """
    calls = subject.calls[:_CALLS]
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
    model = subject.model.clone()
    lost_an_activation = _may_have_lost_an_activation(subject)
    losses: dict[ir.Value, ScaleLoss] = {}
    for node in model.graph:
        if node.op_type == "QuantizeLinear" and (edge := edge_scales.onnx_scale_at(node, 1)):
            dtype = _integer_dtype(node)
            if dtype.is_integer():
                loss = ScaleLoss(_onnx_name(node), edge, dtype.min, dtype.max, lost_an_activation)
                # A copy, since the value may be an input, or have several quantizers.
                copy = ir.node("Identity", node.inputs[:1], name=f"{node.name} input")
                copy.outputs[0].name = f"{node.outputs[0].name} before"
                model.graph.insert_before(node, copy)
                losses[copy.outputs[0]] = loss
    if not losses:
        return []
    model.graph.outputs[:] = list(losses)
    run = onnx_on_cpu(save(model))
    for inputs in calls:
        for loss, tensor in zip(losses.values(), run(inputs), strict=True):
            loss.add(tensor)
    return list(losses.values())


def _integer_dtype(quantizer: ir.Node) -> ir.DataType:
    zero_point = quantizer.inputs[2] if len(quantizer.inputs) > 2 else None
    if zero_point is not None:
        return ir.convenience.get_const_tensor(zero_point).dtype
    return ir.DataType(quantizer.attributes.get_int("output_dtype", 0) or ir.DataType.UINT8)


def _onnx_name(quantizer: ir.Node) -> str:
    """Name the model's output, if that is what the node quantizes, and else the node's input."""
    integers = quantizer.outputs[0]
    floats = [reader.outputs[0] for reader in integers.consumers() if reader.op_type == "DequantizeLinear"]
    return next((value for value in (integers, *floats) if value.is_graph_output()), quantizer.inputs[0]).name


def _may_have_lost_an_activation(subject: OnnxSubject) -> bool:
    """A quantizer may remove a Relu or a Clip, and leave its work to the range before it."""
    if not isinstance(subject.float_model, OnnxSubject):
        return True
    before, after = (
        sum(node.op_type in _ONNX_ACTIVATIONS for node in model.graph)
        for model in (subject.float_model.model, subject.model)
    )
    return after < before


class _Measuring(torch.fx.Interpreter):
    """Runs a converted model, and measures what reaches each of its quantizers."""

    def __init__(self, module: torch.fx.GraphModule, subject: Subject) -> None:
        super().__init__(module)
        self.losses: dict[torch.fx.Node, ScaleLoss] = {}
        inputs = dict(zip(module.graph.find_nodes(op="placeholder"), subject.input_names, strict=True))
        for node in module.graph.nodes:
            if edge := edge_scales.torch_scale_of(node, "quantize_per_tensor"):
                source = node.args[0]
                layer = subject.places.get(source.name, ("", ""))[0]
                name = inputs.get(source) or (f"{source.name} (in {layer})" if layer else source.name)
                self.losses[node] = ScaleLoss(name, edge, *node.args[3:5])

    def run_node(self, node: torch.fx.Node) -> Any:
        if node in self.losses:
            self.losses[node].add(self.env[node.args[0]])
        return super().run_node(node)


def _in_torch(subject: Subject, calls: Sequence[Tensors]) -> list[ScaleLoss]:
    if not subject.program:
        return []
    module = subject.program.module(check_guards=False)
    measuring = _Measuring(module, subject)
    with torch.no_grad(), buffers_restored(module, subject.mutated_buffers):
        for inputs in calls:
            measuring.run(*copies(inputs), enable_io_processing=False)
    return list(measuring.losses.values())
