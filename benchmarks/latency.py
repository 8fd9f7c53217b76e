"""Fits the compiler's estimates to Qualcomm's published times, and measures the error on models left out.

    python -m benchmarks.latency FOLDER [--write]

FOLDER keeps the exported models and their runs, so a second call takes seconds. With --write, the fits
replace those that lowercheck ships.
"""

import argparse
import json
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from benchmarks.latency_models import PublishedTime, estimated_costs, published_times
from suite.flows.htp import latency
from suite.flows.versions import series_of
from suite.records.codec import plain
from suite.records.cost import Cost
from suite.toolchain import HERE

CREDIT = (
    "Fitted to times that Qualcomm measured on real devices, from the perf.yaml files of "
    "github.com/qualcomm/ai-hub-models at b61a0090 (BSD-3-Clause). Written by python -m benchmarks.latency."
)
SHIPPED_TERMS = ("calls", "million_cycles")
# The other formulas that are tried, to show what the further terms would gain.
OTHER_TERMS = (
    (*SHIPPED_TERMS, "megabytes"),
    (*SHIPPED_TERMS, "hundred_ops"),
    (*SHIPPED_TERMS, "megabytes", "hundred_ops"),
)
# The range reaches as far as this quantile of the errors of the models that were left out.
RANGE_QUANTILE = 0.9
# A relative error above this counts in proportion, and not by its square. A few published times are far off
# any line, and would otherwise tilt it for all models.
ROBUST_ABOVE = 0.05
FEWEST_MODELS = 4


@dataclass(frozen=True)
class Measurement:
    """A model's estimate, with the time that it really took."""

    cost: Cost
    milliseconds: float

    @property
    def quantities(self) -> dict[str, float]:
        return {
            **latency.quantities(self.cost, partitions=1),
            "megabytes": (self.cost.traffic_bytes or 0) / 1e6,
            "hundred_ops": sum(self.cost.qnn_ops.values()) / 100,
        }


def fitted_rates(measurements: Sequence[Measurement], terms: Sequence[str]) -> dict[str, float]:
    """Return the milliseconds per unit of each term that give the least relative error. None is negative."""
    shares = np.array([[row.quantities[term] / row.milliseconds for term in terms] for row in measurements])
    start = 1 / (len(terms) * shares.mean(axis=0))
    solution = least_squares(
        lambda rates: np.log(shares @ rates), start, bounds=(0, np.inf), loss="soft_l1", f_scale=ROBUST_ABOVE
    )
    return {term: round(float(rate), 4) for term, rate in zip(terms, solution.x, strict=True)}


def ratios_left_out(measurements: Sequence[Measurement], terms: Sequence[str]) -> list[float]:
    """Return each model's predicted time over its real one, from a fit to the other models alone."""
    ratios = []
    for left_out in measurements:
        rates = fitted_rates([row for row in measurements if row is not left_out], terms)
        ratios.append(latency.milliseconds(rates, left_out.quantities) / left_out.milliseconds)
    return ratios


def range_factor(ratios: Sequence[float]) -> float:
    """Return the factor, up or down, within which most of these ratios lie."""
    factors = sorted(max(ratio, 1 / ratio) for ratio in ratios)
    rank = min(math.floor((len(factors) + 1) * RANGE_QUANTILE), len(factors))
    return factors[rank - 1]


def count_in_range(measurements: Sequence[Measurement]) -> int:
    """Count the times that lie in their range, where neither the fit nor the range has seen the model."""
    inside = 0
    for left_out, ratio in zip(measurements, ratios_left_out(measurements, SHIPPED_TERMS), strict=True):
        others = [row for row in measurements if row is not left_out]
        if max(ratio, 1 / ratio) <= range_factor(ratios_left_out(others, SHIPPED_TERMS)):
            inside += 1
    return inside


def fit_of(measurements: Sequence[Measurement], device: str) -> latency.LatencyFit:
    return latency.LatencyFit(
        milliseconds_per=fitted_rates(measurements, SHIPPED_TERMS),
        range_factor=round(range_factor(ratios_left_out(measurements, SHIPPED_TERMS)), 3),
        device=device,
        models=len(measurements),
        most_cycles=max(row.cost.cycles or 0 for row in measurements),
    )


def times_to_fit() -> dict[tuple[str, str], list[PublishedTime]]:
    """Return the times of each SoC and precision: ONNX Runtime's where it has any, and else QNN's own."""
    groups = defaultdict(list)
    for time in published_times():
        groups[time.soc, time.precision].append(time)
    # The SoC with the most models comes first, so that its runs serve the others.
    most_first = sorted(groups.items(), key=lambda group: -len({time.model for time in group[1]}))
    return {key: [time for time in times if time.runtime == "onnx"] or times for key, times in most_first}


def _row(soc: str, precision: str, measurements: Sequence[Measurement], fit: latency.LatencyFit) -> str:
    """Return one line of the Markdown table that the docs hold."""
    rates = fit.milliseconds_per
    errors = {
        terms: [abs(ratio - 1) for ratio in ratios_left_out(measurements, terms)]
        for terms in (SHIPPED_TERMS, *OTHER_TERMS)
    }
    cells = [
        soc,
        precision,
        str(fit.models),
        f"{rates['million_cycles']:.3f}",
        f"{rates['calls']:.3f}",
        f"{statistics.median(errors[SHIPPED_TERMS]):.1%}",
        f"{max(max(ratio, 1 / ratio) for ratio in ratios_left_out(measurements, SHIPPED_TERMS)):.2f}",
        f"{fit.range_factor:.2f}",
        str(count_in_range(measurements)),
        ", ".join(f"{statistics.median(errors[terms]):.1%}" for terms in OTHER_TERMS),
    ]
    return f"| {' | '.join(cells)} |"


def _write(fits: Mapping[str, Mapping[str, latency.LatencyFit]]) -> None:
    shipped = latency.LatencyFits(credit=CREDIT, qairt=series_of(HERE.environment()["qairt"]), fits=fits)
    latency.FITS_FILE.write_text(
        json.dumps(plain(shipped), indent=1, sort_keys=True) + "\n", encoding="utf-8"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="keep the models and their runs here")
    parser.add_argument("--write", action="store_true", help="replace the fits that lowercheck ships")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)

    fits: dict[str, dict[str, latency.LatencyFit]] = defaultdict(dict)
    rows = []
    for (soc, precision), times in times_to_fit().items():
        costs = estimated_costs(times, args.folder)
        measurements = [
            Measurement(costs[time.model], time.milliseconds) for time in times if time.model in costs
        ]
        if len(measurements) >= FEWEST_MODELS:
            fits[soc][precision] = fit_of(measurements, times[0].device)
            rows.append(_row(soc, precision, measurements, fits[soc][precision]))

    print(
        "| SoC | precision | models | `a`, ms per million cycles | `b`, ms | median error | worst factor "
        "| range factor | in range | median error if traffic, the count of ops, or both were added |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    print("\n".join(sorted(rows)))
    if args.write:
        _write(fits)


if __name__ == "__main__":
    main()
