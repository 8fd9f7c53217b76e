"""`tune`: the fastest recipe that makes a model right, and the model that it builds."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from suite.cli import one_pair
from suite.core.errors import Exit, OutOfTime
from suite.probes.budget import CommandBudget, DefaultBudget

if TYPE_CHECKING:
    from suite.records.recipe import Recipe
    from suite.records.result import Result

_DEFAULT_BUDGET = DefaultBudget(runs=30, least_seconds=900.0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    one_pair.add_arguments(parser, _DEFAULT_BUDGET)


def tune_pair(args: argparse.Namespace, say: Callable[[str], None]) -> tuple["Result", list[str]]:
    """Find a recipe and build its model. Return the verdict on that model, and what to tell the user."""
    budget = CommandBudget(args.budget or _DEFAULT_BUDGET, say)
    from suite.tune.deliver import as_written, deliver, out_of_time_report
    from suite.tune.folder import TuneFolder
    from suite.tune.tuner import Tuner

    def claim(folder: Path) -> None:
        TuneFolder(folder).claim()

    with one_pair.opened_pair(args, "tune", claim, budget) as pair:
        if pair.run is None:
            return out_of_time_report(pair.target, "the pair had run", None)
        output = TuneFolder(pair.folder)

        def keep(recipe: "Recipe") -> None:
            output.keep_best(as_written(recipe, tuner).to_toml())

        try:
            tuner = Tuner(pair.prober, pair.target, pair.run, keep)
        except OutOfTime:
            return out_of_time_report(pair.target, "every graph had loaded", None)
        return deliver(tuner, tuner.run(), output)


def main(args: argparse.Namespace) -> int:
    """Tune the pair, and fail unless the model that was built is verified."""
    result, lines = tune_pair(args, one_pair.say)
    print("\n" + "\n".join(lines))
    return Exit.OK if result.status.is_right else Exit.FAILURES
