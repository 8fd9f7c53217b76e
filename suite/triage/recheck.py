"""Runs findings' scripts in other toolchains, to learn in which of them each fault is there."""

import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path

from suite.bisection.toolchains import Candidate
from suite.core import machine
from suite.core.errors import ToolchainError
from suite.flows import BUILT_IN, flow_named
from suite.flows.base import framework_of
from suite.isolation.watch import Limits
from suite.pair.execute import Executor
from suite.pair.spec import DEFAULT_SECONDS
from suite.probes.scripts import run_script
from suite.probes.symptom import Trace
from suite.records.runs import Settings
from suite.toolchain import Toolchain
from suite.triage.stored import StoredScript

# A script that may survive its fault must do so this many times.
_RUNS_IF_INTERMITTENT = 5
_SAID = {True: "fails", False: "exits 0", None: "cannot run"}
# Whether the script fails. Toolchains in which it cannot run are left out.
Outcomes = Mapping[Candidate, bool]


def recheck(
    scripts: Sequence[StoredScript], candidates: Sequence[Candidate], say: Callable[[str], None]
) -> list[Outcomes]:
    found: list[dict[Candidate, bool]] = [{} for _ in scripts]
    flows = list(map(_flow_of, scripts))
    for candidate in candidates:
        for flow in dict.fromkeys(flows):
            try:
                toolchain = candidate.toolchain(say)
                toolchain.require(flow_named(flow).packages)
                with closing(Executor([flow], toolchain=toolchain)) as executor:
                    executor.check(flow, Settings())
                    for script, outcomes, its_flow in zip(scripts, found, flows, strict=True):
                        if its_flow == flow:
                            if (fails := _fails(executor, toolchain, script)) is not None:
                                outcomes[candidate] = fails
                            say(f"{candidate}: {_SAID[fails]}: {script.title}")
            except ToolchainError as error:
                say(f"{candidate}: passed over for {flow}, since {error}")
    return [*found]


def versions(outcomes: Outcomes) -> str:
    spells = [(fails, list(group)) for fails, group in groupby(outcomes, outcomes.__getitem__)]
    if len(spells) == 1:
        fails, tried = spells[0]
        return (
            f"{'affects' if fails else 'not in'} {tried[0]}{''.join(f', {each.label}' for each in tried[1:])}"
        )
    words = [
        f"{'affected since' if fails else 'fixed in'} {tried[0]}" + " or earlier" * (not number)
        for number, (fails, tried) in enumerate(spells)
        if number or fails
    ]
    return "; ".join(words)


def _flow_of(script: StoredScript) -> str:
    """The flow whose tiny model shows whether a toolchain can run this script at all."""
    imports = [
        each
        for each in BUILT_IN.values()
        if re.search(rf"^(import|from) {framework_of(each).name}\b", script.source, re.MULTILINE)
    ]
    on_htp = "libQnnHtp" in script.source
    return next(each.name for each in imports or BUILT_IN.values() if each.control != on_htp)


def _fails(executor: Executor, toolchain: Toolchain, script: StoredScript) -> bool | None:
    limits = Limits(DEFAULT_SECONDS, machine.default_memory_limit_mb())
    for _ in range(_RUNS_IF_INTERMITTENT if "crash" in script.title else 1):
        with tempfile.TemporaryDirectory() as folder:
            for file in (*script.folder.glob("*.pt"), *script.folder.glob("*.onnx")):
                shutil.copy(file, folder)
            Path(folder, "repro.py").write_text(script.source, encoding="utf-8")
            ran = run_script(executor.warm(), Path(folder, "repro.py"), limits, toolchain)
        if ran.code != 0:
            lacking = Trace.last_in(ran.output).exception.startswith(("ImportError", "ModuleNotFoundError"))
            return None if lacking else True
    return False
