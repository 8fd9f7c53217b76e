"""Rewrites an ONNX model so that the CPU computes it as a 16-bit float backend would. Runs in the child."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from suite.judge.rounding import OFFSET_ERROR, Bfloat16Errors, fused_curves
from suite.records.error_model import ErrorCurve, ErrorModel
from suite.sources.onnx_nodes import FLOAT, HALF, QUANTIZED_OPS, NewNodes, add_scalar_input, is_tensor_of

_RECURRENT_OPS = ("LSTM", "GRU", "RNN")
_PRODUCT_OPS = ("Conv", "ConvTranspose", "MatMul", "Gemm", *_RECURRENT_OPS)
_GELU_OPS = ("Gelu", "FastGelu", "BiasGelu")
# The float inputs of these ops, after the first, are scales. A backend does not round those to 16 bits.
_OPS_WITH_SCALES = (*QUANTIZED_OPS, "Resize")


@dataclass(frozen=True, kw_only=True)
class _HalfBackend:
    """The errors that a 16-bit backend makes in one graph."""

    errors: ErrorModel
    # Whether the graph has a convolution or a matrix product. Some errors come only after one.
    has_product: bool
    # The graph's input that says how much of a fused activation's error this run has.
    fused_weight: ir.Value


def round_every_value(graph: ir.Graph, errors: ErrorModel) -> None:
    """Round each float tensor before it is used, and give it the errors that `judge.rounding` describes.

    That goes for float16 tensors too, since the CPU provider computes those in float32.
    The graph gains a last input, which takes the number that `judge.rounding.fused_weight` returns.
    """
    backend = _HalfBackend(
        errors=errors,
        has_product=any(node.op_type in _PRODUCT_OPS for node in graph),
        fused_weight=add_scalar_input(graph),
    )
    _give_each_output_a_reader(graph)
    # These are chosen before any node is inserted, which would hide what a node's inputs come from.
    readers = [node for node in graph if not _applies_dynamic_scale(node)]
    for node in readers:
        for position, value in enumerate(node.inputs):
            is_scale = position > 0 and node.op_type.startswith(_OPS_WITH_SCALES)
            if value and is_tensor_of(value, FLOAT, HALF) and not is_scale:
                new = NewNodes()
                rounded = _as_backend_gives(new, value, node, backend)
                graph.insert_before(node, new.nodes)
                node.replace_input_with(position, rounded)


def _give_each_output_a_reader(graph: ir.Graph) -> None:
    """Pass each output through an Identity, so that it is rounded like any value that a node reads."""
    for position, output in enumerate(graph.outputs):
        identity = ir.node("Identity", [output])
        identity.outputs[0].type = output.type
        graph.append(identity)
        graph.outputs[position] = identity.outputs[0]


def _applies_dynamic_scale(node: ir.Node) -> bool:
    """Say whether a node multiplies by a dynamic scale, which a backend folds into the product before it."""

    def factors_of(product: ir.Node) -> list[ir.Node]:
        return list(product.predecessors()) if product.op_type == "Mul" else []

    factors = factors_of(node)
    factors_of_factors = [inner for factor in factors for inner in factors_of(factor)]
    return any(factor.op_type == "DynamicQuantizeLinear" for factor in (*factors, *factors_of_factors))


def _as_backend_gives(new: NewNodes, value: ir.Value, reader: ir.Node, backend: _HalfBackend) -> ir.Value:
    """Return `value`, in its own dtype, with the backend's rounding and its producer's errors."""
    is_half = value.dtype == HALF
    producer = value.producer()
    if is_half:
        # The CPU provider drops casts that are next to its own, so a product by 1 keeps ours apart from them.
        value = new.add("Mul", new.cast(value, FLOAT), 1.0)
    if isinstance(backend.errors, Bfloat16Errors):
        value = _in_bfloat16(new, value)
    else:
        gelu_curve = fused_curves(backend.errors).get("gelu") if backend.has_product else None
        if producer and gelu_curve and (error := _gelu_error(new, producer, reader, gelu_curve)):
            value = new.add("Add", value, new.add("Mul", error, backend.fused_weight))
        value = _in_float16(new, value, _name_in_error_model(producer), backend)
    if is_half:
        value = new.cast(new.add("Mul", value, 1.0), HALF)
    return value


def _name_in_error_model(producer: ir.Node | None) -> str:
    """Name a node's op as an `ErrorModel` does. A recurrent layer's result comes out of a tanh."""
    if producer is None:
        return ""
    return "tanh" if producer.op_type in _RECURRENT_OPS else producer.op_type.lower()


def _in_float16(new: NewNodes, value: ir.Value, op: str, backend: _HalfBackend) -> ir.Value:
    """Give a result of `op` the error of the backend's approximation, and round it to float16."""
    errors = backend.errors
    centre, largest_error = errors.tables.get(op, (0.0, 0.0))
    if backend.has_product and largest_error:
        # A coarse table is off by a share of the distance from the function's centre, up to a limit.
        table_error = new.add("Mul", new.add("Sub", value, centre), errors.table_share)
        limited_error = new.add("Max", new.add("Min", table_error, largest_error), -largest_error)
        value = new.add("Sub", value, limited_error)
    if op in errors.offset_inside:
        # The op is computed through a value near 1, and so has an error that does not shrink near 0.
        rms = new.add("Sqrt", new.add("ReduceMean", new.add("Mul", value, value), keepdims=0))
        offset = new.add("Mul", new.add("Min", rms, 1.0), OFFSET_ERROR)
        value = new.add("Add", value, new.add("Mul", new.add("Sign", value), offset))
    if not centre:
        return new.cast(new.cast(value, HALF), FLOAT)
    # Rounding with the centre added makes the result no more exact near 0 than near the centre.
    shifted = new.add("Add", value, centre)
    return new.add("Sub", new.cast(new.cast(shifted, HALF), FLOAT), centre)


def _in_bfloat16(new: NewNodes, value: ir.Value) -> ir.Value:
    """Round by Veltkamp's splitting, since `Cast` has bfloat16 only from opset 13 on."""
    spread = new.add("Mul", value, 2.0**16 + 1)
    rounded = new.add("Sub", spread, new.add("Sub", spread, value))
    # The splitting would turn a huge value, such as a mask's fill, into NaN.
    can_be_split = new.add("Less", new.add("Abs", value), 1e30)
    return new.add("Where", can_be_split, rounded, value)


def _gelu_error(new: NewNodes, producer: ir.Node, reader: ir.Node, curve: ErrorCurve) -> ir.Value | None:
    """Return the error that fusing gives a node's result, if it is a GELU or the `Erf` inside one."""
    is_inner_erf = producer.op_type == "Erf" and reader.op_type == "Add"
    if not (is_inner_erf or producer.op_type in _GELU_OPS):
        return None
    # A second input is a bias.
    argument = new.add("Sum", *(new.cast(term, FLOAT) for term in producer.inputs if term))
    if not is_inner_erf:
        return _interpolated(new, argument, curve, curve.errors)
    # GELU is x (1 + erf(x / sqrt 2)) / 2, so an error of e in it is one of 2 e / x in the erf.
    knots = np.linspace(-curve.reach, curve.reach, len(curve.errors))
    erf_errors = [2 * error / x if x else 0.0 for error, x in zip(curve.errors, knots, strict=True)]
    return _interpolated(new, new.add("Mul", argument, math.sqrt(2)), curve, erf_errors)


def _interpolated(new: NewNodes, x: ir.Value, curve: ErrorCurve, heights: Sequence[float]) -> ir.Value:
    """Return the broken line that has these heights at the curve's inputs, read at `x`."""
    is_within_reach = new.add("Less", new.add("Abs", x), curve.reach)
    x_or_end = new.add("Where", is_within_reach, x, curve.reach)
    position = new.add("Div", new.add("Add", x_or_end, curve.reach), curve.spacing)
    knot_below = new.add("Floor", position)
    index = new.cast(knot_below, ir.DataType.INT64)
    slopes = np.diff(heights, append=0.0).tolist()
    rise = new.add("Mul", new.add("Gather", slopes, index), new.add("Sub", position, knot_below))
    return new.add("Add", new.add("Gather", heights, index), rise)
