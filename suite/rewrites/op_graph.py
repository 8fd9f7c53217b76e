"""What the rewrites for quantization see of a model, be it an exported graph or an ONNX file."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

# Axes count from the end, so that an axis means the same in tensors that broadcast against each other.
EVERY_AXIS = {axis: axis for axis in range(-8, 0)}


class OpKind(Enum):
    # A linear layer or a convolution, whose weight is stored.
    LAYER = auto()
    # Any other matrix product, such as that of queries and keys.
    MATMUL = auto()
    MULTIPLY = auto()
    SOFTMAX = auto()
    # The end of the graph, which reads the model's outputs.
    OUTPUT = auto()
    OTHER = auto()


@dataclass(eq=False)
class StoredOperand:
    """A weight or a constant, as one node reads it. A change to it does not reach any other node."""

    node: Any
    # The index of the node's input, or the name of its attribute.
    position: int | str
    values: np.ndarray


@dataclass(eq=False)
class Op:
    """One node, with what is known of how it treats its channels."""

    node: Any
    name: str
    kind: OpKind = OpKind.OTHER
    inputs: list["Op"] = field(default_factory=list, repr=False)
    users: list["Op"] = field(default_factory=list, repr=False)
    # Every floating-point operand that is stored.
    constants: list[StoredOperand] = field(default_factory=list)

    # An output channel is proportional to its slice of `weight`, plus its value in each of `offsets`.
    channel_axis: int | None = None
    weight: StoredOperand | None = None
    offsets: list[StoredOperand] = field(default_factory=list)
    # For a layer: whether its weight is [inputs, outputs], and how many groups its channels are in.
    is_transposed: bool = False
    groups: int = 1
    # For a convolution: the distance between its kernel's taps, on all spatial axes or on each.
    dilation: Sequence[int] = (1,)
    # For a layer: what the quantizer multiplies each output's weights by, as it folds a batch norm into them.
    gain: np.ndarray | float = 1.0

    # A positive factor on a channel of all these inputs comes out as that factor on the output's channel.
    carried: list["Op"] = field(default_factory=list, repr=False)
    # The output's axes for which that holds, each with the inputs' axis.
    carried_axes: Mapping[int, int] = field(default_factory=dict)
    # The number by which the op multiplies all of its input.
    factor: float = 1.0
    # Whether the op divides by anything but one stored number.
    has_unknown_divisor: bool = False
    # For a softmax: the ops whose sum it normalizes.
    logits: list["Op"] = field(default_factory=list, repr=False)


class OpGraph(ABC):
    """A model's ops in order, with the means to run the model and to change it."""

    ops: list[Op]

    @abstractmethod
    def run(self, calls: Sequence[Any]) -> list[np.ndarray]:
        """Run the model on each call, and return all the outputs that are floats, in order."""

    @abstractmethod
    def observe(self, ops: Collection[Op], calls: Sequence[Any]) -> Iterator[dict[Op, np.ndarray]]:
        """Run the model, and yield for each call the outputs of those of these ops that give floats."""

    def observe_inputs(self, layers: Collection[Op], calls: Sequence[Any]) -> Iterator[dict[Op, np.ndarray]]:
        """Run the model, and yield for each call the tensor that each of these layers reads."""
        for outputs in self.observe({layer.inputs[0] for layer in layers}, calls):
            yield {layer: outputs[layer.inputs[0]] for layer in layers}

    @abstractmethod
    def store(self, operand: StoredOperand, values: np.ndarray) -> None:
        """Give an operand's node a new tensor in its place."""

    @abstractmethod
    def multiply(self, op: Op, users: Sequence[Op], factors: np.ndarray) -> None:
        """Add a node that multiplies an op's output, for these of its users."""


def link_ops(op: Op, inputs: Sequence[Op]) -> None:
    op.inputs = list(dict.fromkeys(inputs))
    for producer in op.inputs:
        producer.users.append(op)


def vector_axis(values: np.ndarray) -> int | None:
    """Return the only axis on which a tensor has several values, or None if there is no such axis."""
    axes = [axis for axis in range(-values.ndim, 0) if values.shape[axis] > 1]
    return axes[0] if len(axes) == 1 else None


def reshaped_axes(old_shape: Sequence[Any], new_shape: Sequence[Any]) -> dict[int, int]:
    """Return each axis that a reshape leaves whole, with the place that it had before."""
    old_axes = {sizes: axis for axis, sizes in _sizes_and_strides(old_shape)}
    return {axis: old_axes[sizes] for axis, sizes in _sizes_and_strides(new_shape) if sizes in old_axes}


def _sizes_and_strides(shape: Sequence[Any]) -> Iterator[tuple[int, tuple[int, int]]]:
    """Yield each axis with its size and its stride, from the last axis up to one whose size is dynamic."""
    for axis in range(-1, -len(shape) - 1, -1):
        if type(shape[axis]) is not int:
            return
        yield axis, (shape[axis], math.prod(shape[len(shape) + axis + 1 :]))


def permuted_axes(order: Sequence[int]) -> dict[int, int]:
    rank = len(order)
    return {new - rank: old % rank - rank for new, old in enumerate(order)}


def axes_before(spatial_axes: int) -> dict[int, int]:
    """Return the axes that a pooling over the last few axes leaves alone."""
    return {axis: axis for axis in EVERY_AXIS if axis < -spatial_axes}


def unreduced_axes(rank: int, reduced: Sequence[int], *, keeps_rank: bool) -> dict[int, int]:
    """Return each axis that a reduction leaves, with the place that it had before."""
    kept = [axis for axis in range(-rank, 0) if axis % rank not in {gone % rank for gone in reduced}]
    return dict(zip(kept if keeps_rank else range(-len(kept), 0), kept, strict=True))


def describe_sum(op: Op) -> None:
    """Fill in an addition of two tensors."""
    if not op.constants:
        op.carried, op.carried_axes = op.inputs, EVERY_AXIS
    elif op.inputs and (axis := vector_axis(op.constants[0].values)):
        op.carried, op.carried_axes = op.inputs, EVERY_AXIS
        op.channel_axis, op.offsets = axis, op.constants


def describe_product(op: Op) -> None:
    """Fill in an elementwise product of two tensors."""
    op.kind = OpKind.MULTIPLY
    if not op.constants:
        # A gated layer multiplies an activation by a linear layer's output, and only that can take a factor.
        linear_inputs = [factor for factor in op.inputs if factor.channel_axis]
        if len(op.inputs) == 2:
            op.carried, op.carried_axes = linear_inputs[:1], EVERY_AXIS
    elif op.constants[0].values.size == 1:
        op.carried, op.carried_axes = op.inputs, EVERY_AXIS
        op.factor = op.constants[0].values.item()
    elif axis := vector_axis(op.constants[0].values):
        op.channel_axis, op.weight = axis, op.constants[0]


def describe_quotient(op: Op) -> None:
    """Fill in a division, of which only one by a number is understood."""
    op.has_unknown_divisor = True
    for divisor in op.constants:
        if divisor.position == 1 and divisor.values.size == 1 and divisor.values.item():
            op.carried, op.carried_axes = op.inputs, EVERY_AXIS
            op.factor, op.has_unknown_divisor = 1 / divisor.values.item(), False


def describe_layer(op: Op, weight: StoredOperand | None, bias: StoredOperand | None) -> None:
    """Fill in a matrix product or a convolution. It is a layer if it computes on one input alone."""
    op.kind = OpKind.MATMUL
    if not (weight and len(op.inputs) == 1 and weight.values.ndim >= 2):
        return
    if (op.is_transposed and weight.values.ndim > 2) or (bias and bias.values.ndim != 1):
        return
    op.kind, op.channel_axis = OpKind.LAYER, 1 - weight.values.ndim
    op.weight, op.offsets = weight, [bias] if bias else []


def grouped_weight(layer: Op, values: np.ndarray) -> np.ndarray:
    """View a layer's weight as [groups, outputs of a group, inputs of a group, kernel]."""
    by_output = values.T if layer.is_transposed else values
    return by_output.reshape(layer.groups, len(by_output) // layer.groups, by_output.shape[1], -1)


def folded_weight(layer: Op) -> np.ndarray:
    """Return a layer's grouped weight, with the values that the quantizer will round."""
    assert layer.weight
    weight = grouped_weight(layer, layer.weight.values)
    return weight * np.reshape(layer.gain, (*weight.shape[:2], 1, 1) if np.ndim(layer.gain) else ())


def by_channel(values: np.ndarray, axis: int | None) -> np.ndarray:
    """Return a tensor as a matrix with a row for each channel."""
    assert axis
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
