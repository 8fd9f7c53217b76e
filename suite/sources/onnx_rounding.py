"""Rewrites an ONNX model so that the CPU computes it as a 16-bit float backend would. Runs in the child."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from suite.flows.base import ErrorModel
from suite.flows.htp.error_model import ErrorCurve
from suite.judge.rounding import OFFSET_ERROR, Bfloat16Errors, fused_curves

QUANTIZED_OPS = ("QuantizeLinear", "DequantizeLinear", "QLinear", "DynamicQuantize", "MatMulNBits")
FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_RECURRENT = ("LSTM", "GRU", "RNN")
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", *_RECURRENT)
_GELUS = ("Gelu", "FastGelu", "BiasGelu")


class NewNodes:
    """Collects the nodes of an expression, for the caller to insert into a graph."""

    def __init__(self) -> None:
        self.nodes: list[ir.Node] = []

    def add(self, op: str, *inputs: ir.Value | float | Sequence[float], **attributes: Any) -> ir.Value:
        """Add one node, and return its output. Numbers become float32 constants."""
        values = [
            given
            if isinstance(given, ir.Value)
            else self.add("Constant", value=ir.tensor(np.array(given, np.float32)))
            for given in inputs
        ]
        self.nodes.append(ir.node(op, values, attributes))
        return self.nodes[-1].outputs[0]

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return self.add("Cast", value, to=int(dtype))


def is_tensor_of(value: ir.Value, *dtypes: ir.DataType) -> bool:
    """Whether a value is a tensor of one of these dtypes, and not a sequence of such tensors."""
    return isinstance(value.type, ir.TensorType) and value.dtype in dtypes


def scalar_input(graph: ir.Graph) -> ir.Value:
    """Give the graph one more input, after its others, which takes a float32 number."""
    name = f"lowercheck_input_{len(graph.inputs)}"
    graph.inputs.append(value := ir.Value(name=name, type=ir.TensorType(FLOAT), shape=ir.Shape([])))
    return value


def round_every_value(graph: ir.Graph, errors: ErrorModel) -> None:
    """Round each float tensor before it is used, and give it the errors that `judge.rounding` describes.

    That goes for float16 tensors too, since the CPU provider computes those in float32.
    The graph gains a last input, which takes the trial's `fused_weight`.
    """
    weight = scalar_input(graph)
    # So that the outputs are used, and rounded, too.
    for index, output in enumerate(graph.outputs):
        graph.append(last := ir.node("Identity", [output]))
        last.outputs[0].type = output.type
        graph.outputs[index] = last.outputs[0]
    has_product = any(node.op_type in _PRODUCTS for node in graph)
    rescaling = {node for node in graph if _rescales(node)}
    for node in list(graph):
        for index, value in enumerate(node.inputs):
            is_scale = node.op_type.startswith((*QUANTIZED_OPS, "Resize")) and index > 0
            if value and is_tensor_of(value, FLOAT, HALF) and not (is_scale or node in rescaling):
                new = NewNodes()
                rounded = _as_backend_gives(new, value, node, errors, weight, has_product=has_product)
                graph.insert_before(node, new.nodes)
                node.replace_input_with(index, rounded)


def _rescales(node: ir.Node) -> bool:
    """Whether it multiplies by a dynamic scale, which a backend folds into the product before it."""

    def makers(of: ir.Node) -> list[ir.Node]:
        return list(of.predecessors()) if of.op_type == "Mul" else []

    near = [*makers(node), *(earlier for maker in makers(node) for earlier in makers(maker))]
    return any(maker.op_type == "DynamicQuantizeLinear" for maker in near)


def _as_backend_gives(
    new: NewNodes,
    value: ir.Value,
    reader: ir.Node,
    errors: ErrorModel,
    weight: ir.Value,
    *,
    has_product: bool,
) -> ir.Value:
    is_half, producer = value.dtype == HALF, value.producer()
    if is_half:
        # The CPU provider drops casts that are next to its own, so a product by 1 keeps ours apart from them.
        value = new.add("Mul", new.cast(value, FLOAT), 1.0)
    if isinstance(errors, Bfloat16Errors):
        value = _in_bfloat16(new, value)
    else:
        curve = fused_curves(errors).get("gelu") if has_product else None
        if producer and curve and (error := _gelu_error(new, producer, reader, curve)):
            value = new.add("Add", value, new.add("Mul", error, weight))
        op = "" if not producer else "tanh" if producer.op_type in _RECURRENT else producer.op_type.lower()
        value = _in_float16(new, value, op, errors, has_product=has_product)
    return new.cast(new.add("Mul", value, 1.0), HALF) if is_half else value


def _in_float16(
    new: NewNodes, value: ir.Value, op: str, errors: ErrorModel, *, has_product: bool
) -> ir.Value:
    add = new.add
    centre, most = errors.tables.get(op, (0.0, 0.0))
    if has_product and most:
        error = add("Mul", add("Sub", value, centre), errors.table_share)
        value = add("Sub", value, add("Max", add("Min", error, most), -most))
    if op in errors.offset_inside:
        scale = add("Min", add("Sqrt", add("ReduceMean", add("Mul", value, value), keepdims=0)), 1.0)
        value = add("Add", value, add("Mul", add("Sign", value), add("Mul", scale, OFFSET_ERROR)))
    rounded = new.cast(new.cast(add("Add", value, centre) if centre else value, HALF), FLOAT)
    return add("Sub", rounded, centre) if centre else rounded


def _in_bfloat16(new: NewNodes, value: ir.Value) -> ir.Value:
    """Round by Veltkamp's splitting, since `Cast` has bfloat16 only from opset 13 on."""
    spread = new.add("Mul", value, 2.0**16 + 1)
    rounded = new.add("Sub", spread, new.add("Sub", spread, value))
    # The splitting would turn a huge value, such as a mask's fill, into NaN.
    return new.add("Where", new.add("Less", new.add("Abs", value), 1e30), rounded, value)


def _gelu_error(new: NewNodes, producer: ir.Node, reader: ir.Node, curve: ErrorCurve) -> ir.Value | None:
    """Return the error that fusing gives a node's result, if it is a GELU or the `Erf` inside one."""
    is_inner_erf = producer.op_type == "Erf" and reader.op_type == "Add"
    if not (is_inner_erf or producer.op_type in _GELUS):
        return None
    # A second input is a bias.
    given = new.add("Sum", *(new.cast(term, FLOAT) for term in producer.inputs if term))
    if not is_inner_erf:
        return _interpolated(new, given, curve, curve.errors)
    # GELU is x (1 + erf(x / sqrt 2)) / 2, so an error of e in it is one of 2 e / x in the erf.
    knots = np.linspace(-curve.reach, curve.reach, len(curve.errors))
    erf_errors = [2 * error / x if x else 0.0 for error, x in zip(curve.errors, knots, strict=True)]
    return _interpolated(new, new.add("Mul", given, math.sqrt(2)), curve, erf_errors)


def _interpolated(new: NewNodes, x: ir.Value, curve: ErrorCurve, heights: Sequence[float]) -> ir.Value:
    """Return the broken line that has these heights at the curve's inputs, read at `x`."""
    add = new.add
    within = add("Where", add("Less", add("Abs", x), curve.reach), x, curve.reach)
    position = add("Div", add("Add", within, curve.reach), curve.spacing)
    below = add("Floor", position)
    index, slopes = new.cast(below, ir.DataType.INT64), np.diff(heights, append=0.0).tolist()
    rise = add("Mul", add("Gather", slopes, index), add("Sub", position, below))
    return add("Add", add("Gather", heights, index), rise)
