"""Compares two runs of one model on the CPU, such as a graph before and after a pass. Runs in the child.

Both runs have the same precision, so a fixed bound does, and no rounding is simulated. These comparisons only
place a fault that the judge has already found. They never decide a pair's status.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from suite.records.result import EXACT_DB

# Two answers that agree to this SQNR differ only by float32's rounding.
SAME_IN_FLOAT32_DB = 70.0


def worst_sqnr(expected: Sequence[torch.Tensor], actual: Sequence[torch.Tensor]) -> float:
    """Return the lowest SQNR, in dB, of the tensors in `actual` against those in `expected`."""
    sqnrs = [_sqnr(_flat(right), _flat(other)) for right, other in zip(expected, actual, strict=True)]
    return min(sqnrs, default=EXACT_DB)


def _sqnr(expected: torch.Tensor, actual: torch.Tensor) -> float:
    """Return the SQNR in dB. Equal infinities and NaNs are no error, and any other NaN is the worst one."""
    agrees = (expected == actual) | (expected.isnan() & actual.isnan())
    error = torch.where(agrees, 0.0, actual - expected).norm()
    if error == 0:
        return EXACT_DB
    decibels = 20 * torch.log10(expected[expected.isfinite()].norm() / error)
    return float(decibels.nan_to_num(-EXACT_DB).clamp(-EXACT_DB, EXACT_DB))


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return real.double().flatten()


def all_close(outputs: Sequence[Any], expected: Sequence[torch.Tensor]) -> bool:
    """Tell whether there are as many outputs as expected, and each one is close to its expected tensor."""
    if len(outputs) != len(expected):
        return False
    pairs = zip(outputs, expected, strict=True)
    return all(_is_close(np.asarray(output), right.numpy()) for output, right in pairs)


def _is_close(output: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether two arrays agree to within a small share of the largest finite value that is expected."""
    if (output.shape, output.dtype) != (expected.shape, expected.dtype):
        return False
    share = 1e-2 if expected.dtype == np.float16 else 1e-4
    largest = float(np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0))
    return np.allclose(output, expected, rtol=0, atol=share * largest, equal_nan=True)
