"""The `Prober`, through which triage, explain, tune and the fuzzer run pairs, cuts and scripts.

Each runs in a child (`children`), and each outcome is remembered on disk (`cache`).
"""

import ast
import shutil
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from suite.core.files import write_whole
from suite.core.scratch import scratch_folder
from suite.graph.nodes import Cut, Graph, ReducedModel
from suite.graph.request import INPUTS_FILE, ONNX_FILE
from suite.isolation.launcher import Launcher
from suite.pair.execute import Executor
from suite.pair.spec import Pair, PairRequest
from suite.probes.budget import CommandBudget
from suite.probes.cache import OutcomeCache, short_digest
from suite.probes.children import ProbeChildren, seconds_within
from suite.probes.cuts import CutMaker
from suite.probes.outcome import OutOfTime, ProbeResult
from suite.probes.scripts import ScriptRun, ScriptRunner
from suite.probes.shared_runs import SharedRuns
from suite.probes.target import Probed, Target, full_seconds, limits_for, probe_seconds, settings_for_a_part
from suite.probes.whole_pairs import WholePairs
from suite.records.codec import decode, plain
from suite.records.inspection import Root
from suite.records.recipe import Recipe, RecipeEntry
from suite.records.result import Result
from suite.records.runs import Settings
from suite.sources import CaseRef

# A script has none of a pair's speed-ups, and does its own imports.
_LEAST_SCRIPT_SECONDS = 120.0


@dataclass(frozen=True, kw_only=True)
class _ProbeOptions:
    """How a probe differs from the pair's own run. `Prober.probe` describes each field."""

    flow: str
    fresh: bool
    verbose: bool
    attempt: int
    simulate: bool
    inspect: bool
    flow_options: Mapping[str, str]
    recipe: Recipe | None
    only_estimate: bool
    estimate: bool
    checks_memory: bool


class Prober:
    """Runs probes for one thread at a time. The warm parent starts at the first probe that is not cached."""

    def __init__(
        self,
        flows: Sequence[str],
        preload: Sequence[str],
        cache: Path,
        versions: Any,
        launcher: Launcher | None = None,
        *,
        budget: CommandBudget | None = None,
        shared: SharedRuns | None = None,
    ) -> None:
        """`preload` names the slow modules that children need, and `versions` describes the toolchain.

        Once `budget` has ended, any method that needs a child raises OutOfTime.
        """
        launcher = launcher or Launcher()
        launcher.overseer = budget
        self.budget = budget or CommandBudget()
        self.executor = Executor(flows, [*preload, "suite.graph.jobs"], launcher=launcher)
        self.cache = OutcomeCache(cache, versions)
        self.children = ProbeChildren(self.executor, self.cache)
        self.whole_pairs = WholePairs(self.executor, self.children, self.budget, shared)
        self._cleanup = ExitStack()
        self.scratch = self._cleanup.enter_context(scratch_folder())
        self._cuts = CutMaker(self.children, self.cache, self.scratch / "cut")
        self._scripts = ScriptRunner(self.executor.warm)

    def close(self) -> None:
        self.executor.close()
        self._scripts.close()
        self._cleanup.close()

    def first_run(self, target: Target) -> tuple[Target, ProbeResult]:
        """Return the pair with its fingerprint and identity, and its run on all of its samples."""
        identified = self.whole_pairs.identified(target)
        return identified, self.whole_pairs.run(identified)

    def graph(self, probed: Probed) -> Graph | str:
        """Return the case's graph, or a clause that says why it has none."""
        return self._cuts.graph(probed)

    def reduced(self, probed: Probed, cut: Cut, within: float | None = None) -> ReducedModel | None:
        """Return the cut as a model of its own, or None if it is no valid model."""
        return self._cuts.reduced(probed, cut, within)

    def side_files(self, probed: Probed, cut: Cut, reduced: ReducedModel) -> list[Path]:
        """Return the files that the cut's source reads. They last until another cut is used."""
        return self._cuts.side_files(probed, cut, reduced)

    def probe(
        self,
        probed: Probed,
        cut: Cut | None,
        *,
        flow: str | None = None,
        fresh: bool = False,
        verbose: bool = False,
        attempt: int = 0,
        simulate: bool = False,
        inspect: bool = False,
        options: Mapping[str, str] | None = None,
        on_cpu: Sequence[str] = (),
        recipe: Recipe | None = None,
        only_estimate: bool = False,
        estimate: bool = False,
        checks_memory: bool = True,
        within: float | None = None,
    ) -> ProbeResult:
        """Run a cut, or with None the case itself. Raise OutOfTime if that takes over `within` seconds.

        flow: another flow than the pair's.
        fresh: start a new interpreter, and do not fork the warm parent.
        verbose: turn on the framework's verbose log.
        attempt: each number is cached apart, so a new one runs the same probe again.
        simulate: judge the quantizer's simulation on the CPU, and leave the backend out.
        inspect: record the passes that changed the answer, and the QNN graph.
        options: more flow options.
        on_cpu: ops that a recipe keeps on the CPU.
        recipe: another recipe than the pair's. A cut has none otherwise.
        only_estimate: compile the model and estimate its cost, and do not run it.
        estimate: estimate its cost as well as run it.
        checks_memory: run a wrong model once more, to learn whether it reads memory that nobody wrote.
        """
        how = _ProbeOptions(
            flow=flow or probed.flow,
            fresh=fresh,
            verbose=verbose,
            attempt=attempt,
            simulate=simulate,
            inspect=inspect,
            flow_options=options or {},
            recipe=Recipe(layers=[RecipeEntry(precision="cpu", ops=on_cpu)]) if on_cpu else recipe,
            only_estimate=only_estimate,
            estimate=estimate,
            checks_memory=checks_memory,
        )
        key = self.cache.pair_key("probe", probed, cut, how)
        fields = self.cache.remembered(key, lambda: plain(self._run_probe(probed, cut, how, within)), probed)
        return decode(ProbeResult, fields)

    def estimate(self, probed: Probed, cut: Cut, within: float | None = None) -> Result | None:
        """Return the result of compiling and estimating a cut, or None if the cut is no valid model."""
        if not self.reduced(probed, cut, within):
            return None
        return self.probe(probed, cut, only_estimate=True, within=within).result

    def exported(self, probed: Probed, cut: Cut, control: str) -> tuple[CaseRef, Settings, str] | None:
        """Return the ONNX model that the `control` flow makes of a cut, with its settings and fingerprint."""
        key = self.cache.pair_key("onnx", probed, cut)
        folder = (self.cache.folder / key).absolute()

        def export() -> bool:
            case, settings = self._cuts.runnable(probed, cut)
            request = PairRequest(Pair(case, control), settings, keep_artifacts=True)
            record = self.executor.attempt(request)
            self.children.note_if_limited(record.result, request.seconds)
            folder.mkdir(exist_ok=True)
            for name, data in record.artifacts.items():
                (folder / name).write_bytes(data)
            return bool(record.artifacts)

        if not (probed.case and self.cache.remembered(key, export, probed)):
            return None
        case = replace(probed.case, location=str(folder / ONNX_FILE))
        settings = replace(settings_for_a_part(probed.settings), inputs=str(folder / INPUTS_FILE))
        return case, settings, key

    def arbitrate(self, probed: Probed, cut: Cut | None, arbiter: str) -> tuple[str, Root]:
        """Return a framework's arbiter's verdict on the exported model, and the exporter's part at fault."""

        def ask_arbiter() -> dict[str, Any]:
            case, settings = self._cuts.runnable(probed, cut)
            return self.children.call("suite.probes.jobs:arbitrate", (arbiter, case, settings), probed)

        fields = self.cache.remembered(self.cache.pair_key("arbiter", probed, cut), ask_arbiter, probed)
        return fields.get("verdict", ""), decode(Root, fields.get("root", {}))

    def fitting_rewrites(
        self, probed: Probed, cut: Cut | None, names: Sequence[str], within: float | None = None
    ) -> dict[str, list[str]]:
        """Return the nodes that each of the named rewrites would change, for those that fit any node.

        Each is tried alone, whatever the pair's recipe. Nothing is lowered, and no answer is checked.
        """

        def fit() -> dict[str, Any]:
            case, settings = self._cuts.runnable(probed, cut)
            return self.children.call(
                "suite.probes.jobs:fit_rewrites", (case, settings, names), probed, within
            )

        key = short_digest("rewrites", self.cache.model_key(probed), cut, names)
        return dict(self.cache.remembered(key, fit, probed).get("fits", {}))

    def run_script(
        self,
        probed: Probed,
        cut: Cut,
        reduced: ReducedModel,
        script: str,
        attempt: int,
        *,
        new_heap: bool = False,
    ) -> ScriptRun:
        """Run a repro script beside its side files. With `new_heap`, it gets an interpreter of its own."""

        def run() -> dict[str, Any]:
            with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
                for side_file in self.side_files(probed, cut, reduced):
                    shutil.copy(side_file, folder)
                file = Path(folder, "repro.py")
                file.write_text(script, encoding="utf-8")
                outcome = self._scripts.run(
                    file, limits_for(probed, _LEAST_SCRIPT_SECONDS), new_heap=new_heap
                )
            if outcome.code in (None, -signal.SIGKILL):
                self.cache.note_limited_outcome()
            return plain(outcome)

        # A new docstring or comment does not change what a script does.
        program = [ast.dump(statement) for statement in ast.parse(script).body[1:]]
        key = self.cache.pair_key("script", probed, cut, program, attempt)
        return ScriptRun(**self.cache.remembered(key, run, probed))

    def _run_probe(
        self, probed: Probed, cut: Cut | None, how: _ProbeOptions, within: float | None
    ) -> ProbeResult:
        # Another flow, or a new interpreter, may rightly take far longer than the pair did.
        limit = full_seconds(probed) if how.flow != probed.flow or how.fresh else probe_seconds(probed)
        seconds = seconds_within(within, limit)
        case, settings = self._cuts.runnable(probed, cut)
        settings = replace(
            settings.without_speed_bars(),
            timeout=seconds,
            compile_only=settings.compile_only or how.only_estimate,
            isolation="fresh" if how.fresh else "fork",
            flow_options={**settings.flow_options, **how.flow_options},
            recipe=self._file_of(how.recipe) if how.recipe else settings.recipe,
        )
        request = PairRequest(
            Pair(case, how.flow),
            settings,
            verbose=how.verbose,
            simulate=how.simulate,
            inspect="values" if how.inspect else "",
            estimate=how.only_estimate or how.estimate,
            checks_memory=how.checks_memory,
        )
        # A cut is written with the chosen calls alone, so only the whole model must be narrowed to them.
        if cut is None:
            request = replace(request, calls=probed.calls, calibration_calls=probed.calibration_calls)
        record = self.executor.attempt_and_check_device(request)
        if seconds < limit and seconds <= record.result.seconds:
            raise OutOfTime
        self.children.note_if_limited(record.result, seconds)
        return ProbeResult.of(record)

    def _file_of(self, recipe: Recipe) -> str:
        """Write a recipe, and return its path."""
        file = self.scratch / "recipe.toml"
        write_whole(file, recipe.to_toml())
        return str(file)
