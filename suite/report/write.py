"""Writes every format of a report into a folder."""

from pathlib import Path

from suite.baseline import Baseline
from suite.records.runs import Run
from suite.report.html import write_html
from suite.report.junit import write_junit
from suite.report.markdown import write_markdown
from suite.report.merge_record import MERGED
from suite.report.model import Report
from suite.report.support import write_support
from suite.report.sweep import gather


def report_of(run: Run, baseline: Baseline | None = None, *, strict: bool = False) -> Report:
    """Return the report that a run writes into its own folder. A shard does not miss the others there."""
    sweep = gather([run])
    sweep.stands_alone = not (run.path / MERGED).exists()
    return Report(sweep, baseline, strict=strict)


def write_formats(report: Report, out: Path) -> None:
    """Write summary.md, junit.xml, support.csv and index.html into `out`."""
    out.mkdir(parents=True, exist_ok=True)
    write_markdown(report, out / "summary.md")
    write_junit(report, out / "junit.xml")
    write_support(report.support, report.sweep.results, out / "support.csv")
    write_html(report, out / "index.html")
