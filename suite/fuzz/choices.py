"""What a layer draws on while it writes itself: its input, random arguments, and new tensors.

Runs in the child.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

Option = TypeVar("Option")

# HTP works on tiles of 8 x 8 x 32, so a last tile that is full, or just is not, takes other code.
CHANNELS = (1, 2, 3, 3, 4, 4, 6, 8, 8, 16, 31, 32, 33)
LENGTHS = (1, 2, 3, 4, 4, 5, 6, 6, 7, 8, 8, 9, 12, 16)


class Unfit(Exception):
    """This layer has no use for this input."""


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass
class Choices:
    """One try at one layer. Its string form is its input's name."""

    rng: random.Random
    x: Value
    values: Sequence[Value]
    # New tensors are numbered from here.
    numbered: int
    # Each new tensor's name and the expression that draws it. A stored one is also a parameter or not.
    inputs: list[tuple[str, str]] = field(default_factory=list)
    stored: list[tuple[str, str, bool]] = field(default_factory=list)

    def __str__(self) -> str:
        return self.x.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape

    @property
    def rank(self) -> int:
        return len(self.x.shape)

    def need(self, condition: object) -> None:
        if not condition:
            raise Unfit

    def pick(self, *options: Option) -> Option:
        return options[self.below(len(options))]

    def below(self, count: int) -> int:
        """Only `random()` is promised to give the same numbers in every Python."""
        return int(self.rng.random() * count)

    def odds(self, share: float = 0.5) -> bool:
        return self.rng.random() < share

    def shuffled(self, items: Sequence[Option]) -> list[Option]:
        return sorted(items, key=lambda _: self.rng.random())

    def dim(self, more: int = 0) -> int:
        self.need(rank := self.rank + more)
        return self.below(rank) - rank * self.odds(0.4)

    def dims(self) -> list[int]:
        chosen = self.shuffled(range(self.rank))[: self.pick(1, 2, 2, 3)]
        self.need(chosen)
        return [each - self.rank * self.odds(0.3) for each in (sorted(chosen) if self.odds(0.8) else chosen)]

    def maybe(self, share: float = 0.3, **keywords: Any) -> str:
        """Some of these keyword arguments, as source that follows another argument."""
        return "".join(f", {name}={value}" for name, value in keywords.items() if self.odds(share))

    def each(self, count: int, *options: int) -> int | tuple[int, ...]:
        """One number for all the spatial dimensions, or one for each."""
        return self.pick(*options) if self.odds(0.6) else tuple(self.pick(*options) for _ in range(count))

    def number(self) -> float:
        return self.pick(2, 3, -2, 0.5, 1.5, -0.75) if "float" in self.x.dtype else self.pick(2, 3, -2, 5)

    def store(self, expression: str, stem: str = "constant", parameter: bool = False) -> str:
        self.stored.append((name := f"{stem}{self.numbered + len(self.stored)}", expression, parameter))
        return f"self.{name}"

    def weight(self, *shape: int, fan_in: int = 0) -> str:
        scale = float(f"{(fan_in or math.prod(shape[1:]) or 1) ** -0.5:.1g}")
        expression = f"torch.randn({sizes(shape)})" + f" * {scale}" * (scale != 1)
        return self.input(expression) if self.odds(0.04) else self.store(expression, "weight", parameter=True)

    def bias(self, *shape: int) -> str:
        return self.store(f"torch.randn({sizes(shape)}) * 0.3", "bias", parameter=True)

    def scale(self, *shape: int, parameter: bool = True) -> str:
        return self.store(f"torch.rand({sizes(shape)}) + 0.5", "scale", parameter)

    def input(self, expression: str) -> str:
        self.inputs.append((name := f"x{self.numbered + len(self.inputs)}", expression))
        return name

    def either(self, expression: str, stem: str = "constant") -> str:
        return self.input(expression) if self.odds(0.35) else self.store(expression, stem)

    def like(self, shape: Sequence[int] | None = None, dtype: str = "") -> str:
        """A tensor of this shape: a value that the graph has, a new input, or a stored one."""
        shape, dtype = tuple(self.shape if shape is None else shape), dtype or self.x.dtype
        alike = [each.name for each in self.values if (each.shape, each.dtype) == (shape, dtype)]
        alike = [each for each in alike if each != self.x.name or self.odds(0.15)]
        return self.pick(*alike) if alike and self.odds(0.75) else self.either(drawn(shape, dtype))

    def operand(self, scalars: float = 0.25) -> str:
        """The other side of an elementwise op."""
        if self.odds(scalars) and self.x.dtype != "bool":
            return str(self.number())
        dtype = self.pick("int32", "bool", "float32") if self.odds(0.06) else ""
        return self.like(self.shape if self.odds(0.55) else self.broadcast(), dtype)

    def broadcast(self) -> list[int]:
        return [size if self.odds() else 1 for size in self.shape][self.below(self.rank + 1) :]

    def divisor(self) -> str:
        if self.odds(0.4):
            return str(self.number())
        shape = list(self.shape if self.odds() else self.broadcast())
        is_float = "float" in self.x.dtype
        size = (
            f"torch.rand({shape}) + 1"
            if is_float
            else f"torch.randint(2, 6, {shape}, dtype=torch.{self.x.dtype})"
        )
        return self.either(f"-({size})" if self.odds(0.2) else size)

    def mask(self) -> str:
        return self.like(self.shape if self.odds() else self.broadcast(), "bool")

    def index(self, size: int, *shape: int, negative: float = 0.0, narrow: float = 0.0) -> str:
        low = -size * self.odds(negative)
        return self.either(
            f"torch.randint({low}, {size}, {list(shape)}{', dtype=torch.int32' * self.odds(narrow)})", "index"
        )

    def unique(self, dim: int, count: int) -> tuple[str, list[int]]:
        """Indices that repeat nowhere along `dim`, and their shape.

        With repeats, a write has no one answer.
        """
        shape = list(self.shape)
        shape[dim] = count
        return self.either(
            f"torch.rand({list(self.shape)}).argsort({dim}).narrow({dim}, 0, {count})", "index"
        ), shape


def sizes(shape: Sequence[int]) -> str:
    return ", ".join(map(str, shape)) or "()"


def drawn(shape: Sequence[int], dtype: str) -> str:
    if dtype == "bool":
        return f"torch.rand({sizes(shape)}) < 0.5"
    if "int" in dtype:
        return f"torch.randint(-9, 10, {list(shape)}, dtype=torch.{dtype})"
    return f"torch.randn({sizes(shape)})"


def spaced(shape: Sequence[int]) -> str:
    """Values from -4 to 4 that are far from each multiple of 0.5, and from each other if they are few."""
    count = math.prod(shape)
    if count > 16:
        return f"torch.randint(-8, 8, {list(shape)}) / 2 + 0.25"
    return f"(torch.randperm(16)[:{count}] / 2 - 3.75).reshape({list(shape)})"
