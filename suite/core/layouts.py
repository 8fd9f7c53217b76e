"""The order of a tensor's values in memory, which is part of the program that PyTorch exports."""

from collections.abc import Sequence

import numpy as np
import torch

# A tensor's axes from the outermost in memory to the innermost.
DimOrder = Sequence[int]
CHANNELS_LAST = (0, 2, 3, 1)


def dim_order_of(tensor: torch.Tensor) -> tuple[int, ...]:
    """Return the plain order for any tensor that is contiguous, even if another order fits it too."""
    if tensor.is_contiguous():
        return tuple(range(tensor.ndim))
    return tuple(tensor.clone().dim_order())


def is_plain(order: DimOrder) -> bool:
    """Say whether `order` is the row-major order, (0, 1, 2, ...)."""
    return list(order) == sorted(order)


def is_dense(tensor: torch.Tensor) -> bool:
    """Say whether the tensor fills its memory, which a slice or an expanded tensor does not."""
    return tensor.permute(dim_order_of(tensor)).is_contiguous()


def inverse(order: DimOrder) -> list[int]:
    """Return the permutation that undoes `order`."""
    return [list(order).index(axis) for axis in range(len(order))]


def in_dim_order(tensor: torch.Tensor, order: DimOrder) -> torch.Tensor:
    """Return the same values and shape, laid out in memory in `order`."""
    return tensor.permute(tuple(order)).contiguous().permute(inverse(order))


def to_bytes(tensor: torch.Tensor, order: DimOrder | None) -> bytes:
    """Return the tensor's memory as a runner reads it. No order means row-major."""
    stored = tensor if order is None else tensor.permute(tuple(order))
    return stored.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def from_bytes(data: bytes, like: torch.Tensor, order: DimOrder | None) -> torch.Tensor:
    """Read what `to_bytes` writes, as a tensor with the shape and dtype of `like`."""
    if not data:
        return torch.empty_like(like)
    order = range(like.ndim) if order is None else order
    values = torch.from_numpy(np.frombuffer(data, np.uint8).copy()).view(like.dtype)
    return values.reshape([like.shape[axis] for axis in order]).permute(inverse(order))
