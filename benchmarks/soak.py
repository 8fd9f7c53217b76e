"""A long run of quick pairs, a third of them faulty, while workers and warm parents are killed at random.

python -m benchmarks.soak [--pairs 2000] [--kill-every SECONDS] [-n JOBS]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from suite.records.runs import load_run

EXPECTED = {"innocent": "pass", "flood": "pass", "segfault": "crash", "hang": "timeout", "memory": "oom"}
MEMORY_LIMIT_MB = 900


def soak(folder: Path, pairs: int, kill_every: float, jobs: int) -> bool:
    (folder / "tmp").mkdir()
    mark = uuid.uuid4().hex
    env = os.environ | {"SOAK": mark, "SOAK_PAIRS": str(pairs), "TMPDIR": str(folder / "tmp")}
    env["PYTHONPATH"] = str(Path(__file__).parent.parent)
    words = [Path(__file__).with_name("soak_cases.py"), "-l", "ort_cpu", "-n", jobs, "--out", "run"]
    words += ["--memory-limit", MEMORY_LIMIT_MB]
    chance, started = random.Random(0), time.monotonic()
    kills: Counter[str] = Counter()
    memory: list[float] = []
    results = folder / "run/results.jsonl"
    with (folder / "terminal.txt").open("w") as terminal:
        command = [sys.executable, "-m", "runner", *map(str, words)]
        controller = psutil.Popen(command, cwd=folder, env=env, stdout=terminal, stderr=subprocess.STDOUT)
        while controller.poll() is None:
            time.sleep(1)
            with suppress(psutil.Error, IndexError, FileNotFoundError):
                if not 0 < results.read_bytes().count(b"\n") < pairs:
                    continue
                memory.append(controller.memory_info().rss / 2**20)
                if chance.random() < 1 / kill_every:
                    worker, kind = (
                        chance.choice(controller.children()),
                        min(("worker", "warm parent"), key=kills.__getitem__),
                    )
                    (worker if kind == "worker" else worker.children()[0]).kill()
                    kills[kind] += 1
    seconds = time.monotonic() - started

    run = load_run(folder / "run")
    recorded = Counter(result.id for result in run.results)
    everything = psutil.process_iter(["environ"])
    faults = {
        "ids missing": len(run.missing) + pairs - len(run.manifest.ids),
        "ids recorded twice": sum(count > 1 for count in recorded.values()),
        "wrong statuses": sum(result.status != EXPECTED[result.case.split("_")[0]] for result in run.results),
        "processes left": sum((each.info["environ"] or {}).get("SOAK") == mark for each in everything),
        "temporary files left": len(list((folder / "tmp").rglob("*"))),
        "core dumps": len(list(folder.rglob("core*"))),
    }
    print(f"{pairs} pairs in {seconds:.0f} s, exit {controller.returncode}, killed {dict(kills)}")
    print(dict(Counter(str(result.status) for result in run.results)))
    print(faults)
    print(f"controller: {memory[len(memory) // 10]:.0f} MB a tenth of the way in, {memory[-1]:.0f} MB last")
    return controller.returncode == 1 and not any(faults.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=2000)
    parser.add_argument("--kill-every", type=float, default=25, help="mean seconds between kills")
    parser.add_argument("-n", "--jobs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return int(not soak(Path(folder), args.pairs, args.kill_every, args.jobs))


if __name__ == "__main__":
    sys.exit(main())
