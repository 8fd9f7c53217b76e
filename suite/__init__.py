"""lowercheck's Python interface. Only the names in `__all__` are public; every submodule is internal."""

from suite.core.cases import case
from suite.flows.base import ErrorModel, Flow, Job, Lowered, Skip
from suite.flows.framework import Framework, LogPatterns
from suite.flows.lowering import Lowering, Setup, Snippet

__all__ = [
    "ErrorModel", "Flow", "Framework", "Job", "LogPatterns", "Lowered", "Lowering", "Setup",
    "Skip", "Snippet", "case",
]  # fmt: skip
