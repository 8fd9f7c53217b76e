"""The layers of a KV cache whose tensors are a graph's inputs and outputs.

transformers' `StaticLayer` writes in place and counts the tokens itself. A lowered graph would then own that
state, and no other graph could fill it. These layers have the same interface and keep nothing between calls.
"""

from typing import Any

import torch
from transformers.cache_utils import CacheLayerMixin

# A key or a value has the axes batch, head, slot and feature. Each token has one slot.
_SLOT_AXIS = 2


class _FixedLayer(CacheLayerMixin):
    """A layer with a fixed number of slots. Its keys and values are None until it is written."""

    is_compileable = True
    is_sliding = False

    def __init__(self, slots: int, keys: torch.Tensor | None, values: torch.Tensor | None) -> None:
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


class SelfAttentionLayer(_FixedLayer):
    """A layer in which one call writes some slots, and keeps the others."""

    def __init__(
        self,
        keeps_old_value: torch.Tensor,
        length: torch.Tensor | int = 0,
        keys: torch.Tensor | None = None,
        values: torch.Tensor | None = None,
    ) -> None:
        """`keeps_old_value` comes from `slot_mask`, and `length` counts the tokens that the layer holds."""
        super().__init__(keeps_old_value.shape[_SLOT_AXIS], keys, values)
        self._keeps_old_value = keeps_old_value
        self._length = length
        self._added_count = 0

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if self.keys is None:
            self.keys, self.values = torch.zeros(key_states.shape), torch.zeros(value_states.shape)
        # With `index_copy`, a quantizer gives the cache the scale of the tensor that the new states were cut
        # from, and that differs between the graphs. With `where`, the cache's own range sets its scale.
        self.keys = torch.where(self._keeps_old_value, self.keys, key_states)
        self.values = torch.where(self._keeps_old_value, self.values, value_states)
        self._added_count = key_states.shape[_SLOT_AXIS]
        return self.keys, self.values

    def get_seq_length(self) -> torch.Tensor | int:
        return self._length + self._added_count if self._added_count else self._length


class CrossAttentionLayer(_FixedLayer):
    """A layer that prefill writes whole, from the encoder's output, and that decode only reads."""

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = key_states, value_states
        return key_states, value_states

    def get_seq_length(self) -> int:
        return 0 if self.keys is None else self.slots


def slot_mask(keeps_old_value: torch.Tensor) -> torch.Tensor:
    """Shape one boolean for each slot so that it broadcasts over a key or a value."""
    return keeps_old_value.view(1, 1, -1, 1)
