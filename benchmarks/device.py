"""Measures the time that --device adds to each pair.

    python -m benchmarks.device [--device SPEC] [--sample N]

Each pair is run on this machine and then with --device. Without SPEC, the device is an sshd on the loopback
address. It runs the same simulator, so the difference is the cost of getting there and back.
"""

import argparse
import statistics
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.common import sample_of_quick_cases
from benchmarks.loopback import LoopbackDevice
from suite.devices import asking, fit
from suite.pair.execute import Executor
from suite.pair.spec import Pair, PairRequest
from suite.planning.discovery import Discovery
from suite.records.result import Result, Stage
from suite.records.runs import DEFAULT_SOC, Settings
from suite.sources import CaseRef

_FLOW = "ort_qnn"
# The time of a whole model varies by more than a device adds to it.
_REPEATS = 3


@dataclass(frozen=True)
class _TimedPair:
    """One run of a pair."""

    result: Result
    # Of every process on this machine that had a part in it, which includes a loopback device's.
    cpu_seconds: float

    @property
    def wall_seconds(self) -> float:
        """The time of the only two stages that a device changes."""
        return sum(self.result.stage_seconds.get(stage, 0.0) for stage in (Stage.LOAD, Stage.RUN))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", metavar="SPEC", help="default: an sshd on the loopback address")
    parser.add_argument("--sample", type=int, default=10, metavar="N", help="how many of the ops to run")
    args = parser.parse_args()
    with ExitStack() as cleanup:
        spec = args.device
        if spec is None:
            server = LoopbackDevice(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
            server.start()
            cleanup.callback(server.kill)
            spec = server.spec
        facts = asking.ask(spec)
        settings = Settings(soc=fit.soc_of(facts) or DEFAULT_SOC, device=spec, device_facts=facts)
        executor = cleanup.enter_context(closing(Executor([_FLOW])))
        discovery = Discovery(executor.warm(), settings)
        workloads = {
            "ops": sample_of_quick_cases(discovery.cases("ops"), args.sample),
            "resnet18": [case for case in discovery.cases("models") if case.name == "resnet18"] * _REPEATS,
        }
        # This waits for the warm-up, which must not be counted toward the first pair.
        executor.check(_FLOW, settings)
        print("| cases | runs | same status | file | added CPU time | added wall time |")
        print("|---|--:|--:|--:|--:|--:|")
        for name, cases in workloads.items():
            runs = [
                (_run(executor, case, settings.without_device()), _run(executor, case, settings))
                for case in cases
            ]
            print(_row(name, [(here, there) for here, there in runs if here.wall_seconds]), flush=True)


def _run(executor: Executor, case: CaseRef, settings: Settings) -> _TimedPair:
    before = _cpu_seconds_so_far()
    result = executor.attempt(PairRequest(Pair(case, _FLOW), settings)).result
    return _TimedPair(result, _cpu_seconds_so_far() - before)


def _cpu_seconds_so_far() -> float:
    """Return the CPU time of this process and of all its descendants, whether or not they have ended."""
    seconds = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


def _row(name: str, runs: Sequence[tuple[_TimedPair, _TimedPair]]) -> str:
    """Return the medians over some pairs, each of which was run here and then on the device."""
    same = sum(here.result.status is there.result.status for here, there in runs)
    megabytes = statistics.median((here.result.artifact_bytes or 0) / 1e6 for here, _ in runs)
    cpu_seconds = statistics.median(there.cpu_seconds - here.cpu_seconds for here, there in runs)
    wall_seconds = statistics.median(there.wall_seconds - here.wall_seconds for here, there in runs)
    return (
        f"| {name} | {len(runs)} | {same} | {megabytes:.2f} MB | {cpu_seconds:.2f} s | {wall_seconds:.2f} s |"
    )


if __name__ == "__main__":
    main()
