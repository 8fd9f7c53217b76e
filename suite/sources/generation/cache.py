"""The layers of a KV cache whose tensors are a graph's inputs and outputs.

transformers' `StaticLayer` writes in place and counts the tokens itself. A lowered graph would then own that
state, and no other graph could fill it. These layers have the same interface and keep nothing between calls.
"""

from typing import Any

import torch
from transformers.cache_utils import CacheLayerMixin

# A key or a value has the axes batch, head, slot and feature. Each token has one slot.
SLOT_AXIS = 2


class _FixedLayer(CacheLayerMixin):
    """A layer with a fixed number of slots."""

    is_compileable = True
    is_sliding = False

    def __init__(self, slots: int, keys: torch.Tensor | None = None, values: torch.Tensor | None = None) -> None:
        super().__init__()
        self.slots = slots
        self.keys = keys
        self.values = values
        self.is_initialized = True

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        pass

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.slots, 0

    def get_max_length(self) -> int:
        return self.slots


class WholeLayer(_FixedLayer):
    """A layer whose slots are all written at once, as in prefill and in cross-attention."""

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = key_states, value_states
        return key_states, value_states

    def get_seq_length(self) -> int:
        return 0 if self.keys is None else self.slots


class StepLayer(_FixedLayer):
    """A layer in which one decode step writes the slot at `position`."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, position: torch.Tensor) -> None:
        super().__init__(keys.shape[SLOT_AXIS], keys, values)
        self._position = position
        self._is_written = False

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys = _written(self.keys, self._position, key_states)
        self.values = _written(self.values, self._position, value_states)
        self._is_written = True
        return self.keys, self.values

    def get_seq_length(self) -> torch.Tensor:
        return self._position + 1 if self._is_written else self._position


def _written(cache: torch.Tensor, position: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
    import os
    if os.path.exists("/tmp/generate-work/WHERE"):
        return torch.where((torch.arange(cache.shape[2]) == position).view(1, 1, -1, 1), state, cache)
    return cache.index_copy(SLOT_AXIS, position, state)


def first_slots(cache: torch.Tensor, count: int) -> torch.Tensor:
    """Return a copy of a key or a value with zeros in all but its first `count` slots."""
    kept = cache.clone(memory_format=torch.contiguous_format)
    kept[:, :, count:] = 0
    return kept
