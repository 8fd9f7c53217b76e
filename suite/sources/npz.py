"""Reads the .npz files of --inputs, --calibration and --device-outputs, and names the arrays of kept ones.

Runs in the child. A file is read in three steps: its arrays are matched to the model's inputs, converted to
their dtypes, and divided into calls.
"""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from suite.core.errors import UsageError, unknown
from suite.flows.base import Tensors
from suite.sources import axis_orders, edge_scales
from suite.sources.slots import Slot

MAX_BYTES = 4 * 2**30
# NumPy has no bfloat16, and stores that of ml_dtypes as two bare bytes.
_BFLOAT16_BYTES = np.dtype("V2")
# Up to this share, clipping is what any calibration leaves.
_FEW_CLIPPED = 0.001


@dataclass
class InputData:
    """The calls in a file, and what was done to make them fit the model."""

    calls: list[Tensors] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # For each tensor in `calls` that was quantized here, the floats that the file held.
    unquantized: dict[torch.Tensor, torch.Tensor] = field(default_factory=dict)


def key(kind: str, call: int, index: int) -> str:
    """Name one tensor of one call, such as input_0 in the first call and input_0_call2 in the second."""
    return f"{kind}_{index}_call{call + 1}" if call else f"{kind}_{index}"


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """Return the tensor's bytes as an array that `read` takes back, even for bfloat16."""
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(_BFLOAT16_BYTES)
    return tensor.numpy()


def named_arrays(kind: str, calls: Sequence[Tensors]) -> dict[str, Any]:
    """Return each tensor of each call as an array under its `key`, ready for `np.savez`."""
    return {
        key(kind, call, index): to_array(tensor)
        for call, tensors in enumerate(calls)
        for index, tensor in enumerate(tensors)
    }


def read(file: str, slots: Sequence[Slot], kind: str = "input", *, for_two_models: bool = False) -> InputData:
    """Read a file in which each array is one input, or several along a new first axis or the batch axis.

    With `for_two_models`, the file serves a target and its --reference, and may be in either's form.
    """
    arrays = _array_for_each_slot(file, _load_arrays(file), slots, kind)
    data = InputData()
    samples_by_slot = [
        _read_samples(file, slot, arrays[slot.name], data, for_two_models=for_two_models) for slot in slots
    ]
    if len({len(samples) for samples in samples_by_slot}) > 1:
        counts = ", ".join(
            f"{len(samples)} for {slot.name}" for slot, samples in zip(slots, samples_by_slot, strict=True)
        )
        raise UsageError(f"{file} must hold the same number of samples for each input, and has {counts}.")
    data.calls = [list(inputs) for inputs in zip(*samples_by_slot, strict=True)]
    return data


def _load_arrays(file: str) -> dict[str, np.ndarray]:
    """Return the file's arrays by name, or refuse a file that is broken, too large or not of numbers."""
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
    """Name an array of Python objects. NumPy would only say that it may not unpickle one, and not which."""
    for member in archive.namelist():
        if member.endswith(".npy") and _holds_objects(archive, member):
            raise UsageError(
                f"{file}: {member.removesuffix('.npy')} is ragged, or holds other Python objects than "
                "numbers. Pad or cut its samples to one shape, and save np.stack(samples)."
            )


def _holds_objects(archive: zipfile.ZipFile, member: str) -> bool:
    """Read an array's header. Only version 1.0 is read, which NumPy writes unless a header is huge."""
    with archive.open(member) as stream:
        if np.lib.format.read_magic(stream) != (1, 0):
            return False
        _shape, _is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    return dtype.hasobject


def _array_for_each_slot(
    file: str, arrays: Mapping[str, np.ndarray], slots: Sequence[Slot], kind: str
) -> Mapping[str, np.ndarray]:
    """Return one array for each slot, under the slot's name. The file may name or number its arrays."""
    slot_names = [slot.name for slot in slots]
    if sorted(arrays) == sorted(slot_names):
        return arrays
    for numbering in _numberings(len(arrays), len(slots), kind):
        if sorted(arrays) == sorted(name for names in numbering for name in names):
            return {
                slot_name: _stacked(file, arrays, names)
                for slot_name, names in zip(slot_names, numbering, strict=True)
            }
    for name in arrays:
        if name not in slot_names:
            raise UsageError(f"{file}: {unknown(kind, name, slot_names)}")
    if missing := [str(slot) for slot in slots if slot.name not in arrays]:
        raise UsageError(f"{file} has no array for the {kind} {', '.join(missing)}. Add it with np.savez.")
    return arrays


def _numberings(array_count: int, slot_count: int, kind: str) -> list[list[list[str]]]:
    """Return the ways that a file may number its arrays. Each lists, for each slot, its name in each call."""
    call_count = max(array_count // max(slot_count, 1), 1)
    if slot_count == 1:
        # With one input, np.savez(file, *samples) can only mean one array for each call.
        as_numpy_does = [[f"arr_{call}" for call in range(call_count)]]
    else:
        as_numpy_does = [[f"arr_{index}"] for index in range(slot_count)]
    as_kept_files_do = [[key(kind, call, index) for call in range(call_count)] for index in range(slot_count)]
    return [as_numpy_does, as_kept_files_do]


def _stacked(file: str, arrays: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    """Join the arrays that one input has in several calls."""
    first = arrays[names[0]]
    if len(names) == 1:
        return first
    for name in names[1:]:
        if arrays[name].shape != first.shape:
            raise UsageError(
                f"{file} is ragged: {names[0]} has shape {list(first.shape)}, and {name} has "
                f"{list(arrays[name].shape)}. HTP compiles for one shape, so pad or cut every call to it."
            )
    return np.stack([arrays[name] for name in names])


def _read_samples(
    file: str, slot: Slot, array: np.ndarray, data: InputData, *, for_two_models: bool
) -> list[torch.Tensor]:
    """Return one input's tensor in each call, and note in `data` what was done to the array."""
    array = _as_numbers(file, slot, array)
    holds_floats_to_quantize = (
        slot.scale and array.dtype.kind == "f" and (for_two_models or not _holds_exactly(slot, array))
    )
    if holds_floats_to_quantize:
        floats = _converted(file, replace(slot, dtype=torch.float32), array, data)
        samples = _divided_into_calls(file, slot, floats, data, may_transpose=for_two_models)
        return _quantized(file, slot, samples, data)
    tensor = _converted(file, slot, array, data)
    return _divided_into_calls(file, slot, tensor, data, may_transpose=for_two_models)


def _as_numbers(file: str, slot: Slot, array: np.ndarray) -> np.ndarray:
    """Return the array in a dtype that NumPy can compute with, or refuse it."""
    if array.dtype == _BFLOAT16_BYTES and slot.dtype == torch.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16).float().numpy()
    # NumPy's kinds of dtype: boolean, signed, unsigned, float and complex.
    allowed_kinds = "biufc" if slot.dtype.is_complex else "biuf"
    if array.dtype.kind not in allowed_kinds:
        raise _wrong_dtype(file, slot, array)
    return array


def _wrong_dtype(file: str, slot: Slot, array: np.ndarray) -> UsageError:
    return UsageError(
        f"{file}: {slot.name} holds {array.dtype} values that are not {slot.dtype_name}. Convert it."
    )


def _holds_exactly(slot: Slot, array: np.ndarray) -> bool:
    """Say whether an integer or boolean slot can take these values unchanged."""
    with np.errstate(invalid="ignore"):
        return bool((array.astype(slot.dtype_name) == array).all())


def _converted(file: str, slot: Slot, array: np.ndarray, data: InputData) -> torch.Tensor:
    """Convert to the slot's dtype. NumPy's defaults are wide, so rounding is usual. A lost value is not."""
    if not slot.dtype.is_floating_point:
        if not slot.dtype.is_complex and not _holds_exactly(slot, array):
            raise _wrong_dtype(file, slot, array)
        return torch.from_numpy(array.astype(slot.dtype_name, order="C"))
    exact_dtype = np.float32 if array.dtype == np.float32 else np.float64
    exact = torch.from_numpy(array.astype(exact_dtype, order="C"))
    if exact.dtype == slot.dtype:
        return exact
    rounded = exact.to(slot.dtype)
    _check_rounding(file, slot, exact, rounded.to(exact.dtype), data, are_integers=array.dtype.kind != "f")
    return rounded


def _check_rounding(
    file: str, slot: Slot, exact: torch.Tensor, rounded: torch.Tensor, data: InputData, *, are_integers: bool
) -> None:
    """Refuse values that overflow, and warn of those that lose more than the dtype's last digit."""
    limits = torch.finfo(slot.dtype)
    is_finite = exact.isfinite()
    exact = exact[is_finite].double()
    rounded = rounded[is_finite].double()
    if not rounded.isfinite().all():
        raise UsageError(
            f"{file}: {slot.name} holds {float(exact[exact.abs().argmax()]):g}, and the model takes "
            f"{slot.dtype_name}, which ends at {limits.max:g}. Scale or clip the values."
        )
    if are_integers and (changed := int((exact != rounded).sum())):
        data.warnings.append(f"{file}: {changed} of the integers in {slot.name} changed in {slot.dtype_name}")
    elif (exact - rounded).norm() > limits.eps * exact.norm():
        data.warnings.append(
            f"{file}: the values of {slot.name} are too small for {slot.dtype_name}, "
            "and lost digits or became 0"
        )


def _quantized(file: str, slot: Slot, samples: Tensors, data: InputData) -> list[torch.Tensor]:
    """Turn floats into the integers that the model takes, by the model's own scale."""
    assert slot.scale
    if any(sample.isnan().any() for sample in samples):
        raise UsageError(
            f"{file}: {slot.name} holds NaN, which {slot.dtype_name} cannot stand for. Remove it."
        )
    integers = [edge_scales.quantize(sample, slot.scale, slot.dtype) for sample in samples]
    data.unquantized.update(zip(integers, samples, strict=True))
    warning = (
        f"{file}: the floats of {slot.name} were converted to {slot.dtype_name} by the model's "
        f"{edge_scales.describe(slot.scale, slot.dtype)}"
    )
    share = edge_scales.clipped_share(samples, slot.scale, slot.dtype)
    if share > _FEW_CLIPPED:
        warning += f". That clips {share:.1%} of them. If they are the integers already, save them as such"
    data.warnings.append(warning)
    return integers


def _divided_into_calls(
    file: str, slot: Slot, tensor: torch.Tensor, data: InputData, *, may_transpose: bool
) -> list[torch.Tensor]:
    """Divide an array into the tensors of its calls. Transpose them only if no division fits as it is."""
    divisions = _divisions(slot, tensor)
    for samples in divisions:
        if slot.fits(samples[0].shape):
            return samples
    if may_transpose:
        for samples in divisions:
            if transposed := _transposed_to_fit(file, slot, samples, data):
                return transposed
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


def _transposed_to_fit(file: str, slot: Slot, samples: Tensors, data: InputData) -> list[torch.Tensor] | None:
    """Return the samples in the slot's layout, or None if no transposition fits. Refuse if several do."""
    shape = samples[0].shape
    orders = axis_orders.likely_orders(shape, slot.shape)
    if not orders:
        return None
    if len(orders) > 1:
        raise UsageError(
            f"{file}: {slot.name} has shape {list(shape)}, and the model takes {slot}. Several "
            f"transpositions fit ({axis_orders.describe_choice(orders)}). Give --inputs and a "
            "--reference that have the target's own layout."
        )
    (order,) = orders
    data.warnings.append(f"{file}: {slot.name} was transposed {axis_orders.describe(shape, order)}")
    return [sample.permute(order).contiguous() for sample in samples]
