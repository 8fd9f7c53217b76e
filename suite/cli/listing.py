"""`list`: the selected ids, one a line, and nothing else on standard output."""

import argparse

from suite import options
from suite.cli.run import add_arguments

__all__ = ["add_arguments", "main"]


def main(args: argparse.Namespace) -> int:
    from suite.discovery import Discovery
    from suite.isolation.launcher import Launcher
    from suite.selection import select

    request = options.request_from(args, args.targets, args.command)
    with Launcher() as launcher:
        pairs = select(request, Discovery(launcher, request.settings)).pairs
    for pair in pairs:
        print(pair.id)
    return 0
