"""Ways in which a backend's float output may be wrong.

Each takes an output with two axes or more, of which axis 1 holds the channels, and returns a wrong copy.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# The index of one whole channel.
_Channel = tuple[slice, int]


def _seeded() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def _replaced(x: Tensor, index: object, value: Tensor | float) -> Tensor:
    """Return a copy of `x` that has `value` at `index`."""
    x = x.clone()
    x[index] = value
    return x


def _channel_by_norm(x: Tensor, pick_norm: Callable[[Tensor], Tensor]) -> _Channel:
    """Return the channel whose norm `pick_norm` chooses, among the channels that are not all zeros."""
    norms = x.transpose(0, 1).flatten(1).norm(dim=1)
    picked_norm = pick_norm(norms[norms > 0])
    return slice(None), int(norms.eq(picked_norm).nonzero()[0])


def _loudest_channel(x: Tensor) -> _Channel:
    return _channel_by_norm(x, torch.max)


def _quietest_channel(x: Tensor) -> _Channel:
    return _channel_by_norm(x, torch.min)


def _change_quietest_channel(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    channel = _quietest_channel(x)
    return _replaced(x, channel, change(x[channel]))


def _scale_variation(x: Tensor, gain: float) -> Tensor:
    """Scale each value's distance from the mean, and keep the mean."""
    return x.mean() + gain * (x - x.mean())


def _is_small(x: Tensor, share: float) -> Tensor:
    """Return a mask of the zeros, and of the given share of the other values that are nearest to zero."""
    magnitudes = x.abs()[x != 0].sort().values
    return x.abs() <= magnitudes[int(share * (len(magnitudes) - 1))]


def _add_noise(x: Tensor, level: float) -> Tensor:
    """Add noise whose RMS is `level` times that of `x`."""
    return x + level * x.square().mean().sqrt() * torch.randn(x.shape, generator=_seeded())


def _add_bias(x: Tensor, level: float) -> Tensor:
    """Add one random offset to each position of the last axis, as when a linear layer loses its bias."""
    return x + level * x.std() * torch.randn(x.shape[-1], generator=_seeded())


def _shuffle(x: Tensor) -> Tensor:
    return x.flatten()[torch.randperm(x.numel(), generator=_seeded())].view_as(x)


def _misread_layout(x: Tensor) -> Tensor:
    """Store the values with the channels last, or a matrix by columns, and read them as if they were not."""
    stored = x.movedim(1, -1) if x.ndim > 2 else x.T
    return stored.reshape(x.shape)


def _clip(x: Tensor, share_of_peak: float) -> Tensor:
    limit = share_of_peak * x.abs().max()
    return x.clamp(-limit, limit)


def _repeat_column(x: Tensor) -> Tensor:
    """Put the last column but one in place of the last. An output with one column stays as it is."""
    last_but_one = max(x.shape[-1] - 2, 0)
    return _replaced(x, (..., -1), x[..., last_but_one])


CORRUPTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "zeros": torch.zeros_like,
    "all NaN": lambda x: x * torch.nan,
    "one NaN": lambda x: _replaced(x, (-1,) * x.ndim, torch.nan),
    "negated": torch.neg,
    "shuffled": _shuffle,
    "wrong layout": _misread_layout,
    "moved by one on the last axis": lambda x: x.roll(1, -1),
    "moved by one channel": lambda x: x.roll(1, 1),
    "scaled by 0.5": lambda x: x / 2,
    "scaled by 1.1": lambda x: x * 1.1,
    "scaled by 1.03": lambda x: x * 1.03,
    "an offset of 10%": lambda x: x + x.std() / 10,
    "a lost bias of 5%": lambda x: _add_bias(x, 0.05),
    "noise at 20 dB": lambda x: _add_noise(x, 0.1),
    "noise at 30 dB": lambda x: _add_noise(x, 0.0316),
    "the variation halved": lambda x: (x + x.mean()) / 2,
    "clipped to 80% of its peak": lambda x: _clip(x, 0.8),
    "negative values lost": torch.relu,
    "the last column zeroed": lambda x: _replaced(x, (..., -1), 0.0),
    "the last column repeated": _repeat_column,
    "the loudest channel zeroed": lambda x: _replaced(x, _loudest_channel(x), 0.0),
    "the quietest channel zeroed": lambda x: _replaced(x, _quietest_channel(x), 0.0),
    "the largest value zeroed": lambda x: x.where(x.abs() < x.abs().max(), 0.0),
    "the smaller half negated": lambda x: torch.where(_is_small(x, 0.5), -x, x),
    "the smallest tenth zeroed": lambda x: torch.where(_is_small(x, 0.1), 0.0, x),
    "the last channel zeroed": lambda x: _replaced(x, (slice(None), -1), 0.0),
    "the quietest channel made constant": lambda x: _change_quietest_channel(
        x, lambda channel: _scale_variation(channel, 0.0)
    ),
    "the quietest channel scaled by 0.6": lambda x: _change_quietest_channel(
        x, lambda channel: 0.6 * channel
    ),
    "the variation scaled by 0.6": lambda x: _scale_variation(x, 0.6),
}
