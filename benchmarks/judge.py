"""How much the judge catches: HTP's right outputs of ops and models, each corrupted in every way.

It also counts and names the outputs that the judge does not pass as they are. HTP gets every case of
`--ops 40` right, so a mismatch there is a false alarm. A larger sample may hold a real fault of HTP's.

python -m benchmarks.judge [--ops N] [--flow NAME...]
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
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
HARD_CASES = Path(__file__).with_name("judge_cases.py")

# For each row of a table, and each flow, how often each status was given.
Tallies = dict[str, dict[str, Counter[str]]]


def corrupt_and_judge(order: PairRequest, send: Send) -> None:
    """Runs in the child. A corruption that leaves an output as it was does not count."""
    from benchmarks.corruptions import CORRUPTIONS
    from suite.pair import stages
    from suite.pair.evidence import Evidence

    judge = Evidence.judge

    def also_corrupted(evidence: Evidence, outputs: Any) -> Any:
        verdict, (first, *others) = judge(evidence, outputs), outputs[0]
        send(uncorrupted=verdict.status, reason=verdict.message)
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
    corrupted: Tallies = defaultdict(lambda: defaultdict(Counter))
    uncorrupted: Tallies = defaultdict(lambda: defaultdict(Counter))
    not_passed = []
    with closing(Executor(args.flow, ["torchvision"])) as executor:
        launcher = executor.warm()
        launcher.warm("site:addsitedir", str(Path(__file__).parent.parent))
        discovery = Discovery(launcher, Settings())
        ops = [case for case in discovery.cases("ops") if case.dtype == "float32" and "slow" not in case.tags]
        cases = sorted(ops, key=lambda case: stable_hash(case.name))[: args.ops]
        cases += [case for case in discovery.cases("models") if case.name in MODELS]
        cases += discovery.cases(str(HARD_CASES))
        for pair in (Pair(case, flow) for case in cases for flow in args.flow):
            order = PairRequest(pair, Settings())
            with launcher.run("benchmarks.judge:corrupt_and_judge", order, Limits(600, 16_000)) as (ran, _):
                fields = ran.fields
            group = pair.case.target if pair.case.target in ("ops", "models") else "hard cases"
            for name, status in fields.get("verdicts", {}).items():
                for row in (name, f"all, in {group}"):
                    corrupted[row][pair.flow][status] += 1
            if (status := fields.get("uncorrupted", Status.SKIP)) != Status.SKIP:
                uncorrupted[f"all, in {group}"][pair.flow][status] += 1
            if status in (Status.MISMATCH, Status.INCONCLUSIVE):
                not_passed.append(f"{status} {pair.id}: {fields['reason']}")

    print_table("corruptions called wrong", corrupted, Status.MISMATCH, args.flow)
    print_table("right outputs called wrong", uncorrupted, Status.MISMATCH, args.flow)
    print_table("right outputs called inconclusive", uncorrupted, Status.INCONCLUSIVE, args.flow)
    print(*not_passed, sep="\n")


def print_table(
    title: str, tallies: Mapping[str, Mapping[str, Counter[str]]], counted: Status, flows: Sequence[str]
) -> None:
    """Print, as Markdown, how many of each row's verdicts have the counted status. Totals come last."""
    print(f"| {title} |", " | ".join(flows), "|\n|---|" + "--:|" * len(flows))
    for row in sorted(tallies, key=lambda name: name.startswith("all, in")):
        counts = [tallies[row][flow] for flow in flows]
        print(f"| {row} |", " | ".join(f"{count[counted]} of {count.total()}" for count in counts), "|")
    print()


if __name__ == "__main__":
    main()
