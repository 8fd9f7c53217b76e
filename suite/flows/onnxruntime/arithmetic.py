"""Finds which of an ONNX model's arithmetic is quantized. Runs in the child."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from suite.flows.arithmetic import NodeArithmetic, moves_data, size
from suite.flows.onnxruntime.source import CONVERSIONS

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
# The products whose operands are integers, with the position of each one's weight.
_INTEGER_PRODUCTS = {
    "ConvInteger": 1, "MatMulInteger": 1, "MatMulIntegerToFloat": 1, "DynamicQuantizeMatMul": 1,
    "DynamicQuantizeLSTM": 1, "QAttention": 1, "QGemm": 3, "QLinearConv": 3, "QLinearMatMul": 3,
}  # fmt: skip


@dataclass(frozen=True)
class _DeclaredTensor:
    """What a model says of one of its tensors."""

    # None where the model does not say.
    is_float: bool | None = None
    shape: Sequence[int | None] = ()


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph, and then the bodies of its loops and branches."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from graphs_in(attribute.g)


def of_graph(graph: onnx.GraphProto) -> Iterator[NodeArithmetic]:
    """Yield the arithmetic of each node. The body of a loop counts once."""
    nodes = [node for body in graphs_in(graph) for node in body.node]
    tensors = _declared_tensors(graph, nodes)
    _add_converted_tensors(tensors, nodes)
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    for node in nodes:
        if node.op_type in (*CONVERSIONS, "DynamicQuantizeLinear", "Shape") or moves_data(node.op_type):
            continue
        # A bias or a scale may stay in float, and so only the first two operands count.
        floats = [name for name in node.input[:2] if name and _may_be_float(name, node, tensors)]
        if node.op_type in _INTEGER_PRODUCTS or node.op_type.startswith("QLinear"):
            yield NodeArithmetic(node.op_type, _operations(node, tensors), quantized=True)
        elif floats:
            yield NodeArithmetic(node.op_type, _operations(node, tensors), dequantized.issuperset(floats))


def _may_be_float(name: str, node: onnx.NodeProto, tensors: Mapping[str, _DeclaredTensor]) -> bool:
    """Tell whether this input of a node is data that may be in float. A Resize's scales are not data."""
    is_scale = node.op_type == "Resize" and name != node.input[0]
    return not is_scale and tensors.get(name, _DeclaredTensor()).is_float is not False


def _declared_tensors(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> dict[str, _DeclaredTensor]:
    """Return each tensor whose dtype the model gives, by its name."""
    tensors = {}
    for body in graphs_in(graph):
        for value in (*body.input, *body.output, *body.value_info):
            if (declared := value.type.tensor_type).elem_type:
                shape = [dimension.dim_value or None for dimension in declared.shape.dim]
                tensors[value.name] = _DeclaredTensor(declared.elem_type in _FLOATS, shape)
        for weight in body.initializer:
            tensors[weight.name] = _DeclaredTensor(weight.data_type in _FLOATS, list(weight.dims))
    for node in nodes:
        if node.op_type == "Constant" and (constant := node.attribute[0].t).data_type:
            tensors[node.output[0]] = _DeclaredTensor(constant.data_type in _FLOATS, list(constant.dims))
    return tensors


def _add_converted_tensors(tensors: dict[str, _DeclaredTensor], nodes: Sequence[onnx.NodeProto]) -> None:
    """Add the values that the quantizer puts on either side of a declared one, and does not declare."""
    conversions = [node for node in nodes if node.op_type in CONVERSIONS]
    for node in conversions:
        if source := tensors.get(node.input[0]):
            tensors.setdefault(
                node.output[0], _DeclaredTensor(node.op_type == "DequantizeLinear", source.shape)
            )
    for node in reversed(conversions):
        if target := tensors.get(node.output[0]):
            tensors.setdefault(node.input[0], _DeclaredTensor(node.op_type == "QuantizeLinear", target.shape))


def _operations(node: onnx.NodeProto, tensors: Mapping[str, _DeclaredTensor]) -> int:
    """Count the multiplications of a product, or the output values of any other op."""

    def shape(names: Sequence[str], position: int) -> Sequence[int | None]:
        return tensors.get(names[position], _DeclaredTensor()).shape if position < len(names) else ()

    op = node.op_type
    data, output = shape(node.input, 0), shape(node.output, 0)
    weight = shape(node.input, _INTEGER_PRODUCTS.get(op, 1))
    # Where a shape is not known, each weight is still used once.
    if op == "ConvTranspose":
        return max(size(data) * size(weight[1:]), size(weight))
    if "Conv" in op:
        return max(size(output) * size(weight[1:]), size(weight))
    if any(word in op for word in ("MatMul", "Gemm", "Einsum", "Attention")):
        return max(size(output) * size(data[-1:]), size(weight))
    if op.endswith(("LSTM", "GRU", "RNN")):
        return size(data[:-1]) * (size(weight) + size(shape(node.input, 2)))
    return size(output)
