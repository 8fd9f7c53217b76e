"""Puts a violation into words for the user. No code reads these words back."""

from collections.abc import Sequence

from suite.judge.expectation import Values
from suite.records.result import Check, Region, Violation

_RANGES_SHOWN = 4


def name_region(region: Region) -> str:
    """Name the values of a region, or return an empty string for the whole output."""
    if region.element is not None:
        return f"element {list(region.element)}" if region.element else "the value"
    if region.axis is not None:
        ranges = [str(start) if stop == start + 1 else f"{start}:{stop}" for start, stop in region.ranges]
        if len(ranges) > _RANGES_SHOWN:
            ranges = [*ranges[:_RANGES_SHOWN], "..."]
        return f"axis {region.axis} at {', '.join(ranges)}"
    if region.most is None:
        return ""
    return f"the values of size {region.least:.3g} to {region.most:.3g}"


def name_signal(region: Region, *, keeps_mean: bool) -> str:
    """Name a region's values, or only their variation where its mean is not in question."""
    where = name_region(region) or "the output"
    return f"the variation round the mean of {where}" if keeps_mean else where


def describe(violation: Violation, actual: Values, reference: Values) -> str:
    """Describe a violation of an output's values, as opposed to one of its shape or dtype."""
    if violation.region.element is not None:
        return _describe_element(violation, violation.region.element, actual, reference)
    measured = violation.measured or 0.0
    bound = violation.bound or 0.0
    if violation.kind is Check.SHIFT:
        axis = violation.region.axis
        return f"displaced along axis {axis} by {measured:.2f} positions, allowed {bound:.2f}"
    text = {
        Check.ZEROS: f"holds values up to {measured:.6g}, expected zeros",
        Check.SQNR: f"SQNR {measured:.1f} dB, needs {bound:.1f} dB",
        Check.GAIN: f"scaled by {measured:.3f}",
        Check.VARIATION: f"the variation round the mean is scaled by {measured:.3f}",
    }[violation.kind]
    where = name_region(violation.region)
    return f"{text}, in {where}" if where else text


def _describe_element(violation: Violation, element: Sequence[int], actual: Values, reference: Values) -> str:
    """Quote one wrong element, after a count of the wrong elements if the check counts them."""
    spec = ".6g" if actual.dtype.kind == "f" else ""
    index = tuple(element)
    example = f"{name_region(violation.region)} is {actual[index]:{spec}}, expected {reference[index]:{spec}}"
    count = violation.measured or 0.0
    if violation.kind is Check.NONFINITE:
        return f"NaN or Inf differs at {count:.0f} of {actual.size} values; {example}"
    if violation.kind is Check.EXACT:
        return f"{count:.0f} of {actual.size} values differ; {example}"
    return example
