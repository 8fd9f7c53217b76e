"""Runs the float model that --reference names, and checks that the user's file fits it. Runs in the child.

The user's file is called the target. It may take and return integers, or have its channels last, where the
float model has floats with their channels first.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from suite.core.errors import UsageError
from suite.flows.base import Flow, Tensors
from suite.judge.bounds import LOST_SIGNAL_DB
from suite.judge.outputs import measure
from suite.pair import edges
from suite.records.result import EXACT_DB
from suite.records.runs import Settings
from suite.sources import ModelFile, axis_orders, edge_scales, encodings, locate, npz, reference_subject
from suite.sources.subject import Subject
from suite.sources.tensors import dtype_name, widen_bfloat16

# Another layout is the right one if it agrees this much better. Rounding makes no such difference.
_CLEARLY_BETTER_DB = 6.0
# Agreement as good as this leaves no doubt of the layout.
_BEYOND_DOUBT_DB = 40.0


def float_outputs(
    target: Subject, target_outputs: Sequence[Tensors], settings: Settings, flow: Flow
) -> Sequence[Tensors]:
    """Return what --reference gives for the target's calls, in the target's layout.

    The target also gains its `float_model`, and a warning of each conversion.
    """
    reference_name = settings.reference or ""
    float_calls = _float_calls(target, reference_name)
    float_model = _load(float_calls, settings)
    outputs = float_model.reference(keeps_state=flow.keeps_state)

    slots = [edges.slot_of(tensor) for tensor in target_outputs[0]]
    output_conversions = edges.conversions("returns", slots, target.output_scales, outputs[0], reference_name)
    input_conversions = [
        edges.Conversion(tuple(as_taken.shape), _order_between(as_taken.shape, as_given.shape))
        for as_taken, as_given in zip(float_model.calls[0], float_calls[0], strict=True)
    ]
    converted_outputs = edges.Edges(outputs=output_conversions).reference_outputs(target_outputs[0])
    _refuse_a_better_layout(
        float_model, input_conversions, output_conversions, converted_outputs, outputs[0], reference_name
    )

    target.float_model = float_model
    target.warnings = [
        *target.warnings,
        *_conversion_warnings("input", target.input_names, input_conversions),
        *_conversion_warnings("output", target.output_names, output_conversions),
    ]
    # The outputs stay floats: it is the target's integers that are dequantized when they are judged.
    transpositions = edges.Edges(
        outputs=[replace(conversion, scale=None) for conversion in output_conversions]
    )
    return [transpositions.file_outputs(call) for call in outputs]


def _conversion_warnings(
    side: str, names: Sequence[str], conversions: Sequence[edges.Conversion]
) -> list[str]:
    return [
        warning
        for name, conversion in zip(names, conversions, strict=True)
        for warning in conversion.warnings(f"{side} {name}")
    ]


def _float_calls(target: Subject, reference_name: str) -> list[Tensors]:
    """Return the target's calls, with floats for each quantized input that the reference takes in float."""
    source = locate(reference_name)
    reference_dtypes = (
        source.input_dtypes() if target.input_scales and isinstance(source, ModelFile) else set()
    )
    scales = {
        position: scale
        for position, scale in target.input_scales.items()
        if dtype_name(target.calls[0][position].dtype) not in reference_dtypes
    }
    for position, scale in scales.items():
        integers = target.calls[0][position]
        if integers not in target.unquantized_inputs:
            warning = (
                f"the reference was given the floats that the integers of {target.input_names[position]} "
                f"stand for, by the file's {edge_scales.describe(scale, integers.dtype)}"
            )
            target.warnings = [*target.warnings, warning]
    calls = [edges.as_floats(inputs, scales, target.unquantized_inputs) for inputs in target.calls]
    # The reference may have another float dtype, and an .npz file of bfloat16 does not say that it is one.
    return [[widen_bfloat16(tensor) for tensor in inputs] for inputs in calls]


def _load(calls: Sequence[Tensors], settings: Settings) -> Subject:
    """Load the reference as a float model. The calls go through a file, to be fitted as --inputs would be."""
    inputs_file = Path(tempfile.mkdtemp(), "the target's inputs.npz")
    np.savez(inputs_file, **npz.named_arrays("input", calls))
    settings = replace(settings, inputs=str(inputs_file), calibration=None, dims={}, encodings=encodings.NONE)
    try:
        float_model = reference_subject(settings)
    except UsageError as error:
        problem = str(error).replace(str(inputs_file), "the target")
        raise UsageError(f"--reference does not fit: {problem}") from None
    if len(float_model.calls) != len(calls):
        raise UsageError(
            f"--reference does not fit: it takes {_shapes_in_words(float_model.calls[0])}, and the target "
            f"takes {_shapes_in_words(calls[0])}. Give the model that the target was made from."
        )
    return float_model


def _shapes_in_words(tensors: Tensors) -> str:
    return ", ".join(str(list(tensor.shape)) for tensor in tensors)


def _order_between(reference_shape: Sequence[int], target_shape: Sequence[int]) -> axis_orders.Order | None:
    """Return the transposition that undoes the one by which the reference took the target's input."""
    if tuple(reference_shape) == tuple(target_shape):
        return None
    orders = axis_orders.likely_orders(target_shape, reference_shape)
    return axis_orders.inverse(orders[0]) if orders else None


def _refuse_a_better_layout(
    float_model: Subject,
    input_conversions: Sequence[edges.Conversion],
    output_conversions: Sequence[edges.Conversion],
    target_outputs: Tensors,
    right_outputs: Tensors,
    reference_name: str,
) -> None:
    """Refuse where two axes have one size, and the two models agree better with those axes exchanged.

    `target_outputs` and `right_outputs` are those of the first call, both in the reference's form.
    """
    assumed_db = min(map(_sqnr, target_outputs, right_outputs), default=_BEYOND_DOUBT_DB)
    is_transposed = any(conversion.order for conversion in (*input_conversions, *output_conversions))
    good_enough_db = _BEYOND_DOUBT_DB if is_transposed else LOST_SIGNAL_DB
    if assumed_db >= good_enough_db:
        return
    candidates = [right_outputs, *_outputs_for_other_layouts(float_model, input_conversions)]
    best_db = max(
        min(map(_sqnr_in_best_layout, target_outputs, candidate, output_conversions))
        for candidate in candidates
    )
    if best_db >= max(assumed_db + _CLEARLY_BETTER_DB, LOST_SIGNAL_DB):
        raise UsageError(
            f"several transpositions fit the file to {reference_name}, as some axes have the same size. The "
            f"two agree to {assumed_db:.1f} dB in the usual one, and to {best_db:.1f} dB in another. "
            "Check the file's layout. If it is meant, give a --reference that has the same one."
        )


def _outputs_for_other_layouts(
    float_model: Subject, conversions: Sequence[edges.Conversion]
) -> list[Tensors]:
    """Run the first call once for each other layout that one of its inputs could have."""
    inputs = float_model.calls[0]
    outputs = []
    for position, conversion in enumerate(conversions):
        for transposed in _other_layouts(inputs[position], conversion):
            outputs += float_model.run([[*inputs[:position], transposed, *inputs[position + 1 :]]])
    return outputs


def _other_layouts(tensor: torch.Tensor, conversion: edges.Conversion) -> list[torch.Tensor]:
    """Return the transpositions of a float tensor that its shape cannot tell from the tensor itself."""
    if not tensor.is_floating_point():
        return []
    # The first order that fits is the tensor's own.
    orders = axis_orders.fitting_orders(tensor.shape, tensor.shape)[1:]
    if not conversion.order:
        # Where nothing was transposed, only a move of the channels is likely enough to try.
        orders = [order for order in orders if order in axis_orders.channel_moves(tensor.ndim)]
    return [tensor.permute(order).contiguous() for order in orders]


def _sqnr_in_best_layout(output: torch.Tensor, right: torch.Tensor, conversion: edges.Conversion) -> float:
    return max(_sqnr(output, layout) for layout in (right, *_other_layouts(right, conversion)))


def _sqnr(output: torch.Tensor, right: torch.Tensor) -> float:
    """Return the judge's SQNR of one output, or 0 dB where its shape is wrong."""
    if output.shape != right.shape:
        return 0.0
    if not (output.isfinite() & right.isfinite()).any():
        # With no number to compare, this output must not speak against any layout.
        return EXACT_DB
    sqnr, _largest_error, _mean_error = measure(output.real.double().numpy(), right.real.double().numpy())
    return sqnr
