"""Times lowercheck against the alternatives, on the same cases and number of jobs, start-up included.

python -m benchmarks.speed [executorch] [onnxruntime] [fresh] [first] [overhead] [--files OP...] [-n JOBS]
"""

import argparse
import os
import re
import statistics
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import util
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.common import COMPLETED, sample_of_quick_cases, time_python
from suite.core import machine
from suite.flows import BUILT_IN
from suite.isolation.launcher import Launcher
from suite.planning.discovery import Discovery
from suite.records.result import Result
from suite.records.runs import Settings, load_run
from suite.sources import CaseRef
from suite.toolchain import HERE

# The files of `ops` whose cases cannot crash a plain loop, which has no isolation.
LOOP_FILES = re.compile(r"activation|unary|binary|linear|norm|convolution|pooling|reductions|shapes")
OVERHEAD_IDS = "^test_(act|unary|binary|shape|conv)_"
FRESH_CASES = 25
FRESH_FLOWS = ("qnn", "qnn_8a8w", "ort_qnn", "ort_qnn_8a8w")


@dataclass(frozen=True)
class TimedRun:
    """One run of lowercheck, and how long the whole command took."""

    seconds: float
    results: Sequence[Result]


class Comparisons:
    """Each public method makes one comparison and prints it. The command line names them."""

    def __init__(self, folder: Path, jobs: int, executorch_ops: Sequence[str]) -> None:
        """`executorch_ops` are glob patterns for the ops whose files in ExecuTorch's suite are to run."""
        self._folder = folder
        self._jobs = jobs
        self._executorch_ops = executorch_ops
        # The alternatives get the same QAIRT and thread settings as lowercheck's children.
        self._env = HERE.child_environment(folder)
        with Launcher() as launcher:
            self._op_cases = Discovery(launcher, Settings()).cases("ops")

    def _run_lowercheck(self, *arguments: object) -> TimedRun:
        out = tempfile.mkdtemp(dir=self._folder)
        command = ["-m", "runner", *arguments, "--jobs", self._jobs, "--out", out]
        seconds = time_python(command, accepted_statuses=COMPLETED)
        return TimedRun(seconds, load_run(Path(out)).results)

    def _run_op_cases(self, cases: Sequence[CaseRef], flows: Sequence[str], *options: str) -> TimedRun:
        """Run exactly these float32 cases of the `ops` suite."""
        case_names = "|".join(case.name for case in cases)
        # The pattern names every flow, so that a case whose name merely starts like one of these is left out.
        pattern = f"^test_({case_names})_({'|'.join(BUILT_IN)})_float32$"
        return self._run_lowercheck("ops", "--flow", *flows, "--filter", pattern, *options)

    def executorch(self) -> None:
        """Compare with ExecuTorch's own operator tests, by giving lowercheck the same modules and inputs."""
        spec = util.find_spec("executorch.backends.test.suite")
        assert spec and spec.origin
        their_suite = Path(spec.origin).parent
        test_files = sorted(
            file for op in self._executorch_ops for file in their_suite.glob(f"operators/test_{op}.py")
        )
        module_names = [file.stem for file in test_files]
        time_python(["-m", "benchmarks.harvest", self._folder, *module_names], env=self._env)

        junit_file = self._folder / "theirs.xml"
        pytest_options = [
            f"--config-file={os.devnull}",
            "-pno:cacheprovider",
            "-mflow_qnn",
            f"--numprocesses={self._jobs}",
            # ExecuTorch's package is called `suite` too, so a conftest.py above the venv must not load ours.
            f"--confcutdir={their_suite}",
            f"--junitxml={junit_file}",
        ]
        their_seconds = time_python(
            ["-m", "pytest", *pytest_options, *test_files], env=self._env, accepted_statuses=COMPLETED
        )
        _print_comparison(
            "ExecuTorch's suite", their_seconds, self._run_lowercheck(self._folder / "cases.py")
        )
        totals = ElementTree.parse(junit_file).getroot()[0].attrib
        counts = {name: totals[name] for name in ("tests", "skipped", "failures", "errors")}
        print(f"  its tests, in {len(test_files)} files: {counts}")

    def onnxruntime(self) -> None:
        """Compare with plain loops of export, session and run, one loop for each job."""
        candidates = [
            case for case in self._op_cases if LOOP_FILES.search(case.location) and case.dtype == "float32"
        ]
        # A first run finds the cases that would stop a loop.
        first_run = self._run_op_cases(candidates, ["ort_qnn"])
        working_names = {result.case for result in first_run.results if not result.status.fails}
        cases = [case for case in candidates if case.name in working_names]
        loops = [_plain_loop("ort_qnn", cases[job :: self._jobs]) for job in range(self._jobs)]
        their_seconds = time_python(*loops, env=self._env)
        _print_comparison("a plain ONNX Runtime loop", their_seconds, self._run_op_cases(cases, ["ort_qnn"]))

    def fresh(self) -> None:
        """Compare forking with a new interpreter for each pair, and check that both give the same results."""
        cases = sample_of_quick_cases(self._op_cases, FRESH_CASES)
        fresh_run = self._run_op_cases(cases, FRESH_FLOWS, "--isolation", "fresh")
        forked_run = self._run_op_cases(cases, FRESH_FLOWS)
        _print_comparison("a new interpreter a pair", fresh_run.seconds, forked_run)
        forked_outcomes = {result.id: _outcome_of(result) for result in forked_run.results}
        differing_ids = [
            result.id for result in fresh_run.results if _outcome_of(result) != forked_outcomes[result.id]
        ]
        share = f"{len(differing_ids)} of {len(fresh_run.results)}"
        print(f"  status and placement differ on {share} pairs", *differing_ids)

    def first(self) -> None:
        """Compare the time to a first result with a script's, as the median of three rounds."""
        case = next(case for case in self._op_cases if case.name == "kf_tiny_weights_large_bias")
        for flow in ("qnn", "ort_qnn"):
            script_times = []
            our_times = []
            for _ in range(3):
                script_times.append(time_python(_plain_loop(flow, [case]), env=self._env))
                our_times.append(self._run_op_cases([case], [flow]).seconds)
            theirs, ours = statistics.median(script_times), statistics.median(our_times)
            print(
                f"one {flow} pair: script {theirs:.1f} s, lowercheck {ours:.1f} s, {ours / theirs:.2f} times"
            )

    def overhead(self) -> None:
        """Measure the time that one job spends outside the pairs' own stages, and the time of --help."""
        out = self._folder / "overhead"
        options = ["--flow", "qnn", "--filter", OVERHEAD_IDS, "--jobs", 1, "--out", out]
        time_python(["-m", "runner", "ops", *options], accepted_statuses=COMPLETED)
        # A pair's log is written when the pair ends. Counting from the first one leaves the start-up out.
        first_result, *later_results = load_run(out).results
        started_at = (out / str(first_result.log)).stat().st_mtime
        ended_at = (out / str(later_results[-1].log)).stat().st_mtime
        seconds_in_stages = sum(sum(result.stage_seconds.values()) for result in later_results)
        overhead = (ended_at - started_at - seconds_in_stages) / len(later_results)
        print(f"isolation and recording: {overhead:.3f} s a pair ({len(later_results)} pairs)")
        help_seconds = statistics.median(time_python(["-m", "runner", "--help"]) for _ in range(5))
        print(f"--help: {help_seconds:.2f} s")


def _plain_loop(flow: str, cases: Sequence[CaseRef]) -> list[str]:
    """Return the interpreter's arguments for lowering and running these cases without lowercheck."""
    return ["-m", "benchmarks.plain", flow, *(f"{case.location}:{case.name}" for case in cases)]


def _outcome_of(result: Result) -> tuple[object, ...]:
    """Return how a pair ended and where its ops ran, neither of which may depend on the isolation."""
    ending = (result.status, result.stage, result.signal)
    placement = (result.delegated_ops, result.fallback_ops, result.partitions)
    return ending, placement


def _print_comparison(alternative: str, their_seconds: float, ours: TimedRun) -> None:
    """Print both times, then lowercheck's statuses and the mean time of its four slowest stages."""
    pair_count = len(ours.results)
    print(
        f"{alternative}: {their_seconds:.1f} s, lowercheck {ours.seconds:.1f} s, "
        f"{their_seconds / ours.seconds:.2f} times ({pair_count} pairs)"
    )
    seconds_by_stage: Counter[str] = Counter()
    for result in ours.results:
        seconds_by_stage.update(result.stage_seconds)
    means = [f"{stage} {seconds / pair_count:.2f}" for stage, seconds in seconds_by_stage.most_common(4)]
    statuses = Counter(str(result.status) for result in ours.results)
    print(f"  {dict(statuses)}; seconds a pair: {', '.join(means)}")


def main() -> None:
    names = ["executorch", "onnxruntime", "fresh", "first", "overhead"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=names)
    parser.add_argument(
        "--files",
        nargs="+",
        default=["*"],
        help="take only these files of ExecuTorch's suite, such as conv2d",
    )
    parser.add_argument("-n", "--jobs", type=int, default=machine.default_jobs())
    args = parser.parse_args()
    print(f"{HERE.environment()['cpu']}, {args.jobs} jobs")
    with tempfile.TemporaryDirectory() as folder:
        comparisons = Comparisons(Path(folder), args.jobs, args.files)
        for name in args.benchmarks:
            getattr(comparisons, name)()


if __name__ == "__main__":
    main()
