"""Shows an ONNX model to the rewrites for quantization, and makes their changes to it."""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from suite.rewrites.onnx_edits import NodeWriter, attribute_of, model_node_of, stored_input
from suite.rewrites.op_graph import (
    EVERY_AXIS,
    Op,
    OpGraph,
    OpKind,
    StoredOperand,
    axes_before,
    describe_layer,
    describe_product,
    describe_quotient,
    describe_sum,
    link_ops,
    permuted_axes,
    reshaped_axes,
    unreduced_axes,
)

_ONNX_KEEP_FACTORS = ("Relu", "LeakyRelu", "Dropout", "Identity")
_ONNX_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_ONNX_POOLINGS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")


class OnnxOpGraph(OpGraph):
    """The ops of an ONNX model's main graph. An input of the graph is an op whose node is that value."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        graph = model.graph
        self._inputs = [value for value in graph.inputs if value.const_value is None]
        op_of = {value: Op(value, value.name) for value in self._inputs}
        self.ops = list(op_of.values())
        for node in graph:
            if node.op_type in ("Shape", "Size") or self.read(node.outputs[0]) is not None:
                continue
            op = Op(node, model_node_of(node), constants=list(self._constants_of(node)))
            link_ops(op, [op_of[value] for value in node.inputs if value in op_of])
            if not (
                node.domain or any(value.uses() or value.is_graph_output() for value in node.outputs[1:])
            ):
                _describe_onnx_op(op)
            op_of |= dict.fromkeys(node.outputs, op)
            self.ops.append(op)

        end = Op(graph, "", OpKind.OUTPUT)
        link_ops(end, [op for value, op in op_of.items() if _leaves_graph(value, graph)])
        self.ops.append(end)

    def read(self, value: ir.Value | None) -> np.ndarray | None:
        """Return the floats that a value stands for, or None if they are computed."""
        # PyTorch's older exporter writes equal weights once, and gives each further reader an Identity.
        while value and (node := value.producer()) and node.op_type == "Identity":
            value = node.inputs[0]
        tensor = None if value is None else ir.convenience.get_const_tensor(value)
        return tensor.numpy() if tensor is not None and tensor.dtype == ir.DataType.FLOAT else None

    def _constants_of(self, node: ir.Node) -> Iterator[StoredOperand]:
        for position, value in enumerate(node.inputs):
            if (values := self.read(value)) is not None:
                yield StoredOperand(node, position, values)
        fill = attribute_of(node, "value") if node.op_type == "ConstantOfShape" else None
        if fill is not None and fill.dtype == ir.DataType.FLOAT:
            yield StoredOperand(node, "value", fill.numpy())

    def observe(self, ops: Collection[Op], calls: Sequence[Any]) -> Iterator[dict[Op, np.ndarray]]:
        values = {op: op.node.outputs[0] if isinstance(op.node, ir.Node) else op.node for op in ops}
        return self._observe_values(values, calls)

    def observe_inputs(self, layers: Collection[Op], calls: Sequence[Any]) -> Iterator[dict[Op, np.ndarray]]:
        # A layer may read any output of a node such as Split, and `observe` gives only the first.
        return self._observe_values({layer: layer.node.inputs[0] for layer in layers}, calls)

    def _observe_values(
        self, values: Mapping[Op, ir.Value], calls: Sequence[Any]
    ) -> Iterator[dict[Op, np.ndarray]]:
        session = self._session_giving(set(values.values()))
        for inputs in calls:
            feed = self._feed(inputs)
            names = list({value.name for value in values.values()} - feed.keys())
            outputs = feed | dict(zip(names, session.run(names, feed), strict=False))
            yield {
                op: outputs[value.name]
                for op, value in values.items()
                if getattr(outputs[value.name], "dtype", None) == np.float32
            }

    def run(self, calls: Sequence[Any]) -> list[np.ndarray]:
        session = self._session_giving(())
        outputs = [output for inputs in calls for output in session.run(None, self._feed(inputs))]
        return [output for output in outputs if getattr(output, "dtype", None) == np.float32]

    def _feed(self, inputs: Sequence[Any]) -> dict[str, np.ndarray]:
        return {value.name: tensor.numpy() for value, tensor in zip(self._inputs, inputs, strict=True)}

    def _session_giving(self, values: Collection[ir.Value]) -> Any:
        """Open the model on the CPU, with these values as further outputs."""
        # A PyTorch model is rewritten without ONNX Runtime.
        import onnxruntime as ort

        outputs = self.model.graph.outputs
        added = [value for value in values if not (value.is_graph_output() or value.is_graph_input())]
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        with tempfile.TemporaryDirectory() as folder:
            outputs.extend(added)
            try:
                ir.save(self.model, f"{folder}/model.onnx", external_data="weights")
            finally:
                for value in added:
                    outputs.remove(value)
            return ort.InferenceSession(f"{folder}/model.onnx", options, providers=["CPUExecutionProvider"])

    def store(self, operand: StoredOperand, values: np.ndarray) -> None:
        node, operand.values = operand.node, values.astype(np.float32)
        if isinstance(operand.position, str):
            node.attributes[operand.position] = ir.AttrTensor(operand.position, ir.tensor(operand.values))
        else:
            node.replace_input_with(operand.position, NodeWriter(node).constant(operand.values))

    def multiply(self, op: Op, users: Sequence[Op], factors: np.ndarray) -> None:
        original, first_user = op.node.outputs[0], min(users, key=self.ops.index)
        product = NodeWriter(first_user.node).add("Mul", original, factors.astype(np.float32))
        product.type, product.shape = original.type, original.shape
        for user in users:
            for position, value in enumerate(user.node.inputs):
                if value is original:
                    user.node.replace_input_with(position, product)


def _leaves_graph(value: ir.Value, graph: ir.Graph) -> bool:
    """Tell whether a value is an output of the model, or is read inside a branch or a loop."""
    return value.is_graph_output() or any(reader.graph is not graph for reader in value.consumers())


def _describe_onnx_op(op: Op) -> None:
    """Fill in what is known of an op. One that is not known stops every rewrite at its edge."""
    op_type = op.node.op_type
    stored: Mapping[Any, StoredOperand] = {operand.position: operand for operand in op.constants}
    if op_type in ("Conv", "Gemm", "MatMul", "Einsum"):
        op.groups = attribute_of(op.node, "group", 1)
        op.dilation = attribute_of(op.node, "dilations", op.dilation)
        op.is_transposed = op_type != "Conv" and not attribute_of(op.node, "transB")
        is_plain = op_type != "Einsum" and not attribute_of(op.node, "transA")
        is_unscaled = attribute_of(op.node, "alpha", 1) == attribute_of(op.node, "beta", 1) == 1
        describe_layer(op, stored.get(1) if is_plain and is_unscaled else None, stored.get(2))
    elif op_type in ("LayerNormalization", "RMSNormalization", "BatchNormalization"):
        rank = len(op.node.inputs[0].shape or ())
        if len(op.inputs) == 1 and 1 in stored and stored[1].values.ndim == 1:
            op.channel_axis = 1 - rank if op_type == "BatchNormalization" else -1
            op.weight, op.offsets = stored[1], [stored[2]] if 2 in stored else []
    elif op_type == "Softmax":
        op.kind, op.logits = OpKind.SOFTMAX, op.inputs
    elif describe := {"Add": describe_sum, "Mul": describe_product, "Div": describe_quotient}.get(op_type):
        describe(op)
    elif op.inputs and op.inputs[0].node in (op.node.inputs[0], op.node.inputs[0].producer()):
        op.carried, op.carried_axes = op.inputs[:1], _axes_kept_in_onnx(op.node)


def _axes_kept_in_onnx(node: ir.Node) -> Mapping[int, int]:
    """Return the output's axes through which a factor on a channel passes, each with the input's axis."""
    shape = list(node.inputs[0].shape or ())
    if node.op_type in _ONNX_KEEP_FACTORS:
        return EVERY_AXIS
    if not shape:
        return {}
    if node.op_type in _ONNX_POOLINGS:
        return axes_before(len(shape) - 2)
    if node.op_type in _ONNX_RESHAPES:
        return reshaped_axes(shape, list(node.outputs[0].shape or ()))
    if node.op_type == "Transpose":
        return permuted_axes(attribute_of(node, "perm", range(len(shape))[::-1]))
    if node.op_type == "ReduceMean":
        axes = attribute_of(node, "axes", stored_input(node, 1))
        if axes is not None and len(axes):
            return unreduced_axes(len(shape), axes, keeps_rank=bool(attribute_of(node, "keepdims", 1)))
    return {}
