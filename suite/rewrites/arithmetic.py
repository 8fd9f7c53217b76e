"""Other spellings of elementwise ops and of reductions."""

import onnx_ir as ir
import torch
from torch.fx import Node

from suite.rewrites.onnx_edits import NodeWriter, each_onnx_node, shape_of, stored_input
from suite.rewrites.torch_edits import aten_name, each_torch_node, example, respell


@each_torch_node("pow", "square")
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
