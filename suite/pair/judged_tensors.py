"""Converts torch's tensors into the NumPy form that the judge takes. Runs in the child."""

from collections.abc import Sequence

import numpy as np
import torch

from suite.judge import Calls, Tensor
from suite.sources.tensors import dtype_name, widen_bfloat16

# Each call's outputs. None stands for a mutated buffer that the backend keeps to itself.
Outputs = Sequence[Sequence[torch.Tensor | None]]

# The dtype that such a None is given.
NO_TENSOR = "no tensor"


def for_judge(calls: Outputs) -> Calls:
    """Convert each output of each call."""
    return [[_judged_tensor(output) for output in outputs] for outputs in calls]


def _judged_tensor(output: torch.Tensor | None) -> Tensor:
    """Convert one output. A complex one gains a last axis for its two parts, and keeps its dtype's name."""
    if output is None:
        return Tensor(np.empty(0), NO_TENSOR)
    values = torch.view_as_real(output.resolve_conj()) if output.is_complex() else widen_bfloat16(output)
    return Tensor(values.numpy(force=True), dtype_name(output.dtype))
