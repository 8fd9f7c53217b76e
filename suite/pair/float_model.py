"""The float model that --reference names, and whether the user's file fits it. Runs in the child."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from suite.core.errors import UsageError
from suite.flows.base import Flow, Tensors
from suite.judge.bounds import LOST_SIGNAL_DB, decibels, rms
from suite.pair import edges
from suite.records.runs import Settings
from suite.sources import ModelFile, axis_orders, edge_scales, encodings, locate, npz, reference_subject
from suite.sources.subject import Subject

# Another layout is the right one if it agrees this much better. Rounding makes no such difference.
_CLEARLY_BETTER_DB = 6.0
# Agreement as good as this leaves no doubt of the layout.
_BEYOND_DOUBT_DB = 40.0


def float_outputs(
    subject: Subject, own: Sequence[Tensors], settings: Settings, flow: Flow
) -> Sequence[Tensors]:
    """Return what --reference gives for the subject's calls, in the subject's layout.

    `own` is what the subject gives. The subject also gains the float model, and warnings of each conversion.
    """
    name = settings.reference or ""
    given = _float_calls(subject, name)
    floats = _load(given, settings)
    outputs = floats.reference(flow.keeps_state)
    slots = [edges.slot_of(tensor) for tensor in own[0]]
    conversions = edges.conversions("returns", slots, subject.output_scales, outputs[0], name)
    converted = edges.Edges(outputs=conversions).reference_outputs(own[0])

    inputs = [
        edges.Conversion(tuple(taken.shape), _order(taken.shape, tensor.shape))
        for taken, tensor in zip(floats.calls[0], given[0], strict=True)
    ]
    _refuse_a_better_layout(floats, inputs, conversions, converted, outputs[0], name)
    warnings = [*subject.warnings]
    for side, names, side_conversions in (
        ("input", subject.input_names, inputs),
        ("output", subject.output_names, conversions),
    ):
        for tensor_name, conversion in zip(names, side_conversions, strict=True):
            warnings += conversion.warnings(f"{side} {tensor_name}")
    subject.warnings, subject.float_model = warnings, floats

    transpositions = edges.Edges(outputs=[replace(conversion, scale=None) for conversion in conversions])
    return [transpositions.file_outputs(call) for call in outputs]


def _float_calls(subject: Subject, reference: str) -> list[Tensors]:
    """Return the subject's calls, with floats for each quantized input that the reference takes in float."""
    source = locate(reference)
    taken = source.input_dtypes() if subject.input_scales and isinstance(source, ModelFile) else set()
    scales = {
        index: scale
        for index, scale in subject.input_scales.items()
        if edges.slot_of(subject.calls[0][index])[0] not in taken
    }
    calls = [edges.as_floats(inputs, scales, subject.unquantized_inputs) for inputs in subject.calls]
    for index, scale in scales.items():
        integers = subject.calls[0][index]
        if integers not in subject.unquantized_inputs:
            subject.warnings = [
                *subject.warnings,
                f"the reference was given the floats that the integers of {subject.input_names[index]} stand "
                f"for, by the file's {edge_scales.describe(scale, integers.dtype)}",
            ]
    # The reference may have another float dtype, and a file of bfloat16 does not say that it is one.
    return [[_widened(tensor) for tensor in inputs] for inputs in calls]


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def _load(calls: Sequence[Tensors], settings: Settings) -> Subject:
    """Load the reference as a float model, with these calls as its inputs."""
    inputs = Path(tempfile.mkdtemp(), "the target's inputs.npz")
    np.savez(inputs, **npz.named_arrays("input", calls))
    plain = replace(settings, inputs=str(inputs), calibration=None, dims={}, encodings=encodings.NONE)
    try:
        floats = reference_subject(plain)
    except UsageError as error:
        raise UsageError(
            f"--reference does not fit: {str(error).replace(str(inputs), 'the target')}"
        ) from None
    if len(floats.calls) != len(calls):
        taken, given = (
            ", ".join(str(list(tensor.shape)) for tensor in side[0]) for side in (floats.calls, calls)
        )
        raise UsageError(
            f"--reference does not fit: it takes {taken}, and the target takes {given}. "
            "Give the model that the target was made from."
        )
    return floats


def _order(reference: Sequence[int], target: Sequence[int]) -> axis_orders.Order | None:
    """Return the transposition that undoes the one by which the reference took the target's input."""
    orders = [] if tuple(reference) == tuple(target) else axis_orders.likely_orders(target, reference)
    return axis_orders.inverse(orders[0]) if orders else None


def _refuse_a_better_layout(
    floats: Subject,
    inputs: Sequence[edges.Conversion],
    outputs: Sequence[edges.Conversion],
    own: Tensors,
    right: Tensors,
    name: str,
) -> None:
    """Refuse where two axes have one size, and the two models agree better with those axes exchanged.

    `own` and `right` are the two models' outputs of the first call, both in the reference's form.
    """
    assumed = min(map(_sqnr, own, right), default=_BEYOND_DOUBT_DB)
    is_transposed = any(conversion.order for conversion in (*inputs, *outputs))
    if assumed >= (_BEYOND_DOUBT_DB if is_transposed else LOST_SIGNAL_DB):
        return
    call = floats.calls[0]
    candidates = [right]
    for index, conversion in enumerate(inputs):
        for other in _other_layouts(call[index], conversion):
            candidates += floats.run([[*call[:index], other, *call[index + 1 :]]])

    def best_sqnr(mine: torch.Tensor, due: torch.Tensor, conversion: edges.Conversion) -> float:
        return max(_sqnr(mine, layout) for layout in (due, *_other_layouts(due, conversion)))

    best = max(min(map(best_sqnr, own, candidate, outputs)) for candidate in candidates)
    if best >= max(assumed + _CLEARLY_BETTER_DB, LOST_SIGNAL_DB):
        raise UsageError(
            f"several transpositions fit the file to {name}, as some axes have the same size. The two agree "
            f"to {assumed:.1f} dB in the usual one, and to {best:.1f} dB in another. "
            "Check the file's layout. If it is meant, give a --reference that has the same one."
        )


def _other_layouts(tensor: torch.Tensor, conversion: edges.Conversion) -> list[torch.Tensor]:
    """Return the transpositions of a float tensor that its shape cannot tell from the tensor itself."""
    if not tensor.is_floating_point():
        return []
    orders = axis_orders.fitting_orders(tensor.shape, tensor.shape)[1:]
    if not conversion.order:
        orders = [order for order in orders if order in axis_orders.channel_moves(tensor.ndim)]
    return [tensor.permute(order).contiguous() for order in orders]


def _sqnr(got: torch.Tensor, due: torch.Tensor) -> float:
    if got.shape != due.shape:
        return 0.0
    finite = (got.isfinite() & due.isfinite()).numpy()
    got_values, due_values = (tensor.real.double().numpy()[finite] for tensor in (got, due))
    return decibels(rms(due_values), rms(got_values - due_values))
