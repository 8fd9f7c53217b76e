"""Finds the scores that a model's selections read, and runs it with noise on them. Runs in the child."""

from suite.sources.decisions.base import Decisions
from suite.sources.decisions.torch_decisions import TorchDecisions, selects
from suite.sources.subject import Subject


def decisions_of(subject: Subject) -> Decisions | None:
    """Return None for a model that selects nothing. The subject must have been exported."""
    if not subject.onnx_model:
        return TorchDecisions(subject) if selects(subject) else None
    # A PyTorch model's pair need not import ONNX.
    from suite.sources.decisions.onnx_decisions import OnnxDecisions
    from suite.sources.onnx_subject import OnnxSubject

    assert isinstance(subject, OnnxSubject)
    decisions = OnnxDecisions(subject)
    return decisions if decisions.scores else None
