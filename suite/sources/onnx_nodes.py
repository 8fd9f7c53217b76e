"""Finds and adds nodes and values, for the modules that read or rewrite an ONNX graph. Runs in the child."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

FLOAT = ir.DataType.FLOAT
HALF = ir.DataType.FLOAT16
# The name of every op that only a quantized model has starts with one of these.
QUANTIZED_OPS = ("QuantizeLinear", "DequantizeLinear", "QLinear", "DynamicQuantize", "MatMulNBits")


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Yield every node, with those inside the bodies of `If`, `Loop` and `Scan`."""
    yield from ir.traversal.RecursiveGraphIterator(model.graph)


def is_quantized(model: ir.Model) -> bool:
    """Say whether any node quantizes, dequantizes or computes on quantized values."""
    return any(node.op_type.startswith(QUANTIZED_OPS) for node in all_nodes(model))


def computed_values(graph: ir.Graph) -> dict[str, ir.Value]:
    """Return the outputs of a graph's own nodes, by name."""
    return {value.name: value for node in graph for value in node.outputs}


def is_tensor_of(value: ir.Value, *dtypes: ir.DataType) -> bool:
    """Say whether a value is a tensor of one of these dtypes, and not a sequence of such tensors."""
    return isinstance(value.type, ir.TensorType) and value.dtype in dtypes


def optional_input(node: ir.Node, position: int) -> ir.Value | None:
    """Return one of a node's inputs, or None where the node leaves it out."""
    return node.inputs[position] if position < len(node.inputs) else None


def stored_array(value: ir.Value) -> np.ndarray | None:
    """Return the contents of an initializer or of a Constant node, and None for any other value."""
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def add_scalar_input(graph: ir.Graph) -> ir.Value:
    """Give the graph one more input, after its others, which takes a float32 number."""
    name = f"lowercheck_input_{len(graph.inputs)}"
    value = ir.Value(name=name, type=ir.TensorType(FLOAT), shape=ir.Shape([]))
    graph.inputs.append(value)
    return value


def replace_output(graph: ir.Graph, old: ir.Value, new: ir.Value) -> None:
    """Have the graph return `new` wherever it returns `old`."""
    for position, output in enumerate(graph.outputs):
        if output is old:
            graph.outputs[position] = new


class NewNodes:
    """Collects the nodes of an expression, for the caller to insert into a graph."""

    def __init__(self) -> None:
        self.nodes: list[ir.Node] = []

    def add(
        self, op: str, *inputs: ir.Value | float | Sequence[float] | np.ndarray, **attributes: Any
    ) -> ir.Value:
        """Add one node, and return its output. Numbers become float32 constants."""
        values = [operand if isinstance(operand, ir.Value) else self._constant(operand) for operand in inputs]
        node = ir.node(op, values, attributes)
        self.nodes.append(node)
        return node.outputs[0]

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return self.add("Cast", value, to=int(dtype))

    def _constant(self, numbers: float | Sequence[float] | np.ndarray) -> ir.Value:
        return self.add("Constant", value=ir.tensor(np.array(numbers, np.float32)))
