"""Checks that the quantized prefill and decode graphs agree on the scales of the cache. Runs in the child."""

from collections.abc import Sequence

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
    """Warn unless each of the cache's tensors has one scale, wherever it leaves or enters a graph."""
    differing = {}
    for number, name in enumerate(names):
        scales = {
            "from prefill": prefill.output_scales.get(_FIRST_OUTPUT + number),
            "into decode": decode.input_scales.get(_FIRST_INPUT + number),
            "from decode": decode.output_scales.get(_FIRST_OUTPUT + number),
        }
        first, *others = scales.values()
        if not all(_are_alike(first, other) for other in others):
            differing[name] = scales
    if not differing:
        return []
    name, scales = next(iter(differing.items()))
    listed = ", ".join(f"{_in_words(scale)} {place}" for place, scale in scales.items())
    return [
        f"prefill and decode disagree on the scales of {len(differing)} of the cache's {len(names)} tensors: "
        f"{name} has {listed}. The cache was passed as floats, and its integers cannot be passed as they are"
    ]


def _are_alike(first: EdgeScale | None, second: EdgeScale | None) -> bool:
    if first is None or second is None:
        return first is second
    has_same_step = abs(first.scale - second.scale) <= _SCALE_TOLERANCE * first.scale
    return has_same_step and abs(first.zero_point - second.zero_point) <= _ZERO_POINT_TOLERANCE


def _in_words(scale: EdgeScale | None) -> str:
    return f"a step of {scale.scale:.5g} and a zero point of {scale.zero_point}" if scale else "no scale"
