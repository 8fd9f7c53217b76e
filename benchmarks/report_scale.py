"""Time and memory of `report` as the number of results grows: python -m benchmarks.report_scale [COUNT...]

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
from dataclasses import replace
from pathlib import Path

from suite.records.codec import plain
from suite.records.result import Attempt, Output, Problem, Result, Stage, Status, pair_id
from suite.records.runs import Manifest

FLOWS = ("qnn", "qnn_8a8w", "ort_qnn", "ort_qnn_8a8w")
SHARDS = 4
_WEIGHTS = {
    Status.PASS: 78,
    Status.FALLBACK: 9,
    Status.INCONCLUSIVE: 3,
    Status.ERROR: 6,
    Status.MISMATCH: 3,
    Status.CRASH: 1,
}
_LOG_LINE = "[ERROR] [Qnn ExecuTorch]: graph_prepare.cc:219: could not create op in /opt/qnn/libQnnHtp.so\n"
_FRAME = "frame #3: GraphPrepare::run_optimize_passes() + 0x12 (0x7f00 in /opt/qnn/libQnnHtp.so)\n"
_CALL = '  File "/opt/venv/lib/python3.11/site-packages/executorch/exir/backend.py", line 114, in lower\n'


def made_up(number: int, rng: random.Random) -> Result:
    flow, index = FLOWS[number % len(FLOWS)], number // len(FLOWS)
    case, op = f"op{index % 600}_{index}", f"aten.op{index % 600}.default"
    (status,) = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
    name = pair_id(case, flow, "float32")
    wrong = status is Status.MISMATCH
    sqnr = rng.gauss(5 if wrong else 38 if "8a8w" in flow else 66, 6)
    problem = Problem.VALUES if wrong else None
    result = Result(
        id=name,
        case=case,
        flow=flow,
        dtype="float32",
        soc="SM8650",
        seed=0,
        status=status,
        stage=Stage.RUN if wrong else None,
        seconds=rng.uniform(1, 3),
        stage_seconds={stage: rng.random() / 3 for stage in Stage},
        peak_rss_mb=rng.uniform(600, 700),
        graph_ops={op: 1},
        delegated_ops={} if status is Status.FALLBACK else {op: 1},
        fallback_ops={op: 1} if status is Status.FALLBACK else {},
        outputs=[Output("output 0", (1, 8, 16), "float32", sqnr, 30.0, None, rng.random(), 0.01, problem)],
        attempts=[Attempt(status, seconds=2.0, log=f"logs/{name}.log")],
        log=f"logs/{name}.log",
        target="ops",
        framework="onnxruntime" if flow.startswith("ort") else "executorch",
        precision="8a8w" if "8a8w" in flow else "fp16",
    )
    if status not in (Status.ERROR, Status.CRASH):
        return result
    crashed = status is Status.CRASH
    return replace(
        result,
        stage=Stage.LOWER,
        signal="SIGFPE" if crashed else None,
        message=f"no properties registered for q::Op{index % 40}",
        outputs=(),
        native_stack=_FRAME * 60 if crashed else None,
        python_stack=_CALL * 25,
    )


def write_shards(folder: Path, count: int) -> list[Path]:
    rng = random.Random(0)
    shards = [folder / f"shard{k}" for k in range(1, SHARDS + 1)]
    for k, shard in enumerate(shards):
        (shard / "logs").mkdir(parents=True)
        ids = []
        with (shard / "results.jsonl").open("w") as lines:
            for number in range(k, count, SHARDS):
                result = made_up(number, rng)
                lines.write(result.to_json() + "\n")
                (shard / str(result.log)).write_text(_LOG_LINE * (220 if result.status.fails else 5))
                ids.append(result.id)
        manifest = Manifest(targets=["ops"], flows=FLOWS, shard=[k + 1, SHARDS], ids=ids)
        (shard / "run.json").write_text(json.dumps(plain(manifest)))
    return shards


def measure(*arguments: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "runner", "report", "--no-gate", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("report failed")
    cpu = usage.ru_utime + usage.ru_stime
    return f"{time.perf_counter() - start:5.1f} s ({cpu:4.1f} s of CPU) {usage.ru_maxrss / 1024:4.0f} MB"


def main() -> None:
    for count in map(int, sys.argv[1:] or ["12500", "25000", "50000"]):
        with tempfile.TemporaryDirectory() as name:
            merged = Path(name, "merged")
            merging = measure(*write_shards(Path(name), count), "--out", merged)
            size = (merged / "index.html").stat().st_size / 2**20
            print(f"{count:6} results | merge: {merging} | one run: {measure(merged)} | page: {size:.1f} MB")


if __name__ == "__main__":
    main()
