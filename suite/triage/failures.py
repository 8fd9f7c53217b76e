"""A run's failing pairs, each with what it takes to run it again."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from suite.baseline import Baseline, assess
from suite.core.errors import CannotLoad, UsageError
from suite.core.fingerprints import differing_file, digest_of, file_digest, option_digests
from suite.flows import flow_named
from suite.isolation.launcher import Launcher
from suite.planning.changes import changed_option, changed_part
from suite.planning.discovery import Discovery
from suite.probes.failure import Failure
from suite.probes.symptom import Symptom
from suite.records.result import GENERATED, REQUIREMENT, Result, Stage
from suite.records.runs import GRAPHS, Run
from suite.sources import CaseRef
from suite.toolchain import HERE


def select(run: Run, pattern: re.Pattern[str] | None, baseline: Baseline | None) -> list[Failure]:
    failing = [result for result in run.results if result.status.fails]
    chosen = [result for result in failing if not pattern or pattern.search(result.id)]
    if pattern and failing and not chosen:
        raise UsageError(
            f"--filter {pattern.pattern!r} is in none of the {len(failing)} failing ids, "
            f"such as {failing[0].id}. Loosen it."
        )
    if baseline:
        chosen = [result for result in chosen if assess(result, baseline).unexpected]
    return [failure_of(run, result) for result in sorted(chosen, key=lambda result: result.key)]


def failure_of(run: Run, result: Result) -> Failure:
    if GENERATED in result.tags and not (_folder(run, result.target) / result.target).is_file():
        # The run has moved, and its graphs with it.
        result = replace(result, target=str((run.path / GRAPHS / Path(result.target).name).absolute()))
    file = (run.path / (result.log or "")).resolve()
    readable = file.is_file() and file.is_relative_to(run.path.resolve())
    log = file.read_text(encoding="utf-8", errors="replace") if readable else ""
    settings = run.manifest.settings
    settings = replace(
        settings,
        soc=result.soc,
        seed=result.seed,
        flow_options=dict(result.flow_options),
        isolation="fork",
        require={},
        **{name: str(_folder(run, path) / path) for name, path in settings.paths.items()},  # type: ignore[arg-type]
    )
    return Failure(result, log, Symptom.of(result, log), settings)


def _folder(run: Run, path: str) -> Path:
    """A run from another machine is triaged in a checkout, where its working folder does not exist."""
    return Path(run.manifest.directory if Path(run.manifest.directory, path).exists() else "").absolute()


def with_cases(failures: Sequence[Failure], run: Run, launcher: Launcher) -> list[Failure]:
    listed: dict[str, dict[tuple[str, str], CaseRef] | str] = {}
    digest, models = cache(file_digest), _LoadedModels(run, launcher)

    def resolved(failure: Failure) -> Failure:
        result, settings = failure.result, failure.settings
        if result.rung == REQUIREMENT:
            return replace(
                failure, problem="it misses --require, which is no bug. Run `explain` or `tune` on it"
            )
        if result.on_device or settings.device_outputs:
            return replace(failure, problem="its outputs came from a device, and triage runs the simulator")
        try:
            flow_named(result.flow)
        except UsageError:
            return replace(failure, problem=f"the flow {result.flow} is not installed here")
        if result.target not in listed:
            try:
                found = Discovery(launcher, settings, _folder(run, result.target)).cases(result.target)
                listed[result.target] = {(each.name, each.dtype): each for each in found}
            except UsageError as error:
                listed[result.target] = str(error)
        if isinstance(cases := listed[result.target], str):
            return replace(failure, problem=cases)
        if not (case := cases.get((result.case, result.dtype))):
            return replace(failure, problem=f"{result.target} no longer has this case")
        file = case.origin.file
        here = {name: digest(file.parent / name) for name in result.files or [file.name]}
        files = {name: found for name, found in here.items() if found}
        if result.from_own_file and (changed := differing_file(result.files, files)):
            return replace(failure, problem=f"{changed} has changed since the run, so run the pair again")
        if option := changed_option(result, settings):
            return replace(
                failure, problem=f"the file of {option} has changed since the run, so run the pair again"
            )
        failure = replace(failure, case=case)
        if part := models.changed_part(failure):
            return replace(
                failure, case=None, problem=f"its {part} have changed since the run, so run the pair again"
            )
        fingerprint = digest_of([files, option_digests(settings.paths), models.digest(failure)])
        return replace(failure, fingerprint=fingerprint)

    return list(map(resolved, failures))


class _LoadedModels:
    """Builds each of the user's cases again, because its files do not settle which model it gives."""

    def __init__(self, run: Run, launcher: Launcher) -> None:
        self._discovery = Discovery(launcher, run.manifest.settings)
        here = HERE.environment()
        # Another machine or toolchain may rightly draw other weights from the same seed.
        self._is_comparable = all(
            run.manifest.environment.get(key) == here[key] for key in ("cpu", "packages")
        )
        self._digests: dict[tuple[str, str, str, int], str] = {}

    def digest(self, failure: Failure) -> str:
        """Digest the model as it is now, for the key of its cached runs. Empty where its files are enough."""
        result = failure.result
        if not _is_rebuilt(failure):
            return ""
        key = (result.target, result.case, result.dtype, result.seed)
        if key not in self._digests:
            self._digests[key] = ""
            with suppress(CannotLoad):
                request = (failure.case, failure.settings)
                identity = self._discovery.ask("suite.sources.jobs:send_identity", request, result.target)
                self._digests[key] = digest_of(identity)
        return self._digests[key]

    def changed_part(self, failure: Failure) -> str | None:
        if not (failure.case and self._is_comparable and _is_rebuilt(failure)):
            return None
        return changed_part(failure.result, failure.case, failure.settings, self._discovery)


def _is_rebuilt(failure: Failure) -> bool:
    """A case that failed before it had a float answer might hang again, and has no cuts to cache."""
    result = failure.result
    return (
        failure.private and not result.from_model_file and result.stage not in (Stage.BUILD, Stage.REFERENCE)
    )
