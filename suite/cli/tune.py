"""`tune`: the cheapest recipe that makes a model right, and the model that it builds."""

import argparse
from pathlib import Path

from suite.cli import one_pair
from suite.core.errors import Exit

_LEAST_BUDGET, _RUNS = 900.0, 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    one_pair.add_arguments(parser, f"for the search (default: {_RUNS} runs' time, or {_LEAST_BUDGET:.0f})")


def main(args: argparse.Namespace) -> int:
    from suite.tune import deliver
    from suite.tune.folder import TuneFolder
    from suite.tune.search import Search

    def claim(folder: Path) -> None:
        TuneFolder(folder).claim()

    with one_pair.first_run(args, "tune", claim) as (prober, target, seen, folder):
        search = Search(
            prober, target, seen, args.budget or max(_RUNS * seen.result.seconds, _LEAST_BUDGET), one_pair.say
        )
        result, lines = deliver.deliver(search, search.run(), folder)
    print("\n" + "\n".join(lines))
    return Exit.OK if result.status.is_right else Exit.FAILURES
