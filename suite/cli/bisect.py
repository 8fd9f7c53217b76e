"""Find the neighbouring toolchains between which the outcome of each selected pair changes."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from suite.bisection import toolchains
from suite.cli.one_pair import say
from suite.core.errors import Exit, ToolchainError, UsageError
from suite.planning import options

# The functions import the rest themselves, so that the other commands and --help start quickly.
if TYPE_CHECKING:
    from suite.bisection.history import History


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
    # A command line that was copied from `run` may have -n. It is accepted and ignored.
    add("-n", "--jobs", help=argparse.SUPPRESS)
    toolchains.add_arguments(parser)
    options.add_to(parser, ["selection", "settings"])


def main(args: argparse.Namespace) -> int:
    """Run the pairs in each toolchain, write bisect.json, and print where each outcome changes."""
    from suite.bisection.history import Bisection
    from suite.core.files import write_whole
    from suite.isolation.launcher import Launcher
    from suite.planning.discovery import Discovery
    from suite.planning.selection import select
    from suite.report.text import clean

    request = options.request_from(args, args.targets, args.command)
    if request.settings.device:
        raise UsageError("bisect cannot change a device's toolchain along with this one. Drop --device.")
    candidates = toolchains.candidates(args)
    if len(candidates) < 2:
        raise UsageError(
            "bisect needs two toolchains or more. Give --package NAME --versions V..., or --python PATH..."
        )
    with Launcher() as launcher:
        pairs = select(request, Discovery(launcher, request.settings)).pairs
    args.out.mkdir(parents=True, exist_ok=True)

    histories = Bisection(request.settings, args.repeat, say).trace(pairs, candidates)
    file = args.out / "bisect.json"
    write_whole(file, json.dumps([history.entry() for history in histories], indent=1) + "\n")
    for history in histories:
        print(f"{history.pair.item} (intermittent)" if history.intermittent else history.pair.item)
        for line in _describe(history):
            print(clean(f"  {line}"))
    print(f"Written: {file}")
    if all(len(history.runs) < 2 for history in histories):
        raise ToolchainError(
            "no pair ran in two toolchains, so nothing was compared. bisect.json has the reasons."
        )
    return Exit.OK


def _describe(history: "History") -> list[str]:
    """Return a line for each change in one pair's outcome, then the skipped toolchains and the warnings."""
    lines = []
    changes = history.changes()
    for before, after, kind in changes:
        was, now = history.worst_in(before).status, history.worst_in(after).status
        lines.append(f"{kind} in {after}: {was} in {before.label}, {now} in {after.label}")
    if history.runs and not changes:
        oldest = next(iter(history.runs))
        labels = ", ".join(candidate.label for candidate in history.runs)
        lines.append(f"no change: {history.worst_in(oldest).status} in {labels}")
    if history.skipped:
        lines.append(f"cannot run in {', '.join(candidate.label for candidate in history.skipped)}")
    lines += [f"warning: {candidate}: {warning}" for candidate, warning in history.warnings.items()]
    return lines
