"""`list`: the selected ids, one a line, and nothing else on standard output."""

import argparse

from suite.cli.run import add_arguments
from suite.planning import options

__all__ = ["add_arguments", "main"]


def main(args: argparse.Namespace) -> int:
    from suite.isolation.launcher import Launcher
    from suite.planning.discovery import Discovery
    from suite.planning.selection import select

    request = options.request_from(args, args.targets, args.command)
    with Launcher() as launcher:
        pairs = select(request, Discovery(launcher, request.settings)).pairs
    for pair_id in dict.fromkeys(pair.id for pair in pairs):
        print(pair_id)
    return 0
