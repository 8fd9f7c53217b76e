"""Writes tensors into a script: by seed, as numbers, or as a last resort in a side file."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from suite.core import layouts

SIDE_FILE = "tensors.pt"
SET_SEED = "torch.manual_seed(0)"
# A tensor with more elements than this goes into the side file.
_MOST_INLINE = 256
# A reader takes in this many numbers. More are better drawn from a seed.
_MOST_READABLE = 32
# The longest expression that stays on one line, and the width to which longer ones are wrapped.
_ONE_LINE_CHARS = 72
_ROW_CHARS = 88


class Literals:
    """Writes the tensors of one script, and collects those that must go into its side file."""

    def __init__(self, *, tidy: bool, private: bool) -> None:
        """Make a writer that, if `tidy`, replaces real values by seeded or rounded ones where it can.

        `private` values are the user's, so even a few of them are better replaced.
        """
        self._tidy = tidy
        self._private = private
        self._saved: dict[str, torch.Tensor] = {}
        # Whether anything written so far holds values of the original tensors.
        self.real_values = False

    def write(self, name: str, tensor: torch.Tensor) -> str:
        """Return an expression for the tensor, with its order in memory."""
        values = self._values(name, tensor.contiguous())
        order = layouts.dim_order_of(tensor)
        if layouts.is_plain(order):
            return values
        if " * " in values:
            values = f"({values})"
        if order == layouts.CHANNELS_LAST:
            return f"{values}.contiguous(memory_format=torch.channels_last)"
        return f"{values}.permute{order}.contiguous().permute{tuple(layouts.inverse(order))}"

    def assignments(
        self,
        variables: Sequence[str],
        calls: Sequence[Sequence[torch.Tensor]],
        calibration: Sequence[Sequence[torch.Tensor]],
    ) -> list[str]:
        """Return the statements that define `inputs`, and `calls` and `calibration` where they are needed.

        Each tensor of the first call gets one of the `variables`.
        """
        first_call, *later_calls = calls
        statements = [
            f"{name} = {self.write(name, tensor)}" for name, tensor in zip(variables, first_call, strict=True)
        ]
        statements.append(f"inputs = {as_tuple(variables)}")
        if later_calls:
            statements.append(_list_assignment("calls", ["inputs", *self._tuples("calls", later_calls)]))
        if calibration:
            statements.append(_list_assignment("calibration", self._tuples("calibration", calibration)))
        return statements

    def finish(self, folder: Path) -> tuple[list[str], list[str]]:
        """Write the side file if one is needed. Return the statements that load it, and the files written."""
        if not self._saved:
            return [], []
        torch.save(self._saved, folder / SIDE_FILE)
        return [f'saved = torch.load(Path(__file__).with_name("{SIDE_FILE}"))'], [SIDE_FILE]

    def _tuples(self, name: str, calls: Iterable[Sequence[torch.Tensor]]) -> list[str]:
        return [as_tuple([self.write(name, tensor) for tensor in inputs]) for inputs in calls]

    def _values(self, name: str, tensor: torch.Tensor) -> str:
        """Return the shortest expression for a contiguous tensor."""
        if not tensor.numel():
            return f"torch.empty({_shape_arguments(tensor)}{_dtype_argument(tensor)})"
        first = tensor.flatten()[0]
        if tensor.numel() > 1 and (tensor == first).all():
            return self._filled(tensor, first.item())
        if self._tidy and self._can_be_drawn(tensor):
            return _drawn_like(tensor)
        self.real_values = True
        if tensor.numel() > _MOST_INLINE:
            key = name if name not in self._saved else f"{name}_{len(self._saved)}"
            self._saved[key] = tensor.clone()
            return f'saved["{key}"]'
        if self._tidy and tensor.is_floating_point():
            tensor = _rounded(tensor)
        return _spelled_out(tensor)

    def _filled(self, tensor: torch.Tensor, value: Any) -> str:
        """Return an expression for a tensor that holds one value everywhere."""
        if value in (0, 1):
            function = "ones" if value else "zeros"
            return f"torch.{function}({_shape_arguments(tensor)}{_dtype_argument(tensor)})"
        self.real_values = True
        return f"torch.full({list(tensor.shape)}, {_number(value, tensor.dtype)}{_dtype_argument(tensor)})"

    def _can_be_drawn(self, tensor: torch.Tensor) -> bool:
        """Tell whether random values could stand for the tensor's. Repeated values may be the fault."""
        most_kept = 1 if self._private else _MOST_READABLE
        if tensor.numel() <= most_kept or not tensor.is_floating_point() or not tensor.isfinite().all():
            return False
        return tensor.double().unique().numel() >= min(tensor.numel() // 2, 16)


def as_tuple(items: Sequence[str]) -> str:
    """Return the source of a tuple of these expressions."""
    if len(items) == 1:
        return f"({items[0]},)"
    return f"({', '.join(items)})"


def _list_assignment(variable: str, items: Sequence[str]) -> str:
    rows = "".join(f"{item},\n" for item in items)
    return f"{variable} = [\n{textwrap.indent(rows, '    ')}]"


def _shape_arguments(tensor: torch.Tensor) -> str:
    return ", ".join(map(str, tensor.shape)) or "()"


def _dtype_argument(tensor: torch.Tensor) -> str:
    return "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"


def significant(number: float, digits: int) -> float:
    """Round a number to this many significant digits."""
    return float(f"{number:.{digits}g}")


def _drawn_like(tensor: torch.Tensor) -> str:
    """Return an expression for random values over the same range, on which domains and scales depend."""
    values = tensor.double()
    low, high = float(values.min()), float(values.max())
    mean, spread = float(values.mean()), float(values.std())
    shape = _shape_arguments(tensor)
    looks_normal = low < 0 < high and abs(mean) < spread / 2 and max(-low, high) > 1.9 * spread
    if not looks_normal:
        expression = f"torch.empty({shape}).uniform_({significant(low, 3)}, {significant(high, 3)})"
    elif 0.7 < spread < 1.4:
        expression = f"torch.randn({shape})"
    else:
        expression = f"torch.randn({shape}) * {significant(spread, 1)}"
    if tensor.dtype != torch.float32:
        expression += f".to({tensor.dtype})"
    return expression


def _spelled_out(tensor: torch.Tensor) -> str:
    """Return an expression that lists every value: nested if it fits on a line, and otherwise in rows."""
    # torch.tensor infers these two dtypes from the numbers.
    dtype = "" if tensor.dtype in (torch.int64, torch.bool) else _dtype_argument(tensor)
    one_line = f"torch.tensor({_nested(tensor.tolist(), tensor.dtype)}{dtype})"
    if len(one_line) <= _ONE_LINE_CHARS:
        return one_line
    numbers = ", ".join(_number(value, tensor.dtype) for value in tensor.flatten().tolist())
    rows = textwrap.fill(
        numbers + ",", _ROW_CHARS, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )
    flat = f"torch.tensor([\n{rows}\n]{dtype})"
    return f"{flat}.reshape({_shape_arguments(tensor)})" if tensor.ndim > 1 else flat


def _rounded(tensor: torch.Tensor) -> torch.Tensor:
    """Round the values to three or four digits, unless that makes ties or infinities."""
    for digits in (3, 4):
        numbers = [significant(value, digits) for value in tensor.flatten().tolist()]
        rounded = torch.tensor(numbers, dtype=tensor.dtype).reshape(tensor.shape)
        if rounded.unique().numel() == tensor.unique().numel() and rounded.isinf().equal(tensor.isinf()):
            return rounded
    return tensor


def _nested(values: Any, dtype: torch.dtype) -> str:
    if isinstance(values, list):
        return f"[{', '.join(_nested(item, dtype) for item in values)}]"
    return _number(values, dtype)


def _number(value: Any, dtype: torch.dtype) -> str:
    """Return the shortest text that reads back as the same value of this dtype."""
    if not isinstance(value, float):
        return repr(value)
    if math.isnan(value):
        return "torch.nan"
    if math.isinf(value):
        return "torch.inf" if value > 0 else "-torch.inf"
    numpy_type = {torch.float16: np.float16, torch.float64: np.float64}.get(dtype, np.float32)
    return str(numpy_type(value))
