"""The float model that --reference names, and whether the user's file fits it. Runs in the child."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from suite.core.errors import UsageError
from suite.flows.base import Flow, Tensors
from suite.records.runs import Settings
from suite.sources import npz, reference_subject
from suite.sources.subject import Subject


def float_outputs(
    subject: Subject, own: Sequence[Tensors], settings: Settings, flow: Flow
) -> Sequence[Tensors]:
    """What --reference gives for the subject's calls."""
    inputs = Path(tempfile.mkdtemp(), "the target's inputs.npz")
    np.savez(inputs, **npz.named_arrays("input", subject.calls))
    try:
        floats = reference_subject(replace(settings, inputs=str(inputs), calibration=None, dims={}))
    except UsageError as error:
        raise UsageError(
            f"--reference does not fit: {str(error).replace(str(inputs), 'the target')}"
        ) from None
    outputs = floats.reference(flow.keeps_state)
    check_fit("returns", [_slot(each) for each in own[0]], outputs[0], settings.reference or "")
    return outputs


def _slot(tensor: torch.Tensor) -> tuple[str, Sequence[int | None]]:
    return str(tensor.dtype).removeprefix("torch."), list(tensor.shape)


def check_fit(
    verb: str, slots: Sequence[tuple[str, Sequence[int | None]]], tensors: Tensors, other: str
) -> None:
    """In a slot, None is any size."""

    def fits(slot: tuple[str, Sequence[int | None]], tensor: torch.Tensor) -> bool:
        sizes = zip(slot[1], tensor.shape, strict=False)
        return (slot[0], len(slot[1])) == (_slot(tensor)[0], tensor.ndim) and all(
            a in (None, b) for a, b in sizes
        )

    if len(slots) != len(tensors) or not all(map(fits, slots, tensors)):
        ours, theirs = (
            ", ".join(f"{dtype} {list(shape)}" for dtype, shape in each)
            for each in (slots, map(_slot, tensors))
        )
        raise UsageError(
            f"the file does not fit {other}: it {verb} {ours}, and that {verb} {theirs}. "
            "Give --reference the model that it was made from."
        )
