"""Keeps a sample inside its op's domain and inside fp16. Runs in the child.

OpInfo draws most values from -9 to 9, whatever the op, so `pow` gives NaN and `prod` overflows fp16. Neither
is a backend's fault. Only floating-point values change here: never a shape, a dtype or another argument.
"""

import warnings
from collections.abc import Iterator
from functools import cache
from itertools import product

import torch
from torch import Tensor

from suite.opinfo.database import Intermediates, OpEntry, Sample, tensors_in

# A quarter of fp16's range, which leaves room for a partial sum.
LARGEST = 2.0**14
# Below this, fp16 loses digits.
SMALLEST = 2.0**-14
# How many different draws of a sample's values are tried at each scale.
DRAWS = 3
# Powers of two are exact, so ties, symmetry and zeros survive.
SCALES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 2, 4)


def draw_in_range(op: OpEntry, index: int) -> Sample:
    """Return the least changed form of a sample whose results fp16 holds, or else the nearest to that."""
    tried = []
    for candidate in _candidates(op, index):
        misfits = count_misfits(op, candidate)
        if not misfits:
            return candidate
        tried.append((misfits, candidate))
    _, nearest = min(tried, key=lambda attempt: attempt[0])
    return nearest


def _candidates(op: OpEntry, index: int) -> Iterator[Sample]:
    """Yield the sample as it is drawn, and then ever more changed: drawn again, scaled, and made positive."""

    # Each attempt is drawn once, and only if it is needed.
    @cache
    def draw(_attempt: int) -> Sample:
        return op.samples()[index].map(_plain)

    original = draw(0)
    yield original
    # A NaN, an infinity or a huge value among the inputs is what the sample tests.
    floats = [tensor for tensor in original.tensors if tensor.is_floating_point()]
    if not all((tensor.abs() <= LARGEST).all() for tensor in floats):
        return
    positive_counts = (0, 1, len(original.tensors))
    for positive_count, scale, attempt in product(positive_counts, SCALES, range(DRAWS)):
        yield _adjusted(draw(attempt), scale, positive_count)


def _plain(tensor: Tensor) -> Tensor:
    """Return a contiguous copy, rounded to fp16 so that the reference and the backend get equal inputs.

    Otherwise an op such as `floor` or `eq` could rightly give another answer on the backend. A value that
    would overflow fp16 stays as it is.
    """
    tensor = tensor.detach().clone(memory_format=torch.contiguous_format)
    if not tensor.is_floating_point():
        return tensor
    rounded = tensor.half().to(tensor.dtype)
    return rounded.where(rounded.isfinite(), tensor)


def _adjusted(sample: Sample, scale: float, positive_count: int) -> Sample:
    """Scale the floating-point tensors, and drop the signs of the first `positive_count` tensors."""
    unsigned = {id(tensor) for tensor in sample.tensors[:positive_count]}

    def adjust(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        return _plain(scale * (tensor.abs() if id(tensor) in unsigned else tensor))

    return sample.map(adjust)


def count_misfits(op: OpEntry, sample: Sample) -> float:
    """Count the values that are too large on the way, or are not finite or all too small at the end."""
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
        # The op refuses this form, such as a probability over one. If it refuses all, the first is run.
        return float("inf")
    for output in tensors_in(outputs):
        if output.is_floating_point() and output.numel():
            watch(output)
            count += int((~output.isfinite()).sum())
            if 0 < output.abs().max() < SMALLEST:
                count += output.numel()
    return count
