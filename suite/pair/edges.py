"""Fits a file's integer or transposed inputs and outputs to its float reference's. Runs in the child."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from suite.core.errors import UsageError
from suite.flows.base import Built, EdgeScale, Slot, Tensors
from suite.judge import Calls, Tensor
from suite.records.runs import Settings
from suite.sources import axis_orders, edge_scales, npz
from suite.sources.onnx_subject import OnnxSubject
from suite.sources.subject import Subject

# An archive's example inputs are often only noise of the right shape, which a real range clips this much.
_MANY_CLIPPED = 0.05
_ANOTHER_MODEL = "Give --reference the model that it was made from."


@dataclass(frozen=True)
class Conversion:
    """The transposition and the quantization between one of the reference's tensors and the file's."""

    # The reference's shape, and the order in which the file has those axes, if that is another.
    shape: Sequence[int]
    order: axis_orders.Order | None = None
    # The file's scale and dtype, if it has integers where the reference has floats.
    scale: EdgeScale | None = None
    dtype: torch.dtype = torch.float32

    def to_file(self, tensor: torch.Tensor) -> torch.Tensor:
        """Transpose and quantize one of the reference's tensors, as the file has it."""
        if self.order:
            tensor = tensor.permute(self.order).contiguous()
        return edge_scales.quantize(tensor, self.scale, self.dtype) if self.scale else tensor

    def to_reference(self, tensor: torch.Tensor) -> torch.Tensor:
        """Dequantize and transpose one of the file's tensors, as the reference has it.

        A tensor of another dtype or rank than the file declared is left for the judge to report.
        """
        if self.scale and tensor.dtype == self.dtype:
            tensor = edge_scales.dequantize(tensor, self.scale)
        if self.order and tensor.ndim == len(self.order):
            tensor = tensor.permute(axis_orders.inverse(self.order)).contiguous()
        return tensor

    def warnings(self, name: str) -> list[str]:
        """Say what is done to the tensor, if anything is."""
        warnings = []
        if self.order:
            transposition = axis_orders.describe(self.shape, self.order)
            warnings.append(f"the reference's {name} was transposed {transposition} to match the file's")
        if self.scale:
            warnings.append(
                f"the file's {name} is {_name(self.dtype)}, and was converted by its "
                f"{edge_scales.describe(self.scale, self.dtype)}"
            )
        return warnings


@dataclass(frozen=True)
class Edges:
    """The conversions of a compiled file's inputs and outputs. With none, each method changes nothing."""

    inputs: Sequence[Conversion] = ()
    outputs: Sequence[Conversion] = ()

    @property
    def warnings(self) -> list[str]:
        """Return what the result must say of the conversions."""
        sides = {"input": self.inputs, "output": self.outputs}
        return [
            warning
            for side, conversions in sides.items()
            for index, conversion in enumerate(conversions)
            for warning in conversion.warnings(f"{side} {index}")
        ]

    def file_inputs(self, inputs: Tensors) -> list[torch.Tensor]:
        """Return one call's inputs as the file takes them."""
        return _to_file(self.inputs, inputs)

    def file_outputs(self, outputs: Tensors) -> list[torch.Tensor]:
        """Return the reference's outputs of one call as the file would give them."""
        return _to_file(self.outputs, outputs)

    def reference_outputs(self, outputs: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        """Return the file's outputs of one call as the reference gives them. What it mutates is kept."""
        converted = [
            None if tensor is None else conversion.to_reference(tensor)
            for conversion, tensor in zip(self.outputs, outputs, strict=False)
        ]
        return [*converted, *outputs[len(converted) :]]


def _to_file(conversions: Sequence[Conversion], tensors: Tensors) -> list[torch.Tensor]:
    """Convert the first tensors. Any that follow are mutated state, and stay as they are."""
    converted = [conversion.to_file(tensor) for conversion, tensor in zip(conversions, tensors, strict=False)]
    return [*converted, *tensors[len(converted) :]]


def fit(built: Built, inputs: Tensors, outputs: Tensors) -> Edges:
    """Match a compiled file to one call of its reference, or refuse a file that does not fit."""
    return Edges(
        conversions("takes", built.inputs, built.input_scales, inputs, "its reference"),
        conversions("returns", built.outputs, built.output_scales, outputs, "its reference"),
    )


def slot_of(tensor: torch.Tensor) -> Slot:
    """Return a tensor's dtype and shape, as a file declares them."""
    return _name(tensor.dtype), list(tensor.shape)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def conversions(
    verb: str, slots: Sequence[Slot], scales: Mapping[int, EdgeScale], tensors: Tensors, reference: str
) -> list[Conversion]:
    """Match the tensors that a file declares to the reference's, or refuse a file that does not fit.

    `verb` and `reference` are for the refusal's wording. The verb is "takes" or "returns".
    """
    declared, actual = _slots_text(slots), _slots_text(map(slot_of, tensors))
    misfit = f"the file does not fit {reference}: it {verb} {declared}, and that {verb} {actual}."
    try:
        if len(slots) != len(tensors):
            raise _EdgeMisfit(_ANOTHER_MODEL)
        return [
            _conversion(verb, slot, scales.get(index), tensor)
            for index, (slot, tensor) in enumerate(zip(slots, tensors, strict=True))
        ]
    except _EdgeMisfit as advice:
        raise UsageError(f"{misfit} {advice}") from None


class _EdgeMisfit(Exception):
    """A file's tensor cannot be matched to the reference's. The text says what the user can do."""


def _slots_text(slots: Iterable[Slot]) -> str:
    return ", ".join(f"{dtype} {list(shape)}" for dtype, shape in slots)


def _conversion(verb: str, slot: Slot, scale: EdgeScale | None, tensor: torch.Tensor) -> Conversion:
    """Return what turns one of the reference's tensors into the file's, for which it records `scale`."""
    dtype, shape = slot
    if dtype == _name(tensor.dtype):
        scale = None
    elif tensor.dtype != torch.float32 or dtype not in map(_name, edge_scales.QUANTIZED_DTYPES):
        raise _EdgeMisfit(_ANOTHER_MODEL)
    elif not scale:
        raise _EdgeMisfit(
            f"The file records no single scale for that {dtype}. "
            f"Give a --reference that {verb} the same integers."
        )
    return Conversion(tuple(tensor.shape), _axis_order(verb, shape, tensor), scale, getattr(torch, dtype))


def _axis_order(verb: str, shape: Sequence[int | None], tensor: torch.Tensor) -> axis_orders.Order | None:
    """Return the one transposition that gives a tensor the file's shape, or None if it needs none."""
    if axis_orders.fits(tensor.shape, shape):
        return None
    orders = axis_orders.likely_orders(tensor.shape, shape)
    if not orders:
        raise _EdgeMisfit(_ANOTHER_MODEL)
    if len(orders) > 1:
        raise _EdgeMisfit(
            f"Several transpositions fit ({axis_orders.describe_choice(orders)}). "
            f"Give a --reference that {verb} the file's layout."
        )
    return orders[0]


def follow_input_scales(reference: Subject, built: Built, settings: Settings) -> None:
    """Give a compiled file's reference, before it runs, the floats that the file's inputs stand for.

    The reference was loaded before the file's scales were known. So --inputs is read again with those
    scales, or new inputs are drawn within the ranges that the scales hold.
    """
    inputs = conversions("takes", built.inputs, built.input_scales, reference.calls[0], "its reference")
    slots = [
        npz.Slot(name, tuple(conversion.shape), conversion.dtype, conversion.scale)
        for name, conversion in zip(reference.input_names, inputs, strict=True)
    ]
    if settings.inputs:
        reference.calls = _read_as_floats(settings.inputs, slots, reference)
    else:
        examples = zip(reference.calls[0], slots, strict=True)
        reference.calls = [[_input_for_range(tensor, slot, reference) for tensor, slot in examples]]
    if settings.calibration:
        reference.calibration = _read_as_floats(settings.calibration, slots, reference)
    else:
        reference.calibration = reference.calls


def _read_as_floats(file: str, slots: Sequence[npz.Slot], reference: Subject) -> list[Tensors]:
    """Read an .npz file's calls as floats, whether it holds floats or the compiled file's integers."""
    data = npz.read(file, slots, for_two_models=True)
    reference.warnings = [*reference.warnings, *data.warnings]
    scales = {index: slot.scale for index, slot in enumerate(slots) if slot.scale}
    return [as_floats(inputs, scales, data.unquantized) for inputs in data.calls]


def _input_for_range(tensor: torch.Tensor, slot: npz.Slot, reference: Subject) -> torch.Tensor:
    """Seed an ONNX model's input anew within the file's range. An archive's example must lie in it."""
    if not slot.scale:
        return tensor
    if isinstance(reference, OnnxSubject):
        return edge_scales.dequantize(edge_scales.seeded(tensor.shape, slot.dtype), slot.scale)
    if (share := edge_scales.clipped_share([tensor], slot.scale, slot.dtype)) > _MANY_CLIPPED:
        raise UsageError(
            f"the file takes {slot.name} by {edge_scales.describe(slot.scale, slot.dtype)}, and that clips "
            f"{share:.0%} of the reference's example input. Give real data with --inputs."
        )
    return tensor


def as_floats(
    inputs: Tensors, scales: Mapping[int, EdgeScale], unquantized: Mapping[torch.Tensor, torch.Tensor]
) -> list[torch.Tensor]:
    """Return a call's inputs for the float model.

    Where the user gave floats it gets those, so that what the file's range clips counts against the file.
    """
    floats = list(inputs)
    for index, scale in scales.items():
        integers = inputs[index]
        floats[index] = unquantized.get(integers, edge_scales.dequantize(integers, scale))
    return floats


def dequantized(subject: Subject, calls: Calls) -> Calls:
    """Return the calls with floats for each integer output that the subject's float model gives as floats."""
    floats = subject.float_outputs[0] if subject.float_outputs else ()
    scales = {
        index: scale
        for index, scale in subject.output_scales.items()
        if index < len(floats) and floats[index].is_floating_point()
    }
    return [[_dequantized(output, scales.get(index)) for index, output in enumerate(call)] for call in calls]


def _dequantized(output: Tensor, scale: EdgeScale | None) -> Tensor:
    if not scale or output.values.dtype.kind not in "iu":
        return output
    integers = torch.from_numpy(output.values.astype(np.int32))
    return Tensor(edge_scales.dequantize(integers, scale).numpy(), "float32")
