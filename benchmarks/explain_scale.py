"""Shows how `explain`'s time grows with a model's depth, beside that of the model's own run.

    python -m benchmarks.explain_scale [--layers N ...] [--flow NAME]

The model is a chain of small linear layers and tanh. The times are CPU seconds without start-up.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import psutil

from suite.explain.explainer import Explainer
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.runs import Settings
from suite.sources import CaseRef

_CHAIN = """
import torch
from suite import case

@case
def chain():
    layers = []
    for _ in range({layers} // 2):
        linear = torch.nn.Linear(8, 8)
        torch.nn.init.orthogonal_(linear.weight)
        layers += [linear, torch.nn.Tanh()]
    return torch.nn.Sequential(*layers), (torch.randn(4, 8),)
"""
_WARM_UP_LAYERS = 2


def cpu_seconds() -> float:
    """Return the CPU time so far of this process, of its warm parent, and of that parent's children."""
    return time.process_time() + sum(sum(parent.cpu_times()[:4]) for parent in psutil.Process().children())


def stopwatch() -> Callable[[], float]:
    started_at = cpu_seconds()
    return lambda: cpu_seconds() - started_at


def table_row(prober: Prober, flow: str, layers: int) -> str:
    """Run and explain one chain, as `explain` does, and return its row."""
    file = prober.scratch / f"chain_{layers}.py"
    file.write_text(_CHAIN.format(layers=layers))
    case = CaseRef(name="chain", target=str(file), location=str(file))
    whole_command = stopwatch()
    target = prober.whole_pairs.identified(Target(case, flow, Settings(timeout=3600.0)))
    run_alone = stopwatch()
    run = prober.whole_pairs.run(target)
    run_seconds = run_alone()
    Explainer(prober, print).explain(target, run)
    seconds = whole_command()
    times = f"{run_seconds:.1f} s | {seconds:.1f} s | {seconds / run_seconds:.1f}"
    return f"| {layers:,} | {run.result.status} | {times} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--layers", type=int, nargs="+", default=[100, 300, 1000], help="the chains' lengths")
    parser.add_argument("--flow", default="ort_qnn_16a8w")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as cache,
        closing(Prober([args.flow], ["suite.explain.analysis"], Path(cache), {})) as prober,
    ):
        _, *rows = (table_row(prober, args.flow, layers) for layers in [_WARM_UP_LAYERS, *args.layers])
    print("\n| layers | status | its run | `explain`, with that run | ratio |\n|--:|---|--:|--:|--:|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
