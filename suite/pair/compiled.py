"""Loads and judges a file that the user compiled. Runs in the child."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from suite.core.errors import Refusal, UsageError
from suite.flows import siblings
from suite.flows.base import Built, Chip, Flow, Lowered, Skip, Tensors, precision_of
from suite.flows.htp import chips, qairt
from suite.flows.runner import DeviceLink, Runner, load_runner
from suite.judge import Verdict
from suite.pair import methods
from suite.pair.edges import Edges, fit
from suite.pair.evidence import Outputs
from suite.pair.job import PairJob
from suite.records.precision import FP16, FP32, Precision
from suite.records.result import Stage, Status

# A file does not say how many bits its layers have. This is assumed if its flow does not say either.
_ASSUMED_PRECISION = Precision.named("8a8w")


def adopt(
    job: PairJob, flow: Flow, reference: Sequence[Tensors], method: str | None
) -> tuple[Lowered, Edges]:
    """Choose the method to check. Refuse a file that is for another SoC, or does not fit its reference."""
    file, subject = job.subject.compiled, job.subject
    assert file
    job.stage(Stage.LOAD)
    whole = flow.adopt(job, file, subject.returned if subject.calls else None)
    expected: Tensors = ()
    if subject.calls:
        expected = reference[0][: subject.returned] if flow.keeps_state else reference[0]
    chosen = _chosen_methods(job, file.name, whole, method, expected)
    for part in chosen:
        assert part.built
        _check_origin(job, file.name, part.built)
    lowered = methods.together(chosen)
    built = lowered.built
    assert built
    edges = Edges()
    if subject.calls:
        edges = fit(built, subject.calls[0], expected)
        for warning in edges.warnings:
            job.warn(warning)
    elif not any(part.built and part.built.simulator_obstacle for part in chosen):
        job.warn(_only_loaded(list(whole.methods) if len(chosen) > 1 else []))
    if others := methods.left_out(whole, chosen):
        job.warn(
            f"{file.name} also has {', '.join(others)}, which this run of {built.method or 'its model'} "
            "does not check. Check each with --method and its own --reference"
        )
    job.clock.send(quantized=built.quantized)
    return lowered, edges


def _chosen_methods(
    job: PairJob, file: str, whole: Lowered, method: str | None, expected: Tensors
) -> list[Lowered]:
    """Return the method that the user named, or else the one that fits the reference, or else all of them."""
    if method:
        return [methods.named(file, whole, method)]
    if job.subject.calls:
        return [methods.fitting(file, whole, job.subject.calls[0], expected)]
    return methods.every(whole)


def size_of(lowered: Lowered) -> int:
    """Return the bytes that ship. A compiled file's include the contexts and weights beside it."""
    files = [lowered.artifact, *lowered.also_kept] if lowered.built else [lowered.artifact]
    return sum(file.stat().st_size for file in files)


def load(job: PairJob, flow: Flow, lowered: Lowered, device: DeviceLink | None) -> Runner:
    """Load a model on `device` or on this machine, with any other methods to load, and return its runner."""
    for other in lowered.loaded_with:
        _load_method(job, flow, other, device, name_it=True)
    return _load_method(job, flow, lowered, device, name_it=bool(lowered.loaded_with))


def _load_method(
    job: PairJob, flow: Flow, lowered: Lowered, device: DeviceLink | None, *, name_it: bool
) -> Runner:
    """Load one method. With `name_it`, a failure gets a warning that says which method it was."""
    built, file = lowered.built, job.subject.compiled
    if not built or not file:
        return load_runner(flow, job, lowered, device)
    on_simulator = not (device and device.facts.is_hardware)
    if built.simulator_obstacle and on_simulator:
        raise Skip(built.simulator_obstacle)
    if built.for_simulator and on_simulator:
        job.warn(f"{file.name} holds contexts for several SoCs, and only the one for {job.soc} was checked")
        lowered = replace(lowered, artifact=built.for_simulator)
    try:
        return load_runner(flow, job, lowered, device)
    except Exception as error:
        if name_it:
            job.warn(f"the method that does not load is {built.method}")
        # QNN reads the contexts of earlier releases, so an older build is not taken for the cause.
        if not device and qairt.is_newer(built.qairt):
            raise UsageError(
                f"{file.name} does not load: it {qairt.other_build(built.qairt)}. The error was: {error}"
            ) from None
        raise


def _only_loaded(names: Sequence[str]) -> str:
    """Word the warning for a file that has no reference. `names` are its methods, if it has several."""
    if not names:
        return "it was only loaded. To run it and judge its outputs, give --reference"
    return (
        f"its methods were only loaded: {', '.join(names)}. "
        "To run one and judge its outputs, give --reference and --method"
    )


def _check_origin(job: PairJob, file: str, built: Built) -> None:
    """Refuse a file that the run's SoC cannot run, and warn of an older HTP or of another QAIRT."""
    asked_for = [Chip(soc) for soc in built.socs]
    for choices in [asked_for, *built.chips]:
        if choices and (warning := chips.check(file, job.soc, choices)):
            job.warn(warning)
    if job.device and qairt.release_of(built.qairt or "") > qairt.release_of(job.device.qairt):
        raise Refusal(
            f"{file} was built with QAIRT {built.qairt}, which the device's older {job.device.qairt} cannot "
            f"load. Build it again, or give the device a newer {qairt.WHEEL}."
        )
    if other := qairt.other_build(built.qairt):
        job.warn(f"{file} {other}")


def judge(
    job: PairJob, flow: Flow, lowered: Lowered, outputs: Outputs, reference: Sequence[Tensors]
) -> Verdict:
    """Judge a compiled file's outputs, and say so if a failure may come from how its tensors were paired."""
    verdict = _judge_as_built(job, flow, lowered, outputs)
    if verdict.status is not Status.MISMATCH or not (lowered.built and lowered.built.unordered):
        return verdict
    doubt = (
        f"a context binary does not record its model's order of {', '.join(lowered.built.unordered)}, which "
        "were taken in that order. Give a --reference that has that order, or an ONNX one with those names"
    )
    order = _nearest_order(outputs[0], reference[0])
    if order != sorted(order):
        reordered = [[call[position] for position in order] for call in outputs]
        if _judge_as_built(job, flow, lowered, reordered).status is Status.PASS:
            message = f"the outputs are right in another order, and {doubt}"
            return replace(verdict, status=Status.INCONCLUSIVE, message=message, blind=True)
    job.warn(doubt)
    return verdict


def _nearest_order(outputs: Sequence[torch.Tensor | None], expected: Tensors) -> list[int]:
    """Return, for each expected tensor, the position of the output that is nearest to it."""

    def distance(position: int, right: torch.Tensor) -> float:
        output = outputs[position]
        if output is None or (output.shape, output.dtype) != (right.shape, right.dtype):
            return math.inf
        return float((output.double() - right.double()).abs().nan_to_num().sum())

    remaining, order = list(range(len(outputs))), []
    for right in expected[: len(outputs)]:
        order.append(min(remaining, key=partial(distance, right=right)))
        remaining.remove(order[-1])
    return order


def _judge_as_built(job: PairJob, flow: Flow, lowered: Lowered, outputs: Outputs) -> Verdict:
    """Judge a compiled file's outputs as floats, and then as quantized ones if they fail and may be so."""
    job.evidence.precision = FP32.name if flow.control else FP16.name
    verdict = job.evidence.judge(outputs)
    flow_precision = precision_of(flow)
    is_quantized = flow_precision.is_quantized or (lowered.built and lowered.built.quantized)
    if verdict.status is Status.PASS or job.already_quantized or not is_quantized:
        return verdict

    precision = flow_precision if flow_precision.is_quantized else _ASSUMED_PRECISION
    quantizing_flow = _flow_that_quantizes(job, flow, precision)
    if quantizing_flow is None:
        message = f"no flow can quantize the reference to {precision}"
        return replace(verdict, status=Status.INCONCLUSIVE, message=message)
    if flow_precision.is_float:
        job.warn(
            f"the file is quantized, and was judged as {precision}. If it has more bits, give that --flow"
        )
    return _judge_as_quantized(job, quantizing_flow, outputs)


def _flow_that_quantizes(job: PairJob, flow: Flow, precision: Precision) -> Flow | None:
    """Return a flow that can quantize the reference to `precision`, on the same backend if possible."""
    candidates = [
        candidate
        for candidate in (flow, *siblings(flow))
        if precision_of(candidate) == precision and (candidate.takes_onnx or not job.onnx_model)
    ]
    same_backend = [candidate for candidate in candidates if candidate.backend == flow.backend]
    return next(iter(same_backend or candidates), None)


def _judge_as_quantized(job: PairJob, quantizing_flow: Flow, outputs: Outputs) -> Verdict:
    """Judge a quantized file. It has no simulation, so the reference is quantized to stand in for one."""
    job.evidence.precision = quantizing_flow.precision
    job.simulate(quantizing_flow)
    job.stage(Stage.COMPARE)
    verdict = job.evidence.judge(outputs)
    if verdict.status is Status.MISMATCH:
        # The file may have other scales than this simulation, and the judge must then allow for that.
        return job.evidence.judge(outputs, stand_in=True)
    return verdict
