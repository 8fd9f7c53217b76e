"""Finds the weights that need a setting of their own with `per_channel`. build.py holds this code."""

import onnx


def matmul_weights(graph: onnx.GraphProto) -> list[str]:
    """Return the stored matrices that are read only as the second operand of a MatMul.

    With `per_channel`, ONNX Runtime's configuration for QNN still gives each of these a single scale.
    """
    operands: set[str] = set()
    other_inputs: set[str] = set()
    for node in graph.node:
        for position, name in enumerate(node.input):
            is_operand = node.op_type == "MatMul" and position == 1
            (operands if is_operand else other_inputs).add(name)
    operands -= other_inputs
    return [
        weight.name
        for weight in graph.initializer
        if weight.name in operands and len(weight.dims) == 2 and weight.data_type == onnx.TensorProto.FLOAT
    ]


def layer_norm_scales(graph: onnx.GraphProto) -> list[str]:
    """Return the stored scales of the layer norms.

    With `per_channel`, these would be signed like every other weight. HTP refuses that, so they would run on
    the CPU.
    """
    scales = {node.input[1] for node in graph.node if node.op_type == "LayerNormalization"}
    return [weight.name for weight in graph.initializer if weight.name in scales]
