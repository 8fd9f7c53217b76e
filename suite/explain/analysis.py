"""Tells the error that a node makes from the error that it inherits, and finds its effect. In the child."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from suite.explain.diagnosis import Diagnosis, fill_of, peak
from suite.explain.layers import Analysis, Culprit, Layer, Tapping
from suite.explain.measure import BACKEND, SIMULATION, open_taps
from suite.flows import flow_named
from suite.flows.base import Tensors, activation_bits
from suite.graph.nodes import Step
from suite.graph.taps import Taps, Values
from suite.isolation.child import Send
from suite.judge.bounds import decibels, rms
from suite.judge.outputs import FP16_MAX
from suite.pair.job import PairJob
from suite.records.result import EXACT_DB

# A node whose backend error is this far below its simulation's has a fault of the backend's.
_FAULT_DB = 10.0
_GROSS_DB = 15.0
# Errors smaller than this are not worth a run of the model each.
_NEGLIGIBLE_DB = 90.0
# Nodes are blamed down to this far from the worst.
_SPREAD_DB, _MOST_CULPRITS = 20.0, 12


def analyse(tapping: Tapping, send: Send) -> None:
    job, taps, inputs = open_taps(tapping, send)
    exact, right = taps.evaluate(inputs, {})
    deadline = time.monotonic() + tapping.seconds
    simulation, backend = (
        _Tapped(taps, inputs, exact, Path(tapping.folder, e)) for e in (SIMULATION, BACKEND)
    )
    # The backend's own error includes the simulation's, so it counts only where it is the larger by far.
    faulty = {
        name for name, level in backend.own.items() if level < simulation.own.get(name, EXACT_DB) - _FAULT_DB
    }
    effects = {}
    wanted = [(backend if name in faulty else simulation, name) for name in {*faulty, *simulation.own}]
    for source, name in sorted(wanted, key=lambda each: (each[0].typical_error(each[1]), each[1])):
        if time.monotonic() < deadline and source.typical_error(name) < _NEGLIGIBLE_DB:
            effects[name] = job.evidence.sqnr_between(inputs, source.outputs_with_error(name), right)

    _blame_first_faults(taps, effects, {name for name in faulty if backend.own[name] < _GROSS_DB})

    bits = activation_bits(flow_named(tapping.request.pair.flow).precision)
    diagnosis = Diagnosis(
        taps, exact, _calibrated_peaks(job, taps) if bits else {}, bits, simulation.own.keys()
    )
    steps = {step.name: step for step in taps.steps}
    blamed_below = min(max(min(effects.values(), default=0.0), 0.0) + _SPREAD_DB, _NEGLIGIBLE_DB)
    found = {
        name: diagnosis.of(steps[name], (backend if name in faulty else simulation).own[name], name in faulty)
        for name in sorted((name for name in steps if name in effects), key=effects.__getitem__)
        if effects[name] < blamed_below
    }
    layers = [
        Layer(
            name=step.name,
            op=step.op,
            module=step.module,
            source=step.line,
            range=_range([exact[name] for name in step.results if name in exact]),
            simulation_db=simulation.total.get(step.name),
            backend_db=backend.total.get(step.name),
            own_simulation_db=simulation.own.get(step.name),
            own_backend_db=backend.own.get(step.name),
            effect_db=effects.get(step.name),
            reads=[each.name for each in diagnosis.makers_of(step)],
        )
        for step in taps.steps
    ]
    send(analysis=Analysis(layers, _grouped(found, effects, layers)))


def _blame_first_faults(taps: Taps, effects: dict[str, float], gross: Collection[str]) -> None:
    """A wrong value may be harmless in float, and yet put later nodes out of their quantized range."""
    worst: dict[str, float] = {}
    for step in reversed(taps.steps):
        level = min((worst.get(name, EXACT_DB) for name in step.results), default=EXACT_DB)
        if step.name in gross:
            level = effects[step.name] = min(level, effects.get(step.name, EXACT_DB))
        worst |= {name: min(level, worst.get(name, EXACT_DB)) for name in step.reads()}


class _Tapped:
    """The values of one tapped run, against the float model's."""

    def __init__(self, taps: Taps, inputs: Tensors, exact: Values, file: Path) -> None:
        self._taps, self._inputs, self._exact = taps, inputs, exact
        loaded = torch.load(file) if file.exists() else {}
        self._values = {
            name: _fills_restored(value.to(exact[name].dtype), exact[name])
            for name, value in loaded.items()
            if value is not None and value.shape == exact[name].shape
        }
        for name in _clipped_early(taps, self._values, exact):
            del self._values[name]
        # What each node would give in float, from the very values that it was given in that run.
        self._due = taps.evaluate(inputs, self._values)[0] if self._values else {}
        self._results = {s.name: e for s in taps.steps if (e := [r for r in s.results if r in self._values])}
        self.total, self.own = (
            {
                name: min(_sqnr(self._values[e], right[e]) for e in each)
                for name, each in self._results.items()
            }
            for right in (exact, self._due)
        )
        self._typical: dict[str, float] = {}

    def typical_error(self, node: str) -> float:
        """In dB. Unlike an SQNR, it is not set by a few huge values."""
        if node not in self._typical:
            pairs = [(self._values[name], self._due[name]) for name in self._results[node]]
            shares = [
                float(((got - due) / due)[due != 0].abs().nan_to_num(1.0).clamp(max=1).mean().nan_to_num())
                for got, due in pairs
            ]
            self._typical[node] = min(self.own[node], decibels(1.0, max(shares)))
        return self._typical[node]

    def outputs_with_error(self, node: str) -> Tensors:
        """The model's, where this node alone makes its error."""
        given = {}
        for name in self._results[node]:
            got, due, exact = self._values[name], self._due[name], self._exact[name]
            # A difference of two huge numbers would lose the error itself.
            unmoved = torch.isclose(due, exact, rtol=0.01) & (exact.abs() > 1e4) | ~due.isfinite()
            given[name] = torch.where(unmoved, got, exact + (got - due))
        return self._taps.evaluate(self._inputs, given)[1]


def _clipped_early(taps: Taps, values: Values, exact: Values) -> list[str]:
    """A quantizer may fold a ReLU into the range of the value before it, which is then no error."""
    readers = defaultdict(list)
    for step in taps.steps:
        for name in step.reads():
            readers[name].append(step)

    def is_clipped(name: str, step: Step) -> bool:
        after = step.results[0]
        if not re.search("(?i)relu|clip|clamp|hardtanh", step.op) or after not in values:
            return False
        return _sqnr(values[after], exact[after]) > _sqnr(values[name], exact[name]) + _FAULT_DB

    return [name for name in values if readers[name] and all(is_clipped(name, e) for e in readers[name])]


def _fills_restored(got: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    """A mask's fill that has become -Inf masks as well as it did."""
    return torch.where(got.isneginf() & (exact < -FP16_MAX), exact, got)


def _sqnr(got: torch.Tensor, right: torch.Tensor) -> float:
    """Without a mask's fill, which would hide the rest."""
    finite = right.isfinite() & (right > 0.9 * fill if (fill := fill_of(right)) is not None else True)
    one, other = got[finite].double().numpy(), right[finite].double().numpy()
    return round(decibels(rms(other), rms(one - other)), 1) if np.isfinite(one).all() else -EXACT_DB


def _range(tensors: Sequence[torch.Tensor]) -> list[float] | None:
    """Of the finite values."""
    finite = [
        values for each in tensors if not each.is_complex() and (values := each[each.isfinite()]).numel()
    ]
    return [min(float(e.min()) for e in finite), max(float(e.max()) for e in finite)] if finite else None


def _calibrated_peaks(job: PairJob, taps: Taps) -> dict[str, float]:
    peaks: dict[str, float] = defaultdict(float)
    for inputs in job.calibration if job.calibration is not job.calls else ():
        for name, value in taps.evaluate(inputs, {})[0].items():
            peaks[name] = max(peaks[name], peak(value))
    return dict(peaks)


def _grouped(
    found: Mapping[str, Culprit], effects: Mapping[str, float], layers: Sequence[Layer]
) -> list[Culprit]:
    """Nodes that one node harms in one way are one culprit, whose errors add up."""
    groups = defaultdict(list)
    for name, each in found.items():
        groups[each.nodes[0], each.cause].append(name)
    culprits = []
    for (_, cause), harmed in groups.items():
        same = [found[name] for name in harmed]
        nodes = list(dict.fromkeys(name for each in same for name in each.nodes))
        reach = [layer.name for layer in layers if layer.name in nodes or set(nodes) & set(layer.reads)]
        level = round(-10 * math.log10(sum(10 ** (-effects[name] / 10) for name in harmed)), 1)
        # Errors that have each destroyed the outputs do not add up.
        level = max(level, min(effects[harmed[0]], 0.0))
        culprits.append(
            Culprit(cause=cause, nodes=nodes, effect_db=level, detail=same[0].detail, reach=reach)
        )
    return sorted(culprits, key=lambda each: each.effect_db or 0.0)[:_MOST_CULPRITS]
