"""Finds the scores that a model's selections read, and runs it with noise on them. Runs in the child.

A selection is an op that picks or orders rows by their scores, such as top-k, a sort, NMS or a threshold.
"""

from suite.sources.decisions.base import Decisions
from suite.sources.decisions.torch_decisions import TorchDecisions, has_selection
from suite.sources.subject import Subject


def decisions_of(subject: Subject) -> Decisions | None:
    """Return the selections of a model that has been exported, or None if it selects nothing."""
    if not subject.onnx_model:
        return TorchDecisions(subject) if has_selection(subject) else None
    # A PyTorch model's pair need not import ONNX.
    from suite.sources.decisions.onnx_decisions import OnnxDecisions
    from suite.sources.onnx_subject import OnnxSubject

    assert isinstance(subject, OnnxSubject)
    decisions = OnnxDecisions(subject)
    return decisions if decisions.scores else None
