"""Stores, simplifies and describes the tensors that go into a cut, in either format. Runs in the child."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from suite.graph.literals import significant
from suite.graph.nodes import MAGNITUDE, NEGATIVE_INDEX, Trait
from suite.graph.variations import Variation, VariationKind

_UNUSUAL_RANKS = (0, 5, 6, 7, 8)
# The largest value of ordinary data lies between these two.
_SMALL_PEAK = 0.05
_LARGE_PEAK = 20


@dataclass(frozen=True, kw_only=True)
class StoredTensors:
    """The tensors from which a graph computes every other value."""

    state: Mapping[str, torch.Tensor]
    calls: Sequence[Sequence[torch.Tensor]]
    # Empty where the model is calibrated on its calls.
    calibration: Sequence[Sequence[torch.Tensor]]

    @classmethod
    def load(cls, file: Path) -> "StoredTensors":
        return cls(**torch.load(file, mmap=True))

    def save(self, file: Path) -> None:
        torch.save(vars(self), file)

    def first_call_only(self) -> "StoredTensors":
        return StoredTensors(state=self.state, calls=self.calls[:1], calibration=[])


def corner_of(shape: Sequence[int], sizes: Iterable[tuple[int, int]]) -> tuple[slice, ...]:
    """Return the index that cuts each axis of a listed size down to that size's smaller one."""
    smaller = dict(sizes)
    return tuple(slice(smaller.get(size, size)) for size in shape)


def shrunk(tensor: torch.Tensor, sizes: Iterable[tuple[int, int]]) -> torch.Tensor:
    return tensor[corner_of(tensor.shape, sizes)].clone()


def made_ordinary(
    tensors: Mapping[str, torch.Tensor], inputs: Collection[str], indices: Collection[str]
) -> dict[str, torch.Tensor]:
    """Return the tensors with no negative index or, if they had none, with float inputs that are near 1."""
    ordinary = dict(tensors)
    negative = [name for name in indices if name in tensors and _has_negative_index(tensors[name])]
    if negative:
        for name in negative:
            # The complement turns -1 into 0, -2 into 1, and so on, which stays within the axis.
            ordinary[name] = torch.maximum(tensors[name], ~tensors[name])
        return ordinary
    generator = torch.Generator().manual_seed(0)
    for name in inputs:
        if tensors[name].is_floating_point():
            low = -1.5 if (tensors[name] < 0).any() else 0.5
            ordinary[name] = torch.empty_like(tensors[name]).uniform_(low, 1.5, generator=generator)
    return ordinary


def varied(
    tensors: Mapping[str, torch.Tensor], inputs: Sequence[str], variation: Variation | None
) -> dict[str, torch.Tensor]:
    """Return the tensors of one call, as a variation changes them."""
    if variation is None or not inputs:
        return dict(tensors)
    if variation.kind is VariationKind.CONTIGUOUS:
        return {name: tensor.contiguous() for name, tensor in tensors.items()}
    if variation.kind is VariationKind.NOT_EMPTY:
        return {name: tensor if tensor.numel() else _filled(tensor) for name, tensor in tensors.items()}
    first = tensors[inputs[0]]
    alike = [
        name for name in inputs if (tensors[name].ndim, tensors[name].dtype) == (first.ndim, first.dtype)
    ]
    return {**tensors, **{name: _varied_input(tensors[name], variation) for name in alike}}


def _filled(empty: torch.Tensor) -> torch.Tensor:
    """Return a tensor of small positive values, with a length of 2 where an empty one has a length of 0."""
    shape = [size or 2 for size in empty.shape]
    return (torch.rand(shape, generator=torch.Generator().manual_seed(0)) + 0.5).to(empty.dtype)


def _varied_input(tensor: torch.Tensor, variation: Variation) -> torch.Tensor:
    match variation.kind:
        case VariationKind.FLOAT_INPUT:
            return tensor.float()
        case VariationKind.LOWER_RANK:
            return tensor[0].clone()
        case VariationKind.HIGHER_RANK:
            return tensor[None].clone()
        case VariationKind.NOT_NEGATIVE if tensor.is_signed():
            return tensor.abs()
        case VariationKind.WHOLE_NUMBERS:
            return tensor.round()
        case VariationKind.ZERO_OR_ONE:
            return tensor.bool().to(tensor.dtype)
        case VariationKind.LONGER_AXIS if tensor.shape[variation.position] == 1:
            # Two equal slices could hide a mix-up between them.
            return torch.cat([tensor, (tensor / 2).to(tensor.dtype)], variation.position)
    return tensor


def all_finite(calls: Iterable[Sequence[torch.Tensor]]) -> bool:
    return all(tensor.isfinite().all() for tensors in calls for tensor in tensors)


def described(tensors: Iterable[tuple[str, torch.Tensor]]) -> list[list[Any]]:
    """Return each tensor as [name, dtype, shape]."""
    return [[name, _dtype_name(tensor), list(tensor.shape)] for name, tensor in tensors]


def traits_of(tensors: Sequence[torch.Tensor], indices: Sequence[torch.Tensor]) -> dict[Trait, str]:
    """Return what is unusual about a cut's tensors, with the words for a title.

    `indices` are the tensors that an op takes as indices.
    """
    first = tensors[0] if tensors else torch.zeros(1)
    peak = _largest_finite_float(tensors)
    traits = {}
    if any(not tensor.is_contiguous() for tensor in tensors):
        traits[Trait.PERMUTED] = "a channels-last or permuted tensor"
    if any(not tensor.numel() for tensor in tensors):
        traits[Trait.EMPTY] = "an empty tensor"
    if any(_has_negative_index(index) for index in indices):
        traits[Trait.NEGATIVE_INDEX] = NEGATIVE_INDEX
    if not all_finite([tensors]):
        traits[Trait.NOT_FINITE] = "NaN or Inf in the input"
    if not first.is_floating_point() and not any(first is index for index in indices):
        traits[Trait.NOT_FLOAT] = f"{_dtype_name(first)} input"
    if any(tensor.dtype == torch.int64 and (tensor.int() != tensor).any() for tensor in tensors):
        traits[Trait.PAST_INT32] = "values past int32"
    if first.ndim in _UNUSUAL_RANKS:
        traits[Trait.RANK] = f"rank-{first.ndim} input"
    if peak > _LARGE_PEAK or 0 < peak < _SMALL_PEAK:
        traits[Trait.MAGNITUDE] = f"{MAGNITUDE} {significant(peak, 2):g}"
    return traits


def _largest_finite_float(tensors: Sequence[torch.Tensor]) -> float:
    """Return the largest magnitude among the finite floats, or 1 if there is none."""
    magnitudes = [tensor[tensor.isfinite()].abs() for tensor in tensors if tensor.is_floating_point()]
    return max((float(values.max()) for values in magnitudes if values.numel()), default=1.0)


def _has_negative_index(index: torch.Tensor) -> bool:
    return index.dtype in (torch.int32, torch.int64) and bool((index < 0).any())


def _dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
