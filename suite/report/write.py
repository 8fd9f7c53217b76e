"""Writes every format into a folder."""

from collections.abc import Sequence
from pathlib import Path

from suite.baseline import Baseline
from suite.report.html import write_html
from suite.report.junit import write_junit
from suite.report.markdown import write_markdown
from suite.report.model import Report
from suite.report.support import write_support
from suite.report.sweep import gather
from suite.runs import Run


def write_reports(
    runs: Sequence[Run], out: Path, baseline: Baseline | None = None, strict: bool = False
) -> None:
    write_formats(Report(gather(runs), baseline, strict=strict), out)


def write_formats(report: Report, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    write_markdown(report, out / "summary.md")
    write_junit(report, out / "junit.xml")
    write_support(report.support, report.sweep.results, out / "support.csv")
    write_html(report, out / "index.html")
