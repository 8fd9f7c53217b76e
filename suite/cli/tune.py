"""`tune`: the cheapest recipe that makes a model right, and the model that it builds."""

import argparse
from pathlib import Path

from suite.cli import one_pair
from suite.core.errors import Exit

_DEFAULT_BUDGET = one_pair.DefaultBudget(runs=30, least_seconds=900.0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    one_pair.add_arguments(parser, f"end the search after this long. {_DEFAULT_BUDGET.in_words()}")


def main(args: argparse.Namespace) -> int:
    """Search for a recipe, build its model, and fail unless that model is verified."""
    from suite.tune.deliver import deliver
    from suite.tune.folder import TuneFolder
    from suite.tune.tuner import Tuner

    def claim(folder: Path) -> None:
        TuneFolder(folder).claim()

    with one_pair.first_run(args, "tune", claim) as (prober, target, run, folder):
        budget = args.budget or _DEFAULT_BUDGET.seconds(run.result.seconds)
        tuner = Tuner(prober, target, run, budget, one_pair.say)
        result, lines = deliver(tuner, tuner.run(), folder)
    print("\n" + "\n".join(lines))
    return Exit.OK if result.status.is_right else Exit.FAILURES
