"""Measures the time and memory of `report` as the number of results grows.

python -m benchmarks.report_scale [COUNT...]

The results are made up, in a real sweep's proportions: one in ten fails, with stacks and a 20 kB log,
and every other pair has a short log.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from benchmarks.common import python_command
from suite.records.codec import plain
from suite.records.result import Attempt, Output, Problem, Result, Stage, Status, pair_id
from suite.records.runs import Manifest

FLOWS = ("qnn", "qnn_8a8w", "ort_qnn", "ort_qnn_8a8w")
SHARDS = 4
DEFAULT_COUNTS = (12_500, 25_000, 50_000)
_DISTINCT_OPS = 600
_DISTINCT_MESSAGES = 40
# How many of each 100 results have each status.
_STATUS_SHARES = {
    Status.PASS: 78,
    Status.FALLBACK: 9,
    Status.INCONCLUSIVE: 3,
    Status.ERROR: 6,
    Status.MISMATCH: 3,
    Status.CRASH: 1,
}
_LOG_LINE = "[ERROR] [Qnn ExecuTorch]: graph_prepare.cc:219: could not create op in /opt/qnn/libQnnHtp.so\n"
_NATIVE_FRAME = "frame #3: GraphPrepare::run_optimize_passes() + 0x12 (0x7f00 in /opt/qnn/libQnnHtp.so)\n"
_PYTHON_FRAME = (
    '  File "/opt/venv/lib/python3.11/site-packages/executorch/exir/backend.py", line 114, in lower\n'
)


def made_up_result(number: int, rng: random.Random) -> Result:
    """Return a result with a random status. Consecutive numbers give one case in each flow."""
    case_number, flow_number = divmod(number, len(FLOWS))
    flow = FLOWS[flow_number]
    op_number = case_number % _DISTINCT_OPS
    case = f"op{op_number}_{case_number}"
    ops = {f"aten.op{op_number}.default": 1}
    result_id = pair_id(case, flow, "float32")
    log = f"logs/{result_id}.log"
    precision = "8a8w" if flow.endswith("8a8w") else "fp16"
    (status,) = rng.choices(list(_STATUS_SHARES), list(_STATUS_SHARES.values()))
    sqnr_db = rng.gauss(_typical_sqnr_db(status, precision), 6)
    result = Result(
        id=result_id,
        case=case,
        flow=flow,
        dtype="float32",
        soc="SM8650",
        seed=0,
        status=status,
        stage=Stage.RUN if status is Status.MISMATCH else None,
        seconds=rng.uniform(1, 3),
        stage_seconds={stage: rng.random() / 3 for stage in Stage},
        peak_rss_mb=rng.uniform(600, 700),
        graph_ops=ops,
        delegated_ops={} if status is Status.FALLBACK else ops,
        fallback_ops=ops if status is Status.FALLBACK else {},
        outputs=[_made_up_output(status, sqnr_db, max_error=rng.random())],
        attempts=[Attempt(status, seconds=2.0, log=log)],
        log=log,
        target="ops",
        framework="onnxruntime" if flow.startswith("ort") else "executorch",
        precision=precision,
    )
    if status in (Status.ERROR, Status.CRASH):
        return _failed_while_lowering(result, case_number)
    return result


def _typical_sqnr_db(status: Status, precision: str) -> float:
    if status is Status.MISMATCH:
        return 5
    return 38 if precision == "8a8w" else 66


def _made_up_output(status: Status, sqnr_db: float, max_error: float) -> Output:
    return Output(
        name="output 0",
        shape=(1, 8, 16),
        dtype="float32",
        sqnr_db=sqnr_db,
        required_db=30.0,
        max_error=max_error,
        mean_error=0.01,
        problem=Problem.VALUES if status is Status.MISMATCH else None,
    )


def _failed_while_lowering(result: Result, case_number: int) -> Result:
    """Give an error or a crash a message and stacks of the usual length, and no outputs."""
    result = replace(
        result,
        stage=Stage.LOWER,
        message=f"no properties registered for q::Op{case_number % _DISTINCT_MESSAGES}",
        outputs=(),
        python_stack=_PYTHON_FRAME * 25,
    )
    if result.status is Status.CRASH:
        return replace(result, signal="SIGFPE", native_stack=_NATIVE_FRAME * 60)
    return result


def write_shards(folder: Path, result_count: int) -> list[Path]:
    """Write the shards of one made-up run, and return their folders."""
    rng = random.Random(0)
    shard_folders = []
    for shard in range(1, SHARDS + 1):
        shard_folder = folder / f"shard{shard}"
        results = (made_up_result(number, rng) for number in range(shard - 1, result_count, SHARDS))
        _write_shard(shard_folder, shard, results)
        shard_folders.append(shard_folder)
    return shard_folders


def _write_shard(folder: Path, shard: int, results: Iterable[Result]) -> None:
    (folder / "logs").mkdir(parents=True)
    ids = []
    with (folder / "results.jsonl").open("w") as lines:
        for result in results:
            lines.write(result.to_json() + "\n")
            log_lines = 220 if result.status.fails else 5
            (folder / str(result.log)).write_text(_LOG_LINE * log_lines)
            ids.append(result.id)
    manifest = Manifest(targets=["ops"], flows=FLOWS, shard=[shard, SHARDS], ids=ids)
    (folder / "run.json").write_text(json.dumps(plain(manifest)))


def measure_report(*arguments: object) -> str:
    """Run `lowercheck report` with these arguments, and return its time and peak memory as text."""
    started_at = time.perf_counter()
    command = python_command(["-m", "runner", "report", "--no-gate", *arguments])
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    # Unlike `Popen.wait`, this also gives the process's CPU time and peak memory.
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started_at
    if status:
        sys.exit("report failed")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return f"{seconds:5.1f} s ({cpu_seconds:4.1f} s of CPU) {usage.ru_maxrss / 1024:4.0f} MB"


def main() -> None:
    result_counts = [int(word) for word in sys.argv[1:]] or DEFAULT_COUNTS
    for count in result_counts:
        with tempfile.TemporaryDirectory() as folder:
            merged = Path(folder, "merged")
            merge_cost = measure_report(*write_shards(Path(folder), count), "--out", merged)
            page_mb = (merged / "index.html").stat().st_size / 2**20
            rewrite_cost = measure_report(merged)
            print(
                f"{count:6} results | merge: {merge_cost} | one run: {rewrite_cost} | page: {page_mb:.1f} MB"
            )


if __name__ == "__main__":
    main()
