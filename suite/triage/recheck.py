"""Runs findings' scripts in other toolchains, to learn which of those toolchains have each fault."""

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
from suite.flows.base import Flow, framework_of
from suite.isolation.watch import Limits
from suite.pair.execute import Executor
from suite.pair.spec import DEFAULT_SECONDS
from suite.probes.scripts import ScriptRun, run_script
from suite.records.result import Status
from suite.records.runs import Settings
from suite.toolchain import Toolchain
from suite.triage.script_fault import described, failed_to_import, fault_of_run
from suite.triage.stored_scripts import StoredScript

# A script that may survive its fault must survive this many runs before the fault counts as gone.
_RUNS_IF_INTERMITTENT = 5


class RecheckOutcome(IntEnum):
    """What a script shows of its own fault in one toolchain."""

    GONE = 0
    PRESENT = 1
    # Another failure may hide the fault, so this says neither that the fault is there nor that it is gone.
    OTHER_FAILURE = 2


# One script's outcomes. Toolchains in which the script cannot run are left out.
Outcomes = Mapping[Candidate, RecheckOutcome]


def recheck(
    scripts: Sequence[StoredScript], candidates: Sequence[Candidate], say: Callable[[str], None]
) -> list[Outcomes]:
    """Run every script in every toolchain, and return each script's outcomes."""
    outcomes: dict[Path, dict[Candidate, RecheckOutcome]] = {script.draft: {} for script in scripts}
    flows = {script.flow.name: script.flow for script in scripts}
    for candidate in candidates:
        for flow in flows.values():
            scripts_of_flow = [script for script in scripts if script.flow is flow]
            try:
                for script, outcome in _outcomes_in(candidate, flow, scripts_of_flow, say):
                    outcomes[script.draft][candidate] = outcome
            except ToolchainError as error:
                say(f"{candidate}: passed over for {flow.name}, since {error}")
    return [outcomes[script.draft] for script in scripts]


def _outcomes_in(
    candidate: Candidate, flow: Flow, scripts: Sequence[StoredScript], say: Callable[[str], None]
) -> Iterator[tuple[StoredScript, RecheckOutcome]]:
    """Yield each script that can run in a toolchain, with its outcome there.

    Raises ToolchainError if the scripts' flow does not work in that toolchain at all.
    """
    toolchain = candidate.toolchain(say)
    toolchain.require(flow.packages)
    with closing(Executor([flow.name], toolchain=toolchain)) as executor:
        executor.check(flow.name, Settings())
        for script in scripts:
            outcome, description = judge_runs(script, _runs(executor, toolchain, script))
            say(f"{candidate}: {description}: {script.title}")
            if outcome is not None:
                yield script, outcome


def judge_runs(script: StoredScript, runs: Iterable[ScriptRun]) -> tuple[RecheckOutcome | None, str]:
    """Take as many runs as a script needs, and return their outcome with a description for the user.

    The outcome is None if the script cannot run.
    """
    is_intermittent = any(fault.status is Status.CRASH for fault in script.faults)
    corrupts_heap = any(fault.corrupt_heap for fault in script.faults)
    other_failure = None
    for script_run in islice(runs, _RUNS_IF_INTERMITTENT if is_intermittent else 1):
        fault = fault_of_run(script_run, framework_of(script.flow), corrupts_heap=corrupts_heap)
        if fault is None:
            continue
        if any(known.covers(fault) for known in script.faults):
            return RecheckOutcome.PRESENT, "fails"
        if failed_to_import(script_run):
            return None, "cannot run"
        other_failure = fault
        # Only a crash may turn out differently in the next run.
        if fault.status is not Status.CRASH:
            break
    if other_failure:
        return RecheckOutcome.OTHER_FAILURE, f"fails in another way ({described(other_failure)})"
    return RecheckOutcome.GONE, "exits 0"


def versions(outcomes: Outcomes) -> str:
    """Say which of the toolchains, taken in order, have the fault."""
    # A stretch is some toolchains in a row that have one outcome.
    stretches = [(outcome, list(row)) for outcome, row in groupby(outcomes, lambda tried: outcomes[tried])]
    sequence = [outcome for outcome, _ in stretches]
    phrases = []
    for position, (outcome, candidates) in enumerate(stretches):
        earlier, later = sequence[:position], sequence[position + 1 :]
        names = ", ".join([str(candidates[0]), *(candidate.label for candidate in candidates[1:])])
        # The change may lie before the first toolchain, or behind another failure.
        is_start_unknown = not earlier or earlier[-1] == RecheckOutcome.OTHER_FAILURE
        start = f"{candidates[0]} or earlier" if is_start_unknown else str(candidates[0])
        if outcome == RecheckOutcome.OTHER_FAILURE:
            phrases.append(f"fails in another way in {names}")
        elif outcome == RecheckOutcome.PRESENT:
            phrases.append(f"affected since {start}" if earlier or later else f"affects {names}")
        elif RecheckOutcome.PRESENT in earlier:
            phrases.append(f"fixed in {start}")
        elif not later or later[0] != RecheckOutcome.PRESENT:
            phrases.append(f"not in {names}")
    return "; ".join(phrases)


def _runs(executor: Executor, toolchain: Toolchain, script: StoredScript) -> Iterator[ScriptRun]:
    """Run the script in a new folder each time that another run is asked for."""
    limits = Limits(DEFAULT_SECONDS, machine.default_memory_limit_mb())
    while True:
        with tempfile.TemporaryDirectory() as folder:
            for file in (*script.folder.glob("*.pt"), *script.folder.glob("*.onnx")):
                shutil.copy(file, folder)
            Path(folder, "repro.py").write_text(script.source, encoding="utf-8")
            script_run = run_script(executor.warm(), Path(folder, "repro.py"), limits, toolchain)
        yield script_run
