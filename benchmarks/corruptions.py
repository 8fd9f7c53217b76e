"""Ways in which a backend's float output may be wrong. Each takes an output that has two axes or more."""

from collections.abc import Callable

import torch
from torch import Tensor


def _seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def _with(x: Tensor, index: object, value: Tensor | float) -> Tensor:
    x = x.clone()
    x[index] = value
    return x


def _channel(x: Tensor, pick: Callable[[Tensor], Tensor]) -> tuple[slice, int]:
    """Of the channels that are not all zeros, on axis 1."""
    sizes = x.transpose(0, 1).flatten(1).norm(dim=1)
    return slice(None), int(sizes.eq(pick(sizes[sizes > 0])).nonzero()[0])


def _shrunk(x: Tensor, gain: float) -> Tensor:
    return x.mean() + gain * (x - x.mean())


def _quietest_changed(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    channel = _channel(x, torch.min)
    return _with(x, channel, change(x[channel]))


def _small(x: Tensor, share: float) -> Tensor:
    sizes = x.abs()[x != 0].sort().values
    return x.abs() <= sizes[int(share * (len(sizes) - 1))]


def _noise(x: Tensor, level: float) -> Tensor:
    return x + level * x.square().mean().sqrt() * torch.randn(x.shape, generator=_seeded())


def _offsets(x: Tensor, level: float) -> Tensor:
    return x + level * x.std() * torch.randn(x.shape[-1], generator=_seeded())


CORRUPTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "zeros": torch.zeros_like,
    "all NaN": lambda x: x * torch.nan,
    "one NaN": lambda x: _with(x, (-1,) * x.ndim, torch.nan),
    "negated": torch.neg,
    "shuffled": lambda x: x.flatten()[torch.randperm(x.numel(), generator=_seeded())].view_as(x),
    "wrong layout": lambda x: x.movedim(1, -1).reshape(x.shape) if x.ndim > 2 else x.T.reshape(x.shape),
    "moved by one on the last axis": lambda x: x.roll(1, -1),
    "moved by one channel": lambda x: x.roll(1, 1),
    "scaled by 0.5": lambda x: x / 2,
    "scaled by 1.1": lambda x: x * 1.1,
    "scaled by 1.03": lambda x: x * 1.03,
    "an offset of 10%": lambda x: x + x.std() / 10,
    "a lost bias of 5%": lambda x: _offsets(x, 0.05),
    "noise at 20 dB": lambda x: _noise(x, 0.1),
    "noise at 30 dB": lambda x: _noise(x, 0.0316),
    "the variation halved": lambda x: (x + x.mean()) / 2,
    "clipped to 80% of its peak": lambda x: x.clamp(-0.8 * x.abs().max(), 0.8 * x.abs().max()),
    "negative values lost": torch.relu,
    "the last column zeroed": lambda x: _with(x, (..., -1), 0.0),
    "the last column repeated": lambda x: _with(x, (..., -1), x[..., max(x.shape[-1] - 2, 0)]),
    "the loudest channel zeroed": lambda x: _with(x, _channel(x, torch.max), 0.0),
    "the quietest channel zeroed": lambda x: _with(x, _channel(x, torch.min), 0.0),
    "the largest value zeroed": lambda x: x.where(x.abs() < x.abs().max(), 0.0),
    "the smaller half negated": lambda x: x.where(~_small(x, 0.5), -x),
    "the smallest tenth zeroed": lambda x: x.where(~_small(x, 0.1), 0.0),
    "the last channel zeroed": lambda x: _with(x, (slice(None), -1), 0.0),
    "the quietest channel made constant": lambda x: _quietest_changed(x, lambda part: _shrunk(part, 0.0)),
    "the quietest channel scaled by 0.6": lambda x: _quietest_changed(x, lambda part: 0.6 * part),
    "the variation scaled by 0.6": lambda x: _shrunk(x, 0.6),
}
