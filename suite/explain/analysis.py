"""Finds the effect of each node's own error on the outputs, and blames the worst nodes. Runs in the child."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from suite.explain.diagnosis import Diagnosis, peak
from suite.explain.errors import NodeErrors
from suite.explain.layers import BACKENDS_OWN_DB, Analysis, Culprit, Layer, Tapping
from suite.explain.measure import BACKEND, SIMULATION, open_taps
from suite.flows import flow_named
from suite.flows.base import Tensors, precision_of
from suite.graph.nodes import Step
from suite.graph.taps import Taps, Values
from suite.isolation.child import Send
from suite.pair.job import PairJob
from suite.records.result import EXACT_DB

# Below this SQNR, a fault of the backend's is gross.
_GROSS_DB = 15.0
# Errors smaller than this are not worth a run of the model each.
_NEGLIGIBLE_DB = 90.0
# Nodes are blamed down to this far from the worst.
_SPREAD_DB = 20.0
# Each effect takes a run of the whole model, so with no limit the time would grow as its size squared.
_MOST_EFFECTS = 400


def analyse(tapping: Tapping, send: Send) -> None:
    """Read the values that `measure.tap` saved, and send the `Analysis` of them."""
    job, taps, inputs = open_taps(tapping, send)
    exact, exact_outputs = taps.evaluate(inputs, {})
    deadline = time.monotonic() + tapping.seconds
    simulation = NodeErrors(taps, inputs, exact, Path(tapping.folder, SIMULATION))
    backend = NodeErrors(taps, inputs, exact, Path(tapping.folder, BACKEND))
    faulty = _faulty_nodes(simulation, backend)
    # For each node, this is the run whose error counts.
    errors_of = dict.fromkeys(simulation.own_db, simulation) | dict.fromkeys(faulty, backend)

    def sqnr_of(outputs: Tensors) -> float:
        return job.evidence.sqnr_between(inputs, outputs, exact_outputs)

    suspects = _likeliest_first(errors_of)
    effects = _effects(suspects[:_MOST_EFFECTS], errors_of, sqnr_of, deadline, send)
    effects_left_out = len(suspects) - len(effects)
    effects |= _effects_of_gross_faults(
        taps.steps, effects, {node for node in faulty if backend.own_db[node] < _GROSS_DB}
    )

    flow = flow_named(tapping.request.pair.flow)
    bits = precision_of(flow).activation_bits
    calibrated_peaks = _calibrated_peaks(job, taps) if bits else {}
    float_nodes = job.recipe.nodes("float", "cpu")
    # A float flow has no simulation.
    measured = set(simulation.own_db or backend.own_db)
    diagnosis = Diagnosis(
        taps, exact, calibrated_peaks, bits, measured, float_nodes, flow.per_channel_layers(job)
    )
    diagnosed = {
        step.name: diagnosis.of(step, errors_of[step.name].own_db[step.name], on_backend=step.name in faulty)
        for step in _steps_to_blame(taps.steps, effects)
    }
    layers = [
        Layer(
            name=step.name,
            op=step.op,
            module=step.module,
            source=step.line,
            range=_finite_range(step, exact),
            simulation_db=simulation.total_db.get(step.name),
            backend_db=backend.total_db.get(step.name),
            own_simulation_db=simulation.own_db.get(step.name),
            own_backend_db=backend.own_db.get(step.name),
            effect_db=effects.get(step.name),
            reads=[maker.name for maker in diagnosis.makers_of(step)],
        )
        for step in taps.steps
    ]
    tappable = set(taps.tappable(exact))
    fused = {step.name for step in taps.steps if tappable.intersection(step.results)} - measured
    culprits = [
        replace(culprit, reach=_reach_of(culprit, layers, fused)) for culprit in _grouped(diagnosed, effects)
    ]
    send(analysis=Analysis(layers, culprits, effects_left_out))


def _faulty_nodes(simulation: NodeErrors, backend: NodeErrors) -> set[str]:
    """Return the nodes whose error on the backend, which includes the simulation's, is by far the larger."""

    def gains_by_fusion(node: str) -> bool:
        # A fused ReLU reads its input unrounded, while the tap shows that input rounded. The difference looks
        # like an error, although the result is closer to the float model's than the simulation's is.
        is_nearer = backend.total_db[node] > simulation.total_db.get(node, EXACT_DB)
        return is_nearer and backend.own_db[node] > _GROSS_DB

    return {
        node
        for node, level in backend.own_db.items()
        if level < simulation.own_db.get(node, EXACT_DB) - BACKENDS_OWN_DB and not gains_by_fusion(node)
    }


def _likeliest_first(errors_of: Mapping[str, NodeErrors]) -> list[str]:
    """Return the nodes whose own errors are not negligible, starting with the largest."""
    typical_db = {node: errors.typical_error_db(node) for node, errors in errors_of.items()}
    suspects = [node for node, level in typical_db.items() if level < _NEGLIGIBLE_DB]
    return sorted(suspects, key=lambda node: (typical_db[node], node))


def _effects(
    nodes: Sequence[str],
    errors_of: Mapping[str, NodeErrors],
    sqnr_of: Callable[[Tensors], float],
    deadline: float,
    send: Send,
) -> dict[str, float]:
    """Return the outputs' SQNR with each node's error alone, for as many nodes as there is time for."""
    effects = {}
    for number, node in enumerate(nodes, 1):
        if time.monotonic() >= deadline:
            break
        send(progress=f"measuring the effect of node {number} of {len(nodes)}")
        effects[node] = sqnr_of(errors_of[node].outputs_with_error(node))
    send(progress="looking for the causes")
    return effects


def _effects_of_gross_faults(
    steps: Sequence[Step], effects: Mapping[str, float], gross: Collection[str]
) -> dict[str, float]:
    """Give each node with a gross fault the worst effect of any such node that its results reach.

    A wrong value may be harmless in float, and yet put later nodes out of their quantized range.
    """
    inherited = {}
    # For each value, this is the worst effect of a gross fault that is computed from it.
    worst_after: dict[str, float] = {}
    for step in reversed(steps):
        level = min((worst_after.get(name, EXACT_DB) for name in step.results), default=EXACT_DB)
        if step.name in gross:
            level = min(level, effects.get(step.name, EXACT_DB))
            inherited[step.name] = level
        for name in step.reads():
            worst_after[name] = min(level, worst_after.get(name, EXACT_DB))
    return inherited


def _steps_to_blame(steps: Sequence[Step], effects: Mapping[str, float]) -> list[Step]:
    """Return the steps whose effect is near the worst one's, with the worst first."""
    # Below 0 dB the outputs are destroyed, and a lower figure is no worse.
    worst_db = max(min(effects.values(), default=0.0), 0.0)
    blamed_below = min(worst_db + _SPREAD_DB, _NEGLIGIBLE_DB)
    blamed = [step for step in steps if effects.get(step.name, EXACT_DB) < blamed_below]
    return sorted(blamed, key=lambda step: effects[step.name])


def _finite_range(step: Step, exact: Values) -> list[float] | None:
    """Return the least and the greatest finite number among a step's results, or None if there is none."""
    results = [exact[name] for name in step.results if name in exact]
    finite_parts = [tensor[torch.isfinite(tensor)] for tensor in results if not tensor.is_complex()]
    ranges = [(float(part.min()), float(part.max())) for part in finite_parts if part.numel()]
    if not ranges:
        return None
    return [min(least for least, _ in ranges), max(greatest for _, greatest in ranges)]


def _calibrated_peaks(job: PairJob, taps: Taps) -> dict[str, float]:
    """Return each value's peak over the calibration data, or nothing if the judged calls are that data."""
    if job.calibration is job.calls:
        return {}
    peaks: dict[str, float] = {}
    for inputs in job.calibration:
        for name, value in taps.evaluate(inputs, {})[0].items():
            peaks[name] = max(peaks.get(name, 0.0), peak(value))
    return peaks


def _grouped(diagnosed: Mapping[str, Culprit], effects: Mapping[str, float]) -> list[Culprit]:
    """Make one culprit of the nodes that one node harms in one way. Return the worst culprits first."""
    groups = defaultdict(list)
    for node, culprit in diagnosed.items():
        groups[culprit.nodes[0], culprit.cause].append(node)
    culprits = []
    for harmed in groups.values():
        worst = diagnosed[harmed[0]]
        nodes = list(dict.fromkeys(name for node in harmed for name in diagnosed[node].nodes))
        effect_db = _joint_effect([effects[node] for node in harmed])
        culprits.append(replace(worst, nodes=nodes, effect_db=effect_db))
    return sorted(culprits, key=lambda culprit: culprit.effect_db or 0.0)


def _reach_of(culprit: Culprit, layers: Sequence[Layer], fused: Collection[str]) -> list[str]:
    """Return a culprit's nodes, with those that are fused into them and those that read their results.

    A `fused` node has no measured value, so its error shows in the node after it. The error of a ReLU is
    mostly that of the convolution before it, for example, and stays unless that convolution is raised too.
    """
    nodes = set(culprit.nodes)
    with_fused = set(nodes)
    for layer in reversed(layers):
        if layer.name in with_fused:
            with_fused.update(maker for maker in layer.reads if maker in fused)
    return [layer.name for layer in layers if layer.name in with_fused or nodes.intersection(layer.reads)]


def _joint_effect(effects: Sequence[float]) -> float:
    """Return the SQNR that several errors leave together, given what each leaves alone."""
    noise_power = sum(10 ** (-effect / 10) for effect in effects)
    joint_db = round(-10 * math.log10(noise_power), 1)
    # Errors that have each destroyed the outputs do not add up.
    return max(joint_db, min(*effects, 0.0))
