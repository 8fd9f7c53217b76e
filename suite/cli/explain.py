"""`explain`: which layer loses a model's accuracy, and why."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from suite.cli import one_pair
from suite.core.errors import Exit, Stop, UsageError
from suite.probes.budget import CommandBudget, DefaultBudget

if TYPE_CHECKING:
    from suite.explain.explainer import Explanation
    from suite.records.runs import Settings

_DEFAULT_BUDGET = DefaultBudget(runs=15, least_seconds=600.0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    one_pair.add_arguments(parser, _DEFAULT_BUDGET)


def _claim(folder: Path) -> None:
    """Refuse a folder whose page is not an earlier explanation's."""
    clashes = [file for name in ("layers.json", "index.html") if (file := folder / name).exists()]
    if clashes and not one_pair.cache_in(folder, "explain").is_dir():
        raise UsageError(f"explain might overwrite {clashes[0]}. Give another --out.")


def explain_pair(
    args: argparse.Namespace, say: Callable[[str], None]
) -> tuple["Explanation", "Settings", Path]:
    """Explain the pair and write its page. Return the explanation, the pair's settings and the folder."""
    budget = CommandBudget(args.budget or _DEFAULT_BUDGET, say)
    from suite.explain import output
    from suite.explain.explainer import Explainer, unmeasured

    with one_pair.opened_pair(args, "explain", _claim, budget) as pair:
        if pair.run is None:
            explanation = unmeasured(pair.target, None)
        else:
            explanation = Explainer(pair.prober, budget.say).explain(pair.target, pair.run)
        if not explanation.layers:
            result = explanation.result
            raise Stop(f"{result.id} gives no graph to explain. It is {result.status}: {result.message}")
        output.write(explanation, pair.target.settings, pair.folder)
    return explanation, pair.target.settings, pair.folder


def main(args: argparse.Namespace) -> int:
    """Explain the pair. The exit status does not depend on the pair's status."""
    from suite.explain import output

    explanation, settings, folder = explain_pair(args, one_pair.say)
    print("\n" + "\n\n".join(output.sentences(explanation)))
    print(f"\npage: {folder / 'index.html'}")
    if explanation.culprits and (tune_command := output.tune_command(explanation.result, settings)):
        print(f"tune: {tune_command}")
    return Exit.OK
