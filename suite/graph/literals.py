"""Writes tensors into a script: by seed, as numbers, or as a last resort in a side file."""

import math
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from suite.core import layouts
from suite.graph.nodes import MAGNITUDE, NEGATIVE_INDEX

SIDE_FILE = "tensors.pt"
_INLINE = 256
# A reader takes in this many numbers. More are better drawn from a seed.
_READABLE = 32
_WIDTH = 96


class Literals:
    def __init__(self, tidy: bool, private: bool) -> None:
        """`private` values are the user's, so even a few of them are better replaced."""
        self._tidy, self._private = tidy, private
        self._saved: dict[str, torch.Tensor] = {}
        self.real_values = False

    def write(self, name: str, tensor: torch.Tensor) -> str:
        """Return an expression for the tensor, with its order in memory."""
        values, order = self._values(name, tensor.contiguous()), layouts.dim_order_of(tensor)
        if layouts.is_plain(order):
            return values
        if " * " in values:
            values = f"({values})"
        if order == layouts.CHANNELS_LAST:
            return f"{values}.contiguous(memory_format=torch.channels_last)"
        return f"{values}.permute{order}.contiguous().permute{tuple(layouts.inverse(order))}"

    def _values(self, name: str, tensor: torch.Tensor) -> str:
        shape = ", ".join(map(str, tensor.shape)) or "()"
        dtype = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
        if not tensor.numel():
            return f"torch.empty({shape}{dtype})"
        first = tensor.flatten()[0]
        uniform = tensor.numel() > 1 and bool((tensor == first).all())
        if uniform and first.item() in (0, 1):
            return f"torch.{'ones' if first else 'zeros'}({shape}{dtype})"
        if self._tidy and not uniform and (seeded := self._seeded(tensor, shape)):
            return seeded + (f".to({tensor.dtype})" if dtype else "")
        self.real_values = True
        if uniform:
            return f"torch.full({list(tensor.shape)}, {_number(first.item(), tensor.dtype)}{dtype})"
        if tensor.numel() > _INLINE:
            key = name if name not in self._saved else f"{name}_{len(self._saved)}"
            self._saved[key] = tensor.clone()
            return f'saved["{key}"]'
        if self._tidy and tensor.is_floating_point():
            tensor = _rounded(tensor)
        dtype = "" if tensor.dtype in (torch.int64, torch.bool) else dtype
        whole = f"torch.tensor({_nested(tensor.tolist(), tensor.dtype)}{dtype})"
        if len(whole) <= _WIDTH - 24:
            return whole
        numbers = ", ".join(_number(each, tensor.dtype) for each in tensor.flatten().tolist())
        rows = textwrap.fill(
            numbers + ",", _WIDTH - 8, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
        )
        return f"torch.tensor([\n{rows}\n]{dtype})" + (f".reshape({shape})" if tensor.ndim > 1 else "")

    def _seeded(self, tensor: torch.Tensor, shape: str) -> str | None:
        """Values over the same range, since an op's domain and a quantizer's scale both follow it."""
        few = tensor.numel() <= (1 if self._private else _READABLE)
        if few or not tensor.is_floating_point() or not tensor.isfinite().all():
            return None
        values = tensor.double()
        low, high, mean, spread = map(float, (values.min(), values.max(), values.mean(), values.std()))
        if values.unique().numel() < min(tensor.numel() // 2, 16):
            return None
        if low < 0 < high and abs(mean) < spread / 2 and max(-low, high) > 1.9 * spread:
            return f"torch.randn({shape})" + ("" if 0.7 < spread < 1.4 else f" * {float(f'{spread:.1g}')}")
        return f"torch.empty({shape}).uniform_({float(f'{low:.3g}')}, {float(f'{high:.3g}')})"

    def calls(self, variable: str, first: Sequence[str], calls: Iterable[Sequence[torch.Tensor]]) -> str:
        """A list of inputs, after those already written as `first`."""
        rows = [*first, *(as_tuple([self.write(variable, each) for each in inputs]) for inputs in calls)]
        return f"{variable} = [\n" + textwrap.indent("".join(f"{row},\n" for row in rows), "    ") + "]"

    def finish(self, folder: Path) -> tuple[list[str], list[str]]:
        """The statements that must come before the tensors, and the files written."""
        if not self._saved:
            return [], []
        torch.save(self._saved, folder / SIDE_FILE)
        return [f'saved = torch.load(Path(__file__).with_name("{SIDE_FILE}"))'], [SIDE_FILE]


def as_tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def shrunk(tensor: torch.Tensor, sizes: Iterable[tuple[int, int]]) -> torch.Tensor:
    smaller = dict(sizes)
    return tensor[tuple(slice(smaller.get(size, size)) for size in tensor.shape)].clone()


def ordinary(
    tensors: Mapping[str, torch.Tensor], inputs: Collection[str], indices: Collection[str]
) -> dict[str, torch.Tensor]:
    """What `Cut.ordinary` makes of these tensors."""
    if negative := [name for name in indices if name in tensors and _counts_back(tensors[name])]:
        return {**tensors, **{name: torch.maximum(tensors[name], ~tensors[name]) for name in negative}}
    drawn, chance = dict(tensors), torch.Generator().manual_seed(0)
    for name in (each for each in inputs if tensors[each].is_floating_point()):
        low = -1.5 if (tensors[name] < 0).any() else 0.5
        drawn[name] = torch.empty_like(tensors[name]).uniform_(low, 1.5, generator=chance)
    return drawn


def _counts_back(index: torch.Tensor) -> bool:
    return index.dtype in (torch.int32, torch.int64) and bool((index < 0).any())


def all_finite(calls: Iterable[Sequence[torch.Tensor]]) -> bool:
    return all(tensor.isfinite().all() for tensors in calls for tensor in tensors)


def described(tensors: Iterable[tuple[str, torch.Tensor]]) -> list[list[Any]]:
    return [[name, str(each.dtype).removeprefix("torch."), list(each.shape)] for name, each in tensors]


def traits(inputs: Sequence[torch.Tensor], indices: Sequence[torch.Tensor]) -> list[str]:
    """What a title should say of these tensors. `indices` are those that an op takes as such."""
    floats = [each[each.isfinite()].abs() for each in inputs if each.is_floating_point()]
    peak = max((float(each.max()) for each in floats if each.numel()), default=1.0)
    first = inputs[0] if inputs else torch.zeros(1)
    found = {
        "a channels-last or permuted tensor": any(not tensor.is_contiguous() for tensor in inputs),
        "an empty tensor": any(not each.numel() for each in inputs),
        NEGATIVE_INDEX: any(map(_counts_back, indices)),
        "NaN or Inf in the input": any(not each.isfinite().all() for each in inputs),
        f"{str(first.dtype).removeprefix('torch.')} input": not first.is_floating_point()
        and not any(first is each for each in indices),
        "values past int32": any(each.dtype == torch.int64 and (each.int() != each).any() for each in inputs),
        f"rank-{first.ndim} input": first.ndim in (0, 5, 6, 7, 8),
        f"{MAGNITUDE} {float(f'{peak:.2g}'):g}": peak > 20 or 0 < peak < 0.05,
    }
    return [words for words, holds in found.items() if holds]


def _rounded(tensor: torch.Tensor) -> torch.Tensor:
    """To three or four digits, unless that makes ties."""
    for digits in (3, 4):
        numbers = [float(f"{each:.{digits}g}") for each in tensor.flatten().tolist()]
        rounded = torch.tensor(numbers, dtype=tensor.dtype).reshape(tensor.shape)
        if rounded.unique().numel() == tensor.unique().numel() and rounded.isinf().equal(tensor.isinf()):
            return rounded
    return tensor


def _nested(values: Any, dtype: torch.dtype) -> str:
    if isinstance(values, list):
        return f"[{', '.join(_nested(each, dtype) for each in values)}]"
    return _number(values, dtype)


def _number(value: Any, dtype: torch.dtype) -> str:
    """The shortest text that reads back as the same value."""
    if not isinstance(value, float):
        return repr(value)
    if not math.isfinite(value):
        return f"{'-' * (value < 0)}torch.{abs(value)!s}"
    narrow = {torch.float16: np.float16, torch.float64: np.float64}.get(dtype, np.float32)
    return str(narrow(value))
