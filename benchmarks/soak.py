"""Checks that a long run of quick and faulty pairs loses nothing while its processes die and its disks fill.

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
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.common import python_command
from suite.core.errors import Exit
from suite.records.runs import Run, load_run

# The status that each kind of case in soak_cases.py must get.
EXPECTED_STATUSES = {
    "idle": "skip",
    "innocent": "pass",
    "flood": "pass",
    "line": "invalid",
    "segfault": "crash",
    "hang": "timeout",
    "memory": "oom",
}
MEMORY_LIMIT_MB = 900
CASES_IN_A_FILE = 200

# Ends the command whose controller it is given.
Interruption = Callable[[psutil.Popen], None]


class Soak:
    """One run in a folder of its own, which is interrupted and resumed until every pair has a result."""

    def __init__(self, folder: Path, pair_count: int, seconds_between_kills: float, jobs: int) -> None:
        self._folder = folder
        self._pair_count = pair_count
        self._seconds_between_kills = seconds_between_kills
        self._jobs = jobs
        self._run_folder = folder / "run"
        self._temporary_folder = folder / "tmp"
        # While this file exists, the next idle case raises the error of a full disk.
        self._full_disk_request = folder / "full"
        # Every process of the run has this in its environment, so that any which is left can be found.
        self._mark = uuid.uuid4().hex
        self._rng = random.Random(0)
        self._kills: Counter[str] = Counter()
        # The controller's resident memory, once a second.
        self._controller_mb: list[float] = []

    def run(self) -> bool:
        """Run the whole soak, print what happened, and return whether nothing went wrong."""
        self._temporary_folder.mkdir()
        case_files = self._write_case_files()
        # Each command but the last is interrupted in its own way, and must exit with the status beside it.
        commands: list[tuple[Interruption | None, int]] = [
            (self._kill_controller, -signal.SIGKILL),
            (self._fill_output_disk, Exit.INCOMPLETE),
            (self._fill_temporary_disk, Exit.INCOMPLETE),
            (None, Exit.FAILURES),
        ]
        started_at = time.monotonic()
        exit_statuses = []
        for number, (interruption, _) in enumerate(commands, 1):
            controller = self._start_command(case_files)
            self._harass(controller, interruption, after_results=self._pair_count * number / len(commands))
            exit_statuses.append(controller.returncode)
            self._free_output_disk()
        seconds = time.monotonic() - started_at

        run = load_run(self._run_folder)
        faults = self._count_faults(run)
        early_mb = self._controller_mb[len(self._controller_mb) // 10]
        print(
            f"{self._pair_count} pairs in {seconds:.0f} s, exits {exit_statuses}, killed {dict(self._kills)}"
        )
        print(dict(Counter(str(result.status) for result in run.results)))
        print(faults)
        print(
            f"controller: {early_mb:.0f} MB a tenth of the way in, {max(self._controller_mb):.0f} MB at most"
        )
        return exit_statuses == [status for _, status in commands] and not any(faults.values())

    def _write_case_files(self) -> list[Path]:
        """Copy soak_cases.py as often as the pairs need. Each copy's name gives the numbers of its cases."""
        cases_folder = self._folder / "cases"
        cases_folder.mkdir()
        for first in range(0, self._pair_count, CASES_IN_A_FILE):
            copy = cases_folder / f"{first}-{first + CASES_IN_A_FILE}.py"
            shutil.copy(Path(__file__).with_name("soak_cases.py"), copy)
        return list(cases_folder.iterdir())

    def _start_command(self, case_files: list[Path]) -> psutil.Popen:
        """Start or resume the run, and return its controller."""
        env = os.environ | {
            "SOAK": self._mark,
            "SOAK_FULL": str(self._full_disk_request),
            "PYTHONPATH": str(Path(__file__).parent.parent),
            "TMPDIR": str(self._temporary_folder),
        }
        options = ["--flow", "ort_cpu", "--jobs", self._jobs, "--memory-limit", MEMORY_LIMIT_MB]
        command = python_command(
            ["-m", "runner", *case_files, *options, "--out", self._run_folder, "--resume"]
        )
        return psutil.Popen(command, cwd=self._folder, env=env, stdout=subprocess.DEVNULL)

    def _harass(
        self, controller: psutil.Popen, interruption: Interruption | None, after_results: float
    ) -> None:
        """Kill a command's helper processes at random until it ends, and interrupt it at the given count."""
        results_at_start = self._result_count()
        while controller.poll() is None:
            time.sleep(1)
            result_count = self._result_count()
            is_running_pairs = results_at_start < result_count < self._pair_count
            if not is_running_pairs:
                continue
            # Any process may end, or have no child, just when it is looked at.
            with suppress(psutil.Error, IndexError):
                self._controller_mb.append(controller.memory_info().rss / 2**20)
                if interruption and result_count > after_results:
                    interruption(controller)
                    controller.wait()
                elif self._rng.random() < 1 / self._seconds_between_kills:
                    self._kill_worker_or_warm_parent(controller)

    def _result_count(self) -> int:
        results = self._run_folder / "results.jsonl"
        return results.read_bytes().count(b"\n") if results.exists() else 0

    def _kill_worker_or_warm_parent(self, controller: psutil.Popen) -> None:
        """Kill a random worker or its warm parent. The two kinds take turns."""
        worker = self._rng.choice(controller.children())
        if self._kills["worker"] <= self._kills["warm parent"]:
            worker.kill()
            self._kills["worker"] += 1
        else:
            warm_parent = worker.children()[0]
            warm_parent.kill()
            self._kills["warm parent"] += 1

    def _kill_controller(self, controller: psutil.Popen) -> None:
        controller.kill()

    def _fill_temporary_disk(self, _controller: psutil.Popen) -> None:
        self._full_disk_request.touch()

    def _fill_output_disk(self, _controller: psutil.Popen) -> None:
        """Point every log that is yet to be written at /dev/full, where a write finds no space."""
        for pair_id in load_run(self._run_folder).missing:
            with suppress(FileExistsError):
                (self._run_folder / f"logs/{pair_id}.log").symlink_to("/dev/full")

    def _free_output_disk(self) -> None:
        for log in list((self._run_folder / "logs").iterdir()):
            if log.is_symlink():
                log.unlink()

    def _count_faults(self, run: Run) -> dict[str, int]:
        """Return how often each thing went wrong in the finished run. Every count should be 0."""
        times_recorded = Counter(result.id for result in run.results)
        # A case's name starts with its kind, as in "hang_n60".
        wrong_results = [
            result for result in run.results if result.status != EXPECTED_STATUSES[result.case.split("_")[0]]
        ]
        surviving_processes = [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("SOAK") == self._mark
        ]
        never_selected = self._pair_count - len(run.manifest.ids)
        return {
            "ids missing": len(run.missing) + never_selected,
            "ids recorded twice": len([pair_id for pair_id, times in times_recorded.items() if times > 1]),
            "wrong statuses": len(wrong_results),
            "processes left": len(surviving_processes),
            "temporary files left": len(list(self._temporary_folder.rglob("*"))),
            "core dumps": len(list(self._folder.rglob("core*"))),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20000, help=f"a multiple of {CASES_IN_A_FILE}")
    parser.add_argument("--kill-every", type=float, default=60, help="the mean seconds between two kills")
    parser.add_argument("-n", "--jobs", type=int, default=3)
    args = parser.parse_args()
    if args.pairs % CASES_IN_A_FILE:
        parser.error(f"give --pairs a multiple of {CASES_IN_A_FILE}")
    with tempfile.TemporaryDirectory() as folder:
        succeeded = Soak(Path(folder), args.pairs, args.kill_every, args.jobs).run()
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
