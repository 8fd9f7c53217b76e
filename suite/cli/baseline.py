"""Write or update the expected outcomes, from runs."""

import argparse
from pathlib import Path

from suite.core.errors import Exit, UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the baseline's folder")
    parser.add_argument("--prune", action="store_true", help="remove the entries whose cases are gone")


def main(args: argparse.Namespace) -> int:
    """Record the runs in the baseline, and print what changed. An incomplete run gets only a warning."""
    from suite.baseline.update import update
    from suite.report.sweep import open_sweep
    from suite.report.text import one_line

    sweep = open_sweep(args.runs)
    if not sweep.results:
        raise UsageError("these runs hold no result to record. Finish one with --resume, or give another.")
    for line in update(args.out, sweep.results, sweep.manifests, prune=args.prune):
        print(line)
    for gap in sweep.gaps:
        print(one_line(f"warning: {gap}. What did not run is left as it was.", 600))
    return Exit.OK
