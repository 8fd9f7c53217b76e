"""Decides whether a command may continue a recorded run.

The selection may grow. But nothing that decided a recorded result may have changed, or that result would
stand for a model or a toolchain that was never checked.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from suite.core.errors import UsageError
from suite.core.fingerprints import file_digest
from suite.pair.spec import Pair
from suite.planning.changes import changed_option, changed_part, was_built
from suite.planning.discovery import Discovery
from suite.records.codec import plain
from suite.records.hub_names import revision_in
from suite.records.result import GENERATED, Result
from suite.records.runs import MODEL_PACKAGES, Manifest, Run, Settings, pinned_target
from suite.sources import CaseRef

# A change in one of these settings does not make a recorded result mean something else.
_SETTINGS_THAT_MAY_CHANGE = ("timeout", "memory_limit", "isolation", "all_samples", "device", "device_facts")

# The cases that are selected now, by their name and dtype.
_CasesByName = Mapping[tuple[str, str], CaseRef]


def resumed_manifest(run: Run, new: Manifest, pairs: Sequence[Pair], discovery: Discovery | None) -> Manifest:
    """Return the manifest with which `run` continues. Raises UsageError if it may not.

    `new` and `pairs` are what the present command asks for. Without a `discovery`, no case is built again.
    """
    cases = {(pair.case.name, pair.case.dtype): pair.case for pair in pairs}
    _refuse_other_settings(run, new)
    _refuse_other_revisions(run, cases)
    _refuse_changed_files(run, cases)
    _refuse_changed_option_files(run, new.settings)
    if discovery:
        _refuse_changed_builds(run, cases, new.settings, discovery)

    old = run.manifest
    environment = dict(old.environment)
    if new.model_packages:
        environment[MODEL_PACKAGES] = new.model_packages
    return replace(
        old,
        targets=list(dict.fromkeys([*old.targets, *new.targets])),
        flows=list(dict.fromkeys([*old.flows, *new.flows])),
        settings=replace(new.settings, all_samples=old.settings.all_samples or new.settings.all_samples),
        # Two different selections together need not have every case in every flow.
        narrowed=old.narrowed or old.selection != new.selection,
        fail_on=new.fail_on,
        baseline=new.baseline,
        environment=environment,
    )


def _refuse_other_settings(run: Run, new: Manifest) -> None:
    """Refuse another setting, shard or version of the toolchain."""
    before, now = _fixed_facts(run.manifest), _fixed_facts(new)
    # Only a command with an `hf:` target records these, and a run may gain such a target when it resumes.
    for package in run.manifest.model_packages.keys() & new.model_packages.keys():
        before[package], now[package] = run.manifest.model_packages[package], new.model_packages[package]
    differences = [
        f"{name} was {before.get(name)}, and is {now.get(name)}"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    if differences:
        raise UsageError(
            f"cannot resume {run.path}: {'; '.join(differences)}. Put that back, or give another --out."
        )


def _fixed_facts(manifest: Manifest) -> dict[str, object]:
    """Return what must stay the same through a run, as JSON data, so that a tuple equals a stored list."""
    settings = asdict(manifest.settings)
    for name in _SETTINGS_THAT_MAY_CHANGE:
        del settings[name]
    # A device may have a new address or kernel. Its platform, its SoC and its versions must be the same.
    settings["device"] = manifest.settings.device_name or None
    return plain({**settings, "shard": manifest.shard, **manifest.toolchain})


def _refuse_other_revisions(run: Run, cases: _CasesByName) -> None:
    """Refuse a model of the hub that is at another commit now than the recorded pairs were."""
    for result in run.results:
        case = cases.get((result.case, result.dtype))
        recorded = result.task.revision if result.task else ""
        if case and recorded and revision_in(Path(case.location).parent) not in ("", recorded):
            raise UsageError(
                f"cannot resume {run.path}: {case.target} is now another revision than its {result.id} is "
                f"from. Give {pinned_target(result)} as the target, or another --out."
            )


def _refuse_changed_files(run: Run, cases: _CasesByName) -> None:
    """Refuse a case that has a recorded case's name, but is from another file or from one since edited."""
    digest_of_file = cache(file_digest)
    for result in run.results:
        case = cases.get((result.case, result.dtype))
        if case and (changed_file := _first_changed_file(run, result, case, digest_of_file)):
            raise UsageError(
                f"cannot resume {run.path}: its {result.id} is from {result.target}, and {changed_file} "
                "has changed since or is another file. Put that back, or give another --out."
            )


def _first_changed_file(
    run: Run, result: Result, case: CaseRef, digest_of_file: Callable[[Path], str]
) -> str | None:
    """Return a file of `case` that is not the one which `result` was made from, if there is any."""
    location = Path(case.location)
    if not result.from_own_file:
        # The result is of a built-in case. Only a user's file has a path as its location.
        return case.target if location.is_absolute() else None
    if not result.files:
        # The result has no digests, so the file at its target's path is all that there is to compare with.
        recorded_path = Path(run.manifest.directory, result.target)
        differs = recorded_path.exists() and digest_of_file(recorded_path) != digest_of_file(location)
        return case.target if differs else None
    # The first file is the target itself, and the others are named from its folder.
    _, *other_names = result.files
    paths = [location, *(location.parent / name for name in other_names)]
    for path, recorded_digest in zip(paths, result.files.values(), strict=True):
        if digest_of_file(path) != recorded_digest:
            return os.path.relpath(path)
    return None


def _refuse_changed_option_files(run: Run, settings: Settings) -> None:
    """Refuse new content in a file that an option names, such as --inputs."""
    # Every pair of a run has the same options, so one result speaks for all.
    result = next((result for result in run.results if result.contents), None)
    if result and (option := changed_option(result, settings)):
        raise UsageError(
            f"cannot resume {run.path}: the file of {option} has changed since, or is another file. "
            "Put that back, or give another --out."
        )


def _refuse_changed_builds(run: Run, cases: _CasesByName, settings: Settings, discovery: Discovery) -> None:
    """Build each of the user's finished cases again, and refuse one that comes out differently.

    That finds a change which a result's list of files does not show, such as one in safetensors weights.
    """
    unchecked_cases = dict(cases)
    for result in run.results:
        if not was_built(result) or GENERATED in result.tags:
            continue
        # A case has a result in each flow, and is built only for the first.
        case = unchecked_cases.pop((result.case, result.dtype), None)
        if case and (part := changed_part(result, case, settings, discovery)):
            raise UsageError(
                f"cannot resume {run.path}: its {result.id} is from {result.target}, whose {part} have "
                "changed since. Put those back, or give another --out."
            )
