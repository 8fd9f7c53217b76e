"""Describes the inputs that a model file declares, and fixes their symbolic sizes. Runs in the child."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from suite.core.errors import UsageError, unknown
from suite.flows.base import EdgeScale, Tensors
from suite.sources import axis_orders
from suite.sources.tensors import dtype_name


@dataclass(frozen=True)
class Slot:
    """One input of a model. In its shape, a symbolic dimension is that dimension's name."""

    name: str
    shape: tuple[int | str, ...]
    dtype: torch.dtype
    # Set for an integer input that stands for floats.
    scale: EdgeScale | None = None

    @property
    def symbols(self) -> list[str]:
        """Name each of the symbolic dimensions once."""
        return list(dict.fromkeys(size for size in self.shape if isinstance(size, str)))

    @property
    def dtype_name(self) -> str:
        return dtype_name(self.dtype)

    def fits(self, shape: Sequence[int]) -> bool:
        """Say whether the input takes a tensor of this shape."""
        return axis_orders.fits(shape, self.shape)

    def __str__(self) -> str:
        return f"{self.name} [{', '.join(map(str, self.shape))}]"


def scales_of(slots: Sequence[Slot]) -> dict[int, EdgeScale]:
    """Return the scale of each input that has one, by the input's position."""
    return {position: slot.scale for position, slot in enumerate(slots) if slot.scale}


def bind_dimensions(slots: Sequence[Slot], calls: Sequence[Tensors], file: str) -> dict[str, int]:
    """Return the size that the first call gives each symbolic dimension. `file` is where the call is from."""
    sizes: dict[str, int] = {}
    for slot, tensor in zip(slots, calls[0], strict=True):
        for name, size in zip(slot.shape, tensor.shape, strict=True):
            if not isinstance(name, str):
                continue
            if name in sizes and sizes[name] != size:
                raise UsageError(f"{file} gives the dimension {name} two sizes, {sizes[name]} and {size}.")
            sizes[name] = size
    return sizes


def with_dimensions(slots: Sequence[Slot], sizes: Mapping[str, int], *, any_dims: bool = False) -> list[Slot]:
    """Return the slots with these sizes in place of their names.

    A size for a dimension that the model lacks is refused, unless `any_dims` is set.
    """
    if not any_dims:
        _refuse_unknown_dimensions(slots, sizes)

    def resolved(size: int | str) -> int | str:
        return sizes.get(size, size) if isinstance(size, str) else size

    return [replace(slot, shape=tuple(map(resolved, slot.shape))) for slot in slots]


def _refuse_unknown_dimensions(slots: Sequence[Slot], sizes: Mapping[str, int]) -> None:
    symbols = [symbol for slot in slots for symbol in slot.symbols]
    for name, size in sizes.items():
        if not symbols:
            raise UsageError(f"the model has no symbolic dimension left, so drop --dim {name}={size}.")
        if name not in symbols:
            raise unknown("dimension", name, symbols)
