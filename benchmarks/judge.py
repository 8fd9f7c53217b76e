"""How much the judge catches: HTP's right outputs of ops and models, each corrupted in every way.

python -m benchmarks.judge [--ops N] [--flow NAME...]
"""

import argparse
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

from suite.isolation.child import Send
from suite.isolation.watch import Limits
from suite.pair.execute import Executor
from suite.pair.spec import Pair, PairRequest
from suite.planning.discovery import Discovery
from suite.planning.selection import stable_hash
from suite.records.result import Status
from suite.records.runs import Settings

MODELS = ("lenet5", "mobilenet_v3_small", "transformer_encoder", "conformer_block", "unet", "bert_tiny")
FLOWS = ("ort_qnn", "ort_qnn_16a8w", "ort_qnn_8a8w")


def corrupt_and_judge(order: PairRequest, send: Send) -> None:
    """Runs in the child. A corruption that leaves an output as it was does not count."""
    from benchmarks.corruptions import CORRUPTIONS
    from suite.pair import stages
    from suite.pair.evidence import Evidence

    judge = Evidence.judge

    def also_corrupted(evidence: Evidence, outputs: Any) -> Any:
        verdict, (first, *others) = judge(evidence, outputs), outputs[0]
        usable = first.is_floating_point() and first.ndim > 1 and first.isfinite().all() and first.any()
        if verdict.status is Status.PASS and usable and first.numel() > 1:
            wrong = {name: corrupt(first) for name, corrupt in CORRUPTIONS.items()}
            verdicts = {
                name: judge(evidence, [[each, *others], *outputs[1:]]).status
                for name, each in wrong.items()
                if not each.equal(first)
            }
            send(verdicts=verdicts)
        return verdict

    Evidence.judge = also_corrupted  # type: ignore[method-assign, assignment]
    stages.run(order, send)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=60)
    parser.add_argument("--flow", nargs="+", default=FLOWS)
    args = parser.parse_args()
    tallies: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    with closing(Executor(args.flow, ["torchvision"])) as executor:
        launcher = executor.warm()
        launcher.warm("site:addsitedir", str(Path(__file__).parent.parent))
        discovery = Discovery(launcher, Settings())
        ops = [case for case in discovery.cases("ops") if case.dtype == "float32" and "slow" not in case.tags]
        cases = sorted(ops, key=lambda case: stable_hash(case.name))[: args.ops]
        cases += [case for case in discovery.cases("models") if case.name in MODELS]
        for pair in (Pair(case, flow) for case in cases for flow in args.flow):
            order = PairRequest(pair, Settings())
            with launcher.run("benchmarks.judge:corrupt_and_judge", order, Limits(600, 16_000)) as (ran, _):
                for name, status in ran.fields.get("verdicts", {}).items():
                    for row in (name, f"all, in {pair.case.target}"):
                        tallies[row][pair.flow][status] += 1

    print("| corruption |", " | ".join(args.flow), "|\n|---|" + "--:|" * len(args.flow))
    for row, by_flow in sorted(tallies.items(), key=lambda each: each[0].startswith("all, in")):
        counts = [by_flow[flow] for flow in args.flow]
        print(f"| {row} |", " | ".join(f"{each['mismatch']} of {each.total()}" for each in counts), "|")


if __name__ == "__main__":
    main()
