"""lowercheck against the alternatives, on the same cases and worker count, start-up included.

python -m benchmarks.speed [executorch] [onnxruntime] [fresh] [first] [overhead] [--files OP...] [-n JOBS]
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import util
from pathlib import Path
from xml.etree import ElementTree

from suite.core import machine
from suite.flows import BUILT_IN
from suite.isolation.launcher import Launcher
from suite.planning.discovery import Discovery
from suite.planning.selection import stable_hash
from suite.records.result import Result
from suite.records.runs import Settings, load_run
from suite.sources import CaseRef
from suite.toolchain import HERE

# Files of `ops` whose cases a plain loop survives: it has no isolation.
LOOP_FILES = re.compile(r"activation|unary|binary|linear|norm|convolution|pooling|reductions|shapes")
OVERHEAD_IDS = "^test_(act|unary|binary|shape|conv)_"
FRESH_CASES = 25
FRESH_FLOWS = ("qnn", "qnn_8a8w", "ort_qnn", "ort_qnn_8a8w")


def timed(
    *commands: Sequence[object], env: Mapping[str, str] | None = None, ok: Sequence[int] = (0,)
) -> float:
    """Seconds until every command, started together, has ended."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        processes = [
            subprocess.Popen([sys.executable, *map(str, words)], env=env, stdout=log, stderr=log)
            for words in commands
        ]
        statuses = [process.wait() for process in processes]
        seconds = time.perf_counter() - started
        if set(statuses) - set(ok):
            log.seek(0)
            sys.exit(f"{commands[0][:4]} gave {statuses}:\n{log.read().decode(errors='replace')[-3000:]}")
    return seconds


class Bench:
    def __init__(self, folder: Path, jobs: int, files: Sequence[str]) -> None:
        self.folder, self.jobs, self.files = folder, jobs, files
        # The others get the same QAIRT and thread settings as lowercheck's children.
        self.env = HERE.child_environment(folder)
        with Launcher() as launcher:
            self.ops = Discovery(launcher, Settings()).cases("ops")

    def lowercheck(self, *words: object) -> tuple[float, Sequence[Result]]:
        out = tempfile.mkdtemp(dir=self.folder)
        seconds = timed(["-m", "runner", *words, "-n", self.jobs, "--out", out], ok=(0, 1))
        return seconds, load_run(Path(out)).results

    def executorch(self) -> None:
        spec = util.find_spec("executorch.backends.test.suite")
        assert spec and spec.origin
        files = sorted(
            file for op in self.files for file in Path(spec.origin).parent.glob(f"operators/test_{op}.py")
        )
        timed(["-m", "benchmarks.harvest", self.folder, *(file.stem for file in files)], env=self.env)
        pytest = ["-m", "pytest", "-c", os.devnull, "-pno:cacheprovider", "-m", "flow_qnn", "-n", self.jobs]
        # Its package is called `suite` too, so the conftest.py above a venv must not load ours.
        pytest.append(f"--confcutdir={Path(spec.origin).parent}")
        report = self.folder / "theirs.xml"
        theirs = timed([*pytest, f"--junitxml={report}", *files], env=self.env, ok=(0, 1))
        ours, results = self.lowercheck(self.folder / "cases.py")
        _show("ExecuTorch's suite", theirs, ours, results)
        counts = ElementTree.parse(report).getroot()[0].attrib
        print(
            f"  its tests, in {len(files)} files:",
            {name: counts[name] for name in ("tests", "skipped", "failures", "errors")},
        )

    def onnxruntime(self) -> None:
        plain = [case for case in self.ops if LOOP_FILES.search(case.location) and case.dtype == "float32"]
        # A first run finds the cases that would stop the loop.
        _, probed = self.lowercheck("ops", "-l", "ort_qnn", "-f", _only(plain))
        fine = {result.case for result in probed if not result.status.fails}
        cases = [case for case in plain if case.name in fine]
        names = [f"{case.location}:{case.name}" for case in cases]
        loops = [["-m", "benchmarks.plain", "ort_qnn", *names[job :: self.jobs]] for job in range(self.jobs)]
        theirs = timed(*loops, env=self.env)
        ours, results = self.lowercheck("ops", "-l", "ort_qnn", "-f", _only(cases))
        _show("a plain ONNX Runtime loop", theirs, ours, results)

    def fresh(self) -> None:
        quick = [case for case in self.ops if "slow" not in case.tags and case.dtype == "float32"]
        words = ["ops", "-l", *FRESH_FLOWS, "-f", _only(_sample(quick, FRESH_CASES))]
        theirs, fresh = self.lowercheck(*words, "--isolation", "fresh")
        ours, forked = self.lowercheck(*words)
        _show("a new interpreter a pair", theirs, ours, forked)
        one, other = (
            {
                r.id: (r.status, r.stage, r.signal, r.delegated_ops, r.fallback_ops, r.partitions)
                for r in results
            }
            for results in (fresh, forked)
        )
        differing = [pair for pair in one if one[pair] != other[pair]]
        print(f"  status and placement differ on {len(differing)} of {len(one)} pairs", *differing)

    def first(self) -> None:
        case = next(case for case in self.ops if case.name == "kf_tiny_weights_large_bias")
        for flow in ("qnn", "ort_qnn"):
            script = ["-m", "benchmarks.plain", flow, f"{case.location}:{case.name}"]
            rounds = [
                (timed(script, env=self.env), self.lowercheck("ops", "-l", flow, "-f", _only([case]))[0])
                for _ in range(3)
            ]
            theirs, ours = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"one {flow} pair: script {theirs:.1f} s, lowercheck {ours:.1f} s, {ours / theirs:.2f} times"
            )

    def overhead(self) -> None:
        """With one job: the time from the first result to the last, less what the children's stages took."""
        out = self.folder / "overhead"
        timed(["-m", "runner", "ops", "-l", "qnn", "-f", OVERHEAD_IDS, "-n", 1, "--out", out], ok=(0, 1))
        first, *rest = load_run(out).results
        start, end = ((out / str(each.log)).stat().st_mtime for each in (first, rest[-1]))
        spare = end - start - sum(sum(each.stage_seconds.values()) for each in rest)
        print(f"isolation and recording: {spare / len(rest):.3f} s a pair ({len(rest)} pairs)")
        print(f"--help: {statistics.median(timed(['-m', 'runner', '--help']) for _ in range(5)):.2f} s")


def _sample(cases: Sequence[CaseRef], count: int) -> list[CaseRef]:
    return sorted(cases, key=lambda case: stable_hash(case.name))[:count]


def _only(cases: Sequence[CaseRef]) -> str:
    return f"^test_({'|'.join(case.name for case in cases)})_({'|'.join(BUILT_IN)})_float32$"


def _show(rival: str, theirs: float, ours: float, results: Sequence[Result]) -> None:
    print(
        f"{rival}: {theirs:.1f} s, lowercheck {ours:.1f} s, {theirs / ours:.2f} times ({len(results)} pairs)"
    )
    stages: Counter[str] = Counter()
    for result in results:
        stages.update(result.stage_seconds)
    mean = ", ".join(f"{stage} {seconds / len(results):.2f}" for stage, seconds in stages.most_common(4))
    print(f"  {dict(Counter(str(result.status) for result in results))}; seconds a pair: {mean}")


def main() -> None:
    names = ["executorch", "onnxruntime", "fresh", "first", "overhead"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=names)
    parser.add_argument("--files", nargs="+", default=["*"], help="of ExecuTorch's suite, such as conv2d")
    parser.add_argument("-n", "--jobs", type=int, default=machine.default_jobs())
    args = parser.parse_args()
    print(f"{HERE.environment()['cpu']}, {args.jobs} jobs")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), args.jobs, args.files)
        for name in args.benchmarks:
            getattr(bench, name)()


if __name__ == "__main__":
    main()
