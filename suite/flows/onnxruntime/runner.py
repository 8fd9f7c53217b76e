"""Runs an ONNX file in this process. Runs in the child."""

import onnxruntime as ort

from suite.flows.base import Flow, Job, Lowered, Tensors
from suite.flows.lowering import Lowering, Setup
from suite.flows.onnxruntime import sessions
from suite.flows.runner import CallOutputs, LocalRunner, simulator_or_cpu
from suite.records.ran_on import RanOn


class SessionRunner(LocalRunner):
    """Runs an ONNX Runtime session."""

    def __init__(self, session: ort.InferenceSession, ran_on: RanOn) -> None:
        self.ran_on = ran_on
        self._session = session

    def __call__(self, inputs: Tensors) -> CallOutputs:
        return sessions.call(self._session, inputs)


def load(flow: Flow, job: Job, lowered: Lowered) -> SessionRunner:
    """Open a lowered ONNX file on this machine, with the provider options that it was lowered with."""
    if flow.control:
        session = sessions.cpu_session(lowered.artifact, optimize=True)
    else:
        # A file that the user compiled has no setup of its own.
        snippets = flow.snippets(lowered.setup or Setup.of(job))
        session = sessions.htp_session(Lowering(snippets, job, path=lowered.artifact), "load")
    return SessionRunner(session, simulator_or_cpu(flow, lowered))
