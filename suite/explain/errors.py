"""Tells the error that each node makes from the error that it inherits. Runs in the child."""

import re
from pathlib import Path

import torch

from suite.explain.diagnosis import fill_of, is_fill
from suite.flows.base import Tensors
from suite.graph.nodes import Step, readers_by_value
from suite.graph.taps import Taps, Values
from suite.judge.bounds import FP16_MAX, decibels
from suite.judge.outputs import measure
from suite.records.result import EXACT_DB

_CLIPPING_OP = re.compile("relu|clip|clamp|hardtanh", re.IGNORECASE)
# If a value is this much worse than its own clipped version, then it was clipped already.
_CLIPPED_EARLY_DB = 10.0
# Float32 cannot hold a small error beside a value of this size.
_HUGE = 1e4


class NodeErrors:
    """The errors of every node in one tapped run, which is either the simulation's or the backend's."""

    def __init__(self, taps: Taps, inputs: Tensors, exact: Values, file: Path) -> None:
        """`exact` holds the float model's values. `file` holds the run's, and is missing if the run died."""
        self._taps = taps
        self._inputs = inputs
        self._exact = exact
        self._actual = _comparable_values(file, taps, exact)
        # What each node would give in float, from the very values that it was given in the run.
        self._due = taps.evaluate(inputs, self._actual)[0] if self._actual else {}
        self._tapped_results: dict[str, list[str]] = {}
        for step in taps.steps:
            if results := [name for name in step.results if name in self._actual]:
                self._tapped_results[step.name] = results
        # Each node's SQNR with all that it inherits, and its SQNR for only the error that it adds.
        self.total_db = self._levels_against(exact)
        self.own_db = self._levels_against(self._due)

    def typical_error_db(self, node: str) -> float:
        """Return how small the node's own error is. Unlike an SQNR, this is not set by a few huge values."""
        shares = [
            _mean_relative_error(self._actual[name], self._due[name]) for name in self._tapped_results[node]
        ]
        return min(self.own_db[node], decibels(1.0, max(shares)))

    def outputs_with_error(self, node: str) -> Tensors:
        """Return the float model's outputs when this node alone makes its error."""
        replacements = {}
        for name in self._tapped_results[node]:
            actual, due, exact = self._actual[name], self._due[name], self._exact[name]
            # A difference of two huge numbers would lose the error itself, so there the run's value is used.
            is_huge_and_unmoved = torch.isclose(due, exact, rtol=0.01) & (exact.abs() > _HUGE)
            takes_actual = is_huge_and_unmoved | ~due.isfinite()
            replacements[name] = torch.where(takes_actual, actual, exact + (actual - due))
        return self._taps.evaluate(self._inputs, replacements)[1]

    def _levels_against(self, reference: Values) -> dict[str, float]:
        """Return the SQNR of each node's worst result."""
        return {
            node: min(_sqnr(self._actual[name], reference[name]) for name in results)
            for node, results in self._tapped_results.items()
        }


def _comparable_values(file: Path, taps: Taps, exact: Values) -> Values:
    """Load a run's values, without those that cannot be compared with the float model's."""
    saved = torch.load(file) if file.exists() else {}
    values = {
        name: _with_fills_restored(value.to(exact[name].dtype), exact[name])
        for name, value in saved.items()
        if value is not None and value.shape == exact[name].shape
    }
    for name in _clipped_early(taps, values, exact):
        del values[name]
    return values


def _clipped_early(taps: Taps, values: Values, exact: Values) -> list[str]:
    """Return the values into whose range the quantizer has folded the ReLU after them, which is no error."""
    readers = readers_by_value(taps.steps)

    def clips_the_error_away(reader: Step, name: str) -> bool:
        clipped = reader.results[0]
        if not _CLIPPING_OP.search(reader.op) or clipped not in values:
            return False
        if _sqnr(values[clipped], exact[clipped]) > _sqnr(values[name], exact[name]) + _CLIPPED_EARLY_DB:
            return True
        # Deep in a coarse model the inherited error hides that, but the ReLU still has too little left to do.
        if values[name].shape != values[clipped].shape:
            return False
        return _sqnr(values[clipped], values[name]) > _sqnr(exact[clipped], exact[name]) + _CLIPPED_EARLY_DB

    return [
        name
        for name in values
        if readers[name] and all(clips_the_error_away(reader, name) for reader in readers[name])
    ]


def _with_fills_restored(actual: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    """Put back a mask's fill that fp16 has turned into -Inf, since that masks as well as the fill did."""
    return torch.where(actual.isneginf() & (exact < -FP16_MAX), exact, actual)


def _sqnr(actual: torch.Tensor, reference: torch.Tensor) -> float:
    """Return the judge's SQNR, with a mask's fill left out, since its size would hide every other error."""
    counted = reference.isfinite()
    if (fill := fill_of(reference)) is not None:
        counted &= ~is_fill(reference, fill)
    if not actual[counted].isfinite().all():
        return -EXACT_DB
    sqnr_db, _, _ = measure(actual[counted].double().numpy(), reference[counted].double().numpy())
    return round(sqnr_db, 1)


def _mean_relative_error(actual: torch.Tensor, reference: torch.Tensor) -> float:
    """Return the mean of each nonzero element's relative error, of which none counts for more than 1."""
    shares = ((actual - reference) / reference)[reference != 0].abs()
    return float(shares.nan_to_num(1.0).clamp(max=1).mean().nan_to_num())
