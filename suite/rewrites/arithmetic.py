"""Other spellings of elementwise ops and of reductions."""

import numpy as np
import onnx_ir as ir
import torch
from torch.fx import Node

from suite.rewrites.onnx_edits import NodeWriter, each_onnx_node, reduced_axes, shape_of, stored_input
from suite.rewrites.torch_edits import arguments_of, aten_name, each_torch_node, example, respell

# Above this value, softplus is its own argument in float32. PyTorch's default threshold is the same.
_SOFTPLUS_IS_LINEAR = 20
# HTP's `exp` is wrong far below 0. From here down, the result is too small to change a sum in float32.
_LOWEST_EXPONENT = -30.0


@each_torch_node("pow", "square", any_sizes=True)
def multiply_square_in_torch(node: Node) -> bool:
    """Write `x ** 2` as `x * x`."""
    x = node.args[0]
    is_square = aten_name(node) == "square" or node.args[1] == 2
    if not (is_square and example(x).dtype == example(node).dtype):
        return False
    return respell(node, torch.mul, x, x)


@each_onnx_node("Pow")
def multiply_square_in_onnx(node: ir.Node) -> bool:
    """Write `Pow(x, 2)` as `Mul(x, x)`."""
    x, exponent = node.inputs[0], stored_input(node, 1)
    if exponent is None or (exponent != 2).any() or shape_of(x) != shape_of(node.outputs[0]):
        return False
    writer = NodeWriter(node)
    return writer.finish(writer.add("Mul", x, x))


def _one_over_root(one: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return one / torch.sqrt(x)


@each_torch_node("reciprocal", "rsqrt", any_sizes=True)
def reciprocal_as_division_in_torch(node: Node) -> bool:
    """Divide a stored 1, which then has a scale of its own. PyTorch exports `1 / x` as a reciprocal."""
    x = node.args[0]
    if not example(x).is_floating_point():
        return False
    one = torch.ones([1] if example(x).ndim else [], dtype=example(x).dtype)
    return respell(node, _one_over_root if aten_name(node) == "rsqrt" else torch.div, one, x)


@each_onnx_node("Reciprocal")
def reciprocal_as_division_in_onnx(node: ir.Node) -> bool:
    """Divide a stored 1, which then has a scale of its own."""
    x, writer = node.inputs[0], NodeWriter(node)
    return writer.finish(writer.add("Div", np.ones((), x.dtype.numpy()), x))


def _prelu_by_relus(x: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
    positive = torch.relu(x)
    by_channel = [1, -1] + [1] * (x.ndim - 2) if x.ndim > 1 else [1] * x.ndim
    return positive + (x - positive) * slopes.reshape(by_channel)


@each_torch_node("prelu")
def prelu_as_relu_in_torch(node: Node) -> bool:
    return respell(node, _prelu_by_relus, *node.args)


@each_onnx_node("PRelu")
def prelu_as_relu_in_onnx(node: ir.Node) -> bool:
    (x, slopes), writer = node.inputs, NodeWriter(node)
    if not x.dtype.is_floating_point():
        return False
    positive = writer.add("Relu", x)
    return writer.finish(
        writer.add("Add", positive, writer.add("Mul", writer.add("Sub", x, positive), slopes))
    )


def _softplus_without_overflow(x: torch.Tensor, beta: float) -> torch.Tensor:
    scaled = x if beta == 1 else x * beta
    softplus = torch.relu(scaled) + torch.log(torch.exp((-scaled.abs()).clamp(min=_LOWEST_EXPONENT)) + 1)
    return softplus if beta == 1 else softplus / beta


def _logsumexp_without_overflow(x: torch.Tensor, axes: list[int], shape: list[int]) -> torch.Tensor:
    peak = x.amax(axes, keepdim=True)
    return (torch.exp((x - peak).clamp(min=_LOWEST_EXPONENT)).sum(axes, keepdim=True).log() + peak).reshape(
        shape
    )


@each_torch_node("softplus", "logsumexp")
def keep_exp_small_in_torch(node: Node) -> bool:
    """Keep the argument of `exp` at or a little below 0, since fp16 overflows at 11."""
    x, arguments = node.args[0], arguments_of(node)
    if aten_name(node) == "softplus":
        return arguments["threshold"] >= _SOFTPLUS_IS_LINEAR and respell(
            node, _softplus_without_overflow, x, arguments["beta"]
        )
    shape = list(example(node).shape)
    return example(x).is_floating_point() and respell(
        node, _logsumexp_without_overflow, x, arguments["dim"], shape
    )


def _bounded_exp(writer: NodeWriter, exponent: ir.Value) -> ir.Value:
    lowest = np.array(_LOWEST_EXPONENT, writer.node.inputs[0].dtype.numpy())
    return writer.add("Exp", writer.add("Max", exponent, lowest))


@each_onnx_node("Softplus", "ReduceLogSumExp")
def keep_exp_small_in_onnx(node: ir.Node) -> bool:
    """Keep the argument of `Exp` at or a little below 0, since fp16 overflows at 11."""
    x, writer = node.inputs[0], NodeWriter(node)
    if node.op_type == "Softplus":
        decay = _bounded_exp(writer, writer.add("Neg", writer.add("Abs", x)))
        tail = writer.add("Log", writer.add("Add", decay, np.ones((), x.dtype.numpy())))
        return writer.finish(writer.add("Add", writer.add("Relu", x), tail))
    axes = reduced_axes(node)
    if not (axes and x.dtype.is_floating_point()):
        return False
    peak = writer.reduce("ReduceMax", x, axes)
    total = writer.reduce("ReduceSum", _bounded_exp(writer, writer.add("Sub", x, peak)), axes)
    result = writer.add("Add", writer.add("Log", total), peak)
    return writer.finish(writer.add("Reshape", result, shape_of(node.outputs[0])))


def _product_with_vector(first: torch.Tensor, second: torch.Tensor, shape: list[int]) -> torch.Tensor:
    rows = first[None] if first.ndim == 1 else first
    columns = second[:, None] if second.ndim == 1 else second
    return (rows @ columns).reshape(shape)


@each_torch_node("matmul")
def vector_as_matrix_in_torch(node: Node) -> bool:
    has_vector = any(example(operand).ndim == 1 for operand in node.args)
    return has_vector and respell(node, _product_with_vector, *node.args, list(example(node).shape))
