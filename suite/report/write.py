"""Writes every format into a folder."""

from dataclasses import replace
from pathlib import Path

from suite.baseline import Baseline
from suite.records.runs import Run
from suite.report.html import write_html
from suite.report.junit import write_junit
from suite.report.markdown import write_markdown
from suite.report.model import Report
from suite.report.support import write_support
from suite.report.sweep import MERGED, gather


def report_of(run: Run, baseline: Baseline | None = None, strict: bool = False) -> Report:
    """Of one run, for its own folder."""
    return Report(replace(gather([run]), alone=not (run.path / MERGED).exists()), baseline, strict=strict)


def write_formats(report: Report, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    write_markdown(report, out / "summary.md")
    write_junit(report, out / "junit.xml")
    write_support(report.support, report.sweep.results, out / "support.csv")
    write_html(report, out / "index.html")
