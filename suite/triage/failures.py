"""A run's failing pairs, each with what it takes to run it again."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from suite.baseline import Baseline, assess
from suite.core.errors import UsageError
from suite.core.fingerprints import differing_file, file_digest, fingerprint
from suite.flows import flow_named
from suite.isolation.launcher import Launcher
from suite.planning.discovery import Discovery
from suite.probes.failure import Failure
from suite.probes.symptom import Symptom
from suite.records.result import GENERATED, REQUIREMENT, Result
from suite.records.runs import GRAPHS, Run
from suite.sources import CaseRef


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
    digest = cache(file_digest)

    def resolved(failure: Failure) -> Failure:
        result, settings = failure.result, failure.settings
        if result.rung == REQUIREMENT:
            return replace(
                failure, problem="it misses --require, which is no bug. Run `explain` or `tune` on it"
            )
        if result.on_device:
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
        given = {each: digest(Path(each)) for each in settings.paths.values()}
        return replace(failure, case=case, fingerprint=fingerprint(files | given))

    return list(map(resolved, failures))
