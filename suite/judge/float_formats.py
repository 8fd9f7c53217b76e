"""Rounds tensors to a coarser float format, in a way that differs from one trial to the next."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

# Moving a value takes some twenty passes, which are several times as fast on a piece that fits the cache.
_PIECE_VALUES = 2**16

_Singles = NDArray[np.float32]


@dataclass(frozen=True)
class FloatFormat:
    """A float format, whose values are kept in float32."""

    nearest: Callable[[torch.Tensor], torch.Tensor]
    # A trial moves a value by up to this share of its size.
    shift: float
    # Hardware may flush the subnormals, which are the values under this.
    smallest_normal: float = 0.0

    def round(self, tensor: torch.Tensor, trial: int) -> torch.Tensor:
        """Return a rounded copy. Trial 0 rounds to nearest, and the others first move each value a little."""
        if not trial:
            return self.nearest(tensor.float()).to(tensor.dtype)
        # The copy fills its memory, in the tensor's own order of axes.
        rounded = tensor.detach().to(torch.float32, copy=True)
        for piece in rounded.as_strided([rounded.numel()], [1]).split(_PIECE_VALUES):
            # NumPy gets a copy, because a tensor that it has seen can never be resized.
            with np.errstate(all="ignore"):
                piece.copy_(torch.from_numpy(self._moved(piece.clone().numpy(), trial)))
        return rounded.to(tensor.dtype)

    def _moved(self, values: _Singles, trial: int) -> _Singles:
        """Move and round each value that the format does not hold exactly."""
        # Trials 1 and 2 are the first pair, and the second of a pair moves each value the other way.
        pair_number = (trial + 1) // 2
        is_opposite = trial % 2 == 0
        shifted = _hash_to_unit(values, pair_number)
        shifted *= -self.shift if is_opposite else self.shift
        shifted += 1
        shifted *= values
        moved = self._nearest_to(shifted)
        np.copyto(moved, values, where=self._nearest_to(values) == values)
        if is_opposite and self.smallest_normal:
            np.copyto(moved, 0.0, where=np.abs(moved) < self.smallest_normal)
        return moved

    def _nearest_to(self, values: _Singles) -> _Singles:
        return self.nearest(torch.from_numpy(values)).numpy()


# A right fp32 backend may sum in another order, so its trials give up the last four bits.
UNDER_FLOAT32 = FloatFormat(lambda single: (single.view(torch.int32) & ~15).view(torch.float32), 2.0**-19)
FLOAT16 = FloatFormat(lambda single: single.half().float(), 2.0**-10, smallest_normal=2.0**-14)
BFLOAT16 = FloatFormat(lambda single: single.bfloat16().float(), 2.0**-7)


def _hash_to_unit(values: _Singles, salt: int) -> _Singles:
    """Hash the bits of each float32 to a number from -1 to 1, so that equal values get the same number."""
    mixed = values.view(np.uint32) + np.uint32(7919 * salt)
    mixed *= np.uint32(2654435761)
    mixed ^= mixed >> 15
    mixed *= np.uint32(1597334677)
    unit = mixed.astype(np.float32)
    unit *= 2.0**-31
    unit -= 1
    return unit
