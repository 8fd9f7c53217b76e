"""Reads --inputs and --calibration files. Runs in the child."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from suite.core.errors import UsageError, unknown
from suite.flows.base import EdgeScale, Tensors
from suite.sources import axis_orders, edge_scales

MAX_BYTES = 4 * 2**30
# NumPy has no bfloat16, and stores that of ml_dtypes as two bare bytes.
_BFLOAT16_BYTES = np.dtype("V2")
# Up to this share, clipping is what any calibration leaves.
_FEW_CLIPPED = 0.001


@dataclass(frozen=True)
class Slot:
    """One input of a model. A symbolic dimension is its name."""

    name: str
    shape: tuple[int | str, ...]
    dtype: torch.dtype
    # For an integer input that stands for floats.
    scale: EdgeScale | None = None

    def fits(self, shape: Sequence[int]) -> bool:
        return axis_orders.fits(shape, self.shape)

    def __str__(self) -> str:
        return f"{self.name} [{', '.join(map(str, self.shape))}]"


@dataclass
class Data:
    """The calls in a file, and what was done to make them fit the model."""

    calls: list[Tensors] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # For each tensor in `calls` that was quantized here, the floats that the file held.
    unquantized: dict[torch.Tensor, torch.Tensor] = field(default_factory=dict)


def key(kind: str, call: int, index: int) -> str:
    """Such as input_0 in the first call, and input_0_call2 in the second."""
    return f"{kind}_{index}_call{call + 1}" if call else f"{kind}_{index}"


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """Return the tensor's bytes as an array that `read` takes back, even for bfloat16."""
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(_BFLOAT16_BYTES)
    return tensor.numpy()


def named_arrays(kind: str, calls: Sequence[Tensors]) -> dict[str, Any]:
    return {
        key(kind, call, index): to_array(tensor)
        for call, tensors in enumerate(calls)
        for index, tensor in enumerate(tensors)
    }


def read_calls(file: str, slots: Sequence[Slot], kind: str = "input") -> list[Tensors]:
    """Read the calls alone, for slots that have no scale."""
    return read(file, slots, kind).calls


def read(file: str, slots: Sequence[Slot], kind: str = "input", *, for_two_models: bool = False) -> Data:
    """Read a file in which each array is one input, or several along a new first axis or the batch axis.

    With `for_two_models`, the file serves a target and its --reference, and may be in either's form.
    """
    arrays = _by_name(file, _arrays(file), slots, kind)
    data, columns = Data(), []
    for slot in slots:
        array = _numbers(file, slot, arrays[slot.name])
        if slot.scale and array.dtype.kind == "f" and (for_two_models or not _holds_exactly(slot, array)):
            floats = _converted(file, replace(slot, dtype=torch.float32), array, data)
            samples = _samples(file, slot, floats, data, may_transpose=for_two_models)
            columns.append(_quantized(file, slot, samples, data))
        else:
            tensor = _converted(file, slot, array, data)
            columns.append(_samples(file, slot, tensor, data, may_transpose=for_two_models))
    if len({len(column) for column in columns}) > 1:
        counts = ", ".join(
            f"{len(column)} for {slot.name}" for slot, column in zip(slots, columns, strict=True)
        )
        raise UsageError(f"{file} must hold the same number of samples for each input, and has {counts}.")
    data.calls = [list(inputs) for inputs in zip(*columns, strict=True)]
    return data


def _arrays(file: str) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise UsageError(
                    f"{file} unpacks to over {MAX_BYTES >> 30} GiB, the limit. Use fewer samples."
                )
            _refuse_objects(file, archive)
        with np.load(file) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"{file} is not a whole .npz file of numbers ({error}). Save it with np.savez(file, NAME=array)."
        ) from None


def _refuse_objects(file: str, archive: zipfile.ZipFile) -> None:
    """NumPy would only say that it may not unpickle an array, and not which."""
    for member in (name for name in archive.namelist() if name.endswith(".npy")):
        with archive.open(member) as stream:
            is_first_format = np.lib.format.read_magic(stream) == (1, 0)
            if is_first_format and np.lib.format.read_array_header_1_0(stream)[2].hasobject:
                raise UsageError(
                    f"{file}: {member.removesuffix('.npy')} is ragged, or holds other Python objects than "
                    "numbers. Pad or cut its samples to one shape, and save np.stack(samples)."
                )


def _by_name(
    file: str, arrays: dict[str, np.ndarray], slots: Sequence[Slot], kind: str
) -> dict[str, np.ndarray]:
    """Return one array for each slot, under the slot's name."""
    names = [slot.name for slot in slots]
    # np.savez(file, x, y) names its arrays by position, and so does --keep-artifacts, for each call.
    calls = range(max(len(arrays) // max(len(slots), 1), 1))
    by_position = [[f"arr_{index}"] for index in range(len(slots))]
    by_call = [[key(kind, call, index) for call in calls] for index in range(len(slots))]
    # With one input, np.savez(file, *samples) can only mean one array for each call.
    of_one_input = [[f"arr_{call}" for call in calls]]
    for columns in (of_one_input if len(slots) == 1 else by_position, by_call):
        if sorted(arrays) == sorted(name for column in columns for name in column) != sorted(names):
            return {name: _stacked(file, arrays, column) for name, column in zip(names, columns, strict=True)}
    for name in arrays:
        if name not in names:
            raise UsageError(f"{file}: {unknown(kind, name, names)}")
    if missing := [str(slot) for slot in slots if slot.name not in arrays]:
        raise UsageError(f"{file} has no array for the {kind} {', '.join(missing)}. Add it with np.savez.")
    return arrays


def _stacked(file: str, arrays: dict[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    """Join the arrays that one input has in several calls."""
    first = arrays[names[0]]
    for name in names[1:]:
        if arrays[name].shape != first.shape:
            raise UsageError(
                f"{file} is ragged: {names[0]} has shape {list(first.shape)}, and {name} has "
                f"{list(arrays[name].shape)}. HTP compiles for one shape, so pad or cut every call to it."
            )
    return np.stack([arrays[name] for name in names]) if names[1:] else first


def _numbers(file: str, slot: Slot, array: np.ndarray) -> np.ndarray:
    """Return the array in a dtype that NumPy can compute with, or refuse it."""
    if array.dtype == _BFLOAT16_BYTES and slot.dtype == torch.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16).float().numpy()
    if array.dtype.kind not in ("biufc" if slot.dtype.is_complex else "biuf"):
        raise UsageError(
            f"{file}: {slot.name} holds {array.dtype} values that are not {_name(slot)}. Convert it."
        )
    return array


def _name(slot: Slot) -> str:
    return str(slot.dtype).removeprefix("torch.")


def _holds_exactly(slot: Slot, array: np.ndarray) -> bool:
    """Say whether an integer or boolean slot can take these values unchanged."""
    with np.errstate(invalid="ignore"):
        return bool((array.astype(_name(slot)) == array).all())


def _converted(file: str, slot: Slot, array: np.ndarray, data: Data) -> torch.Tensor:
    """Convert to the slot's dtype. NumPy's defaults are wide, so rounding is usual. A lost value is not."""
    if slot.dtype.is_floating_point:
        given = torch.from_numpy(
            array.astype(np.float64 if array.dtype != np.float32 else np.float32, order="C")
        )
        converted = given.to(slot.dtype)
        if converted is not given:
            _check_rounding(
                file, slot, given, converted.to(given.dtype), data, is_whole=array.dtype.kind != "f"
            )
        return converted
    if not slot.dtype.is_complex and not _holds_exactly(slot, array):
        raise UsageError(
            f"{file}: {slot.name} holds {array.dtype} values that are not {_name(slot)}. Convert it."
        )
    return torch.from_numpy(array.astype(_name(slot), order="C"))


def _check_rounding(
    file: str, slot: Slot, given: torch.Tensor, rounded: torch.Tensor, data: Data, *, is_whole: bool
) -> None:
    """Refuse values that overflow, and warn of those that lose more than the dtype's last digit."""
    finite, limits = given.isfinite(), torch.finfo(slot.dtype)
    given, rounded = given[finite].double(), rounded[finite].double()
    if not rounded.isfinite().all():
        raise UsageError(
            f"{file}: {slot.name} holds {float(given[given.abs().argmax()]):g}, and the model takes "
            f"{_name(slot)}, which ends at {limits.max:g}. Scale or clip the values."
        )
    if is_whole and (changed := int((given != rounded).sum())):
        data.warnings.append(f"{file}: {changed} of the integers in {slot.name} changed in {_name(slot)}")
    elif (given - rounded).norm() > limits.eps * given.norm():
        data.warnings.append(
            f"{file}: the values of {slot.name} are too small for {_name(slot)}, and lost digits or became 0"
        )


def _quantized(file: str, slot: Slot, samples: Tensors, data: Data) -> list[torch.Tensor]:
    """Turn floats into the integers that the model takes, by the model's own scale."""
    assert slot.scale
    if any(sample.isnan().any() for sample in samples):
        raise UsageError(f"{file}: {slot.name} holds NaN, which {_name(slot)} cannot stand for. Remove it.")
    integers = [edge_scales.quantize(sample, slot.scale, slot.dtype) for sample in samples]
    data.unquantized.update(zip(integers, samples, strict=True))
    warning = (
        f"{file}: the floats of {slot.name} were converted to {_name(slot)} by the model's "
        f"{edge_scales.describe(slot.scale, slot.dtype)}"
    )
    if (share := edge_scales.clipped_share(samples, slot.scale, slot.dtype)) > _FEW_CLIPPED:
        warning += f". That clips {share:.1%} of them. If they are the integers already, save them as such"
    data.warnings.append(warning)
    return integers


def _samples(
    file: str, slot: Slot, tensor: torch.Tensor, data: Data, *, may_transpose: bool
) -> list[torch.Tensor]:
    """Divide an array into the tensors of its calls."""
    divisions = _divisions(slot, tensor)
    for samples in divisions:
        if slot.fits(samples[0].shape):
            return samples
    for samples in divisions if may_transpose else ():
        shape = samples[0].shape
        orders = axis_orders.likely_orders(shape, slot.shape)
        if len(orders) > 1:
            raise UsageError(
                f"{file}: {slot.name} has shape {list(shape)}, and the model takes {slot}. Several "
                f"transpositions fit ({axis_orders.describe_choice(orders)}). Give --inputs and a "
                "--reference that have the target's own layout."
            )
        if orders:
            data.warnings.append(
                f"{file}: {slot.name} was transposed {axis_orders.describe(shape, orders[0])}"
            )
            return [sample.permute(orders[0]).contiguous() for sample in samples]
    raise UsageError(
        f"{file}: {slot.name} has shape {list(tensor.shape)}, and the model takes {slot}. "
        "Give that shape, or several of it stacked along a first axis."
    )


def _divisions(slot: Slot, tensor: torch.Tensor) -> list[list[torch.Tensor]]:
    """Return the ways to read an array: as one call, as a stack of calls, and as batches end to end."""
    divisions = [[tensor]]
    if tensor.dim() and len(tensor):
        divisions.append(list(tensor))
        batch = slot.shape[0] if slot.shape else None
        if isinstance(batch, int) and batch and len(tensor) % batch == 0:
            divisions.append(list(tensor.split(batch)))
    return divisions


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
        replace(
            slot, shape=tuple(sizes.get(size, size) if isinstance(size, str) else size for size in slot.shape)
        )
        for slot in slots
    ]
