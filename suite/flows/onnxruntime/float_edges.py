"""Reads the scales by which a quantized ONNX graph takes its float inputs and gives its float outputs."""

from collections.abc import Mapping, Sequence

import onnx

from suite.flows.base import EdgeScale


def input_scales(graph: onnx.GraphProto) -> dict[int, EdgeScale]:
    """Return the scale of each input that is quantized as it enters the graph, by its position."""
    readers = {node.input[0]: node for node in graph.node if node.op_type == "QuantizeLinear"}
    return _scales(graph, graph.input, readers)


def output_scales(graph: onnx.GraphProto) -> dict[int, EdgeScale]:
    """Return the scale of each output that is dequantized as it leaves the graph, by its position."""
    writers = {node.output[0]: node for node in graph.node if node.op_type == "DequantizeLinear"}
    return _scales(graph, graph.output, writers)


def _scales(
    graph: onnx.GraphProto, edges: Sequence[onnx.ValueInfoProto], conversions: Mapping[str, onnx.NodeProto]
) -> dict[int, EdgeScale]:
    scalars = {
        tensor.name: tensor
        for tensor in graph.initializer
        if not tensor.dims and tensor.data_location != onnx.TensorProto.EXTERNAL
    }
    scales = {}
    for position, edge in enumerate(edges):
        names = conversions[edge.name].input[1:] if edge.name in conversions else []
        if len(names) == 2 and all(name in scalars for name in names):
            scale, zero_point = (onnx.numpy_helper.to_array(scalars[name]).item() for name in names)
            scales[position] = EdgeScale(float(scale), int(zero_point))
    return scales
