"""Keeps a trial's rounded weights, which are most of what it rounds, and are the same in every call."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass(frozen=True)
class _WeightMemory:
    """The memory of one parameter, and the rounded copy of each view of it that an op has read."""

    # While this is held, no other tensor can be given the same address.
    storage: torch.UntypedStorage
    rounded_views: dict[Hashable, torch.Tensor] = field(default_factory=dict)


class RoundedWeights:
    """Rounds what an op reads, but each parameter, or view of a parameter, only once until it is written."""

    def __init__(self, round_value: Callable[[Any], Any]) -> None:
        self._round = round_value
        self._memories_by_address: dict[int, _WeightMemory] = {}

    def note(self, value: Any) -> None:
        """Remember where a parameter is. A view of it, such as its transpose, is a plain tensor."""
        if isinstance(value, torch.nn.Parameter) and (address := _address_of(value)):
            self._memories_by_address.setdefault(address, _WeightMemory(value.untyped_storage()))

    def forget(self, values: Iterable[Any]) -> None:
        """Drop the rounded copies of any parameter among the arguments of an op that writes."""
        for value in values:
            self._memories_by_address.pop(_address_of(value), None)

    def round(self, value: Any) -> Any:
        """Return the rounded value, which the caller must not change."""
        self.note(value)
        memory = self._memories_by_address.get(_address_of(value))
        if memory is None:
            return self._round(value)
        view = (value.dtype, value.storage_offset(), value.shape, value.stride())
        if view not in memory.rounded_views:
            memory.rounded_views[view] = self._round(value)
        return memory.rounded_views[view]


def _address_of(value: Any) -> int:
    """Return where an ordinary tensor's memory starts, or 0 for anything else."""
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided
    return value.untyped_storage().data_ptr() if is_plain and not value.is_neg() else 0
