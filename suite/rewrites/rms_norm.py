"""Finds an RMS normalization, however it is written out, and computes it with one layer norm.

A row that is followed by its own negation has a mean of 0, so its variance is the mean of its squares. HTP
keeps the squares inside that op, where they are neither quantized nor rounded to fp16.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch.fx import GraphModule, Node

from suite.rewrites.onnx_edits import (
    NodeWriter,
    attribute_of,
    has_known_shapes,
    has_static_shape,
    model_node_of,
    reduced_axes,
    shape_of,
    stored_input,
)
from suite.rewrites.torch_edits import arguments_of, aten_name, example, has_tensors, respell, stored_tensor

_OPSET_OF_LAYER_NORM = 17
_EXPONENTS = {"square": 2.0, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1.0}


@dataclass(frozen=True)
class NormStep:
    """How a value of either format is computed. `op` is in lower case, and a stored scalar is a float."""

    op: str = ""
    operands: Sequence[Any] = ()


@dataclass(frozen=True)
class WrittenOutNorm:
    """`x / sqrt(mean(x * x) + eps)` along the last axis. `values` are its result and its inner values."""

    x: Any
    eps: float
    values: Sequence[Any]


def _as_power(step: NormStep) -> tuple[Any, float] | None:
    """Return the base and the exponent, if a step raises one value to a constant power."""
    match step.op, *step.operands:
        case op, base if op in _EXPONENTS:
            return base, _EXPONENTS[op]
        case "pow", base, float(exponent):
            return base, exponent
        case "mul", base, other if base is other:
            return base, 2.0
        case "mul", base, 1.0:
            return base, 1.0
        case "div", 1.0, base:
            return base, -1.0
    return None


def _norm_ending_at(result: Any, step_of: Callable[[Any], NormStep]) -> WrittenOutNorm | None:
    """Return the normalization that gives this value, if there is one."""
    match step_of(result):
        case NormStep("mul", [first, second]):
            readings = [(first, second, 1.0), (second, first, 1.0)]
        case NormStep("div", [first, second]):
            readings = [(first, second, -1.0)]
        case _:
            return None
    for x, factor, exponent in readings:
        values = [result, factor]
        while power := _as_power(step_of(values[-1])):
            values.append(power[0])
            exponent *= power[1]
        match step_of(values[-1]):
            case NormStep("add", [mean, float(eps)] | [float(eps), mean]) if exponent == -0.5 and eps >= 0:
                squares = step_of(mean).operands[0] if step_of(mean).op == "mean of rows" else None
                if _as_power(step_of(squares)) == (x, 2.0):
                    return WrittenOutNorm(x, eps, [*values, mean, squares])
    return None


def _rms_norm_by_layer_norm(x: torch.Tensor, weight: torch.Tensor | None, eps: float) -> torch.Tensor:
    width = x.shape[-1]
    normalized = F.layer_norm(torch.cat([x, -x], -1), [2 * width], eps=eps)[..., :width].contiguous()
    return normalized if weight is None else normalized * weight


def _torch_operand(operand: Any) -> Any:
    """Return a scalar as a float, and any other operand as it was before casts that change nothing."""
    if not isinstance(operand, Node):
        return float(operand) if isinstance(operand, int | float) else operand
    while (
        aten_name(operand) in ("to", "type_as") and example(operand).dtype == example(operand.args[0]).dtype
    ):
        operand = operand.args[0]
    stored = stored_tensor(operand)
    return float(stored) if stored is not None and not stored.ndim else operand


def _torch_step(node: Any) -> NormStep:
    if not (isinstance(node, Node) and aten_name(node) and has_tensors(node, any_sizes=True)):
        return NormStep()
    op, arguments = aten_name(node), arguments_of(node)
    if arguments.get("alpha", 1) != 1 or arguments.get("rounding_mode") or arguments.get("dtype"):
        return NormStep()
    if op == "mean" and arguments.get("keepdim") and arguments["dim"] in ([-1], [example(node).ndim - 1]):
        op = "mean of rows"
    return NormStep(op, [_torch_operand(operand) for operand in node.args])


def rms_norm_as_layer_norm_in_torch(
    module: GraphModule, nodes: Sequence[Node], calibration: Any
) -> list[str]:
    """Rewrite each normalization that has one of these nodes in it."""
    named = set(nodes)
    changed: list[str] = []
    for node in list(module.graph.nodes):
        arguments = arguments_of(node) if aten_name(node) == "rms_norm" else {}
        if len(arguments.get("normalized_shape", ())) == 1:
            eps = torch.finfo(example(node).dtype).eps if arguments["eps"] is None else arguments["eps"]
            norm: WrittenOutNorm | None = WrittenOutNorm(node.args[0], eps, [node])
        else:
            norm = _norm_ending_at(node, _torch_step)
        if not (norm and named.intersection(norm.values)):
            continue
        x = example(norm.x)
        if x.ndim and type(x.shape[-1]) is int and x.shape[-1] and x.dtype == example(node).dtype:
            changed += [value.name for value in reversed(norm.values)]
            respell(node, _rms_norm_by_layer_norm, norm.x, arguments.get("weight"), norm.eps)
    return changed


def _onnx_operand(node: ir.Node, position: int) -> Any:
    """Return a scalar as a float, and any other operand as it was before casts that change nothing."""
    value = node.inputs[position]
    if has_static_shape(value) and shape_of(value) in ([], [1]):
        stored = stored_input(node, position)
        if stored is not None:
            return float(stored.item())
    while (cast := value.producer()) and cast.op_type == "Cast" and cast.inputs[0].dtype == value.dtype:
        value = cast.inputs[0]
    return value


def _onnx_step(value: Any) -> NormStep:
    node = value.producer() if isinstance(value, ir.Value) else None
    if node is None or node.domain or not has_known_shapes(node):
        return NormStep()
    if node.op_type == "ReduceMean":
        is_of_rows = reduced_axes(node) == [len(shape_of(value)) - 1] and attribute_of(node, "keepdims", 1)
        return NormStep("mean of rows", node.inputs[:1]) if is_of_rows else NormStep()
    if node.op_type not in ("Add", "Mul", "Div", "Pow", "Sqrt", "Reciprocal"):
        return NormStep()
    return NormStep(node.op_type.lower(), [_onnx_operand(node, at) for at in range(len(node.inputs))])


def rms_norm_as_layer_norm_in_onnx(model: ir.Model, nodes: Sequence[ir.Node], calibration: Any) -> list[str]:
    """Rewrite each normalization that has one of these nodes in it."""
    if model.opset_imports.get("", 0) < _OPSET_OF_LAYER_NORM:
        return []
    named = set(nodes)
    changed: list[str] = []
    for node in list(model.graph):
        norm = _norm_ending_at(node.outputs[0], _onnx_step)
        parts = [value.producer() for value in reversed(norm.values)] if norm else []
        if not (norm and named.intersection(parts) and norm.x.dtype.is_floating_point()):
            continue
        changed += map(model_node_of, parts)
        writer, width = NodeWriter(node), shape_of(node.outputs[0])[-1]
        doubled = writer.add("Concat", norm.x, writer.add("Neg", norm.x), axis=-1)
        scale = np.ones(2 * width, norm.x.dtype.numpy())
        normalized = writer.add("LayerNormalization", doubled, scale, epsilon=norm.eps)
        writer.finish(writer.add("Slice", normalized, [0], [width], [-1]))
    return changed
