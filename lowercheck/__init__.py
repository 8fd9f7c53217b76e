"""Checks that a PyTorch model lowers correctly to Qualcomm's NPU. docs/guides/python.md is the guide.

    result = lowercheck.check(model, inputs, flow="qnn_16a8w", require={"cosine": 0.99})
    assert result.ok, result.message

Only the names in `__all__` are public.
"""

from suite import ErrorModel, Flow, Framework, Job, LogPatterns, Lowered, Lowering, Setup, Skip, Snippet, case
from suite.api import check, explain, tune
from suite.api.results import CheckResult

__all__ = [
    "CheckResult", "ErrorModel", "Flow", "Framework", "Job", "LogPatterns", "Lowered", "Lowering", "Setup",
    "Skip", "Snippet", "case", "check", "explain", "tune",
]  # fmt: skip
