"""Finds a target's cases. Runs in the controller, which has a child import or parse every file."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import platformdirs

from suite.core import machine
from suite.core.errors import CannotLoad, UsageError, disk_full
from suite.core.files import write_whole
from suite.flows import PACKAGES
from suite.isolation import watch
from suite.isolation.launcher import Launcher, ParentKeepsDying
from suite.pair.execute import out_of_room
from suite.records.codec import decode
from suite.records.runs import Settings
from suite.sources import PACKAGE, CaseRef, ModelFile, Source, expand, is_suite

_LISTING_SECONDS = 600.0


def preload_for(cases: Iterable[CaseRef]) -> list[str]:
    return sorted({module for case in cases for module in case.origin.preload})


class Discovery:
    """Starts a warm parent only if a listing is not in the cache."""

    def __init__(self, launcher: Launcher, settings: Settings, directory: Path | None = None) -> None:
        self._launcher, self._settings, self._directory = launcher, settings, directory
        self._started = False

    def cases(self, *targets: str) -> list[CaseRef]:
        """One model file is loaded whole, so that a bad one is refused. Among several, it gets a result."""
        sources = [(target, source) for target in targets for source in expand(target, self._directory)]
        files = [(target, source) for target, source in sources if isinstance(source, ModelFile)]
        is_alone = len(files) == 1 and not Path(self._directory or "", files[0][0]).is_dir()
        found = [] if is_alone or not files else self._model_files(files)
        for target, source in sources:
            if is_alone or not source.is_model_file:
                listed = (self._cached if is_suite(target, self._directory) else self._list)(target, source)
                if not listed:
                    raise UsageError(
                        f"{target} has no cases. Mark each with @case, after `from suite import case`."
                    )
                found += decode(list[CaseRef], listed)
        return sorted(found, key=lambda case: targets.index(case.target))

    def _model_files(self, files: Sequence[tuple[str, ModelFile]]) -> list[CaseRef]:
        dtypes = self._child(
            "suite.sources.jobs:list_dtypes", [file for _, file in files], "the model files"
        ).fields
        refs, stems = [], Counter(path.with_suffix("") for path in {file.file for _, file in files})
        for target, file in files:
            ref = replace(file.ref(target, dtypes.get(file.location, ())), one_of_several=True)
            if (folder := Path(self._directory or "", target).absolute()).is_dir():
                path = file.file.relative_to(folder)
                twins = stems[file.file.with_suffix("")] > 1
                ref = replace(ref, name=re.sub(r"\W+", "_", str(path if twins else path.with_suffix(""))))
            refs.append(ref)
        return refs

    def _child(self, function: str, argument: Any, subject: str) -> watch.ChildReport:
        if not self._started:
            self._launcher.toolchain.require(["torch"])
            self._launcher.warm("suite.pair.warm:import_modules", [])
            self._started = True
        limits = watch.Limits(_LISTING_SECONDS, machine.default_memory_limit_mb())
        try:
            with self._launcher.run(function, argument, limits) as (outcome, folder):
                if outcome.fields.get("problem") and out_of_room(folder, outcome):
                    raise disk_full()
        except ParentKeepsDying:
            raise UsageError(
                f"loading {subject} kills the process above it. Move that code into a case."
            ) from None
        return outcome

    def ask(self, function: str, argument: Any, subject: str) -> dict[str, Any]:
        outcome = self._child(function, argument, subject)
        if not isinstance(outcome.ending, watch.Finished):
            raise CannotLoad(
                f"cannot load {subject}: the process {outcome.ending}. Check that it loads alone."
            )
        if problem := outcome.fields.get("problem"):
            raise CannotLoad(problem)
        return outcome.fields

    def _list(self, target: str, source: Source) -> list[dict[str, Any]]:
        return self.ask("suite.sources.jobs:list_cases", (target, source, self._settings), target)["cases"]

    def _cached(self, target: str, source: Source) -> list[dict[str, Any]]:
        file = self._cache_file(target, source)
        if (listed := _read(file)) is None:
            _keep(file, listed := self._list(target, source))
        return listed

    def ops(self, cases: Sequence[CaseRef]) -> list[Sequence[str] | None]:
        """The ops that each case uses. None where that cannot be known, as for one that dies."""
        files = {
            target: self._cache_file(target, expand(target)[0]).with_suffix(".ops.json")
            for target in {case.target for case in cases}
            if is_suite(target, self._directory)
        }
        known: dict[str, dict[str, Any]] = defaultdict(dict, {t: _read(f) or {} for t, f in files.items()})
        waiting = [case for case in cases if f"{case.name} {case.dtype}" not in known[case.target]]
        while waiting:
            found = self._child("suite.sources.used_ops:list_ops", (waiting, self._settings), "the cases")
            done = sum(map(str.isdecimal, found.fields))
            for number, case in enumerate(waiting[: done + 1]):
                known[case.target][f"{case.name} {case.dtype}"] = found.fields.get(str(number))
            waiting = waiting[done + 1 :]
            for target, file in files.items():
                _keep(file, known[target])
        return [known[case.target][f"{case.name} {case.dtype}"] for case in cases]

    def _cache_file(self, target: str, source: Source) -> Path:
        """A built-in suite's listing is a function of this package's source and the toolchain's versions."""
        versions = list(map(self._launcher.toolchain.version, PACKAGES))
        digest = hashlib.sha256(f"{versions} {self._settings.all_samples}".encode())
        sources = [
            PACKAGE / "core/cases.py",
            *PACKAGE.glob("sources/*.py"),
            *(PACKAGE / target).rglob("*.py"),
            *[source.file] * source.holds_onnx,
        ]
        for file in sorted(sources):
            digest.update(file.name.encode() + file.read_bytes())
        return platformdirs.user_cache_path("lowercheck") / f"{target}-{digest.hexdigest()[:24]}.json"


def _read(file: Path) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    return None


def _keep(file: Path, value: Any) -> None:
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, json.dumps(value))
