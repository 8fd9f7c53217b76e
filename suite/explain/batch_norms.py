"""Finds the batch norms that the frameworks fold into the layer before them. Runs in the child.

A framework does not fold a norm if the value between the two is an output. To tap that value would so give
the layer other weights, and the backend a batch norm that the real model never runs.
"""

import re
from collections.abc import Sequence

import torch

from suite.graph.nodes import Step, readers_by_value
from suite.graph.taps import Taps

# This matches the ops' names in both PyTorch and ONNX.
_BATCH_NORM = re.compile("batch_?norm", re.IGNORECASE)
# The default in both formats. A norm's own matters only in a channel that hardly varies.
_EPSILON = 1e-5


def layer_kind(step: Step) -> str:
    """Return "conv" for a convolution, "linear" for a linear layer, and nothing for any other step."""
    if step.family.lower().startswith("conv"):
        return "conv"
    return "linear" if step.family in ("linear", "Gemm", "MatMul") else ""


def folded_norms(taps: Taps) -> dict[str, Step]:
    """Return each batch norm that is the only reader of a layer's result, by the name of that layer."""
    readers = readers_by_value(taps.steps)
    norms = {}
    for layer in filter(layer_kind, taps.steps):
        match [reader for value in layer.results for reader in readers[value]]:
            case [norm] if _BATCH_NORM.search(norm.family) and set(layer.results).isdisjoint(taps.outputs):
                norms[layer.name] = norm
    return norms


def with_norm_folded(layer: Step, weight: torch.Tensor, stored: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return a layer's weight as the quantizer gets it. `stored` are its norm's stored operands, in order.

    The weight is returned as it is unless its first axis holds the norm's channels.
    """
    match stored:
        case [scale, _bias, _mean, variance]:
            gains = scale / torch.sqrt(variance + _EPSILON)
        case [_mean, variance]:
            gains = torch.rsqrt(variance + _EPSILON)
        case _:
            return weight
    has_inputs_first = layer.family == "MatMul" or "transpose" in layer.family.lower()
    if has_inputs_first or len(gains) != len(weight):
        return weight
    return weight * gains.reshape(-1, *[1] * (weight.ndim - 1))
