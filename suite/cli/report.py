"""Merge runs or shards, write every report, and gate on a baseline."""

import argparse
import gc
import time
from itertools import chain
from pathlib import Path

from suite.core.errors import Stop, UsageError

_TREND_POINTS = 120
_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="*", type=Path, metavar="RUN", help="a run's folder")
    add("--out", type=Path, metavar="DIR", help="default: the one run's own folder, or reports/merged-<time>")
    add("--baseline", type=Path, metavar="DIR", help="fail only on what this baseline does not expect")
    add("--strict", action="store_true", help="also fail on fixed, stale and uncovered ids")
    add("--no-gate", action="store_true", help="report failures without exiting 1")
    add("--against", type=Path, metavar="RUN", help="show the change from this earlier run")
    many = {"nargs": "+", "action": "extend", "default": [], "type": Path, "metavar": "RUN"}
    for flag, text in [
        ("--history", "earlier runs, for the trend alone"),
        ("--expect", "runs to merge that count as missing (exit 3) if they are not there"),
    ]:
        add(flag, help=text, **many)  # type: ignore[arg-type]
    add(
        "-r", "--report", type=Path, metavar="FILE", help="also a CSV, with the columns of ExecuTorch's suite"
    )


def main(args: argparse.Namespace) -> int:
    # Nearly all that is read stays alive to the end, so the collector would only scan it again and again.
    gc.disable()
    try:
        return _report(args)
    finally:
        gc.enable()


def _report(args: argparse.Namespace) -> int:
    from suite.baseline import Baseline
    from suite.report.executorch_csv import write_csv
    from suite.report.merged import write_merged
    from suite.report.model import Report
    from suite.report.sweep import open_sweep, trend_with
    from suite.report.text import one_line, qualified
    from suite.report.write import write_formats

    if args.strict and not args.baseline:
        raise UsageError("--strict compares with a baseline. Give --baseline DIR too.")
    out, in_place = _destination(args)
    baseline = Baseline.load(args.baseline) if args.baseline else None
    against = open_sweep([args.against]) if args.against else None
    absent = [path for path in args.expect if not (path / "run.json").exists()]
    sweep = open_sweep(path for path in [*args.runs, *args.expect] if path not in absent)
    sweep.absent += [f"the run {path.name}" for path in absent]
    history = chain((open_sweep([path]) for path in args.history), [against] if against else [])
    sweep.trend = trend_with(sweep, history)[-_TREND_POINTS:]

    report = Report(sweep, baseline, against, strict=args.strict, gate=not args.no_gate)
    try:
        (write_formats if in_place else write_merged)(report, out)
    except OSError as error:
        raise Stop(f"cannot write the report ({error}). Give --out a folder you can write to.") from None
    if args.report:
        write_csv(sweep.results, args.report)

    found = [
        f"{each.kind if baseline else 'failure'}: {qualified(r.id, r)}: {each.reason}"
        for r, each in report.assessed()
        if each.unexpected
    ]
    lines = found[:_SHOWN] + ([f"and {len(found) - _SHOWN} more"] if len(found) > _SHOWN else [])
    lines += [f"warning: {each}" for each in report.warnings if each not in report.review.warnings]
    lines += [*report.review.lines(), *(f"incomplete: {gap}" for gap in report.gaps), report.headline]
    for line in lines:
        print("  " * line.startswith(" ") + one_line(line, 600))
    print(f"Report: {out / 'index.html'}")
    return report.exit


def _destination(args: argparse.Namespace) -> tuple[Path, bool]:
    """The folder to write, and whether it is the one run's own."""
    runs = [*args.runs, *args.expect]
    if not runs:
        raise UsageError("report needs a run. Give its folder, such as reports/latest.")
    folders = {path.resolve() for path in runs}
    out = args.out or (
        runs[0] if len(folders) == 1 else Path("reports", time.strftime("merged-%Y%m%d-%H%M%S"))
    )
    if out.resolve() in folders and len(folders) > 1:
        raise UsageError(f"{out} is one of the runs to merge, and would be lost. Give --out a new folder.")
    return out, out.resolve() in folders
