"""Runs a model with every float value as an output, in the simulation and on the backend. In the child."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from suite.explain.batch_norms import folded_norms
from suite.explain.layers import Tapping
from suite.flows import flow_named
from suite.flows.base import Flow, Tensors, precision_of
from suite.flows.runner import load_runner
from suite.graph.taps import Taps, taps_of
from suite.isolation.child import Send
from suite.pair.evidence import Evidence
from suite.pair.job import Clock, PairJob
from suite.pair.running import device_if_any
from suite.pair.stages import prepare
from suite.sources.subject import Subject
from suite.sources.tensors import copies

# The files in which `tap` saves each value by its name.
SIMULATION = "simulation.pt"
BACKEND = "backend.pt"


def open_taps(tapping: Tapping, send: Send) -> tuple[PairJob, Taps, Tensors]:
    """Build and export the pair, and return its job, its taps, and the inputs of the call to explain."""
    request = tapping.request
    job, _ = prepare(request, flow_named(request.pair.flow), Clock(send))
    # A later call of a model with state cannot be run alone.
    call = 0 if job.mutated_buffers else tapping.call
    return job, taps_of(job.subject, job.rewritten), job.calls[call]


def tap(tapping: Tapping, send: Send) -> None:
    """Save the values inside a model, as the quantizer's simulation and the backend compute them.

    Each file is written as soon as its values are known, since the backend may not survive this graph.
    """
    whole_job, taps, inputs = open_taps(tapping, send)
    flow = flow_named(tapping.request.pair.flow)
    fused_nodes = {*flow.fused_nodes(whole_job), *folded_norms(taps)}
    fused_values = {name for step in taps.steps if step.name in fused_nodes for name in step.results}
    names = [name for name in taps.tappable(taps.evaluate(inputs, {})[0]) if name not in fused_values]
    if not names:
        return
    job = _tapped_job(tapping, flow, whole_job, taps.tapped(names), inputs)

    def save(file_name: str, outputs: Sequence[torch.Tensor | None]) -> None:
        torch.save(dict(zip(names, outputs, strict=False)), Path(tapping.folder, file_name))

    if precision_of(flow).is_quantized and not job.already_quantized:
        job.on_simulation = lambda outputs: save(SIMULATION, outputs[0])
        if not tapping.on_backend:
            job.simulate(flow)
    if tapping.on_backend:
        lowered = flow.lower(job)
        with device_if_any(tapping.request, flow, job.clock) as device:
            (outputs,) = load_runner(flow, job, lowered, device).run([copies(inputs)])
        save(BACKEND, outputs)


def _tapped_job(
    tapping: Tapping, flow: Flow, whole_job: PairJob, subject: Subject, inputs: Tensors
) -> PairJob:
    """Return the job that lowers the tapped model for one call, with the whole model's calibration."""
    subject.calls = [inputs]
    reference = subject.reference(keeps_state=flow.keeps_state)
    subject.calibration = whole_job.calibration
    subject.export()
    evidence = Evidence(subject, reference, flow.precision, flow.error_model)
    request = replace(tapping.request, keep_artifacts=False)
    # Tapping drops the nodes after the last float value, and an entry for those is no mistake.
    recipe = replace(whole_job.recipe, entries=())
    return PairJob(request, flow, subject, evidence, whole_job.clock, recipe)
