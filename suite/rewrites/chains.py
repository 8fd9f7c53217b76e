"""Simple ops, one after another, on a tensor of either format. A spelling that uses them is written once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch.fx import Node

from suite.rewrites.onnx_edits import NodeWriter, has_static_shape, shape_of
from suite.rewrites.torch_edits import add_call, aten_name, example, respell

# HTP has most of its ops for tensors of up to this rank.
HTP_RANK = 4
# These ops keep the elements and their order.
TORCH_RESHAPES = (
    "reshape", "view", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous", "clone",
)  # fmt: skip
ONNX_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")


class Chain(ABC):
    """Adds ops before one node of a graph, each on the result of the last. `shape` is that result's."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = list(shape)

    def reshape(self, shape: Sequence[int]) -> None:
        """Change the shape. No op is added until the value is used, so several in a row become one."""
        self.shape = list(shape)

    def permute(self, order: Sequence[int]) -> None:
        self._permute(list(order))
        self.shape = [self.shape[axis] for axis in order]

    def gather(self, axis: int, positions: Sequence[int]) -> None:
        """Take these positions along an axis."""
        if list(positions) != list(range(self.shape[axis])):
            self._gather(axis, list(positions))
            self.shape[axis] = len(positions)

    def pieces(self, axis: int, starts: Sequence[int], size: int) -> None:
        """Take a slice of this size from each start along an axis, and put the slices end to end."""
        if list(starts) != [0] or size != self.shape[axis]:
            self._pieces(axis, list(starts), size)
            self.shape[axis] = len(starts) * size

    def pad(self, axis: int, before: int, after: int, fill: float = 0.0) -> None:
        """Pad an axis by concatenation. A framework would fuse a real pad back into the op that follows."""
        if before or after:
            blocks = [[*self.shape[:axis], width, *self.shape[axis + 1 :]] for width in (before, after)]
            self._concatenate(axis, np.full(blocks[0], fill), np.full(blocks[1], fill))
            self.shape[axis] += before + after

    def mix(self, axis: int, matrix: np.ndarray) -> None:
        """Replace an axis by weighted sums of its positions. The matrix has a row for each new position."""
        shape, (new_size, size) = self.shape, matrix.shape
        if new_size == size and np.array_equal(matrix, np.eye(size)):
            return
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        if inner > 1:
            self.reshape([outer, size, inner])
            self.permute([0, 2, 1])
        self.reshape([outer * inner, size])
        self._linear(matrix)
        self.reshape([outer, inner, new_size])
        if inner > 1:
            self.permute([0, 2, 1])
        self.reshape([*shape[:axis], new_size, *shape[axis + 1 :]])

    def pool(self, kernel: Sequence[int], stride: Sequence[int], *, is_max: bool) -> None:
        """Pool the last axes, with no padding. The op has a batch axis, and at least two spatial axes."""
        leading, sizes = self.shape[: -len(kernel)], self.shape[-len(kernel) :]
        added = [1] if len(kernel) == 1 else []
        self.reshape([math.prod(leading[:-1]), leading[-1], *added, *sizes])
        self._pool([*added, *kernel], [*added, *stride], is_max=is_max)
        steps = zip(sizes, kernel, stride, strict=True)
        self.reshape([*leading, *((size - width) // step + 1 for size, width, step in steps)])

    def convolve_rows(
        self, weight: np.ndarray, bias: np.ndarray | None, stride: int, dilation: int, groups: int
    ) -> None:
        """Apply a 1-D convolution to each row of a batch of images, with no padding."""
        batch, _, rows, width = self.shape
        window = (weight.shape[-1] - 1) * dilation + 1
        shape = [batch, len(weight), rows, (width - window) // stride + 1]
        operands = [weight[:, :, None]] if bias is None else [weight[:, :, None], bias]
        self._conv2d(shape, operands, [1, stride], [1, dilation], groups)
        self.shape = shape

    @abstractmethod
    def value(self) -> Any:
        """Return the result so far, as a node or a value of the graph."""

    @abstractmethod
    def scale(self, factors: np.ndarray) -> None:
        """Multiply by a constant that broadcasts to `shape`."""

    @abstractmethod
    def finish(self) -> bool:
        """Put the result, in the shape of the node's own, in the node's place. Return True."""

    @abstractmethod
    def _permute(self, order: list[int]) -> None: ...

    @abstractmethod
    def _gather(self, axis: int, positions: list[int]) -> None: ...

    @abstractmethod
    def _pieces(self, axis: int, starts: list[int], size: int) -> None: ...

    @abstractmethod
    def _conv2d(
        self,
        shape: list[int],
        operands: list[np.ndarray],
        stride: list[int],
        dilation: list[int],
        groups: int,
    ) -> None:
        """`shape` is the result's. `operands` are the weight, and the bias if there is one."""

    @abstractmethod
    def _concatenate(self, axis: int, before: np.ndarray, after: np.ndarray) -> None: ...

    @abstractmethod
    def _linear(self, matrix: np.ndarray) -> None: ...

    @abstractmethod
    def _pool(self, kernel: list[int], stride: list[int], *, is_max: bool) -> None: ...


def reshaped(x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Return `x` in this shape, and contiguous, since the model's next op may take a view of it."""
    return (x if list(x.shape) == list(shape) else x.reshape(shape)).contiguous()


def is_torch_reshape(node: Node) -> bool:
    if node.target is reshaped:
        return True
    is_idle_dropout = aten_name(node) == "dropout" and not node.args[2]
    # One overload of `view` reads the same bytes as another dtype.
    return is_idle_dropout or (aten_name(node) in TORCH_RESHAPES and node.target != torch.ops.aten.view.dtype)


class TorchChain(Chain):
    """Starts from `source`, which is the node's first argument unless it is given."""

    def __init__(self, node: Node, source: Node | None = None) -> None:
        source = source or node.args[0]
        super().__init__(example(source).shape)
        self._node = node
        self._dtype = example(source).dtype
        # Starting before a reshape to a high rank lets that reshape be removed.
        while is_torch_reshape(source) and len(_shape_given_by(source)) > HTP_RANK:
            source = source.args[0]
        self._value = source

    def value(self) -> Node:
        return add_call(self._node, reshaped, self._value, list(self.shape))

    def scale(self, factors: np.ndarray) -> None:
        self._add(torch.mul, self._constant(factors))

    def finish(self) -> bool:
        return respell(self._node, reshaped, self._value, list(example(self._node).shape))

    def _permute(self, order: list[int]) -> None:
        self._add(torch.permute, order)

    def _gather(self, axis: int, positions: list[int]) -> None:
        self._add(torch.index_select, axis, torch.tensor(positions, dtype=torch.int32))

    def _pieces(self, axis: int, starts: list[int], size: int) -> None:
        whole, slice_op = self.value(), torch.ops.aten.slice.Tensor
        slices = [add_call(self._node, slice_op, whole, axis, start, start + size) for start in starts]
        self._value = add_call(self._node, torch.cat, slices, axis) if len(slices) > 1 else slices[0]

    def _conv2d(
        self,
        shape: list[int],
        operands: list[np.ndarray],
        stride: list[int],
        dilation: list[int],
        groups: int,
    ) -> None:
        weight, *bias = map(self._constant, operands)
        self._add(F.conv2d, weight, bias[0] if bias else None, stride, [0, 0], dilation, groups)

    def _concatenate(self, axis: int, before: np.ndarray, after: np.ndarray) -> None:
        first, last = ([self._constant(block)] if block.size else [] for block in (before, after))
        self._value = add_call(self._node, torch.cat, [*first, self.value(), *last], axis)

    def _linear(self, matrix: np.ndarray) -> None:
        self._add(F.linear, self._constant(matrix))

    def _pool(self, kernel: list[int], stride: list[int], *, is_max: bool) -> None:
        op = getattr(torch.ops.aten, f"{'max' if is_max else 'avg'}_pool{len(kernel)}d")
        self._add(op.default, kernel, stride)

    def _add(self, function: Any, *arguments: Any) -> None:
        self._value = add_call(self._node, function, self.value(), *arguments)

    def _constant(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array).to(self._dtype)


def _shape_given_by(reshape: Node) -> Sequence[int]:
    return reshape.args[1] if reshape.target is reshaped else example(reshape).shape


class OnnxChain(Chain):
    """Starts from `source`, which is the first input of the writer's node unless it is given."""

    def __init__(self, writer: NodeWriter, source: ir.Value | None = None) -> None:
        source = writer.node.inputs[0] if source is None else source
        super().__init__(shape_of(source))
        self._writer = writer
        self._dtype = source.dtype
        # Starting before a reshape to a high rank lets that reshape be removed.
        while is_onnx_reshape(source.producer()) and len(source.shape or ()) > HTP_RANK:
            source = source.producer().inputs[0]
        self._start = self._value = source

    def value(self) -> ir.Value:
        if not has_static_shape(self._value) or shape_of(self._value) != self.shape:
            self._value = self._writer.add("Reshape", self._value, self.shape)
            self._value.dtype, self._value.shape = self._dtype, ir.Shape(self.shape)
        return self._value

    def scale(self, factors: np.ndarray) -> None:
        self._add(self.shape, "Mul", self._constant(factors))

    def finish(self) -> bool:
        self.reshape(shape_of(self._writer.node.outputs[0]))
        result = self.value()
        # The result takes the name of the node's output, so it must be a new value.
        return self._writer.finish(self._writer.add("Identity", result) if result is self._start else result)

    def _permute(self, order: list[int]) -> None:
        self._add([self.shape[axis] for axis in order], "Transpose", perm=order)

    def _gather(self, axis: int, positions: list[int]) -> None:
        self._add(self._with_size(axis, len(positions)), "Gather", np.array(positions, np.int32), axis=axis)

    def _pieces(self, axis: int, starts: list[int], size: int) -> None:
        whole = self.value()
        slices = [self._writer.add("Slice", whole, [start], [start + size], [axis]) for start in starts]
        self._value = self._writer.add("Concat", *slices, axis=axis) if len(slices) > 1 else slices[0]
        self._value.dtype, self._value.shape = (
            self._dtype,
            ir.Shape(self._with_size(axis, len(starts) * size)),
        )

    def _conv2d(
        self,
        shape: list[int],
        operands: list[np.ndarray],
        stride: list[int],
        dilation: list[int],
        groups: int,
    ) -> None:
        self._add(
            shape, "Conv", *map(self._constant, operands), strides=stride, dilations=dilation, group=groups
        )

    def _concatenate(self, axis: int, before: np.ndarray, after: np.ndarray) -> None:
        first, last = ([self._constant(block)] if block.size else [] for block in (before, after))
        shape = self._with_size(axis, before.shape[axis] + self.shape[axis] + after.shape[axis])
        self._value = self._writer.add("Concat", *first, self.value(), *last, axis=axis)
        self._value.dtype, self._value.shape = self._dtype, ir.Shape(shape)

    def _linear(self, matrix: np.ndarray) -> None:
        self._add([self.shape[0], len(matrix)], "MatMul", self._constant(matrix.T))

    def _pool(self, kernel: list[int], stride: list[int], *, is_max: bool) -> None:
        steps = zip(self.shape[2:], kernel, stride, strict=True)
        shape = [*self.shape[:2], *((size - width) // step + 1 for size, width, step in steps)]
        self._add(shape, "MaxPool" if is_max else "AveragePool", kernel_shape=kernel, strides=stride)

    def _add(self, shape: Sequence[int], op: str, *inputs: Any, **attributes: Any) -> None:
        self._value = self._writer.add(op, self.value(), *inputs, **attributes)
        self._value.dtype, self._value.shape = self._dtype, ir.Shape(shape)

    def _with_size(self, axis: int, size: int) -> list[int]:
        return [*self.shape[:axis], size, *self.shape[axis + 1 :]]

    def _constant(self, array: np.ndarray) -> np.ndarray:
        return array.astype(self._dtype.numpy())


def is_onnx_reshape(node: ir.Node | None) -> bool:
    return node is not None and node.op_type in ONNX_RESHAPES and not node.domain
