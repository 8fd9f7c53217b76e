"""Words the figures of the quantizer's simulation, for a pair that has none of the backend's yet."""

from collections.abc import Iterator, Mapping, Sequence

from suite.records.answers import AGREEMENT
from suite.records.result import EXACT_DB, Result
from suite.report.accuracy import models_among


def simulated_line(label: str, figures: Mapping[str, float]) -> str:
    """Return a line such as "x: the quantized model on the CPU has SQNR 30.4 dB, cosine 0.99952"."""
    parts = []
    if "sqnr" in figures:
        parts.append("no error" if figures["sqnr"] >= EXACT_DB else f"SQNR {figures['sqnr']:.1f} dB")
    if "cosine" in figures:
        parts.append(f"cosine {figures['cosine']:.5f}")
    if AGREEMENT in figures:
        parts.append(f"agreement {figures[AGREEMENT]:.1%}")
    return f"{label}: the quantized model on the CPU has {', '.join(parts)}"


def lines_without_backend(results: Sequence[Result]) -> Iterator[str]:
    """Yield that line for each model that was simulated, and then gave no outputs that could be measured."""
    for result in models_among(results):
        if result.simulated and not result.accuracy:
            yield simulated_line(result.id, result.simulated)
