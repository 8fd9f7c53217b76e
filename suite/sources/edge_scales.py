"""Finds the scales of a model's integer inputs and outputs, and converts by them. Runs in the child.

An "edge" is an input or an output of a model.
"""

from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir
import torch

from suite.flows.base import EdgeScale

QUANTIZED_DTYPES = (torch.uint8, torch.int8, torch.uint16, torch.int16)
_ONNX_QUANTIZED_DTYPES = (ir.DataType.UINT8, ir.DataType.INT8, ir.DataType.UINT16, ir.DataType.INT16)
# These ops only move their first input's values, so a scale holds on both sides of them.
_MOVING_OPS = ("Transpose", "Reshape", "Identity", "Squeeze", "Unsqueeze", "Flatten")
# The position of the output's scale among a node's inputs. Its zero point comes next.
_OUTPUT_SCALE_AT = {
    "QuantizeLinear": 1,
    "QLinearConcat": 0,
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearSigmoid", "QLinearSoftmax", "QLinearLeakyRelu"), 3),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool"), 3),
    "QGemm": 7,
}
# Seeded values have this many standard deviations between the ends of their range.
_DEVIATIONS = 8


def quantize(floats: torch.Tensor, edge: EdgeScale, dtype: torch.dtype) -> torch.Tensor:
    """Round as QuantizeLinear does, and clip to the dtype's range."""
    limits = torch.iinfo(dtype)
    return _steps(floats, edge).clamp(limits.min, limits.max).to(dtype)


def dequantize(integers: torch.Tensor, edge: EdgeScale) -> torch.Tensor:
    """Return the float32 values that the integers stand for."""
    return (integers.float() - edge.zero_point) * edge.scale


def clipped_share(tensors: Sequence[torch.Tensor], edge: EdgeScale, dtype: torch.dtype) -> float:
    """Return the share of the values that lie outside the range. NaN lies outside every range."""
    limits = torch.iinfo(dtype)
    steps = torch.cat([_steps(tensor, edge).flatten() for tensor in tensors])
    if not steps.numel():
        return 0.0
    is_inside = (steps >= limits.min) & (steps <= limits.max)
    return 1 - int(is_inside.sum()) / steps.numel()


def float_range(edge: EdgeScale, lowest: int, highest: int) -> tuple[float, float]:
    """Return the floats that the least and the greatest integer stand for."""
    return (lowest - edge.zero_point) * edge.scale, (highest - edge.zero_point) * edge.scale


def describe(edge: EdgeScale, dtype: torch.dtype) -> str:
    """Put a scale in words, with the range of floats that it holds."""
    limits = torch.iinfo(dtype)
    low, high = float_range(edge, limits.min, limits.max)
    return f"scale {edge.scale:.6g} and zero point {edge.zero_point}, which hold {low:.4g} to {high:.4g}"


def seeded(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Draw normal integers that fill the dtype's range, as the data that set a scale did."""
    limits = torch.iinfo(dtype)
    middle = (limits.max + limits.min) / 2
    offsets = torch.randn(tuple(shape)) * (limits.max - limits.min) / _DEVIATIONS
    return (offsets + middle).round().clamp(limits.min, limits.max).to(dtype)


def _steps(floats: torch.Tensor, edge: EdgeScale) -> torch.Tensor:
    """Return the nearest integers, before they are clipped."""
    return (floats.float() / edge.scale).round() + edge.zero_point


def of_onnx_input(value: ir.Value) -> EdgeScale | None:
    """Return the scale by which every reader of an integer input takes it, if there is one."""
    if value.dtype not in _ONNX_QUANTIZED_DTYPES:
        return None
    return _common_scale(_scales_of_readers(value))


def _common_scale(scales: Iterable[EdgeScale | None]) -> EdgeScale | None:
    distinct = set(scales)
    return distinct.pop() if len(distinct) == 1 else None


def _scales_of_readers(value: ir.Value) -> Iterator[EdgeScale | None]:
    """Yield the scale by which each node reads these integers. None is a node that reads them without one."""
    for reader, position in value.uses():
        if reader.op_type in _MOVING_OPS:
            yield from _scales_of_readers(reader.outputs[0])
        elif reader.op_type.startswith(("DequantizeLinear", "QLinear", "QGemm")):
            yield onnx_scale_at(reader, position + 1)
        elif reader.op_type != "Shape":
            yield None


def of_onnx_output(value: ir.Value) -> EdgeScale | None:
    """Return the scale by which an output was quantized, if it was."""
    producer = value.producer()
    if producer and producer.op_type in _MOVING_OPS:
        return of_onnx_output(producer.inputs[0])
    if producer and producer.op_type in _OUTPUT_SCALE_AT:
        return onnx_scale_at(producer, _OUTPUT_SCALE_AT[producer.op_type])
    return None


def onnx_scale_at(node: ir.Node, position: int) -> EdgeScale | None:
    """Read a node's scale and the zero point after it. Both must be single constants."""
    values = [value for value in node.inputs[position : position + 2] if value is not None]
    constants = [ir.convenience.get_const_tensor(value) for value in values]
    if not constants or any(constant is None or constant.size != 1 for constant in constants):
        return None
    scale, *zero_point = (constant.numpy().item() for constant in constants)
    return EdgeScale(float(scale), int(zero_point[0]) if zero_point else 0)


def of_torch_input(node: torch.fx.Node) -> EdgeScale | None:
    """Return the scale by which every reader of a converted model's input dequantizes it."""
    return _common_scale(torch_scale_of(reader, "dequantize_per_tensor") for reader in node.users)


def torch_scale_of(node: object, op: str) -> EdgeScale | None:
    """Read the scale of a node that calls this op of `quantized_decomposed`."""
    if isinstance(node, torch.fx.Node) and str(node.target) == f"quantized_decomposed.{op}.default":
        scale, zero_point = node.args[1:3]
        return EdgeScale(float(scale), int(zero_point))
    return None
