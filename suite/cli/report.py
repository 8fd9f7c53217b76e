"""Merge runs or shards, write every report, and gate on a baseline."""

import argparse
import gc
import time
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from suite.core.errors import Stop, UsageError

# The functions import the rest themselves, so that the other commands and --help start quickly.
if TYPE_CHECKING:
    from suite.report.model import Report
    from suite.report.sweep import Sweep

_TREND_POINTS = 120
_FAILURES_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="*", type=Path, metavar="RUN", help="a run's folder")
    add("--out", type=Path, metavar="DIR", help="default: the one run's own folder, or reports/merged-<time>")
    add("--baseline", type=Path, metavar="DIR", help="fail only on what this baseline does not expect")
    add("--strict", action="store_true", help="also fail on fixed, stale and uncovered ids")
    add("--no-gate", action="store_true", help="report failures without exiting 1")
    add("--against", type=Path, metavar="RUN", help="show the change from this earlier run")
    _add_run_list(parser, "--history", "earlier runs, for the trend alone")
    _add_run_list(parser, "--expect", "runs to merge that count as missing (exit 3) if they are not there")
    add(
        "-r", "--report", type=Path, metavar="FILE", help="also a CSV, with the columns of ExecuTorch's suite"
    )


def _add_run_list(parser: argparse.ArgumentParser, flag: str, help_text: str) -> None:
    parser.add_argument(
        flag, nargs="+", action="extend", default=[], type=Path, metavar="RUN", help=help_text
    )


def main(args: argparse.Namespace) -> int:
    # Nearly all that is read stays alive to the end, so the collector would only scan it again and again.
    gc.disable()
    try:
        return _write_reports(args)
    finally:
        gc.enable()


def _write_reports(args: argparse.Namespace) -> int:
    """Read the runs, write their reports, print the verdict, and return the exit status."""
    from suite.baseline import Baseline
    from suite.report.executorch_csv import write_csv
    from suite.report.merged import write_merged
    from suite.report.model import Report
    from suite.report.sweep import open_sweep
    from suite.report.write import write_formats

    if args.strict and not args.baseline:
        raise UsageError("--strict compares with a baseline. Give --baseline DIR too.")
    out, is_runs_own_folder = _destination(args)
    baseline = Baseline.load(args.baseline) if args.baseline else None
    against = open_sweep([args.against]) if args.against else None
    report = Report(_open_runs(args, against), baseline, against, strict=args.strict, gate=not args.no_gate)
    try:
        if is_runs_own_folder:
            write_formats(report, out)
        else:
            write_merged(report, out)
    except OSError as error:
        raise Stop(f"cannot write the report ({error}). Give --out a folder you can write to.") from None
    if args.report:
        write_csv(report.sweep.results, args.report)
    _print_verdict(report)
    print(f"Report: {out / 'index.html'}")
    return report.exit


def _destination(args: argparse.Namespace) -> tuple[Path, bool]:
    """Return the folder to write, and whether it is the folder of the only run."""
    runs = [*args.runs, *args.expect]
    if not runs:
        raise UsageError("report needs a run. Give its folder, such as reports/latest.")
    run_folders = {path.resolve() for path in runs}
    if args.out:
        out = args.out
    elif len(run_folders) == 1:
        out = runs[0]
    else:
        out = Path("reports", time.strftime("merged-%Y%m%d-%H%M%S"))
    is_a_run = out.resolve() in run_folders
    if is_a_run and len(run_folders) > 1:
        raise UsageError(f"{out} is one of the runs to merge, and would be lost. Give --out a new folder.")
    return out, is_a_run


def _open_runs(args: argparse.Namespace, against: "Sweep | None") -> "Sweep":
    """Read the runs as one sweep, which knows the expected runs that are absent and has the whole trend."""
    from suite.report.merge_record import Absence
    from suite.report.sweep import open_sweep, trend_with

    absent_runs = [path for path in args.expect if not (path / "run.json").exists()]
    sweep = open_sweep(path for path in [*args.runs, *args.expect] if path not in absent_runs)
    sweep.absences += [Absence(path.name) for path in absent_runs]
    # A generator opens the earlier runs one at a time, so that they are never all in memory.
    history = (open_sweep([path]) for path in args.history)
    sweep.trend = trend_with(sweep, chain(history, [against] if against else []))[-_TREND_POINTS:]
    return sweep


def _print_verdict(report: "Report") -> None:
    """Print the first bad results, the warnings, what is missing, and last the headline."""
    from suite.report.text import one_line, qualified

    failures = []
    for result, assessment in report.assessed():
        if assessment.unexpected:
            label = assessment.kind if report.baseline else "failure"
            failures.append(f"{label}: {qualified(result.id, result)}: {assessment.reason}")
    for difference in report.regressions:
        result = difference.result
        if result.key not in report.unexpected_keys:
            failures.append(f"regression: {qualified(result.id, result)}: {difference.reason}")
    lines = failures[:_FAILURES_SHOWN]
    if len(failures) > _FAILURES_SHOWN:
        lines.append(f"and {len(failures) - _FAILURES_SHOWN} more")
    lines += [f"warning: {warning}" for warning in report.run_warnings]
    lines += report.review.lines()
    lines += [f"incomplete: {gap}" for gap in report.gaps]
    lines.append(report.headline)
    for line in lines:
        # `one_line` strips the indent that the review gives to its lists of ids.
        indent = "  " if line.startswith(" ") else ""
        print(indent + one_line(line, 600))
