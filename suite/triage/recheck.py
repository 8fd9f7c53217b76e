"""Runs findings' scripts in other toolchains, to learn in which of them each fault is there."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from enum import IntEnum
from itertools import groupby, islice
from pathlib import Path

from suite.bisection.toolchains import Candidate
from suite.core import machine
from suite.core.errors import ToolchainError
from suite.flows.base import framework_of
from suite.isolation.watch import Limits
from suite.pair.execute import Executor
from suite.pair.spec import DEFAULT_SECONDS
from suite.probes.scripts import ScriptRun, run_script
from suite.probes.symptom import Trace
from suite.records.result import Status
from suite.records.runs import Settings
from suite.toolchain import Toolchain
from suite.triage.script_fault import described, fault_of_run
from suite.triage.stored_scripts import StoredScript

# A script that may survive its fault must do so this many times.
_RUNS_IF_INTERMITTENT = 5


class RecheckOutcome(IntEnum):
    """What a script shows of its own fault in one toolchain."""

    GONE = 0
    PRESENT = 1
    # Another failure may hide the fault, so this says neither that it is there nor that it is gone.
    OTHER_FAILURE = 2


# Toolchains in which the script cannot run are left out.
Outcomes = Mapping[Candidate, RecheckOutcome]


def recheck(
    scripts: Sequence[StoredScript], candidates: Sequence[Candidate], say: Callable[[str], None]
) -> list[Outcomes]:
    """Run every script in every toolchain, and return each script's outcomes."""
    outcomes: list[dict[Candidate, RecheckOutcome]] = [{} for _ in scripts]
    flows = {script.flow.name: script.flow for script in scripts}
    for candidate in candidates:
        for name, flow in flows.items():
            try:
                toolchain = candidate.toolchain(say)
                toolchain.require(flow.packages)
                with closing(Executor([name], toolchain=toolchain)) as executor:
                    executor.check(name, Settings())
                    for script, its_outcomes in zip(scripts, outcomes, strict=True):
                        if script.flow is flow:
                            outcome, words = judge_runs(script, _runs(executor, toolchain, script))
                            if outcome is not None:
                                its_outcomes[candidate] = outcome
                            say(f"{candidate}: {words}: {script.title}")
            except ToolchainError as error:
                say(f"{candidate}: passed over for {name}, since {error}")
    return [*outcomes]


def judge_runs(script: StoredScript, runs: Iterable[ScriptRun]) -> tuple[RecheckOutcome | None, str]:
    """Take as many runs as the script needs. Returns their outcome, or None if it cannot run, and words."""
    is_intermittent = any(fault.status is Status.CRASH for fault in script.faults)
    corrupts_heap = any(fault.corrupt_heap for fault in script.faults)
    other_failure = None
    for ran in islice(runs, _RUNS_IF_INTERMITTENT if is_intermittent else 1):
        fault = fault_of_run(ran, framework_of(script.flow), corrupts_heap=corrupts_heap)
        if fault is None:
            continue
        if any(known.covers(fault) for known in script.faults):
            return RecheckOutcome.PRESENT, "fails"
        if Trace.last_in(ran.output).exception.startswith(("ImportError", "ModuleNotFoundError")):
            return None, "cannot run"
        other_failure = fault
        if fault.status is not Status.CRASH:
            break
    if other_failure:
        return RecheckOutcome.OTHER_FAILURE, f"fails in another way ({described(other_failure)})"
    return RecheckOutcome.GONE, "exits 0"


def versions(outcomes: Outcomes) -> str:
    """Say in which of the toolchains, taken in order, the fault is there."""
    spells = [(outcome, list(group)) for outcome, group in groupby(outcomes, outcomes.__getitem__)]
    phrases = []
    previous, was_present = None, False
    for number, (outcome, tried) in enumerate(spells):
        names = ", ".join([str(tried[0]), *(candidate.label for candidate in tried[1:])])
        # The change may lie before the first toolchain, or behind another failure.
        start = (
            f"{tried[0]} or earlier" if previous in (None, RecheckOutcome.OTHER_FAILURE) else str(tried[0])
        )
        following = spells[number + 1][0] if spells[number + 1 :] else None
        if outcome == RecheckOutcome.OTHER_FAILURE:
            phrases.append(f"fails in another way in {names}")
        elif outcome == RecheckOutcome.PRESENT:
            phrases.append(f"affects {names}" if len(spells) == 1 else f"affected since {start}")
            was_present = True
        elif was_present:
            phrases.append(f"fixed in {start}")
        elif following != RecheckOutcome.PRESENT:
            phrases.append(f"not in {names}")
        previous = outcome
    return "; ".join(phrases)


def _runs(executor: Executor, toolchain: Toolchain, script: StoredScript) -> Iterator[ScriptRun]:
    """Run the script in a new folder each time that another run is asked for."""
    limits = Limits(DEFAULT_SECONDS, machine.default_memory_limit_mb())
    while True:
        with tempfile.TemporaryDirectory() as folder:
            for file in (*script.folder.glob("*.pt"), *script.folder.glob("*.onnx")):
                shutil.copy(file, folder)
            Path(folder, "repro.py").write_text(script.source, encoding="utf-8")
            ran = run_script(executor.warm(), Path(folder, "repro.py"), limits, toolchain)
        yield ran
