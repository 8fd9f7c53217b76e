"""Tells how well a baseline still fits: what was fixed, what is gone, and what it does not cover."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from suite.baseline.expect import Kind, assess
from suite.baseline.files import Baseline, BaselineFile, Scope, target_name
from suite.records.result import Result
from suite.records.runs import Manifest, Run

_IDS_SHOWN = 5


@dataclass(frozen=True)
class Review:
    """Lists the ways in which a baseline is out of date. They fail a run only under --strict."""

    warnings: list[str] = field(default_factory=list)
    # The ids of the pairs that do better than the baseline says.
    fixed: list[str] = field(default_factory=list)
    # The ids in the baseline that are no longer a case.
    stale: list[str] = field(default_factory=list)
    # The ids of the results that have no entry.
    uncovered: list[str] = field(default_factory=list)

    @property
    def strict_failure(self) -> bool:
        return bool(self.fixed or self.stale or self.uncovered)

    def lines(self) -> list[str]:
        """Return the review as plain text for a terminal."""
        lines = [f"warning: {warning}" for warning in self.warnings]
        lines += _id_list("fixed (better than the baseline)", self.fixed)
        lines += _id_list("stale (in the baseline, but no longer a case)", self.stale)
        lines += _id_list("uncovered (not in the baseline)", self.uncovered)
        if self.strict_failure:
            prune_flag = " --prune" if self.stale else ""
            lines.append(f"To record these: lowercheck baseline RUN --out DIR{prune_flag}")
        return lines


def _id_list(label: str, pair_ids: Sequence[str]) -> list[str]:
    """Return a heading and the first few ids under it, or nothing if there are no ids."""
    if not pair_ids:
        return []
    lines = [f"{len(pair_ids)} {label}:", *(f"  {pair_id}" for pair_id in pair_ids[:_IDS_SHOWN])]
    if len(pair_ids) > _IDS_SHOWN:
        lines.append(f"  and {len(pair_ids) - _IDS_SHOWN} more")
    return lines


def review(runs: Sequence[Run], baseline: Baseline) -> Review:
    """Review a baseline against some runs."""
    results = [result for run in runs for result in run.results]
    return review_results(results, [run.manifest for run in runs], baseline)


def review_results(results: Sequence[Result], manifests: Sequence[Manifest], baseline: Baseline) -> Review:
    """Review a baseline against results that are already merged, and the manifests of their runs."""
    warnings: list[str] = []
    stale: set[str] = set()
    for scope in sorted({Scope.of(result) for result in results}):
        if file := baseline.files.get(scope):
            warnings += _setup_warnings(file, manifests)
            stale.update(stale_ids(file, manifests))
        else:
            warnings.append(_no_file_warning(scope, baseline))

    fixed: set[str] = set()
    uncovered: set[str] = set()
    only_compiled = 0
    fail_on = failing_statuses(manifests)
    for result in results:
        if warning := _model_warning(result, baseline):
            warnings.append(warning)
        if baseline.entry(result) is None:
            uncovered.add(result.id)
            continue
        kind = assess(result, baseline, fail_on).kind
        if kind in (Kind.FIXED, Kind.FASTER):
            fixed.add(result.id)
        elif kind is Kind.NOT_RUN:
            only_compiled += 1
    if only_compiled:
        warnings.append(
            f"{only_compiled} of the baseline's pairs were only compiled, so their outputs went unchecked."
        )
    warnings += _unestimated_warnings(results, baseline)
    distinct_warnings = list(dict.fromkeys(warnings))
    return Review(distinct_warnings, sorted(fixed), sorted(stale), sorted(uncovered))


def _unestimated_warnings(results: Sequence[Result], baseline: Baseline) -> list[str]:
    """Warn if some pairs have cycles in the baseline, and were lowered but not estimated."""
    unestimated = 0
    for result in results:
        entry = baseline.entry(result)
        if entry and entry.cycles and result.partitions and result.estimate is None:
            unestimated += 1
    if not unestimated:
        return []
    return [
        f"{unestimated} of the baseline's pairs have no estimate, so their speed went unchecked. "
        "Give --estimate."
    ]


def _no_file_warning(scope: Scope, baseline: Baseline) -> str:
    warning = f"the baseline has no file for {scope}, so every failure there is new."
    scopes_of_flow = [str(recorded) for recorded in baseline.files if recorded.flow == scope.flow]
    if scopes_of_flow:
        warning += f" It has only {'; '.join(scopes_of_flow)}."
    return warning


def _setup_warnings(file: BaselineFile, manifests: Sequence[Manifest]) -> Iterator[str]:
    """Yield a warning for each run whose toolchain or inputs are not those that the file records."""
    recorded_inputs = {key: value for key, value in file.settings.items() if key != "all_samples"}
    for manifest in manifests_for(file.scope, manifests):
        if changes := version_changes(file.toolchain, manifest.toolchain):
            yield f"the baseline is from another toolchain: {', '.join(changes)}."
        inputs = input_settings(manifest)
        if inputs != recorded_inputs:
            yield (
                f"{file.path.name} is from other inputs or requirements: "
                f"{recorded_inputs or 'none'}, and now {inputs or 'none'}."
            )


def _model_warning(result: Result, baseline: Baseline) -> str | None:
    """Return a warning if the result's model is not exactly the one that the entry with its id records."""
    entry = baseline.entry_with_same_id(result)
    if entry is None:
        return None
    if not entry.is_for(result):
        return f"the baseline is of {entry.target}, and {result.target} is another model."
    if result.fingerprint and entry.fingerprint and result.fingerprint != entry.fingerprint:
        return f"{result.target}, or a file that it reads, has changed since the baseline."
    return None


def failing_statuses(manifests: Iterable[Manifest]) -> set[str]:
    """Return the statuses that any of these runs gave to --fail-on."""
    return {status for manifest in manifests for status in manifest.fail_on}


def manifests_for(scope: Scope, manifests: Iterable[Manifest]) -> list[Manifest]:
    """Return the manifests of the runs that could have given results in `scope`."""
    return [
        manifest
        for manifest in manifests
        if scope.soc in manifest.settings.socs
        and manifest.settings.seed == scope.seed
        and manifest.settings.device_name == scope.device
        and scope.flow in manifest.flows
        # A flow records only the options that it knows, so the run may have had more.
        and set(scope.flow_options) <= manifest.settings.flow_options.items()
    ]


def stale_ids(file: BaselineFile, manifests: Sequence[Manifest]) -> list[str]:
    """Return the ids in a file that are no longer a case.

    Only a run of a whole target can show that. A filter or a missing shard may just have left the id out.
    """
    manifests = manifests_for(file.scope, manifests)
    whole_targets = _targets_selected_whole(manifests)
    if file.settings.get("all_samples") or any(manifest.settings.all_samples for manifest in manifests):
        # --all-samples gives OpInfo other cases, and an entry does not say which way of sampling gave it.
        whole_targets.discard("opinfo")
    selected_ids = {pair_id for manifest in manifests for pair_id in manifest.ids}
    return [
        pair_id
        for pair_id, entry in file.entries.items()
        if entry.target in whole_targets and pair_id not in selected_ids
    ]


def _targets_selected_whole(manifests: Sequence[Manifest]) -> set[str]:
    """Return the targets of which these runs, taken together, selected every case."""
    shards_present = defaultdict(set)
    for manifest in manifests:
        if manifest.shard:
            number, count = manifest.shard
            shards_present[manifest.selection, count].add(number)

    def has_every_shard(manifest: Manifest) -> bool:
        if not manifest.shard:
            return True
        _, count = manifest.shard
        return len(shards_present[manifest.selection, count]) == count

    whole_runs = [manifest for manifest in manifests if not manifest.narrowed and has_every_shard(manifest)]
    return {target_name(target) for manifest in whole_runs for target in manifest.targets}


def input_settings(manifest: Manifest) -> dict[str, Any]:
    """Return the settings of a run that change what a pair is fed or held to, without changing its key."""
    settings = manifest.settings
    inputs: dict[str, Any] = {name: target_name(path) for name, path in settings.paths.items()}
    inputs |= {"dims": dict(settings.dims), "require": dict(settings.require), "method": settings.method}
    inputs["generate"] = settings.generate
    return {name: value for name, value in inputs.items() if value}


def version_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return a line such as "torch 2.14.1 -> 2.15.0" for each package whose version differs."""
    return [
        f"{name} {old.get(name, 'absent')} -> {new.get(name, 'absent')}"
        for name in sorted({*old, *new})
        if old.get(name) != new.get(name)
    ]
