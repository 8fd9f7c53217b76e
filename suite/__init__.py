"""lowercheck's Python interface. Only the names in `__all__` are public; every submodule is internal."""

from suite.cases import case
from suite.flows.base import Flow, Job, Lowered, Skip

__all__ = ["Flow", "Job", "Lowered", "Skip", "case"]
