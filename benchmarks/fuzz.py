"""Compares `fuzz` with NNSmith, on the same number of pairs, flows and triage, with no known findings.

python -m benchmarks.fuzz [lowercheck] [nnsmith] [--pairs 1000] [--out DIR] [-n JOBS]

NNSmith's side needs `pip install nnsmith==0.1.0`.
"""

import argparse
import math
import os
from collections import Counter
from pathlib import Path

from benchmarks.common import COMPLETED, time_python
from suite.core import machine
from suite.records.findings import FINDINGS_FILE, read_finding_records
from suite.records.runs import load_run

FLOWS = ("qnn", "qnn_8a8w", "ort_qnn")
# Every failure is reduced, attributed and merged by its root. Writing the drafts would change no count.
TRIAGE_OPTIONS = ("--max-findings", 0, "--budget", 60)


def hunt_with_lowercheck(out: Path, pairs: int, jobs: int) -> None:
    """Write a triaged run of lowercheck's own generated models to `out`."""
    options = ["--flow", *FLOWS, "--pairs", pairs, *TRIAGE_OPTIONS, "--jobs", jobs, "--out", out]
    time_python(["-m", "runner", "fuzz", *options], accepted_statuses=COMPLETED)


def hunt_with_nnsmith(out: Path, pairs: int, jobs: int) -> None:
    """Write a triaged run of NNSmith's models to `out`, and the models to a folder beside it."""
    models = out.with_name("nnsmith-graphs")
    time_python(["-m", "benchmarks.nnsmith_graphs", models, math.ceil(pairs / len(FLOWS))])
    options = ["--flow", *FLOWS, "--jobs", jobs, "--out", out]
    time_python(["-m", "runner", models, *options], accepted_statuses=COMPLETED)
    time_python(["-m", "runner", "triage", out, *TRIAGE_OPTIONS, "--jobs", jobs])


HUNTS = {"lowercheck": hunt_with_lowercheck, "nnsmith": hunt_with_nnsmith}


def cpu_seconds_of_descendants() -> float:
    """Return the CPU time of every process below this one that has ended."""
    times = os.times()
    return times.children_user + times.children_system


def print_findings(run: Path, cpu_seconds: float) -> None:
    """Print how many bugs a triaged run found, in all and for each hour of CPU time."""
    statuses = Counter(str(result.status) for result in load_run(run).results)
    findings = read_finding_records(run / "triage" / FINDINGS_FILE)
    bugs = [finding for finding in findings if finding.is_bug and finding.status != "invalid"]
    bugs_with_root = [bug for bug in bugs if bug.root]
    cpu_hours = cpu_seconds / 3600
    print(f"{run.name}: {statuses.total()} pairs, {dict(statuses)}")
    print(f"  {len(bugs)} findings, {dict(Counter(bug.status for bug in bugs))}")
    print(f"  {len(bugs_with_root)} with a root; {len(findings) - len(bugs)} more are no bug")
    print(f"  {cpu_hours:.2f} CPU-hours, {len(bugs) / cpu_hours:.0f} findings in each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generators", nargs="*", default=list(HUNTS))
    parser.add_argument("--pairs", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("reports/fuzz-benchmark"))
    parser.add_argument("-n", "--jobs", type=int, default=machine.default_jobs())
    args = parser.parse_args()
    for name in args.generators:
        cpu_seconds_before = cpu_seconds_of_descendants()
        HUNTS[name](args.out / name, args.pairs, args.jobs)
        print_findings(args.out / name, cpu_seconds_of_descendants() - cpu_seconds_before)


if __name__ == "__main__":
    main()
