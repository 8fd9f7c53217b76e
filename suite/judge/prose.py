"""A violation in words. Nothing reads these back."""

from typing import Any

from numpy.typing import NDArray

from suite.records.result import Check, Region, Violation

_RANGES_SHOWN = 4


def name_region(region: Region) -> str:
    """Empty for the whole output."""
    if region.element is not None:
        return f"element {list(region.element)}" if region.element else "the value"
    if region.axis is not None:
        ranges = [str(start) if stop == start + 1 else f"{start}:{stop}" for start, stop in region.ranges]
        more = ", ..." * (len(ranges) > _RANGES_SHOWN)
        return f"axis {region.axis} at {', '.join(ranges[:_RANGES_SHOWN])}{more}"
    if region.most is None:
        return ""
    return f"the values of size {region.least:.3g} to {region.most:.3g}"


def name_signal(region: Region, *, keeps_mean: bool) -> str:
    """Name a region's values, or only their variation where its mean is not in question."""
    where = name_region(region) or "the output"
    return f"the variation round the mean of {where}" if keeps_mean else where


def describe(violation: Violation, actual: NDArray[Any], reference: NDArray[Any]) -> str:
    """For a check of values."""
    where, measured, bound = name_region(violation.region), violation.measured or 0.0, violation.bound or 0.0
    if (element := violation.region.element) is not None:
        form = ".6g" if actual.dtype.kind == "f" else ""
        one = f"{where} is {actual[tuple(element)]:{form}}, expected {reference[tuple(element)]:{form}}"
        lead = {
            Check.NONFINITE: f"NaN or Inf differs at {measured:.0f} of {actual.size} values; ",
            Check.EXACT: f"{measured:.0f} of {actual.size} values differ; ",
        }
        return lead.get(violation.kind, "") + one
    if violation.kind is Check.SHIFT:
        return (
            f"displaced along axis {violation.region.axis} by {measured:.2f} positions, allowed {bound:.2f}"
        )
    text = {
        Check.ZEROS: f"holds values up to {measured:.6g}, expected zeros",
        Check.SQNR: f"SQNR {measured:.1f} dB, needs {bound:.1f} dB",
        Check.GAIN: f"scaled by {measured:.3f}",
        Check.VARIATION: f"the variation round the mean is scaled by {measured:.3f}",
    }[violation.kind]
    return f"{text}, in {where}" if where else text
