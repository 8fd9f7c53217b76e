"""Runs repro scripts, with none of the speed-ups that a pair gets."""

import ast
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from suite.isolation import watch
from suite.isolation.launcher import Launcher, ParentKeepsDying
from suite.probes.symptom import trimmed
from suite.toolchain import HERE, Toolchain


@dataclass(frozen=True)
class ScriptRun:
    """One run of a script. `code` is negative for a signal, and None past a limit."""

    code: int | None
    output: str


def run_script(
    launcher: Launcher, script: Path, limits: watch.Limits, toolchain: Toolchain = HERE
) -> ScriptRun:
    """In a new interpreter, with the user's own environment."""
    argument = (toolchain.python, script, {**toolchain.variables(), "PYTHONUNBUFFERED": "1"})
    return _ran(launcher, "run_script", argument, script, limits)


class ScriptRunner:
    """Imports are most of a script's time, so they are shared once a script with the same ones has run."""

    def __init__(self, launcher: Callable[[], Launcher]) -> None:
        self._launcher = launcher
        self._importer: Launcher | None = None
        self._imported: set[str] = set()

    def close(self) -> None:
        if self._importer:
            self._importer.close()

    def run(self, script: Path, limits: watch.Limits, new_heap: bool) -> ScriptRun:
        """With `new_heap`, the fault may depend on what memory holds, so nothing is shared."""
        body = ast.parse(script.read_bytes()).body
        imports = [ast.unparse(each) for each in body if isinstance(each, ast.Import | ast.ImportFrom)]
        if not new_heap and {*imports} <= self._imported:
            self._importer = self._importer or Launcher()
            self._importer.warm("suite.probes.jobs:import_for_script", "\n".join(imports))
            return _ran(self._importer, "run_script_here", script, script, limits)
        ran = run_script(self._launcher(), script, limits)
        if "ImportError" not in ran.output and "ModuleNotFoundError" not in ran.output:
            self._imported.update(imports)
        return ran


def _ran(launcher: Launcher, job: str, argument: object, script: Path, limits: watch.Limits) -> ScriptRun:
    with (
        suppress(ParentKeepsDying),
        launcher.run(f"suite.probes.jobs:{job}", argument, limits) as (report, _),
    ):
        died = -signal.Signals[report.ending.signal] if isinstance(report.ending, watch.Crashed) else None
        return ScriptRun(
            report.fields.get("code", died), trimmed(report.log).replace(f"{script.parent}/", "")
        )
    return ScriptRun(None, "")
