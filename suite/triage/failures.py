"""Picks a run's failing pairs, and finds again what it takes to run each of them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from suite.baseline import Baseline, assess
from suite.baseline.gaps import gaps_in
from suite.core.errors import CannotLoad, UsageError
from suite.core.fingerprints import differing_file, digest_of, file_digest, option_digests
from suite.flows import flow_named
from suite.isolation.launcher import Launcher
from suite.planning.changes import changed_option, changed_part
from suite.planning.discovery import Discovery
from suite.probes.failure import Failure
from suite.probes.symptom import Symptom
from suite.records.hub_names import PREFIX
from suite.records.result import GENERATED, REQUIREMENT, Result, Stage
from suite.records.runs import GRAPHS, Run, pinned_target, settings_for_one_model
from suite.sources import CaseRef
from suite.toolchain import HERE


def select(run: Run, pattern: re.Pattern[str] | None, baseline: Baseline | None) -> list[Failure]:
    """Return the run's failures whose ids hold the pattern, and that the baseline does not expect."""
    failing = [result for result in run.results if result.status.fails]
    chosen = [result for result in failing if not pattern or pattern.search(result.id)]
    selects_a_gap = pattern and any(pattern.search(gap.slow.id) for gap in gaps_in(run.results))
    if pattern and failing and not chosen and not selects_a_gap:
        raise UsageError(
            f"--filter {pattern.pattern!r} is in none of the {len(failing)} failing ids, "
            f"such as {failing[0].id}. Loosen it."
        )
    if baseline:
        # A known failure that only got slower is no new failure.
        chosen = [result for result in chosen if assess(replace(result, cost=None), baseline).unexpected]
    return [failure_of(run, result) for result in sorted(chosen, key=lambda result: result.key)]


def failure_of(run: Run, result: Result) -> Failure:
    """Return a failing result with its log and its settings. `with_cases` adds its case."""
    if GENERATED in result.tags and not (_base_folder(run, result.target) / result.target).is_file():
        # The run has moved, and the fuzzer's graphs have moved with it.
        result = replace(result, target=str((run.path / GRAPHS / Path(result.target).name).absolute()))
    run_settings = run.manifest.settings.without_device()
    absolute_paths: dict[str, Any] = {
        option: str(_base_folder(run, path) / path) for option, path in run_settings.paths.items()
    }
    settings = replace(
        run_settings,
        soc=result.soc,
        seed=result.seed,
        flow_options=dict(result.flow_options),
        isolation="fork",
        require={},
        method=result.graph or run_settings.method,
        **absolute_paths,
    )
    log = _log_of(run, result)
    return Failure(
        result, log, Symptom.of(result, log), settings_for_one_model(settings, result.target, result.task)
    )


def with_cases(failures: Sequence[Failure], run: Run, launcher: Launcher) -> list[Failure]:
    """Return each failure with its case, or else with the `problem` that keeps it from running here."""
    finder = _CaseFinder(run, launcher)
    return [finder.with_case(failure) for failure in failures]


def _log_of(run: Run, result: Result) -> str:
    """Read a result's log. A run may come from someone else, so no file outside its folder is read."""
    file = (run.path / (result.log or "")).resolve()
    is_readable = file.is_file() and file.is_relative_to(run.path.resolve())
    return file.read_text(encoding="utf-8", errors="replace") if is_readable else ""


def _base_folder(run: Run, path: str) -> Path:
    """Return the folder that a path of the run is relative to: the run's working folder, or else ours.

    A run from another machine is triaged in a checkout, where the run's working folder does not exist.
    """
    working_folder = Path(run.manifest.directory)
    return working_folder.absolute() if (working_folder / path.removeprefix(PREFIX)).exists() else Path.cwd()


class _CaseFinder:
    """Finds the cases of one run again, and checks that each is still the model that failed."""

    def __init__(self, run: Run, launcher: Launcher) -> None:
        self._run = run
        self._launcher = launcher
        self._discovery = Discovery(launcher, run.manifest.settings)
        here = HERE.environment()
        # Another machine or toolchain may rightly draw other weights from the same seed.
        self._can_compare_weights = all(
            run.manifest.environment.get(key) == here[key] for key in ("cpu", "packages")
        )
        self._file_digest = cache(file_digest)
        # Each target's cases by their name and dtype, or why the target cannot be listed.
        self._listings: dict[str, dict[tuple[str, str], CaseRef] | str] = {}
        self._model_digests: dict[tuple[str, str, str, int], str] = {}

    def with_case(self, failure: Failure) -> Failure:
        """Return the failure with its case and the key of its cached runs, or else with a `problem`."""
        if problem := _why_not_runnable(failure):
            return replace(failure, problem=problem)
        case = self._case_of(failure)
        if isinstance(case, str):
            return replace(failure, problem=case)
        files = self._files_now(failure.result, case)
        if change := self._change_since_run(failure, case, files):
            return replace(failure, problem=f"{change} since the run, so run the pair again")
        parts = [files, option_digests(failure.settings.paths), self._model_digest(failure, case)]
        return replace(failure, case=case, fingerprint=digest_of(parts))

    def _case_of(self, failure: Failure) -> CaseRef | str:
        """Return a failure's case as its target now lists it, or say why there is no such case."""
        result, target = failure.result, pinned_target(failure.result)
        if target not in self._listings:
            try:
                discovery = Discovery(self._launcher, failure.settings, _base_folder(self._run, target))
                self._listings[target] = {(case.name, case.dtype): case for case in discovery.cases(target)}
            except UsageError as error:
                self._listings[target] = str(error)
        listing = self._listings[target]
        if isinstance(listing, str):
            return listing
        return listing.get((result.case, result.dtype)) or f"{target} no longer has this case"

    def _files_now(self, result: Result, case: CaseRef) -> dict[str, str]:
        """Return the digest of each of a case's files that still exists."""
        file = case.origin.file
        digests = {name: self._file_digest(file.parent / name) for name in result.files or [file.name]}
        return {name: digest for name, digest in digests.items() if digest}

    def _change_since_run(self, failure: Failure, case: CaseRef, files: dict[str, str]) -> str:
        """Say what has changed since the run, or return nothing if the pair is still the same."""
        result, settings = failure.result, failure.settings
        if result.from_own_file and (file := differing_file(result.files, files)):
            return f"{file} has changed"
        if option := changed_option(result, settings):
            return f"the file of {option} has changed"
        is_comparable = self._can_compare_weights and _is_rebuilt(failure)
        if is_comparable and (part := changed_part(result, case, settings, self._discovery)):
            return f"its {part} have changed"
        return ""

    def _model_digest(self, failure: Failure, case: CaseRef) -> str:
        """Build a user's case and digest its model. Returns nothing where the case's files are enough."""
        if not _is_rebuilt(failure):
            return ""
        result = failure.result
        key = (result.target, result.case, result.dtype, result.seed)
        if key not in self._model_digests:
            self._model_digests[key] = ""
            with suppress(CannotLoad):
                request = (case, failure.settings)
                identity = self._discovery.ask("suite.sources.jobs:send_identity", request, result.target)
                self._model_digests[key] = digest_of(identity)
        return self._model_digests[key]


def _why_not_runnable(failure: Failure) -> str:
    """Say why triage cannot repeat a failure whatever its case, or return nothing."""
    result = failure.result
    if result.rung == REQUIREMENT:
        return "it misses --require, which is no bug. Run `explain` or `tune` on it"
    if result.needs_hardware or failure.settings.device_outputs:
        return "it failed on a device, and triage runs the simulator"
    try:
        flow_named(result.flow)
    except UsageError:
        return f"the flow {result.flow} is not installed here"
    return ""


def _is_rebuilt(failure: Failure) -> bool:
    """Tell whether a case must be built again to learn its model, as a user's Python case must.

    A case that failed before it had a float answer is not built: it might hang again, and has no cuts.
    """
    result = failure.result
    is_own_python_case = failure.private and not result.from_model_file
    return is_own_python_case and result.stage not in (Stage.BUILD, Stage.REFERENCE)
