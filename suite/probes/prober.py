"""Runs pairs, cuts and scripts, each in a child, and remembers every outcome on disk."""

import ast
import hashlib
import json
import shutil
import signal
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from suite.core import machine
from suite.core.files import write_whole
from suite.core.fingerprints import option_digests
from suite.core.scratch import scratch_folder
from suite.flows import flow_named
from suite.graph import request
from suite.graph.nodes import Cut, Graph, ReducedModel
from suite.isolation import watch
from suite.isolation.launcher import Launcher, ParentKeepsDying
from suite.pair.execute import Executor
from suite.pair.spec import DEFAULT_SECONDS, Pair, PairRequest
from suite.probes.scripts import ScriptRun, ScriptRunner
from suite.probes.symptom import Symptom, trimmed
from suite.records.codec import decode, plain
from suite.records.identity import Identity
from suite.records.inspection import Inspection, Root
from suite.records.recipe import Recipe, RecipeEntry
from suite.records.result import Result, Stage, Status
from suite.records.runs import Settings
from suite.sources import CaseRef

# Raise it when a cached outcome would no longer be what the code gives.
_CACHE_FORMAT = 8
# These settings speak of the whole model, and mean nothing for a part of it.
_OF_THE_WHOLE: dict[str, Any] = {"reference": None, "postprocess": None, "require": {}, "recipe": None}
# A probe of a pair that ended by itself gets this many seconds, and this many times that pair's.
_LEAST_SECONDS, _PATIENCE = 30.0, 10
# This is how the kernel ends a process when the machine runs out of memory.
_KILLED = watch.Crashed("SIGKILL")


class Probed(Protocol):
    """A model in a flow."""

    @property
    def case(self) -> CaseRef | None: ...
    @property
    def flow(self) -> str: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def private(self) -> bool: ...
    @property
    def seconds(self) -> float | None: ...


@dataclass(frozen=True)
class Target:
    """A pair that the user named."""

    case: CaseRef
    flow: str
    settings: Settings
    fingerprint: str = ""
    private: bool = True
    # The positions of the calls to judge, if not all.
    calls: Sequence[int] | None = None
    # How long it took, where that limits a probe.
    seconds: float | None = None
    # The positions of the calls to calibrate on, if not all. Only for a pair with no other calibration data.
    calibration_calls: Sequence[int] | None = None
    identity: Identity = field(default_factory=Identity)

    def request(self) -> PairRequest:
        """Return the request that runs this pair on its chosen calls."""
        pair = Pair(self.case, self.flow)
        return PairRequest(pair, self.settings, calls=self.calls, calibration_calls=self.calibration_calls)


@dataclass(frozen=True)
class ProbeResult:
    """One run of a pair or of a cut."""

    result: Result
    log: str
    placement: Sequence[tuple[str, int | None]] = ()
    inspection: Inspection | None = None

    @cached_property
    def symptom(self) -> Symptom:
        return Symptom.of(self.result, self.log)


class OutOfTime(Exception):
    """The budget ended before the probe did, so its outcome is unknown."""


class Prober:
    """For one thread at a time. Its warm parent starts with the first job that is not in the cache."""

    def __init__(
        self,
        flows: Sequence[str],
        preload: Sequence[str],
        cache: Path,
        versions: Any,
        launcher: Launcher | None = None,
    ) -> None:
        self.executor = Executor(flows, [*preload, "suite.graph.jobs"], launcher=launcher)
        self.cache, self._versions = cache, versions
        self._cleanup = ExitStack()
        self.scratch = self._cleanup.enter_context(scratch_folder())
        self._last_cut: tuple[str, dict[str, Any] | None] = ("", None)
        self._graphs: dict[str, Graph | str] = {}
        self._scripts = ScriptRunner(self.executor.warm)
        # How many outcomes so far were decided by a limit on time or memory.
        self._limited_outcomes = 0

    def close(self) -> None:
        self.executor.close()
        self._scripts.close()
        self._cleanup.close()

    def first_run(self, target: Target) -> tuple[Target, ProbeResult]:
        """Never from the cache: only a run can tell which model its files now hold."""
        record = self.executor.run(PairRequest(Pair(target.case, target.flow), target.settings))
        seen = ProbeResult(record.result, trimmed(record.log), record.placement)
        identity, result = Identity(), record.result
        # A case that did not get as far as its float answer would only fail, or hang, again.
        if result.stage not in (Stage.BUILD, Stage.REFERENCE):
            loading = (target.case, target.settings)
            identity = decode(Identity, self.job("suite.sources.jobs:send_identity", loading, target)[0])
        files = (result.files, option_digests(target.settings.paths))
        # The simulation's figures also show what a --postprocess reads only once it is called.
        simulated = [row.simulation for row in result.accuracy]
        fingerprint = _digest(files, identity, result.graph_ops, simulated)
        return replace(target, fingerprint=fingerprint, identity=identity), seen

    def graph(self, probed: Probed) -> Graph | str:
        """The case's graph, or why it has none."""
        key = self._graph_key(probed)

        def read() -> dict[str, Any]:
            (self.cache / key).mkdir(exist_ok=True)
            keeps_state = flow_named(probed.flow).keeps_state
            calls, calibration_calls = _chosen_calls(probed)
            assert probed.case
            reading = request.GraphRequest(
                case=probed.case,
                settings=probed.settings,
                keeps_state=keeps_state,
                calls=calls,
                calibration_calls=calibration_calls,
                folder=self.cache / key,
            )
            return self.job("suite.graph.jobs:read_graph", reading, probed)[0]

        if key in self._graphs:
            return self._graphs[key]
        limited_before = self._limited_outcomes
        fields = self.remembered(key, read, probed)
        problem = fields.get("problem", "it dies before it gives a graph to cut")
        graph = decode(Graph, fields["graph"]) if "graph" in fields else problem
        if self._limited_outcomes == limited_before:
            self._graphs = {key: graph}
        return graph

    def reduced(self, probed: Probed, cut: Cut, within: float | None = None) -> ReducedModel | None:
        """None where the cut is no valid model."""
        fields = self.remembered(
            self.key("reduced", probed, cut), lambda: self._cut_out(probed, cut, within), probed
        )
        return fields and decode(ReducedModel, fields)

    def side_files(self, probed: Probed, cut: Cut, reduced: ReducedModel) -> list[Path]:
        """They last until the next job."""
        if reduced.side_files:
            self._cut_out(probed, cut)
        return [self._folder / name for name in reduced.side_files]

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
        within: float | None = None,
    ) -> ProbeResult:
        """Run a cut, or with None the case itself. Raises OutOfTime if it takes longer than `within`.

        `options` are more flow options, and `on_cpu` ops that a recipe keeps there.
        """
        name = flow or probed.flow

        def run() -> dict[str, Any]:
            limit = _seconds(probed, patient=name != probed.flow or fresh)
            if within is not None and within <= 0:
                raise OutOfTime
            case, settings = self._target(probed, cut)
            seconds = min(limit, within or limit)
            settings = replace(settings, timeout=seconds, isolation="fresh" if fresh else "fork")
            settings = replace(settings, flow_options={**settings.flow_options, **(options or {})})
            if on_cpu:
                write_whole(
                    file := self.scratch / "recipe.toml",
                    Recipe(layers=[RecipeEntry(precision="cpu", ops=on_cpu)]).to_toml(),
                )
                settings = replace(settings, recipe=str(file))
            # A cut is written with the chosen calls alone.
            calls, calibration_calls = _chosen_calls(probed) if cut is None else (None, None)
            record = self.executor.attempt(
                PairRequest(
                    Pair(case, name),
                    settings,
                    verbose=verbose,
                    calls=calls,
                    calibration_calls=calibration_calls,
                    simulate=simulate,
                    inspect="values" if inspect else "",
                )
            )
            if seconds < limit and seconds <= record.result.seconds:
                raise OutOfTime
            self._note_limit(record.result, seconds)
            return plain(ProbeResult(record.result, trimmed(record.log), record.placement, record.inspection))

        how = (name, fresh, verbose, attempt, simulate, inspect, options, on_cpu)
        return decode(ProbeResult, self.remembered(self.key("probe", probed, cut, *how), run, probed))

    def exported(self, probed: Probed, cut: Cut, control: str) -> tuple[CaseRef, Settings, str] | None:
        """The ONNX model that the `control` flow makes of a cut, with its settings and fingerprint."""
        key = self.key("onnx", probed, cut)
        folder = (self.cache / key).absolute()
        model, inputs = folder / request.ONNX_FILE, folder / request.INPUTS_FILE

        def export() -> bool:
            case, settings = self._target(probed, cut)
            exporting = PairRequest(Pair(case, control), settings, keep_artifacts=True)
            record = self.executor.attempt(exporting)
            self._note_limit(record.result, exporting.seconds)
            files = record.artifacts
            folder.mkdir(exist_ok=True)
            for name, data in files.items():
                (folder / name).write_bytes(data)
            return bool(files)

        if not (probed.case and self.remembered(key, export, probed)):
            return None
        return (
            replace(probed.case, location=str(model)),
            replace(probed.settings, inputs=str(inputs), **_OF_THE_WHOLE),
            key,
        )

    def arbitrate(self, probed: Probed, cut: Cut | None, arbiter: str) -> tuple[str, Root]:
        """What a framework's arbiter makes of the exported model, and the part of the exporter at fault."""

        def run() -> dict[str, Any]:
            argument = (arbiter, *self._target(probed, cut))
            return self.job("suite.probes.jobs:arbitrate", argument, probed)[0]

        fields = self.remembered(self.key("arbiter", probed, cut), run, probed)
        return fields.get("verdict", ""), decode(Root, fields.get("root", {}))

    def run_script(
        self,
        probed: Probed,
        cut: Cut,
        reduced: ReducedModel,
        script: str,
        attempt: int,
        new_heap: bool = False,
    ) -> ScriptRun:
        def run() -> dict[str, Any]:
            with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
                for file in self.side_files(probed, cut, reduced):
                    shutil.copy(file, folder)
                (file := Path(folder, "repro.py")).write_text(script, encoding="utf-8")
                ran = self._scripts.run(file, self._limits(probed, 120.0), new_heap)
            if ran.code in (None, -signal.SIGKILL):
                self._limited_outcomes += 1
            return plain(ran)

        # A new docstring or comment does not change what a script does.
        program = [ast.dump(statement) for statement in ast.parse(script).body[1:]]
        return ScriptRun(**self.remembered(self.key("script", probed, cut, program, attempt), run, probed))

    @property
    def _folder(self) -> Path:
        return self.scratch / "cut"

    def _cut_out(self, probed: Probed, cut: Cut, within: float | None = None) -> dict[str, Any] | None:
        key, graph = self.key("reduced", probed, cut), self.graph(probed)
        assert probed.case and isinstance(graph, Graph)
        if self._last_cut[0] != key:
            self._last_cut = "", None
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.mkdir()
            source = self.cache / self._graph_key(probed)
            keeps_state = flow_named(probed.flow).keeps_state
            asked = request.CutRequest(
                case=probed.case,
                settings=probed.settings,
                graph=graph,
                cut=cut,
                private=probed.private,
                keeps_state=keeps_state,
                source=source,
                folder=self._folder,
            )
            limited_before = self._limited_outcomes
            reduced = self.job("suite.graph.jobs:cut_out", asked, probed, within)[0].get("reduced")
            if self._limited_outcomes > limited_before:
                return reduced
            self._last_cut = key, reduced
        return self._last_cut[1]

    def _target(self, probed: Probed, cut: Cut | None) -> tuple[CaseRef, Settings]:
        assert probed.case
        if cut is None:
            return probed.case, probed.settings
        self._cut_out(probed, cut)
        names = (request.CASE_FILE, request.ONNX_FILE, request.INPUTS_FILE, request.CALIBRATION_FILE)
        code, model, inputs, calibration = (
            str(file) if (file := self._folder / name).exists() else None for name in names
        )
        case = replace(probed.case, name="cut", dtype="float32", location=code or model or "")
        return case, replace(
            probed.settings, inputs=inputs, calibration=calibration, dims={}, **_OF_THE_WHOLE
        )

    def job(
        self, function: str, argument: Any, probed: Probed, within: float | None = None
    ) -> tuple[dict[str, Any], bytes]:
        """Calls "module:function" in a child. Raises OutOfTime if it takes longer than `within`."""
        whole = self._limits(probed, DEFAULT_SECONDS)
        if within is not None and within <= 0:
            raise OutOfTime
        limits = replace(whole, seconds=min(within or whole.seconds, whole.seconds))
        with suppress(ParentKeepsDying), self.executor.warm().run(function, argument, limits) as (report, _):
            if isinstance(report.ending, watch.TimedOut) and limits != whole:
                raise OutOfTime
            if isinstance(report.ending, watch.TimedOut | watch.OutOfMemory) or report.ending == _KILLED:
                self._limited_outcomes += 1
            return report.fields, report.log
        self._limited_outcomes += 1
        return {}, b""

    def _note_limit(self, result: Result, seconds: float) -> None:
        """Count a result that a limit decided. One that outlasted it may have had its judging cut short."""
        stopped = result.status in (Status.TIMEOUT, Status.OOM) or result.signal == _KILLED.signal
        if stopped or result.seconds >= seconds:
            self._limited_outcomes += 1

    def _limits(self, probed: Probed, least_seconds: float) -> watch.Limits:
        memory = probed.settings.memory_limit or machine.default_memory_limit_mb()
        return watch.Limits(max(_seconds(probed), least_seconds), memory)

    def _graph_key(self, probed: Probed) -> str:
        assert probed.case
        case, settings = probed.case, probed.settings
        model = (case.target, case.name, case.dtype, probed.fingerprint, settings.seed, settings.dims)
        keeps_state = flow_named(probed.flow).keeps_state
        return _digest(_CACHE_FORMAT, self._versions, model, keeps_state, _chosen_calls(probed))

    def key(self, kind: str, probed: Probed, *more: Any) -> str:
        # Limits do not change what a probe that ended in time gave.
        settings = replace(probed.settings, timeout=None, memory_limit=None, isolation="")
        conditions = () if kind == "reduced" else (probed.flow, settings)
        return _digest(kind, self._graph_key(probed), conditions, more)

    def remembered(self, key: str, compute: Callable[[], Any], probed: Probed | None = None) -> Any:
        """Return what `compute` gave for this key, and call it only if that is not on disk.

        An outcome that a limit decided holds only under the limits of `probed`, and is not kept without it.
        """
        file = self.cache / f"{key}.json"
        with suppress(OSError, ValueError):
            return json.loads(file.read_bytes())
        limited_file = None
        if probed:
            limits = (self._limits(probed, 0.0), _seconds(probed, patient=True))
            limited_file = self.cache / f"{key}-{_digest(limits)}.json"
            with suppress(OSError, ValueError):
                value = json.loads(limited_file.read_bytes())
                self._limited_outcomes += 1
                return value
        limited_before = self._limited_outcomes
        value = compute()
        if destination := file if self._limited_outcomes == limited_before else limited_file:
            write_whole(destination, json.dumps(value))
        return value


def _chosen_calls(probed: Probed) -> tuple[Sequence[int] | None, Sequence[int] | None]:
    """Return the positions of the calls to judge and of those to calibrate on. None stands for all."""
    return getattr(probed, "calls", None), getattr(probed, "calibration_calls", None)


def _seconds(probed: Probed, patient: bool = False) -> float:
    """Another flow, or a new interpreter, may rightly take far longer than the pair did."""
    assert probed.case
    limit = probed.settings.timeout or probed.case.timeout or DEFAULT_SECONDS
    return (
        limit
        if patient or probed.seconds is None
        else min(limit, _LEAST_SECONDS + _PATIENCE * probed.seconds)
    )


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(plain(parts), sort_keys=True).encode()).hexdigest()[:24]
