"""A long run of quick and faulty pairs, while its processes are killed and its disks fill up.

python -m benchmarks.soak [--pairs 20000] [--kill-every SECONDS] [-n JOBS]
"""

import argparse
import os
import random
import shutil
import signal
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

EXPECTED = {
    "idle": "skip", "innocent": "pass", "flood": "pass", "line": "invalid",
    "segfault": "crash", "hang": "timeout", "memory": "oom",
}  # fmt: skip
MEMORY_LIMIT_MB = 900
A_FILE = 200
# What stops the run, spread evenly over it, with the exit status that each must give.
STOPS = [("controller", -signal.SIGKILL), ("output disk", 3), ("temporary disk", 3)]


def stop(kind: str, controller: psutil.Popen, folder: Path) -> None:
    if kind == "controller":
        controller.kill()
    elif kind == "temporary disk":
        (folder / "full").touch()
    else:
        for id_ in load_run(folder / "run").missing:
            with suppress(FileExistsError):
                (folder / f"run/logs/{id_}.log").symlink_to("/dev/full")


def soak(folder: Path, pairs: int, kill_every: float, jobs: int) -> bool:
    (folder / "tmp").mkdir()
    mark = uuid.uuid4().hex
    env = os.environ | {"SOAK": mark, "SOAK_FULL": str(folder / "full")}
    env |= {"PYTHONPATH": str(Path(__file__).parent.parent), "TMPDIR": str(folder / "tmp")}
    (cases := folder / "cases").mkdir()
    for first in range(0, pairs, A_FILE):
        shutil.copy(Path(__file__).with_name("soak_cases.py"), cases / f"{first}-{first + A_FILE}.py")
    words = [*cases.iterdir(), "-l", "ort_cpu", "-n", jobs, "--out", "run"]
    words += ["--memory-limit", MEMORY_LIMIT_MB, "--resume"]
    command = [sys.executable, "-m", "runner", *map(str, words)]
    chance, started = random.Random(0), time.monotonic()
    kills: Counter[str] = Counter()
    memory: list[float] = []
    results, exits, done = folder / "run/results.jsonl", [], 0
    for number, (ending, _) in enumerate([*STOPS, ("", 1)], 1):
        controller = psutil.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL)
        before = done
        while controller.poll() is None:
            time.sleep(1)
            with suppress(psutil.Error, IndexError, FileNotFoundError):
                if not before < (done := results.read_bytes().count(b"\n")) < pairs:
                    continue
                memory.append(controller.memory_info().rss / 2**20)
                if ending and done > pairs * number / (len(STOPS) + 1):
                    stop(ending, controller, folder)
                    controller.wait()
                elif chance.random() < 1 / kill_every:
                    worker = chance.choice(controller.children())
                    kind = min(("worker", "warm parent"), key=kills.__getitem__)
                    (worker if kind == "worker" else worker.children()[0]).kill()
                    kills[kind] += 1
        exits.append(controller.returncode)
        done = results.read_bytes().count(b"\n")
        for link in filter(Path.is_symlink, [*(folder / "run/logs").iterdir()]):
            link.unlink()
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
    print(f"{pairs} pairs in {seconds:.0f} s, exits {exits}, killed {dict(kills)}")
    print(dict(Counter(str(result.status) for result in run.results)))
    print(faults)
    print(
        f"controller: {memory[len(memory) // 10]:.0f} MB a tenth of the way in, {max(memory):.0f} MB at most"
    )
    return exits == [*(status for _, status in STOPS), 1] and not any(faults.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20000, help=f"a multiple of {A_FILE}")
    parser.add_argument("--kill-every", type=float, default=60, help="mean seconds between kills")
    parser.add_argument("-n", "--jobs", type=int, default=3)
    args = parser.parse_args()
    if args.pairs % A_FILE:
        parser.error(f"give --pairs a multiple of {A_FILE}")
    with tempfile.TemporaryDirectory() as folder:
        return int(not soak(Path(folder), args.pairs, args.kill_every, args.jobs))


if __name__ == "__main__":
    sys.exit(main())
