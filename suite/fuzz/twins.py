"""Decides whether the result of a layer is worth testing, which it is if the judge could see a fault in it.

Beside each tensor of a graph goes a *twin*, which is computed with the errors of 8 bits. A result whose twin
has lost the signal would be inconclusive in a quantized flow.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from suite.judge.bounds import COARSE_FLOOR
from suite.judge.outputs import Expectation, Right, Trials, judge_values
from suite.sources.tensors import tensors_of

# The most values that a result may have, so that a graph is quick to simulate.
MOST_VALUES = 6000
_HIGHEST_RANK = 6
# The SQNR that a twin must have. The judge holds that a signal is lost 10 dB below this.
_LEAST_TWIN_DB = 23.0
# How often `is_steady` moves the inputs, and over what range, as a share of their peak.
_MOVES = 4
_MOVE_RANGE = 0.03


def in_8_bits(tensor: torch.Tensor) -> torch.Tensor:
    """Round floats to 256 levels over their own range. Other dtypes are returned as they are."""
    if not (tensor.is_floating_point() and tensor.numel()):
        return tensor
    step = (tensor.max().clamp(min=0) - tensor.min().clamp(max=0)) / 255
    return (tensor / step).round() * step if step else tensor


def carries_signal(exact: torch.Tensor, twin: torch.Tensor) -> bool:
    """Say whether a result varies, has a moderate size, and survives 8 bits."""
    if exact.ndim > _HIGHEST_RANK or not 0 < exact.numel() <= MOST_VALUES or exact.is_complex():
        return False
    values = exact.double()
    size = _rms(values)
    peak = values.abs().max()
    varies = exact.numel() < 4 or values.std() > 0.1 * size
    if not varies:
        return False
    if not exact.is_floating_point():
        return bool(peak < 1000 and torch.equal(exact, twin))
    # Values that are tiny, huge or dwarfed by an outlier would drift out of fp16's reach in later layers.
    is_moderate = size > 0.05 and peak < min(100, 10 * size)
    survives = _rms(twin - values) < size * 10 ** (-_LEAST_TWIN_DB / 20)
    return bool(is_moderate and survives) and _judge_passes(exact, twin)


def _rms(values: torch.Tensor) -> torch.Tensor:
    return values.square().mean().sqrt()


def _judge_passes(exact: torch.Tensor, twin: torch.Tensor) -> bool:
    """Say whether an 8-bit backend would pass if both it and its simulation gave the twin."""
    expectation = Expectation(
        reference=exact.numpy(),
        floor=COARSE_FLOOR,
        trials=lambda: iter([Trials(final=True)]),
        bits=8,
        simulation=twin.numpy(),
    )
    return isinstance(judge_values(twin.numpy(), expectation), Right)


def is_steady(
    run: Callable[..., Any], arguments: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
) -> bool:
    """Say whether the outputs stay put when the arguments move a little, so that no tie decides them."""
    for _ in range(_MOVES):
        moved_outputs = tensors_of(run(*map(_moved, arguments)))
        for moved, exact in zip(moved_outputs, outputs, strict=True):
            allowed = 0.1 * exact.double().abs().max() if exact.is_floating_point() else 0.0
            if (moved.double() - exact.double()).abs().max() > allowed:
                return False
    return True


def _moved(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor
    return tensor + (torch.rand(tensor.shape) - 0.5) * _MOVE_RANGE * tensor.abs().max()
