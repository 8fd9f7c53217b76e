"""Measures how near a model's outputs are to the float model's, and whether that meets the user's bar."""

from collections.abc import Mapping, Sequence

import numpy as np

from suite.judge import Calls
from suite.judge.bounds import decibels, rms
from suite.judge.expectation import Values
from suite.records.result import EXACT_DB, Accuracy

# The values of one output, in each call.
_PerCall = Sequence[Values]


def accuracy(
    names: Sequence[str], backend: Calls, floats: Calls | None, simulation: Calls | None
) -> list[Accuracy]:
    """Return a row for each float output that has a finite value to compare, in any call.

    Every figure but `top1` is that of the output's worst call. Only the first output has a `top1`.
    """
    rows = []
    for index, name in enumerate(names):
        actual = _output_per_call(backend, index)
        if not actual or any(values.dtype.kind != "f" for values in actual):
            continue
        exact = _if_shaped_like(actual, _output_per_call(floats, index))
        simulated = _if_shaped_like(actual, _output_per_call(simulation, index))
        row = Accuracy(
            name=name,
            backend=_figures(actual, exact, with_top1=index == 0),
            simulation=_figures(simulated, exact, with_top1=index == 0),
            from_simulation=_figures(actual, simulated, with_top1=False).get("sqnr"),
            unmeasured=sum(map(_unmeasured_count, actual, exact)),
        )
        if row.backend or (floats is None and row.from_simulation is not None):
            rows.append(row)
    return rows


def worst(figures: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the lowest value of each metric, over the sets of figures that have the metric."""
    names = dict.fromkeys(name for metrics in figures for name in metrics)
    return {name: min(metrics[name] for metrics in figures if name in metrics) for name in names}


def missed(metrics: Mapping[str, float], required: Mapping[str, float]) -> list[str]:
    """Name the metrics that are below what is required of them."""
    return [name for name, least in required.items() if metrics[name] < least]


def _output_per_call(calls: Calls | None, index: int) -> _PerCall:
    return [outputs[index].values for outputs in calls or () if index < len(outputs)]


def _if_shaped_like(actual: _PerCall, candidate: _PerCall) -> _PerCall:
    """Return `candidate`, or nothing where its shapes differ, as they can when a size depends on the data."""
    return candidate if [values.shape for values in candidate] == [values.shape for values in actual] else []


def _figures(actual: _PerCall, exact: _PerCall, *, with_top1: bool) -> dict[str, float]:
    """Return the metrics of one output over all calls, or none if there is nothing to compare."""
    if not (actual and exact):
        return {}
    calls = list(zip(actual, exact, strict=True))
    with np.errstate(all="ignore"):
        figures = worst([_figures_of_call(values, reference) for values, reference in calls])
    nonempty_calls = [(values, reference) for values, reference in calls if reference.size]
    has_classes = all(reference.ndim and reference.shape[-1] > 1 for _, reference in nonempty_calls)
    if figures and with_top1 and has_classes:
        agreements = [_top_agrees(values, reference).ravel() for values, reference in nonempty_calls]
        figures["top1"] = float(np.concatenate(agreements).mean())
    return figures


def _top_agrees(actual: Values, exact: Values) -> Values:
    """Say of each row whether its largest value is in the right place. A row with a NaN never agrees."""
    has_nan = np.isnan(actual).any(-1) | np.isnan(exact).any(-1)
    return (actual.argmax(-1) == exact.argmax(-1)) & ~has_nan


def _figures_of_call(actual: Values, exact: Values) -> dict[str, float]:
    """Measure the values that are finite in `exact`. With none of those, there is no figure."""
    finite = np.isfinite(exact)
    if not finite.any():
        return {}
    values = actual[finite].astype(np.float64)
    reference = exact[finite].astype(np.float64)
    if not np.isfinite(values).all():
        # A NaN or an Inf in place of a number leaves no accuracy at all.
        return {"sqnr": -EXACT_DB, "cosine": 0.0}
    sqnr_db = decibels(rms(reference), rms(values - reference))
    return {"sqnr": round(sqnr_db, 2), "cosine": round(min(_cosine(values, reference), 1.0), 8)}


def _cosine(values: Values, reference: Values) -> float:
    """Return the cosine similarity. Zeros are exactly like zeros, and unlike everything else."""
    size = rms(values)
    reference_size = rms(reference)
    if size and reference_size:
        return float(np.mean(values / size * (reference / reference_size)))
    return 1.0 if size == reference_size else 0.0


def _unmeasured_count(actual: Values, exact: Values) -> int:
    """Count the values that no figure covers: a NaN of the float model's, or an Inf that was not kept."""
    return int((~np.isfinite(exact) & (actual != exact)).sum())
