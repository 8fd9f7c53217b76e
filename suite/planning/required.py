"""Reads the values of --require."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from suite.core.errors import UsageError, unknown
from suite.records.cost import LATENCY, PARTITIONS


@dataclass(frozen=True)
class _Metric:
    """The values that --require accepts for one metric."""

    lowest: float
    highest: int
    example: str
    # The unit that a value may end in, and what such a value is divided by.
    unit: str = ""
    unit_divisor: int = 1
    is_count: bool = False


_METRICS = {
    "sqnr": _Metric(-300, 300, "sqnr=30 or sqnr=30dB", unit="db"),
    "cosine": _Metric(-1, 1, "cosine=0.99"),
    "top1": _Metric(0, 1, "top1=0.98 or top1=98%", unit="%", unit_divisor=100),
    "agreement": _Metric(0, 1, "agreement=0.95 or agreement=95%", unit="%", unit_divisor=100),
    LATENCY: _Metric(0.001, 3_600_000, "latency=5 or latency=5ms", unit="ms"),
    PARTITIONS: _Metric(1, 1_000_000, "partitions=1", is_count=True),
}


def parse_requirement(text: str) -> tuple[str, float]:
    """Return the metric that `text` names, and the bar that it sets."""
    name, equals, value = (part.strip().lower() for part in text.partition("="))
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} needs a name, an = and a value")
    if name not in _METRICS:
        raise argparse.ArgumentTypeError(str(unknown("metric", name, _METRICS)).rstrip("."))
    metric = _METRICS[name]
    divisor = 1
    if metric.unit and value.endswith(metric.unit):
        value = value.removesuffix(metric.unit)
        divisor = metric.unit_divisor
    try:
        # In decimal, so that 99.9% is exactly the 0.999 that the user could have typed.
        bar = float(Decimal(value) / divisor)
    except InvalidOperation:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no value for {name}. Write {metric.example}, with a space between requirements"
        ) from None
    if not metric.lowest <= bar <= metric.highest:
        raise argparse.ArgumentTypeError(
            f"{text} can never be met, or always is: {name} is from {metric.lowest} to {metric.highest}. "
            f"Write {metric.example}"
        )
    if metric.is_count and not bar.is_integer():
        raise argparse.ArgumentTypeError(f"{text} is not a whole number. Write {metric.example}")
    return name, bar


def requirements_by_name(requirements: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Return the bar of each metric.

    A metric that is given twice is refused, since the later value would silently replace the earlier.
    """
    required: dict[str, float] = {}
    for name, bar in requirements:
        if name in required:
            raise UsageError(
                f"--require gives {name} twice, as {required[name]:g} and as {bar:g}. Give it once."
            )
        required[name] = bar
    return required
