"""`bisect`: the neighbouring toolchains between which each selected pair's outcome changes."""

import argparse
import json
from pathlib import Path

from suite.bisection import toolchains
from suite.cli.one_pair import say
from suite.core.errors import Exit, ToolchainError, UsageError
from suite.planning import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s TARGET --flow NAME (--package NAME --versions V... | --python PATH...) [options]"
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help="as for `run`")
    add("--out", type=Path, default=Path("reports/bisect"), metavar="DIR", help="default: reports/bisect")
    add(
        "--repeat",
        type=options.positive(int),
        default=1,
        metavar="N",
        help="at least this many runs in each toolchain",
    )
    add("-n", "--jobs", help=argparse.SUPPRESS)
    toolchains.add_arguments(parser)
    options.add_to(parser, ["selection", "settings"])


def main(args: argparse.Namespace) -> int:
    from suite.bisection.history import trace
    from suite.core.files import write_whole
    from suite.isolation.launcher import Launcher
    from suite.planning.discovery import Discovery
    from suite.planning.selection import select
    from suite.report.text import clean

    request = options.request_from(args, args.targets, args.command)
    if len(candidates := toolchains.candidates(args)) < 2:
        raise UsageError(
            "bisect needs two toolchains or more. Give --package NAME --versions V..., or --python PATH..."
        )
    with Launcher() as launcher:
        pairs = select(request, Discovery(launcher, request.settings)).pairs
    args.out.mkdir(parents=True, exist_ok=True)
    histories = trace(pairs, candidates, request.settings, args.repeat, say)
    write_whole(args.out / "bisect.json", json.dumps([each.entry() for each in histories], indent=1) + "\n")
    for history in histories:
        entry = history.entry()
        print(history.pair.item + " (intermittent)" * history.intermittent)
        for before, after, kind in history.changes():
            was, now = (entry["outcomes"][each.label]["status"] for each in (before, after))
            print(clean(f"  {kind} in {after}: {was} in {before.label}, {now} in {after.label}"))
        if not history.changes() and history.runs:
            status = next(iter(entry["outcomes"].values()))["status"]
            print(clean(f"  no change: {status} in {', '.join(entry['outcomes'])}"))
        if history.skipped:
            print(clean(f"  cannot run in {', '.join(entry['skipped'])}"))
        for candidate, warning in history.warnings.items():
            print(clean(f"  warning: {candidate}: {warning}"))
    print(f"Written: {args.out / 'bisect.json'}")
    if all(len(each.runs) < 2 for each in histories):
        raise ToolchainError(
            "no pair ran in two toolchains, so nothing was compared. bisect.json has the reasons."
        )
    return Exit.OK
