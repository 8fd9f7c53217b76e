"""lowercheck's Python interface. Only the names in `__all__` are public; every submodule is internal."""

from suite.core.cases import case
from suite.flows.base import Flow, Job, Lowered, Skip
from suite.flows.framework import Framework, LogPatterns
from suite.flows.lowering import Lowering, Setup, Snippet
from suite.records.error_model import ErrorModel

__all__ = [
    "ErrorModel", "Flow", "Framework", "Job", "LogPatterns", "Lowered", "Lowering", "Setup",
    "Skip", "Snippet", "case",
]  # fmt: skip
