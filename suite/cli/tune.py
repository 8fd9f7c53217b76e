"""`tune`: the cheapest recipe that makes a model right, and the model that it builds."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from suite.cli import one_pair
from suite.core.errors import Exit

if TYPE_CHECKING:
    from suite.records.result import Result

_DEFAULT_BUDGET = one_pair.DefaultBudget(runs=30, least_seconds=900.0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    one_pair.add_arguments(parser, f"end the search after this long. {_DEFAULT_BUDGET.in_words()}")


def tune_pair(args: argparse.Namespace, say: Callable[[str], None]) -> tuple["Result", list[str]]:
    """Find a recipe and build its model. Return the verdict on that model, and what to tell the user."""
    from suite.tune.deliver import deliver
    from suite.tune.folder import TuneFolder
    from suite.tune.tuner import Tuner

    def claim(folder: Path) -> None:
        TuneFolder(folder).claim()

    with one_pair.first_run(args, "tune", claim, say) as (prober, target, run, folder):
        budget = args.budget or _DEFAULT_BUDGET.seconds(run.result.seconds)
        tuner = Tuner(prober, target, run, budget, say)
        return deliver(tuner, tuner.run(), folder)


def main(args: argparse.Namespace) -> int:
    """Tune the pair, and fail unless the model that was built is verified."""
    result, lines = tune_pair(args, one_pair.say)
    print("\n" + "\n".join(lines))
    return Exit.OK if result.status.is_right else Exit.FAILURES
