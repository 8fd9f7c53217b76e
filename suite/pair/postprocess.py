"""The user's --postprocess file, which turns a model's outputs into those to judge. Runs in the child."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from suite.core.errors import UsageError
from suite.flows.base import Tensors
from suite.judge import Tensor
from suite.sources.python_cases import import_file

_SHAPE = "Define postprocess(inputs, outputs), which takes two lists of arrays and returns a list of arrays."


class Postprocess:
    def __init__(self, file: str) -> None:
        self.file = file
        try:
            self._function: Callable[..., Any] = import_file(Path(file).absolute()).postprocess
        except Exception as error:
            raise UsageError(f"cannot load {file}: {type(error).__name__}: {error}. {_SHAPE}") from None

    def __call__(self, inputs: Tensors, outputs: Sequence[Tensor]) -> list[Tensor]:
        """It gets copies, which it may write to."""
        returned = self._function(
            [each.numpy().copy() for each in inputs], [each.values.copy() for each in outputs]
        )
        arrays = [
            np.asarray(each) for each in (returned if isinstance(returned, list | tuple) else [returned])
        ]
        if not arrays or any(each.dtype.kind not in "biuf" for each in arrays):
            raise UsageError(f"{self.file} returned {returned!r:.80}. {_SHAPE}")
        return [Tensor(each, each.dtype.name) for each in arrays]
