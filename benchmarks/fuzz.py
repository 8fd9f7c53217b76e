"""`fuzz` against NNSmith: the same pairs, flows and triage, starting with no known findings.

python -m benchmarks.fuzz [lowercheck] [nnsmith] [--pairs 1000] [--out DIR] [-n JOBS]

The second needs `pip install nnsmith==0.1.0`.
"""

import argparse
import json
import math
import os
from collections import Counter
from pathlib import Path

from benchmarks.speed import timed
from suite.core import machine
from suite.records.runs import load_run

FLOWS = ("qnn", "qnn_8a8w", "ort_qnn")
# Every failure is reduced, attributed and merged by its root. Writing the drafts would change no count.
TRIAGE = ("--max-findings", 0, "--budget", 60)


def lowercheck(out: Path, pairs: int, jobs: int) -> None:
    words = ["-m", "runner", "fuzz", "-l", *FLOWS, "--pairs", pairs, *TRIAGE, "-n", jobs, "--out", out]
    timed(words, ok=(0, 1))


def nnsmith(out: Path, pairs: int, jobs: int) -> None:
    graphs = out.with_name("nnsmith-graphs")
    timed(["-m", "benchmarks.nnsmith_graphs", graphs, math.ceil(pairs / len(FLOWS))])
    timed(["-m", "runner", graphs, "-l", *FLOWS, "-n", jobs, "--out", out], ok=(0, 1))
    timed(["-m", "runner", "triage", out, *TRIAGE, "-n", jobs])


def cpu_seconds() -> float:
    """Of every process below this one that has ended."""
    return os.times().children_user + os.times().children_system


def show(run: Path, core_seconds: float) -> None:
    statuses = Counter(str(result.status) for result in load_run(run).results)
    findings = json.loads((run / "triage/findings.json").read_bytes())
    bugs = [each for each in findings if each["is_bug"] and each["status"] != "invalid"]
    print(f"{run.name}: {statuses.total()} pairs, {dict(statuses)}")
    print(f"  {len(bugs)} findings, {dict(Counter(each['status'] for each in bugs))}")
    rooted = sum(bool(each["root"]) for each in bugs)
    print(f"  {rooted} with a root; {len(findings) - len(bugs)} more are no bug")
    print(f"  {core_seconds / 3600:.2f} CPU-hours, {len(bugs) * 3600 / core_seconds:.0f} findings in each")


def main() -> None:
    generators = {each.__name__: each for each in (lowercheck, nnsmith)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generators", nargs="*", default=list(generators))
    parser.add_argument("--pairs", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("reports/fuzz-benchmark"))
    parser.add_argument("-n", "--jobs", type=int, default=machine.default_jobs())
    args = parser.parse_args()
    for name in args.generators:
        before = cpu_seconds()
        generators[name](args.out / name, args.pairs, args.jobs)
        show(args.out / name, cpu_seconds() - before)


if __name__ == "__main__":
    main()
