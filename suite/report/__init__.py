"""Reports, each a function of results alone. Nothing here imports torch."""

from suite.report.executorch_csv import write_csv
from suite.report.write import write_reports

__all__ = ["write_csv", "write_reports"]
