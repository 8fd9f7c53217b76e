"""Gives a layer what it needs to write its line of source: its input, random arguments and new tensors.

No tensor is made here. A new tensor is recorded as the expression that draws it, and a method that adds one
returns the name by which the source refers to it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from suite.fuzz.dice import Dice

# HTP works on tiles of 8 x 8 x 32, so a last tile that is full, or just is not, takes other code.
CHANNELS = (1, 2, 3, 3, 4, 4, 6, 8, 8, 16, 31, 32, 33)
LENGTHS = (1, 2, 3, 4, 4, 5, 6, 6, 7, 8, 8, 9, 12, 16)


class Unfit(Exception):
    """A try at a layer is given up, because the layer does not suit its input or the graph."""


def require(condition: object) -> None:
    """Give up the current try at a layer unless the condition holds."""
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class GraphValue:
    """An input of the graph, or the result of a layer. In an f-string it stands for its name."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True)
class NewInput:
    """An argument that a layer adds to `forward`."""

    name: str
    expression: str


@dataclass(frozen=True)
class NewAttribute:
    """A parameter or a buffer that a layer adds to the module."""

    name: str
    expression: str
    is_parameter: bool

    @property
    def reference(self) -> str:
        return f"self.{self.name}"


@dataclass
class LayerDraft(Dice):
    """One try at writing one layer, with the new tensors that it has asked for so far."""

    # The layer's main input.
    x: GraphValue
    # The values that the graph already has, which the layer may also read.
    values: Sequence[GraphValue]
    # The names of new tensors are numbered from here, so that they clash with no earlier name.
    first_number: int
    inputs: list[NewInput] = field(default_factory=list)
    attributes: list[NewAttribute] = field(default_factory=list)

    def dim(self, new_dims: int = 0) -> int:
        """Pick a dimension of `x`, or of a result that has `new_dims` more. It may count from the end."""
        rank = self.x.rank + new_dims
        require(rank)
        dim = self.below(rank)
        return dim - rank if self.chance(0.4) else dim

    def dims(self) -> list[int]:
        """Pick up to three different dimensions of `x`, which are usually in order."""
        chosen = self.shuffled(range(self.x.rank))[: self.pick(1, 2, 2, 3)]
        require(chosen)
        if self.chance(0.8):
            chosen.sort()
        return [dim - self.x.rank if self.chance(0.3) else dim for dim in chosen]

    def some_keywords(self, probability: float = 0.3, **keywords: Any) -> str:
        """Keep each keyword argument with this probability, and write them to follow another argument."""
        return "".join(f", {name}={value}" for name, value in keywords.items() if self.chance(probability))

    def per_axis(self, axes: int, *options: int) -> int | tuple[int, ...]:
        """Pick one number for all the spatial axes, or one for each, as for a stride."""
        if self.chance(0.6):
            return self.pick(*options)
        return tuple(self.pick(*options) for _ in range(axes))

    def number(self) -> float:
        """Pick a scalar that suits the dtype of `x`. It is never 0 or 1, which would hide an operation."""
        if "float" in self.x.dtype:
            return self.pick(2, 3, -2, 0.5, 1.5, -0.75)
        return self.pick(2, 3, -2, 5)

    def broadcast_shape(self) -> list[int]:
        """Pick a shape that broadcasts to that of `x`, with some sizes 1 and some leading ones left out."""
        shape = [size if self.chance() else 1 for size in self.x.shape]
        return shape[self.below(self.x.rank + 1) :]

    def input(self, expression: str) -> str:
        """Add an argument to `forward`."""
        name = f"x{self.first_number + len(self.inputs)}"
        self.inputs.append(NewInput(name, expression))
        return name

    def buffer(self, expression: str, stem: str) -> str:
        """Add a buffer to the module, whose name starts with `stem`."""
        return self._attribute(expression, stem, is_parameter=False)

    def parameter(self, expression: str, stem: str) -> str:
        """Add a parameter to the module, whose name starts with `stem`."""
        return self._attribute(expression, stem, is_parameter=True)

    def _attribute(self, expression: str, stem: str, *, is_parameter: bool) -> str:
        name = f"{stem}{self.first_number + len(self.attributes)}"
        attribute = NewAttribute(name, expression, is_parameter)
        self.attributes.append(attribute)
        return attribute.reference

    def input_or_buffer(self, expression: str, stem: str = "constant") -> str:
        """Add a tensor in either way, since a backend lowers a constant operand by other code."""
        return self.input(expression) if self.chance(0.35) else self.buffer(expression, stem)

    def weight(self, *shape: int, fan_in: int = 0) -> str:
        """Add a weight that keeps the size of the layer's input. It is an input once in a while."""
        fan_in = fan_in or math.prod(shape[1:]) or 1
        scale = float(f"{fan_in**-0.5:.1g}")
        expression = f"torch.randn({_sizes(shape)})"
        if scale != 1:
            expression += f" * {scale}"
        return self.input(expression) if self.chance(0.04) else self.parameter(expression, "weight")

    def bias(self, *shape: int) -> str:
        return self.parameter(f"torch.randn({_sizes(shape)}) * 0.3", "bias")

    def scale(self, *shape: int, is_parameter: bool = True) -> str:
        """Add positive values round 1, such as the weight or the variance of a normalization."""
        return self._attribute(f"torch.rand({_sizes(shape)}) + 0.5", "scale", is_parameter=is_parameter)

    def like(self, shape: Sequence[int] | None = None, dtype: str = "") -> str:
        """Return a tensor that the graph has, or a new one. The shape and dtype default to those of `x`."""
        shape = tuple(self.x.shape if shape is None else shape)
        dtype = dtype or self.x.dtype
        alike = [value.name for value in self.values if (value.shape, value.dtype) == (shape, dtype)]
        if self.x.name in alike and not self.chance(0.15):
            alike.remove(self.x.name)
        if alike and self.chance(0.75):
            return self.pick(*alike)
        return self.input_or_buffer(ordinary_values(shape, dtype))

    def operand(self) -> str:
        """Return the other side of an elementwise op. It may be a scalar, or need broadcasting or a cast."""
        if self.chance(0.25) and self.x.dtype != "bool":
            return str(self.number())
        dtype = self.pick("int32", "bool", "float32") if self.chance(0.06) else self.x.dtype
        shape = self.x.shape if self.chance(0.55) else self.broadcast_shape()
        return self.like(shape, dtype)

    def divisor(self) -> str:
        """Return a scalar or a new tensor whose values are far from zero."""
        if self.chance(0.4):
            return str(self.number())
        shape = list(self.x.shape) if self.chance() else self.broadcast_shape()
        if "float" in self.x.dtype:
            positive = f"torch.rand({shape}) + 1"
        else:
            positive = f"torch.randint(2, 6, {shape}, dtype=torch.{self.x.dtype})"
        return self.input_or_buffer(f"-({positive})" if self.chance(0.2) else positive)

    def mask(self) -> str:
        """Return a boolean tensor that broadcasts to `x`."""
        return self.like(self.x.shape if self.chance() else self.broadcast_shape(), "bool")

    def index(self, size: int, *shape: int, negative_chance: float = 0.0, int32_chance: float = 0.0) -> str:
        """Add a tensor of this shape, of indices into a dimension of this size. Indices may repeat."""
        lowest = -size if self.chance(negative_chance) else 0
        dtype = ", dtype=torch.int32" if self.chance(int32_chance) else ""
        return self.input_or_buffer(f"torch.randint({lowest}, {size}, {list(shape)}{dtype})", "index")

    def distinct_index(self, dim: int, count: int) -> str:
        """Add indices in the shape of `x`, but with `count` along `dim`, where none of them repeats.

        A write to repeated indices has no one right answer.
        """
        expression = f"torch.rand({list(self.x.shape)}).argsort({dim}).narrow({dim}, 0, {count})"
        return self.input_or_buffer(expression, "index")


def _sizes(shape: Sequence[int]) -> str:
    """Write a shape as the arguments of a function such as `torch.randn`."""
    return ", ".join(map(str, shape)) or "()"


def ordinary_values(shape: Sequence[int], dtype: str) -> str:
    """Write an expression that draws a tensor of any dtype."""
    if dtype == "bool":
        return f"torch.rand({_sizes(shape)}) < 0.5"
    if "int" in dtype:
        return f"torch.randint(-9, 10, {list(shape)}, dtype=torch.{dtype})"
    return f"torch.randn({_sizes(shape)})"


def spaced_values(shape: Sequence[int]) -> str:
    """Write an expression that draws floats from -4 to 4, on which rounding decides no step and no order.

    They are far from each multiple of 0.5, and from one another if there are at most 16 of them.
    """
    count = math.prod(shape)
    if count > 16:
        return f"torch.randint(-8, 8, {list(shape)}) / 2 + 0.25"
    return f"(torch.randperm(16)[:{count}] / 2 - 3.75).reshape({list(shape)})"
