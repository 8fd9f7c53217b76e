"""Keeps a sample inside its op's domain and inside fp16. Runs in the child.

OpInfo draws most values from -9 to 9, whatever the op, so `pow` gives NaN and `prod` overflows fp16. Neither
is a backend's fault. Only floating-point values change here: never a shape, a dtype or another argument.
"""

import warnings
from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from suite.opinfo.database import Intermediates, Op, Sample, tensors_in

# A quarter of fp16's range, which leaves room for a partial sum.
LARGEST = 2.0**14
# Below this, fp16 loses digits.
SMALLEST = 2.0**-14
DRAWS = 3
# Powers of two are exact, so ties, symmetry and zeros survive.
SCALES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 2, 4)


def draw_in_range(op: Op, index: int) -> Sample:
    """The least changed form of the sample whose results fp16 holds, or else the one that comes nearest."""
    tried = []
    for candidate in _candidates(op, index):
        misfits = count_misfits(op, candidate)
        if not misfits:
            return candidate
        tried.append((misfits, candidate))
    return min(tried, key=lambda pair: pair[0])[1]


def _candidates(op: Op, index: int) -> Iterator[Sample]:
    @cache
    def draw(_attempt: int) -> Sample:
        return op.samples()[index].map(_plain)

    yield draw(0)
    # A NaN, an infinity or a huge value among the inputs is what the sample tests.
    if all((t.abs() <= LARGEST).all() for t in draw(0).tensors if t.is_floating_point()):
        for positive in (0, 1, len(draw(0).tensors)):
            for scale in SCALES:
                for attempt in range(DRAWS):
                    yield _adjusted(draw(attempt), scale, positive)


def _plain(tensor: Tensor) -> Tensor:
    """A contiguous copy that fp16 holds exactly, so that `floor` or `eq` sees one input on both sides."""
    tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
    if not tensor.is_floating_point():
        return tensor
    rounded = tensor.half().to(tensor.dtype)
    return rounded.where(rounded.isfinite(), tensor)


def _adjusted(sample: Sample, scale: float, positive: int) -> Sample:
    """Scale the floating-point tensors, and drop the signs of the first `positive` tensors."""
    unsigned = {id(tensor) for tensor in sample.tensors[:positive]}

    def adjust(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        return _plain(scale * (tensor.abs() if id(tensor) in unsigned else tensor))

    return sample.map(adjust)


def count_misfits(op: Op, sample: Sample) -> float:
    """How many values are too large on the way, or are not finite or all too small at the end."""
    count = 0

    def watch(tensor: Tensor) -> None:
        nonlocal count
        if tensor.is_floating_point():
            count += int((tensor.isfinite() & (tensor.abs() > LARGEST)).sum())

    call = sample.map(torch.clone)
    try:
        with warnings.catch_warnings(action="ignore"), Intermediates(watch):
            outputs = op.function(*call.args, **call.kwargs)
    except (RuntimeError, ValueError):
        # Such as a probability scaled past one. If every form raises, the runner reports the first.
        return float("inf")
    for output in tensors_in(outputs):
        if output.is_floating_point() and output.numel():
            watch(output)
            count += int((~output.isfinite()).sum())
            count += output.numel() if 0 < output.abs().max() < SMALLEST else 0
    return count
