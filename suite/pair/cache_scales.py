"""Checks that the quantized prefill and decode graphs agree on the scales of the cache. Runs in the child."""

from collections.abc import Sequence
from itertools import pairwise

from suite.flows.base import EdgeScale, Lowered

# The cache comes after the logits among a graph's outputs, and after the token and its position among
# decode's inputs.
_FIRST_OUTPUT = 1
_FIRST_INPUT = 2
# The two graphs add in different orders, so their ranges differ by float32's rounding. That may also round a
# zero point the other way.
_SCALE_TOLERANCE = 1e-4
_ZERO_POINT_TOLERANCE = 1


def warnings(names: Sequence[str], prefill: Lowered, decode: Lowered) -> list[str]:
    """Warn unless each of the cache's tensors has one scale, wherever it is quantized at a graph's edge.

    `names` lists the cache and then the cross cache, which decode does not return. A quantizer may leave an
    edge in float, and that suits any scale.
    """
    differing = {}
    for number, name in enumerate(names):
        edges = {
            "from prefill": prefill.output_scales.get(_FIRST_OUTPUT + number),
            "into decode": decode.input_scales.get(_FIRST_INPUT + number),
            "from decode": decode.output_scales.get(_FIRST_OUTPUT + number),
        }
        scales = {place: scale for place, scale in edges.items() if scale}
        if not all(_are_alike(*pair) for pair in pairwise(scales.values())):
            differing[name] = scales
    if not differing:
        return []
    name, scales = next(iter(differing.items()))
    listed = ", ".join(f"{_in_words(scale)} {place}" for place, scale in scales.items())
    return [
        f"prefill and decode disagree on the scales of {len(differing)} of the cache's {len(names)} tensors: "
        f"{name} has {listed}. The cache was passed as floats, and its integers cannot be passed as they are"
    ]


def _are_alike(first: EdgeScale, second: EdgeScale) -> bool:
    has_same_step = abs(first.scale - second.scale) <= _SCALE_TOLERANCE * first.scale
    return has_same_step and abs(first.zero_point - second.zero_point) <= _ZERO_POINT_TOLERANCE


def _in_words(scale: EdgeScale) -> str:
    return f"a step of {scale.scale:.5g} and a zero point of {scale.zero_point}"
