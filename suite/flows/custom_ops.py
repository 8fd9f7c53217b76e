"""Lets a case say how its custom op is lowered, without importing a framework. Imports no torch.

A case calls `register_lowering` when it defines the op. Each flow then takes the part that it can use, and
skips the case if there is none.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, kw_only=True)
class QnnEquivalent:
    """One of QNN's own ops that has the custom op's inputs and outputs, so no op package is needed."""

    # The op and its parameters have the names that QNN gives them, such as "Split" and "axis".
    op_type: str
    # The NumPy dtype of a value is the dtype of its parameter.
    scalar_params: Mapping[str, np.generic] = field(default_factory=dict)
    tensor_params: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class CustomLowering:
    """The ways in which one custom op can be lowered."""

    # For ExecuTorch. It is called with the op's arguments, whose tensors have shapes and may have no values.
    to_qnn: Callable[..., QnnEquivalent] | None = None
    # For ONNX Runtime. It is an entry of the `custom_translation_table` of `torch.onnx.export`.
    to_onnx: Callable[..., Any] | None = None


_LOWERINGS: dict[str, CustomLowering] = {}


def register_lowering(op_name: str, lowering: CustomLowering) -> None:
    """Tell this process's flows how to lower an op, which is named as in "my_library.my_op.default"."""
    _LOWERINGS[op_name] = lowering


def qnn_lowerings() -> dict[str, Callable[..., QnnEquivalent]]:
    """Return each registered function that gives a QNN op, by its custom op's name."""
    return {name: lowering.to_qnn for name, lowering in _LOWERINGS.items() if lowering.to_qnn}


def onnx_translations() -> dict[str, Callable[..., Any]]:
    """Return each registered translation to ONNX, by its custom op's name."""
    return {name: lowering.to_onnx for name, lowering in _LOWERINGS.items() if lowering.to_onnx}
