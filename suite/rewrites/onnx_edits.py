"""What every rewrite of an ONNX model needs: to read a node, and to put other ops in its place."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import wraps
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass, ShapeInferencePass

from suite.rewrites.marks import PART_OF

OnnxRewrite = Callable[[ir.Model, Sequence[ir.Node], Sequence[Any]], list[str]]
# From this opset on, Slice and Pad take their bounds as inputs, which is how the rewrites write them.
OLDEST_OPSET = 11


def rewrite_onnx(
    model: ir.Model, rewrite: OnnxRewrite, names: Collection[str] | None, calibration: Sequence[Any]
) -> list[str]:
    """Apply a rewrite to the named nodes, or with None to all. Return the names of those that it changed."""
    nodes = [node for node in model.graph if names is None or node.name in names]
    changed = rewrite(model, nodes, calibration)
    if changed:
        RemoveUnusedNodesPass()(model)
        NameFixPass()(model)
        ShapeInferencePass(check_type=False, strict_mode=False)(model)
    return changed


def each_onnx_node(*ops: str) -> Callable[[Callable[[ir.Node], bool]], OnnxRewrite]:
    """Make a rewrite of a function that is given one node, and says whether it changed it.

    The function gets each node of these ops, or of any standard op if none is named, whose sizes are known.
    """

    def decorate(change: Callable[[ir.Node], bool]) -> OnnxRewrite:
        @wraps(change)
        def rewrite(model: ir.Model, nodes: Sequence[ir.Node], calibration: Sequence[Any]) -> list[str]:
            if model.opset_imports.get("", 0) < OLDEST_OPSET:
                return []
            candidates = [node for node in nodes if (node.op_type in ops or not ops) and not node.domain]
            return [model_node_of(node) for node in candidates if has_known_shapes(node) and change(node)]

        return rewrite

    return decorate


def model_node_of(node: ir.Node) -> str:
    """Return the name of the user's node that this node is, or is a part of."""
    return node.metadata_props.get(PART_OF, node.name)


def has_known_shapes(node: ir.Node) -> bool:
    """Tell whether the sizes of a node's first input and first output are known."""
    return has_input(node, 0) and has_static_shape(node.inputs[0]) and has_static_shape(node.outputs[0])


def has_static_shape(value: ir.Value) -> bool:
    """Tell whether a value is a tensor that is not empty, with a known dtype and known sizes."""
    is_known = isinstance(value.type, ir.TensorType) and value.shape is not None and value.shape.is_static()
    return is_known and all(shape_of(value))


def has_input(node: ir.Node, position: int) -> bool:
    return position < len(node.inputs) and node.inputs[position] is not None


def reduced_axes(node: ir.Node) -> list[int]:
    """Return a reduction's axes, counted from 0 and in order. Return none if they are not constant."""
    rank = len(shape_of(node.inputs[0]))
    axes = stored_input(node, 1) if has_input(node, 1) else attribute_of(node, "axes", [])
    if axes is None or (not len(axes) and attribute_of(node, "noop_with_empty_axes")):
        return []
    return sorted(int(axis) % rank for axis in axes) or list(range(rank))


def shape_of(value: ir.Value) -> list[int]:
    return list(value.shape.numpy())


def attribute_of(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def stored_input(node: ir.Node, position: int) -> np.ndarray | None:
    """Return an input's contents, or None if it is left out or is not a constant."""
    value = node.inputs[position] if position < len(node.inputs) else None
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def is_stored(value: ir.Value) -> bool:
    return ir.convenience.get_const_tensor(value) is not None


def computed_outputs(nodes: Sequence[ir.Node], given: Mapping[ir.Value, np.ndarray]) -> dict[ir.Value, Any]:
    """Run some nodes in order, and return their outputs. They read only these, constants and `given`."""
    # Importing every op's reference code is slow, and most models never need it.
    from onnx.reference import ReferenceEvaluator

    arrays = dict(given)
    for node in nodes:
        feed = {
            value.name: arrays[value] if value in arrays else stored_input(node, position)
            for position, value in enumerate(node.inputs)
            if value is not None
        }
        inputs = [ir.Value(name=name) for name in feed]
        outline = ir.to_proto(ir.Graph(inputs, [], nodes=[], name="one_node"))
        outline.node.append(ir.to_proto(node))
        evaluator = ReferenceEvaluator(outline, opsets=dict(node.graph.opset_imports))
        results = evaluator.run([value.name for value in node.outputs], feed)
        arrays.update(zip(node.outputs, map(np.asarray, results), strict=True))
    return arrays


class NodeWriter:
    """Adds nodes before one node of a graph. They count as parts of that node, and may take its place."""

    def __init__(self, node: ir.Node) -> None:
        self.node = node
        self.graph = node.graph
        self.opset = self.graph.opset_imports[""]
        self._count = 0

    def add(self, op: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Add a node with one output, and return that. An input may be an array, or a list of integers."""
        return self.add_with_outputs(1, op, *inputs, **attributes)[0]

    def add_with_outputs(self, count: int, op: str, *inputs: Any, **attributes: Any) -> Sequence[ir.Value]:
        """Add a node with several outputs, and return them."""
        values = [value if isinstance(value, ir.Value | None) else self.constant(value) for value in inputs]
        metadata = {**self.node.metadata_props, PART_OF: model_node_of(self.node)}
        outputs = [ir.Value(name=self._new_name("value")) for _ in range(count)]
        node = ir.node(op, values, attributes, outputs=outputs, name=self._new_name(op))
        node.metadata_props.update(metadata)
        self.graph.insert_before(self.node, node)
        return node.outputs

    def reduce(self, op: str, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        """Add a reduction that keeps its axes, which later opsets take as an input."""
        if self.opset >= (13 if op == "ReduceSum" else 18):
            return self.add(op, x, axes)
        return self.add(op, x, axes=axes)

    def constant(self, contents: Any) -> ir.Value:
        """Store an array as an initializer. Python's integers become int64."""
        is_array = isinstance(contents, np.ndarray | np.generic)
        name = self._new_name("constant")
        tensor = ir.tensor(np.array(contents, None if is_array else np.int64, order="C"), name=name)
        value = ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def finish(self, *results: ir.Value) -> bool:
        """Remove the node, and give these new values the place and the names of its outputs. Return True."""
        for old, new in zip(self.node.outputs, results, strict=True):
            new.type, new.shape = old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            new.name = old.name
        self.graph.remove(self.node, safe=True)
        return True

    def _new_name(self, kind: str) -> str:
        while True:
            self._count += 1
            name = f"{self.node.name}/{kind}_{self._count}"
            if name not in self.graph.initializers:
                return name
