"""Shows an exported graph to the rewrites for quantization, and makes their changes to it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Interpreter, Node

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
from suite.rewrites.torch_edits import add_call, arguments_of, aten_name, constant_node, stored_tensor

# The ops whose arguments that are Python numbers take part in their arithmetic, each with the first of those.
_FIRST_NUMBER = {
    **dict.fromkeys(("add", "sub", "mul", "div", "where", "clamp", "clamp_min", "eq", "ne"), 1),
    **dict.fromkeys(("full", "full_like", "fill"), 1),
    **dict.fromkeys(("masked_fill", "new_full"), 2),
    "scalar_tensor": 0,
}
_KEEP_FACTORS = ("relu", "leaky_relu", "dropout", "clone", "contiguous", "alias", "detach")
_RESHAPES = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
_POOLINGS = ("max_pool", "avg_pool", "adaptive_avg_pool", "upsample_nearest", "upsample_bilinear")
_READ_NO_VALUES = ("_assert_tensor_metadata", "sym_size")


class TorchOpGraph(OpGraph):
    """The ops of an exported program's module."""

    def __init__(self, module: GraphModule) -> None:
        self.module = module
        self.ops = []
        op_of: dict[Node, Op] = {}
        for node in module.graph.nodes:
            if self.read(node) is not None or aten_name(node) in _READ_NO_VALUES:
                continue
            op = op_of[node] = Op(node, node.name, constants=list(self._constants_of(node)))
            link_ops(op, [op_of[source] for source in node.all_input_nodes if source in op_of])
            _describe_torch_op(op)
            self.ops.append(op)

    def read(self, node: Node) -> np.ndarray | None:
        """Return the floats that a node stands for, or None if they are computed or the model writes them."""
        tensor = stored_tensor(node)
        if tensor is None or tensor.dtype != torch.float32:
            return None
        is_written = any(aten_name(user).endswith("_") and user.args[0] is node for user in node.users)
        return None if is_written else tensor.numpy()

    def _constants_of(self, node: Node) -> Iterator[StoredOperand]:
        name = aten_name(node).removesuffix("_")
        computed = (node.args[0] if name in ("eq", "ne") else node).meta.get("val")
        is_on_floats = computed is None or _is_float32(computed)
        first_number = _FIRST_NUMBER.get(name, len(node.args)) if is_on_floats else len(node.args)
        for position, argument in enumerate(node.args):
            if isinstance(argument, Node) and (values := self.read(argument)) is not None:
                yield StoredOperand(node, position, values)
            elif position >= first_number and type(argument) in (int, float):
                yield StoredOperand(node, position, np.array(argument, np.float64))

    def observe(self, ops: Collection[Op], calls: Sequence[Any]) -> Iterator[dict[Op, np.ndarray]]:
        for recorded, _ in self._calls_recording(ops, calls):
            yield recorded

    def run(self, calls: Sequence[Any]) -> list[np.ndarray]:
        outputs = [output for _, returned in self._calls_recording((), calls) for output in returned]
        return [output.detach().numpy() for output in outputs if _is_float32(output)]

    def _calls_recording(
        self, ops: Collection[Op], calls: Sequence[Any]
    ) -> Iterator[tuple[dict[Op, np.ndarray], Sequence[Any]]]:
        """Make each call, and yield the outputs of these ops together with the model's own."""
        # A model may write to its inputs and its buffers, and the user's own model shares those.
        buffers = [(buffer, buffer.clone()) for buffer in self.module.buffers()]
        try:
            for inputs in calls:
                recorder = _OutputRecorder(self.module, ops)
                with torch.no_grad():
                    returned = recorder.run(*map(torch.clone, inputs), enable_io_processing=False)
                yield recorder.recorded, returned
        finally:
            for buffer, contents in buffers:
                if not torch.equal(buffer, contents):
                    buffer.detach().copy_(contents)

    def store(self, operand: StoredOperand, values: np.ndarray) -> None:
        node, operand.values = operand.node, values
        if not isinstance(node.args[operand.position], Node):
            node.update_arg(operand.position, values.item())
            return
        tensor = torch.tensor(values, dtype=torch.float32).contiguous()
        stored = constant_node(node, tensor)
        # The quantizer can fold a batch norm only into a weight that is a parameter.
        setattr(self.module, stored.target, torch.nn.Parameter(tensor, requires_grad=False))
        node.update_arg(operand.position, stored)

    def multiply(self, op: Op, users: Sequence[Op], factors: np.ndarray) -> None:
        first_user = min(user.node for user in users)
        stored_factors = torch.tensor(factors, dtype=torch.float32)
        product = add_call(first_user, torch.ops.aten.mul.Tensor, op.node, stored_factors)
        product.meta["val"] = op.node.meta.get("val")
        for user in users:
            user.node.replace_input_with(op.node, product)


class _OutputRecorder(Interpreter):
    """Runs a module once, and keeps the outputs of some of its ops."""

    def __init__(self, module: GraphModule, ops: Collection[Op]) -> None:
        super().__init__(module)
        self.recorded: dict[Op, np.ndarray] = {}
        self._ops_of: dict[Node, list[Op]] = {}
        for op in ops:
            self._ops_of.setdefault(op.node, []).append(op)

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        for op in self._ops_of.get(node, ()):
            is_inside_attention = (
                op.kind is OpKind.MATMUL and aten_name(node) == "scaled_dot_product_attention"
            )
            output = self._attention_scores(node) if is_inside_attention else result
            if _is_float32(output):
                # A later op may work in place.
                self.recorded[op] = output.detach().numpy().copy()
        return result

    def _attention_scores(self, node: Node) -> torch.Tensor:
        arguments = arguments_of(node)
        query, key = self.env[arguments["query"]], self.env[arguments["key"]]
        if arguments["enable_gqa"]:
            key = key.repeat_interleave(query.shape[-3] // key.shape[-3], dim=-3)
        return query @ key.mT * (arguments["scale"] or query.shape[-1] ** -0.5)


def _describe_torch_op(op: Op) -> None:
    """Fill in what is known of an op. One that is not known stops every rewrite at its edge."""
    name = aten_name(op.node).removesuffix("_")
    stored: Mapping[Any, StoredOperand] = {operand.position: operand for operand in op.constants}
    if op.node.op == "output":
        op.kind = OpKind.OUTPUT
    elif name in ("linear", "conv1d", "conv2d", "conv3d", "matmul", "mm", "bmm", "addmm", "einsum"):
        _describe_torch_layer(op, name, stored)
    elif name in ("layer_norm", "rms_norm", "batch_norm"):
        _describe_torch_norm(op, name, stored)
    elif name in ("softmax", "_softmax", "_safe_softmax", "scaled_dot_product_attention"):
        _describe_torch_softmax(op, name)
    elif describe := {"add": describe_sum, "mul": describe_product, "div": describe_quotient}.get(name):
        if not op.node.kwargs and all(isinstance(value, Node | int | float) for value in op.node.args):
            describe(op)
    elif op.inputs and op.inputs[0].node is op.node.args[0] and name:
        op.carried, op.carried_axes = op.inputs[:1], _axes_kept_in_torch(op.node, name)


def _describe_torch_layer(op: Op, name: str, stored: Mapping[Any, StoredOperand]) -> None:
    if name.startswith("conv"):
        arguments = arguments_of(op.node)
        op.groups, op.dilation = arguments["groups"], arguments["dilation"]
    op.is_transposed = name in ("matmul", "mm", "bmm", "addmm")
    if name == "addmm":
        describe_layer(op, stored.get(2), stored.get(0))
    else:
        describe_layer(op, None if name == "einsum" else stored.get(1), stored.get(2))


def _describe_torch_norm(op: Op, name: str, stored: Mapping[Any, StoredOperand]) -> None:
    if len(op.inputs) != 1:
        return
    if name != "batch_norm":
        if 2 in stored and stored[2].values.ndim == 1:
            op.channel_axis, op.weight, op.offsets = -1, stored[2], [stored[3]] if 3 in stored else []
        return
    arguments, shape = arguments_of(op.node), _shape_in_torch(op.node)
    if arguments["training"] or not (shape and stored.keys() >= {3, 4}):
        return
    weight, bias, mean, variance = stored.get(1), stored.get(2), stored[3], stored[4]
    (source,) = op.inputs
    # The quantizer folds a batch norm into a convolution or `linear`, and into no other product.
    takes_norm = source.kind is OpKind.LAYER and not source.is_transposed
    is_folded = takes_norm and source.channel_axis == 1 - len(shape) and len(source.node.users) == 1
    if is_folded:
        source.gain = (weight.values if weight else 1) / np.sqrt(variance.values + arguments["eps"])
    if not (weight and bias):
        return
    op.channel_axis = 1 - len(shape)
    if is_folded:
        op.carried, op.carried_axes, op.offsets = op.inputs, EVERY_AXIS, [bias, mean]
    else:
        op.weight, op.offsets = weight, [bias]


def _describe_torch_softmax(op: Op, name: str) -> None:
    op.kind, op.logits = OpKind.SOFTMAX, op.inputs
    if name == "scaled_dot_product_attention":
        # The scores have no node of their own.
        scores = Op(op.node, op.name, OpKind.MATMUL)
        mask = arguments_of(op.node)["attn_mask"]
        op.logits = [scores, *(source for source in op.inputs if source.node is mask)]


def _axes_kept_in_torch(node: Node, name: str) -> Mapping[int, int]:
    """Return the output's axes through which a factor on a channel passes, each with the input's axis."""
    shape = _shape_in_torch(node.args[0])
    if name in _KEEP_FACTORS:
        return EVERY_AXIS
    if name[:-2] in _POOLINGS:
        return axes_before(int(name[-2]))
    if not shape:
        return {}
    if name in _RESHAPES:
        return reshaped_axes(shape, _shape_in_torch(node))
    if name == "permute":
        return permuted_axes(node.args[1])
    if name == "transpose":
        order, (_, first, second) = list(range(len(shape))), node.args
        order[first], order[second] = order[second], order[first]
        return permuted_axes(order)
    if name == "mean" and (arguments := arguments_of(node)).get("dim"):
        return unreduced_axes(len(shape), arguments["dim"], keeps_rank=arguments["keepdim"])
    return {}


def _is_float32(value: Any) -> bool:
    return torch.is_tensor(value) and value.dtype == torch.float32


def _shape_in_torch(node: Node) -> Sequence[Any]:
    return tuple(getattr(node.meta.get("val"), "shape", ()))
