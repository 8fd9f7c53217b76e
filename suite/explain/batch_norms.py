"""Finds the batch norms that the frameworks fold into the layer before them. Runs in the child.

A framework does not fold a norm if the value between the two is an output. Tapping that value would change
the layer's weights, and make the backend run a norm that the real model folds away.
"""

import re
from collections.abc import Sequence

import torch

from suite.graph.nodes import Step, readers_by_value
from suite.graph.taps import Taps

# This matches the ops' names in both PyTorch and ONNX.
_BATCH_NORM = re.compile("batch_?norm", re.IGNORECASE)
# The default in both formats. A norm's actual epsilon matters only where the variance is tiny.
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


def folded_weight_of(
    layer: Step, weight: torch.Tensor, norm_operands: Sequence[torch.Tensor]
) -> torch.Tensor | None:
    """Return a layer's weight as the quantizer gets it, given the stored operands of the layer's norm.

    Return None unless the norm has a scale and running statistics, and the weight's first axis is its output.
    """
    is_untransposed_gemm = layer.family == "Gemm" and "transB" not in layer.keywords
    if layer.family == "MatMul" or is_untransposed_gemm or "transpose" in layer.family.lower():
        return None
    match norm_operands:
        case [scale, _bias, _mean, variance] if len(scale) == len(weight):
            gains = scale / torch.sqrt(variance + _EPSILON)
            return weight * gains.reshape(-1, *[1] * (weight.ndim - 1))
    return None
