"""Reads --inputs and --calibration files. Runs in the child."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from suite.core.errors import UsageError, unknown
from suite.flows.base import Tensors

MAX_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Slot:
    """One input of a model. A symbolic dimension is its name."""

    name: str
    shape: tuple[int | str, ...]
    dtype: torch.dtype

    def fits(self, shape: Sequence[int]) -> bool:
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(isinstance(a, str) or a == b for a, b in pairs)

    def __str__(self) -> str:
        return f"{self.name} [{', '.join(map(str, self.shape))}]"


def key(kind: str, call: int, index: int) -> str:
    """Such as input_0 in the first call, and input_0_call2 in the second."""
    return f"{kind}_{index}" + f"_call{call + 1}" * bool(call)


def named_arrays(kind: str, calls: Sequence[Tensors]) -> dict[str, Any]:
    return {
        key(kind, call, i): each.numpy()
        for call, tensors in enumerate(calls)
        for i, each in enumerate(tensors)
    }


def read_calls(file: str, slots: Sequence[Slot], kind: str = "input") -> list[Tensors]:
    """Each array is one input, or several stacked along a new first axis or along the batch axis."""
    arrays = _arrays(file)
    names = [slot.name for slot in slots]
    # np.savez(file, x, y) names its arrays by position, and so does --keep-artifacts, for each call.
    count = max(len(arrays) // max(len(slots), 1), 1)
    for keys in (
        [[f"arr_{i}"] for i in range(len(slots))],
        [[key(kind, c, i) for c in range(count)] for i in range(len(slots))],
    ):
        if sorted(arrays) == sorted(each for column in keys for each in column) != sorted(names):
            arrays = {
                name: np.stack([arrays[each] for each in column]) if column[1:] else arrays[column[0]]
                for name, column in zip(names, keys, strict=True)
            }
    for name in arrays:
        if name not in names:
            raise UsageError(f"{file}: {unknown(kind, name, names)}")
    if missing := [str(slot) for slot in slots if slot.name not in arrays]:
        raise UsageError(f"{file} has no array for the {kind} {', '.join(missing)}. Add it with np.savez.")

    columns = [_samples(file, slot, arrays[slot.name]) for slot in slots]
    if len({len(column) for column in columns}) > 1:
        counts = ", ".join(f"{len(column)} for {name}" for name, column in zip(names, columns, strict=True))
        raise UsageError(f"{file} must hold the same number of samples for each input, and has {counts}.")
    return [list(inputs) for inputs in zip(*columns, strict=True)]


def _arrays(file: str) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise UsageError(
                    f"{file} unpacks to over {MAX_BYTES >> 30} GiB, the limit. Use fewer samples."
                )
        with np.load(file) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"{file} is not a whole .npz file of numbers ({error}). Save it with np.savez(file, NAME=array)."
        ) from None


def _samples(file: str, slot: Slot, array: np.ndarray) -> list[torch.Tensor]:
    wanted = torch.empty(0, dtype=slot.dtype).numpy().dtype
    # NumPy's defaults are float64 and int64, so a wider type is usual. A lost value is not.
    if array.dtype.kind not in "biuf" or (wanted.kind != "f" and (array.astype(wanted) != array).any()):
        raise UsageError(f"{file}: {slot.name} holds {array.dtype} values that are not {wanted}. Convert it.")
    tensor = torch.from_numpy(array.astype(wanted, order="C"))
    if slot.fits(tensor.shape):
        return [tensor]
    if tensor.dim() and len(tensor):
        if slot.fits(tensor.shape[1:]):
            return list(tensor)
        batch = slot.shape[0] if slot.shape else None
        if (
            isinstance(batch, int)
            and batch
            and len(tensor) % batch == 0
            and slot.fits((batch, *tensor.shape[1:]))
        ):
            return list(tensor.split(batch))
    raise UsageError(
        f"{file}: {slot.name} has shape {list(tensor.shape)}, and the model takes {slot}. "
        "Give that shape, or several of it stacked along a first axis."
    )


def bind_dimensions(slots: Sequence[Slot], calls: Sequence[Tensors], file: str) -> dict[str, int]:
    """The size that the data gives each symbolic dimension."""
    sizes: dict[str, int] = {}
    for slot, tensor in zip(slots, calls[0], strict=True):
        for name, size in zip(slot.shape, tensor.shape, strict=True):
            if isinstance(name, str) and sizes.setdefault(name, size) != size:
                raise UsageError(f"{file} gives the dimension {name} two sizes, {sizes[name]} and {size}.")
    return sizes


def with_dimensions(slots: Sequence[Slot], sizes: dict[str, int], any_dims: bool = False) -> list[Slot]:
    """With `any_dims`, a size may be of a dimension that the model lacks."""
    symbols = list(dict.fromkeys(size for slot in slots for size in slot.shape if isinstance(size, str)))
    for name in () if any_dims else sizes:
        if not symbols:
            raise UsageError(f"the model has no symbolic dimension left, so drop --dim {name}={sizes[name]}.")
        if name not in symbols:
            raise unknown("dimension", name, symbols)
    return [
        Slot(
            slot.name,
            tuple(sizes.get(size, size) if isinstance(size, str) else size for size in slot.shape),
            slot.dtype,
        )
        for slot in slots
    ]
