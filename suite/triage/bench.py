"""Runs triage's jobs, each in a child, and remembers every outcome on disk so that none runs twice."""

import ast
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from suite import machine
from suite.flows import flow_named
from suite.isolation import watch
from suite.isolation.launcher import Launcher, ParentKeepsDying
from suite.pair.execute import Executor
from suite.pair.spec import DEFAULT_SECONDS, CaseRef, Order, Pair
from suite.result import Result, Status, plain
from suite.runs import Settings
from suite.triage import request
from suite.triage.failures import Failure
from suite.triage.graph import Cut, Graph, Specimen
from suite.triage.symptom import Symptom

# Raise it when a cached outcome would no longer be what the code gives.
_CACHE_FORMAT = 3
_LOG_CHARS = 60_000
_CHATTER = re.compile(r"^(?>.*?\[[VI]:onnxruntime)(?!.*(?:<E>|ERROR)).*\n", re.MULTILINE)


@dataclass(frozen=True)
class Seen:
    """One run of a pair or of a cut."""

    result: Result
    log: str

    @cached_property
    def symptom(self) -> Symptom:
        return Symptom.of(self.result, self.log)


@dataclass(frozen=True)
class Ran:
    """One run of a script. `code` is negative for a signal, and None past a limit."""

    code: int | None
    output: str


class OutOfTime(Exception):
    """The budget ended before the probe did, so its outcome is unknown."""


class Bench:
    """For one thread at a time. Its warm parent starts with the first job that is not in the cache."""

    def __init__(self, flows: Sequence[str], preload: Sequence[str], cache: Path, versions: Any) -> None:
        self.executor = Executor(flows, [*preload, "suite.triage.child.carve"])
        self._cache, self._versions = cache, versions
        self._scratch = tempfile.TemporaryDirectory(prefix="lowercheck-triage-")
        self._carved: tuple[str, dict[str, Any] | None] = ("", None)
        self._graphs: dict[str, Graph | str] = {}

    def close(self) -> None:
        self.executor.close()
        self._scratch.cleanup()

    def graph(self, failure: Failure) -> Graph | str:
        """The case's graph, or why it has none."""
        key = self._graph_key(failure)

        def dissect() -> dict[str, Any]:
            (self._cache / key).mkdir(exist_ok=True)
            keeps_state = flow_named(failure.result.flow).keeps_state
            argument = (failure.case, failure.settings, keeps_state, self._cache / key)
            return self._job("dissect", argument, failure)[0]

        if key not in self._graphs:
            fields = self._remembered(key, dissect)
            problem = fields.get("problem", "it dies before it gives a graph to cut")
            self._graphs = {key: Graph.from_dict(fields["graph"]) if "graph" in fields else problem}
        return self._graphs[key]

    def specimen(self, failure: Failure, cut: Cut) -> Specimen | None:
        """None where the cut is no valid model."""
        fields = self._remembered(self._key("specimen", failure, cut), lambda: self._carve(failure, cut))
        return fields and Specimen(**fields)

    def side_files(self, failure: Failure, cut: Cut, specimen: Specimen) -> list[Path]:
        """They last until the next job."""
        if specimen.side_files:
            self._carve(failure, cut)
        return [self._folder / name for name in specimen.side_files]

    def probe(
        self,
        failure: Failure,
        cut: Cut | None,
        *,
        flow: str | None = None,
        fresh: bool = False,
        verbose: bool = False,
        attempt: int = 0,
        within: float | None = None,
    ) -> Seen:
        """Run a cut, or with None the case itself. Raises OutOfTime if it takes longer than `within`."""
        name = flow or failure.result.flow

        def run() -> dict[str, Any]:
            limit = _seconds(failure)
            if within is not None and within <= 0:
                raise OutOfTime
            case, settings = self._target(failure, cut)
            seconds = min(limit, within or limit)
            settings = replace(settings, timeout=seconds, isolation="fresh" if fresh else "fork")
            record = self.executor.attempt(Order(Pair(case, name), settings, verbose=verbose))
            if record.result.status is Status.TIMEOUT and seconds < limit:
                raise OutOfTime
            return {"result": plain(record.result), "log": _trimmed(record.log)}

        fields = self._remembered(self._key("probe", failure, cut, name, fresh, verbose, attempt), run)
        return Seen(Result.from_dict(fields["result"]), fields["log"])

    def as_onnx(self, failure: Failure, cut: Cut) -> Failure | None:
        """The cut's exported model as a target of its own, unless that does not fail in the same way."""
        key = self._key("onnx", failure, cut)
        folder = (self._cache / key).absolute()
        model, inputs = folder / request.ONNX_FILE, folder / request.INPUTS_FILE

        def export() -> bool:
            case, settings = self._target(failure, cut)
            files = self.executor.attempt(
                Order(Pair(case, "ort_cpu"), settings, keep_artifacts=True)
            ).artifacts
            folder.mkdir(exist_ok=True)
            for name, data in files.items():
                (folder / name).write_bytes(data)
            if files:
                # By position, since the exporter names the inputs.
                np.savez(inputs, *dict(np.load(inputs)).values())
            return bool(files)

        if not (failure.case and self._remembered(key, export)):
            return None
        case, settings = (
            replace(failure.case, location=str(model)),
            replace(failure.settings, inputs=str(inputs)),
        )
        exported = replace(failure, case=case, settings=settings, files=key)
        return exported if self.probe(exported, None).symptom.same_way(failure.symptom) else None

    def arbitrate(self, failure: Failure, cut: Cut | None) -> str:
        """What ONNX's checker and reference evaluator make of the exported model."""

        def run() -> str:
            return self._job("arbiter", self._target(failure, cut), failure)[0].get("verdict", "")

        return self._remembered(self._key("arbiter", failure, cut), run)

    def run_script(self, failure: Failure, cut: Cut, specimen: Specimen, script: str, attempt: int) -> Ran:
        def run() -> dict[str, Any]:
            with tempfile.TemporaryDirectory(dir=self._scratch.name) as folder:
                for file in self.side_files(failure, cut, specimen):
                    shutil.copy(file, folder)
                Path(folder, "repro.py").write_text(script, encoding="utf-8")
                # The user's own environment, and none of what the runner sets up for its children.
                environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
                fields, log = self._job("script", (Path(folder, "repro.py"), environment), failure)
                return {"code": fields.get("code"), "output": _trimmed(log).replace(f"{folder}/", "")}

        # A new docstring or comment does not change what a script does.
        program = [ast.dump(statement) for statement in ast.parse(script).body[1:]]
        return Ran(**self._remembered(self._key("script", failure, cut, program, attempt), run))

    @property
    def _folder(self) -> Path:
        return Path(self._scratch.name, "cut")

    def _carve(self, failure: Failure, cut: Cut) -> dict[str, Any] | None:
        key, graph = self._key("specimen", failure, cut), self.graph(failure)
        assert failure.case and isinstance(graph, Graph)
        if self._carved[0] != key:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.mkdir()
            source = self._cache / self._graph_key(failure)
            keeps_state = flow_named(failure.result.flow).keeps_state
            carving = request.Carving(
                failure.case, failure.settings, graph, cut, failure.private, keeps_state, source, self._folder
            )
            self._carved = key, self._job("carve", carving, failure)[0].get("specimen")
        return self._carved[1]

    def _target(self, failure: Failure, cut: Cut | None) -> tuple[CaseRef, Settings]:
        assert failure.case
        if cut is None:
            return failure.case, failure.settings
        self._carve(failure, cut)
        names = (request.CASE_FILE, request.ONNX_FILE, request.INPUTS_FILE, request.CALIBRATION_FILE)
        code, model, inputs, calibration = (
            str(file) if (file := self._folder / name).exists() else None for name in names
        )
        case = replace(failure.case, name="cut", dtype="float32", location=code or model or "")
        return case, replace(failure.settings, inputs=inputs, calibration=calibration, dims={})

    def _job(self, module: str, argument: Any, failure: Failure) -> tuple[dict[str, Any], bytes]:
        memory = failure.settings.memory_limit or machine.default_memory_limit_mb()
        limits = watch.Limits(max(_seconds(failure), DEFAULT_SECONDS), memory)
        launcher: Launcher = self.executor.warm()
        with (
            suppress(ParentKeepsDying),
            launcher.run(f"suite.triage.child.{module}:run", argument, limits) as ran,
        ):
            return ran[0].fields, ran[0].log
        return {}, b""

    def _graph_key(self, failure: Failure) -> str:
        result, settings = failure.result, failure.settings
        case = (result.target, result.case, result.dtype, failure.files, settings.seed, settings.dims)
        return _digest(_CACHE_FORMAT, self._versions, case, flow_named(result.flow).keeps_state)

    def _key(self, kind: str, failure: Failure, *more: Any) -> str:
        settings = failure.settings
        conditions = (
            () if kind == "specimen" else (settings.soc, settings.flow_options, settings.compile_only)
        )
        return _digest(kind, self._graph_key(failure), conditions, more)

    def _remembered(self, key: str, compute: Callable[[], Any]) -> Any:
        file = self._cache / f"{key}.json"
        with suppress(OSError, ValueError):
            return json.loads(file.read_bytes())
        value = compute()
        write_whole(file, json.dumps(value))
        return value


def write_whole(file: Path, text: str) -> None:
    """A kill leaves the old file or the new one."""
    draft = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    draft.write_text(text, encoding="utf-8", errors="replace")
    draft.replace(file)


def _seconds(failure: Failure) -> float:
    assert failure.case
    return failure.settings.timeout or failure.case.timeout or DEFAULT_SECONDS


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(plain(parts), sort_keys=True).encode()).hexdigest()[:24]


def _trimmed(log: bytes) -> str:
    text = _CHATTER.sub("", log.decode(errors="replace"))
    half = _LOG_CHARS // 2
    return text if len(text) <= _LOG_CHARS else f"{text[:half]}\n[...]\n{text[-half:]}"
