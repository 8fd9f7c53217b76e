"""Runs a model with every float value as an output, in the simulation and on the backend. In the child."""

from dataclasses import replace
from pathlib import Path

import torch

from suite.explain.layers import Tapping
from suite.flows import flow_named
from suite.flows.base import Tensors, activation_bits
from suite.graph.taps import Taps, taps_of
from suite.isolation.child import Send
from suite.pair.evidence import Evidence
from suite.pair.job import Clock, PairJob
from suite.pair.stages import outputs_of, prepare

SIMULATION, BACKEND = "simulation.pt", "backend.pt"


def open_taps(tapping: Tapping, send: Send) -> tuple[PairJob, Taps, Tensors]:
    """The pair's job, its taps, and the inputs of the call to explain."""
    request = tapping.request
    job, _ = prepare(request, flow_named(request.pair.flow), Clock(send))
    # A later call of a model with state cannot be run alone.
    return job, taps_of(job.subject), job.calls[0 if job.mutated_buffers else tapping.call]


def tap(tapping: Tapping, send: Send) -> None:
    """Each file is written as soon as it is known, since the backend may not survive this graph."""
    whole, taps, inputs = open_taps(tapping, send)
    flow, folder = flow_named(tapping.request.pair.flow), Path(tapping.folder)
    fused = flow.fused_nodes(whole)
    gone = {name for step in taps.steps if step.name in fused for name in step.results}
    names = [name for name in taps.tappable(taps.evaluate(inputs, {})[0]) if name not in gone]
    if not names:
        return
    subject = taps.tapped(names)
    subject.calls = [inputs]
    reference = subject.reference(keeps_state=flow.keeps_state)
    subject.calibration = whole.calibration
    subject.export()
    evidence = Evidence(subject, reference, flow.precision, flow.error_model)
    job = PairJob(
        replace(tapping.request, keep_artifacts=False), flow, subject, evidence, whole.clock, whole.recipe
    )

    def save(name: str, outputs: Tensors) -> None:
        torch.save(dict(zip(names, outputs, strict=False)), folder / name)

    if activation_bits(flow.precision) and not job.already_quantized:
        job.on_simulation = lambda outputs: save(SIMULATION, outputs[0])
        if not tapping.on_backend:
            job.simulate(flow)
    if tapping.on_backend:
        save(BACKEND, outputs_of(flow.load(job, flow.lower(job)), [inputs])[0])
