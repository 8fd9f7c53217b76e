"""How near a model's outputs are to the float model's, and whether that meets the user's bar."""

from collections.abc import Mapping, Sequence

import numpy as np

from suite.judge import Calls
from suite.judge.bounds import decibels, rms
from suite.judge.outputs import Values
from suite.records.result import EXACT_DB, Accuracy

# Each call's values of one output.
Series = Sequence[Values]


def accuracy(
    names: Sequence[str], backend: Calls, floats: Calls | None, simulation: Calls | None
) -> list[Accuracy]:
    """Return a row for each float output that has a finite value to compare, in any call.

    Every figure but `top1` is that of the output's worst call.
    """
    rows = []
    for index, name in enumerate(names):
        got = _series(backend, index)
        if not got or any(values.dtype.kind != "f" for values in got):
            continue
        exact, simulated = (_if_shaped_like(got, _series(calls, index)) for calls in (floats, simulation))
        row = Accuracy(
            name=name,
            backend=_figures(got, exact, with_top1=index == 0),
            simulation=_figures(simulated, exact, with_top1=index == 0),
            from_simulation=_figures(got, simulated, with_top1=False).get("sqnr"),
            unmeasured=sum(map(_unmeasured_count, got, exact)),
        )
        if row.backend or (floats is None and row.from_simulation is not None):
            rows.append(row)
    return rows


def worst(figures: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for each in figures for name in each)
    return {name: min(each[name] for each in figures if name in each) for name in names}


def missed(metrics: Mapping[str, float], required: Mapping[str, float]) -> list[str]:
    return [name for name, least in required.items() if metrics[name] < least]


def _series(calls: Calls | None, index: int) -> Series:
    return [outputs[index].values for outputs in calls or () if index < len(outputs)]


def _if_shaped_like(got: Series, other: Series) -> Series:
    """Return `other`, or nothing where its shapes differ, as they can when a size depends on the data."""
    return other if [values.shape for values in other] == [values.shape for values in got] else []


def _figures(got: Series, exact: Series, *, with_top1: bool) -> dict[str, float]:
    if not (got and exact):
        return {}
    with np.errstate(all="ignore"):
        figures = worst([_of_one_call(one, other) for one, other in zip(got, exact, strict=True)])
    filled = [(one, other) for one, other in zip(got, exact, strict=True) if other.size]
    if figures and with_top1 and all(other.ndim and other.shape[-1] > 1 for _, other in filled):
        agree = [_top_agrees(one, other).ravel() for one, other in filled]
        figures["top1"] = float(np.concatenate(agree).mean())
    return figures


def _top_agrees(got: Values, exact: Values) -> Values:
    """A row with a NaN has no largest value, and so agrees with nothing."""
    has_nan = np.isnan(got).any(-1) | np.isnan(exact).any(-1)
    return (got.argmax(-1) == exact.argmax(-1)) & ~has_nan


def _of_one_call(got: Values, exact: Values) -> dict[str, float]:
    """Measure the values that are finite in `exact`. With none of those, there is no figure."""
    finite = np.isfinite(exact)
    if not finite.any():
        return {}
    one, other = got[finite].astype(np.float64), exact[finite].astype(np.float64)
    if not np.isfinite(one).all():
        # A NaN or an Inf in place of a number leaves no accuracy at all.
        return {"sqnr": -EXACT_DB, "cosine": 0.0}
    sizes = rms(one), rms(other)
    cosine = float(np.mean(one / sizes[0] * (other / sizes[1]))) if all(sizes) else float(not any(sizes))
    return {"sqnr": round(decibels(sizes[1], rms(one - other)), 2), "cosine": round(min(cosine, 1.0), 8)}


def _unmeasured_count(got: Values, exact: Values) -> int:
    """Count the values that no figure covers: a NaN of the float model's, or an Inf that was not kept."""
    return int((~np.isfinite(exact) & (got != exact)).sum())
