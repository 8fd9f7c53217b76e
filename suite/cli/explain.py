"""`explain`: which layer loses a model's accuracy, and why."""

import argparse

from suite.cli import one_pair
from suite.core.errors import Exit, Stop

_LEAST_BUDGET, _RUNS = 120.0, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    one_pair.add_arguments(
        parser, f"for cutting down to a backend's fault (default: {_RUNS} runs' time, or {_LEAST_BUDGET:.0f})"
    )


def main(args: argparse.Namespace) -> int:
    from suite.explain import output
    from suite.explain.explainer import Explainer
    from suite.records.runs import rerun_command

    with one_pair.first_run(args, "explain", ["layers.json", "index.html"]) as (prober, target, seen, folder):
        budget = args.budget or max(_RUNS * seen.result.seconds, _LEAST_BUDGET)
        explanation = Explainer(prober, one_pair.say).explain(target, seen, budget)
    if not explanation.layers:
        raise Stop(
            f"{seen.result.id} gives no graph to explain. It is {seen.result.status}: {seen.result.message}"
        )
    output.write(explanation, folder)
    print("\n" + "\n\n".join(output.sentences(explanation)))
    print(f"\npage: {folder / 'index.html'}")
    if explanation.culprits:
        print(f"tune: {rerun_command(seen.result, target.settings, 'tune')}")
    return Exit.OK
