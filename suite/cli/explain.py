"""`explain`: which layer loses a model's accuracy, and why."""

import argparse
from pathlib import Path

from suite.cli import one_pair
from suite.core.errors import Exit, Stop, UsageError

_LEAST_BUDGET, _RUNS = 120.0, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    one_pair.add_arguments(
        parser, f"for cutting down to a backend's fault (default: {_RUNS} runs' time, or {_LEAST_BUDGET:.0f})"
    )


def _claim(folder: Path) -> None:
    """Refuse a folder whose page is not an earlier explanation's."""
    clashes = [file for name in ("layers.json", "index.html") if (file := folder / name).exists()]
    if clashes and not one_pair.cache_in(folder, "explain").is_dir():
        raise UsageError(f"explain might overwrite {clashes[0]}. Give another --out.")


def main(args: argparse.Namespace) -> int:
    from suite.explain import output
    from suite.explain.explainer import Explainer
    from suite.records.runs import rerun_command

    with one_pair.first_run(args, "explain", _claim) as (prober, target, seen, folder):
        budget = args.budget or max(_RUNS * seen.result.seconds, _LEAST_BUDGET)
        explanation = Explainer(prober, one_pair.say).explain(target, seen, budget)
        if not explanation.layers:
            result = seen.result
            raise Stop(f"{result.id} gives no graph to explain. It is {result.status}: {result.message}")
        output.write(explanation, folder)
    print("\n" + "\n\n".join(output.sentences(explanation)))
    print(f"\npage: {folder / 'index.html'}")
    if explanation.culprits:
        print(f"tune: {rerun_command(seen.result, target.settings, 'tune')}")
    return Exit.OK
