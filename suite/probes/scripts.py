"""Runs repro scripts, with none of the speed-ups that a pair gets."""

import ast
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from suite.isolation import watch
from suite.isolation.launcher import Launcher, ParentKeepsDying
from suite.probes.symptom import trimmed
from suite.toolchain import HERE, Toolchain


@dataclass(frozen=True)
class ScriptRun:
    """One run of a script. `code` is its exit status: negative for a signal, and None past a limit."""

    code: int | None
    output: str


def run_script(
    launcher: Launcher, script: Path, limits: watch.Limits, toolchain: Toolchain = HERE
) -> ScriptRun:
    """Run a script in a new interpreter, with the user's own environment."""
    argument = (toolchain.python, script, {**toolchain.variables(), "PYTHONUNBUFFERED": "1"})
    return _run_job(launcher, "suite.probes.jobs:run_script", argument, script, limits)


class ScriptRunner:
    """Runs scripts, and shares their imports, which take most of their time.

    A script gets an interpreter of its own until its imports are known to work. After that, a script with
    the same imports is forked from a parent that has done nothing else.
    """

    def __init__(self, get_launcher: Callable[[], Launcher]) -> None:
        self._get_launcher = get_launcher
        self._importer: Launcher | None = None
        self._working_imports: set[str] = set()

    def close(self) -> None:
        if self._importer:
            self._importer.close()

    def run(self, script: Path, limits: watch.Limits, *, new_heap: bool) -> ScriptRun:
        """Run a script. With `new_heap`, its fault may depend on what memory holds, so nothing is shared."""
        statements = ast.parse(script.read_bytes()).body
        imports = [ast.unparse(node) for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
        if not new_heap and self._working_imports.issuperset(imports):
            self._importer = self._importer or Launcher()
            self._importer.warm("suite.probes.jobs:import_for_script", "\n".join(imports))
            return _run_job(self._importer, "suite.probes.jobs:run_script_here", script, script, limits)
        outcome = run_script(self._get_launcher(), script, limits)
        if "ImportError" not in outcome.output and "ModuleNotFoundError" not in outcome.output:
            self._working_imports.update(imports)
        return outcome


def _run_job(launcher: Launcher, job: str, argument: object, script: Path, limits: watch.Limits) -> ScriptRun:
    """Run the job that runs a script. Return how it ended, without the script's folder in the output."""
    try:
        with launcher.run(job, argument, limits) as (report, _):
            code_of_death = None
            if isinstance(report.ending, watch.Crashed):
                code_of_death = -signal.Signals[report.ending.signal]
            output = trimmed(report.log).replace(f"{script.parent}/", "")
            return ScriptRun(report.fields.get("code", code_of_death), output)
    except ParentKeepsDying:
        return ScriptRun(None, "")
