"""The `list` command. It prints the selected ids, one on each line, and nothing else on standard output."""

import argparse

from suite.cli import run
from suite.core.errors import Exit
from suite.planning import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Take every option of `run`, so that `list` can be put in front of any run's arguments."""
    run.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from suite.isolation.launcher import Launcher
    from suite.planning.discovery import Discovery
    from suite.planning.selection import select

    request = options.request_from(args, args.targets, args.command)
    with Launcher() as launcher:
        pairs = select(request, Discovery(launcher, request.settings)).pairs
    # A run on several SoCs has each id once for each SoC.
    for pair_id in dict.fromkeys(pair.id for pair in pairs):
        print(pair_id)
    return Exit.OK
