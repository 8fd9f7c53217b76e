"""Measures the time that --device adds to each pair.

    python -m benchmarks.device [--device SPEC] [--sample N]

The same pairs are run on this machine and with --device, one at a time. Without SPEC, the device is an sshd
on the loopback address. It runs the same simulator, so the difference is the cost of getting there and back.
"""

import argparse
import statistics
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks.common import COMPLETED, time_python
from benchmarks.loopback import LoopbackDevice
from suite.records.result import Result, Stage
from suite.records.runs import load_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", metavar="SPEC", help="default: an sshd on the loopback address")
    parser.add_argument("--sample", type=int, default=20, metavar="N", help="how many of the ops to run")
    args = parser.parse_args()
    workloads = {
        "ops": ["ops", "--skip-tag", "slow", "--sample", args.sample],
        "resnet18": ["models", "--filter", "^test_resnet18_"],
    }
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        spec = args.device
        if spec is None:
            server = LoopbackDevice(folder / "device")
            server.start()
            cleanup.callback(server.kill)
            spec = server.spec
        print("| cases | pairs | same status | file | load and run here | with `--device` | added |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for name, selection in workloads.items():
            here = _run(selection, folder / f"{name}-here")
            there = _run([*selection, "--device", spec], folder / f"{name}-there")
            print(_row(name, here, there), flush=True)


def _run(selection: Sequence[object], out: Path) -> dict[str, Result]:
    """Run the selected pairs, and return by their ids the results of those whose models ran."""
    command = ["-m", "runner", *selection, "--flow", "ort_qnn", "--jobs", 1, "--out", out]
    time_python(command, accepted_statuses=COMPLETED)
    return {result.id: result for result in load_run(out).results if Stage.RUN in result.stage_seconds}


def _row(name: str, here: dict[str, Result], there: dict[str, Result]) -> str:
    """Return a row of medians. Only the stages that differ are counted, since the rest add only noise."""
    pairs = [(here[pair_id], there[pair_id]) for pair_id in here.keys() & there.keys()]
    same = sum(local.status is remote.status for local, remote in pairs)
    megabytes = statistics.median((local.artifact_bytes or 0) / 1e6 for local, _ in pairs)
    seconds = [
        statistics.median(_seconds(local) for local, _ in pairs),
        statistics.median(_seconds(remote) for _, remote in pairs),
        statistics.median(_seconds(remote) - _seconds(local) for local, remote in pairs),
    ]
    cells = [name, len(pairs), same, f"{megabytes:.2f} MB", *(f"{figure:.2f} s" for figure in seconds)]
    return f"| {' | '.join(map(str, cells))} |"


def _seconds(result: Result) -> float:
    return result.stage_seconds[Stage.LOAD] + result.stage_seconds[Stage.RUN]


if __name__ == "__main__":
    main()
