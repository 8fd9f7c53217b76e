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
    """One for each float output that has the right shape. Every figure but `top1` is its worst call's."""
    rows = []
    for index, name in enumerate(names):
        got, exact, simulated = (_series(each, index) for each in (backend, floats, simulation))
        shapes = {tuple(values.shape for values in each) for each in (got, exact, simulated) if each}
        if got and len(shapes) == 1 and got[0].dtype.kind == "f" and got[0].size:
            rows.append(
                Accuracy(
                    name=name,
                    backend=_figures(got, exact, index == 0),
                    simulation=_figures(simulated, exact, index == 0),
                    from_simulation=_figures(got, simulated, False).get("sqnr"),
                )
            )
    return rows


def worst(figures: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for each in figures for name in each)
    return {name: min(each[name] for each in figures if name in each) for name in names}


def missed(metrics: Mapping[str, float], required: Mapping[str, float]) -> list[str]:
    return [name for name, least in required.items() if metrics[name] < least]


def _series(calls: Calls | None, index: int) -> Series:
    return [outputs[index].values for outputs in calls or () if index < len(outputs)]


def _figures(got: Series, exact: Series, with_top1: bool) -> dict[str, float]:
    if not (got and exact):
        return {}
    with np.errstate(all="ignore"):
        figures = worst([_of_one_call(one, other) for one, other in zip(got, exact, strict=True)])
    if with_top1 and all(each.ndim and each.shape[-1] > 1 for each in exact):
        agree = [
            ((one.argmax(-1) == other.argmax(-1)) & ~np.isnan(one).any(-1)).ravel()
            for one, other in zip(got, exact, strict=True)
        ]
        figures["top1"] = float(np.concatenate(agree).mean())
    return figures


def _of_one_call(got: Values, exact: Values) -> dict[str, float]:
    """A NaN or an Inf in place of a number leaves no accuracy at all."""
    finite = np.isfinite(exact)
    one, other = got[finite].astype(np.float64), exact[finite].astype(np.float64)
    if not np.isfinite(one).all():
        return {"sqnr": -EXACT_DB, "cosine": 0.0}
    sizes = rms(one), rms(other)
    cosine = float(np.mean(one / sizes[0] * (other / sizes[1]))) if all(sizes) else float(not any(sizes))
    return {"sqnr": round(decibels(sizes[1], rms(one - other)), 2), "cosine": round(min(cosine, 1.0), 8)}
