"""Measures how much the judge catches, by corrupting HTP's right outputs of ops and models in every way.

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

from benchmarks.common import sample_of_quick_cases
from suite.isolation.child import Send
from suite.isolation.watch import Limits
from suite.pair.execute import Executor
from suite.pair.spec import Pair, PairRequest
from suite.planning.discovery import Discovery
from suite.records.result import Status
from suite.records.runs import Settings
from suite.sources import CaseRef

MODELS = ("lenet5", "mobilenet_v3_small", "transformer_encoder", "conformer_block", "unet", "bert_tiny")
FLOWS = ("ort_qnn", "ort_qnn_16a8w", "ort_qnn_8a8w")
HARD_CASES = Path(__file__).with_name("judge_cases.py")
LIMITS = Limits(seconds=600, memory_mb=16_000)

# How often the judge gave each status, by a table's row and its flow.
Tallies = dict[tuple[str, str], Counter[str]]


def corrupt_and_judge(request: PairRequest, send: Send) -> None:
    """Run one pair in the child, and also send the judge's verdict on each corruption of its first output."""
    from benchmarks.corruptions import CORRUPTIONS
    from suite.pair import stages
    from suite.pair.evidence import Evidence

    original_judge = Evidence.judge

    def judge_corruptions_too(evidence: Evidence, outputs_by_call: Any) -> Any:
        verdict = original_judge(evidence, outputs_by_call)
        send(uncorrupted=verdict.status, reason=verdict.message)
        first_call, *later_calls = outputs_by_call
        first_output, *other_outputs = first_call
        if verdict.status is not Status.PASS or not can_be_corrupted(first_output):
            return verdict
        statuses = {}
        for name, corrupt in CORRUPTIONS.items():
            corrupted = corrupt(first_output)
            # A corruption that leaves the output as it was does not count.
            if not corrupted.equal(first_output):
                statuses[name] = original_judge(evidence, [[corrupted, *other_outputs], *later_calls]).status
        send(corrupted=statuses)
        return verdict

    Evidence.judge = judge_corruptions_too  # type: ignore[method-assign, assignment]
    stages.run(request, send)


def can_be_corrupted(output: Any) -> bool:
    """Say whether a tensor has channels, and several finite float values that are not all zeros."""
    if not output.is_floating_point() or output.ndim < 2 or output.numel() < 2:
        return False
    return bool(output.isfinite().all() and output.any())


class Scoreboard:
    """Counts the judge's verdicts, and prints them as Markdown tables."""

    def __init__(self, flows: Sequence[str]) -> None:
        self._flows = flows
        # The rows of the first are corruptions. Those of the others are groups of cases, such as "ops".
        self._by_corruption: Tallies = defaultdict(Counter)
        self._corrupted_by_group: Tallies = defaultdict(Counter)
        self._uncorrupted_by_group: Tallies = defaultdict(Counter)
        self._not_passed: list[str] = []

    def add(self, pair: Pair, fields: Mapping[str, Any]) -> None:
        """Count what `corrupt_and_judge` sent. It sends nothing for a pair that never reached the judge."""
        group = pair.case.target if pair.case.target in ("ops", "models") else "hard cases"
        group_row = f"all, in {group}"
        for corruption, status in fields.get("corrupted", {}).items():
            self._by_corruption[corruption, pair.flow][status] += 1
            self._corrupted_by_group[group_row, pair.flow][status] += 1
        status = fields.get("uncorrupted", Status.SKIP)
        if status != Status.SKIP:
            self._uncorrupted_by_group[group_row, pair.flow][status] += 1
        if status in (Status.MISMATCH, Status.INCONCLUSIVE):
            self._not_passed.append(f"{status} {pair.id}: {fields['reason']}")

    def show(self) -> None:
        """Print the three tables, and then each right output that the judge did not pass."""
        corrupted = self._by_corruption | self._corrupted_by_group
        self._print_table("corruptions called wrong", corrupted, Status.MISMATCH)
        self._print_table("right outputs called wrong", self._uncorrupted_by_group, Status.MISMATCH)
        self._print_table(
            "right outputs called inconclusive", self._uncorrupted_by_group, Status.INCONCLUSIVE
        )
        print(*self._not_passed, sep="\n")

    def _print_table(self, title: str, tallies: Tallies, counted_status: Status) -> None:
        """Print how many of the verdicts in each row and flow have the counted status."""
        print(f"| {title} | {' | '.join(self._flows)} |")
        print("|---|" + "--:|" * len(self._flows))
        for row in dict.fromkeys(row for row, _ in tallies):
            row_counts = [tallies.get((row, flow), Counter()) for flow in self._flows]
            cells = [f"{counts[counted_status]} of {counts.total()}" for counts in row_counts]
            print(f"| {row} | {' | '.join(cells)} |")
        print()


def cases_to_judge(discovery: Discovery, op_count: int) -> list[CaseRef]:
    """Return a sample of the `ops` suite, a few small models, and the hard cases."""
    ops = sample_of_quick_cases(discovery.cases("ops"), op_count)
    models = [case for case in discovery.cases("models") if case.name in MODELS]
    return [*ops, *models, *discovery.cases(str(HARD_CASES))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=60)
    parser.add_argument("--flow", nargs="+", default=FLOWS)
    args = parser.parse_args()
    scoreboard = Scoreboard(args.flow)
    with closing(Executor(args.flow, ["torchvision"])) as executor:
        launcher = executor.warm()
        # The children must be able to import this module, which is no part of the installed package.
        launcher.warm("site:addsitedir", str(Path(__file__).parent.parent))
        cases = cases_to_judge(Discovery(launcher, Settings()), args.ops)
        for pair in (Pair(case, flow) for case in cases for flow in args.flow):
            request = PairRequest(pair, Settings())
            with launcher.run("benchmarks.judge:corrupt_and_judge", request, LIMITS) as (report, _):
                scoreboard.add(pair, report.fields)
    scoreboard.show()


if __name__ == "__main__":
    main()
