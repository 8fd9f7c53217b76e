"""How well a baseline still fits: what was fixed, what is gone, what it does not cover."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from suite.baseline.expect import Kind, assess
from suite.baseline.files import Baseline, File, Scope, target_name
from suite.records.result import Result
from suite.records.runs import Manifest, Run

_SHOWN = 5


@dataclass(frozen=True)
class Review:
    warnings: list[str]
    fixed: list[str]
    stale: list[str]
    uncovered: list[str]

    @property
    def strict_failure(self) -> bool:
        return bool(self.fixed or self.stale or self.uncovered)

    def lines(self) -> list[str]:
        """Plain text for a terminal."""
        lines = [f"warning: {warning}" for warning in self.warnings]
        for label, ids in [
            ("fixed (better than the baseline)", self.fixed),
            ("stale (in the baseline, but no longer a case)", self.stale),
            ("uncovered (not in the baseline)", self.uncovered),
        ]:
            if ids:
                lines += [f"{len(ids)} {label}:", *(f"  {each}" for each in ids[:_SHOWN])]
            if len(ids) > _SHOWN:
                lines.append(f"  and {len(ids) - _SHOWN} more")
        if self.strict_failure:
            prune = " --prune" if self.stale else ""
            lines.append(f"To record these: lowercheck baseline RUN --out DIR{prune}")
        return lines


def review(runs: Sequence[Run], baseline: Baseline) -> Review:
    results = [result for run in runs for result in run.results]
    return review_results(results, [run.manifest for run in runs], baseline)


def review_results(results: Sequence[Result], manifests: Sequence[Manifest], baseline: Baseline) -> Review:
    """`review`, for results that are already merged."""
    warnings: list[str] = []
    stale: set[str] = set()
    for scope in sorted({Scope.of(result) for result in results}):
        if file := baseline.files.get(scope):
            warnings += _warnings(file, manifests)
            stale.update(stale_ids(file, manifests))
        else:
            near = [str(other) for other in baseline.files if other.flow == scope.flow]
            only = f" It has only {'; '.join(near)}." if near else ""
            warnings.append(f"the baseline has no file for {scope}, so every failure there is new.{only}")

    fixed, uncovered, not_run = set(), set(), 0
    fail_on = {status for manifest in manifests for status in manifest.fail_on}
    for result in results:
        if not (entry := baseline.entry(result)):
            uncovered.add(result.id)
            if other := baseline.namesake(result):
                warnings.append(f"the baseline is of {other.target}, and {result.target} is another model.")
            continue
        if result.fingerprint and entry.fingerprint not in ("", result.fingerprint):
            warnings.append(f"{result.target}, or a file that it reads, has changed since the baseline.")
        kind = assess(result, baseline, fail_on).kind
        not_run += kind is Kind.NOT_RUN
        if kind is Kind.FIXED:
            fixed.add(result.id)
    if not_run:
        warnings.append(
            f"{not_run} of the baseline's pairs were only compiled, so their outputs went unchecked."
        )
    return Review(list(dict.fromkeys(warnings)), sorted(fixed), sorted(stale), sorted(uncovered))


def manifests_for(scope: Scope, manifests: Iterable[Manifest]) -> list[Manifest]:
    """The runs that could have given results in `scope`. A flow records only the options that it knows."""
    return [
        manifest
        for manifest in manifests
        if scope.soc in manifest.settings.socs
        and manifest.settings.seed == scope.seed
        and scope.flow in manifest.flows
        and set(scope.flow_options) <= manifest.settings.flow_options.items()
    ]


def stale_ids(file: File, manifests: Sequence[Manifest]) -> list[str]:
    """Entries that a whole selection of their target did not hold. Anything less proves nothing."""
    manifests = manifests_for(file.scope, manifests)
    shards = defaultdict(set)
    for manifest in manifests:
        if manifest.shard:
            shards[manifest.selection, manifest.shard[1]].add(manifest.shard[0])
    whole = {
        target_name(target)
        for manifest in manifests
        if not manifest.narrowed
        and (not manifest.shard or len(shards[manifest.selection, manifest.shard[1]]) == manifest.shard[1])
        for target in manifest.targets
    }
    if file.settings.get("all_samples") or any(manifest.settings.all_samples for manifest in manifests):
        # Entries do not say which way of sampling gave them.
        whole.discard("opinfo")
    selected = {each for manifest in manifests for each in manifest.ids}
    return [name for name, entry in file.entries.items() if entry.target in whole and name not in selected]


def input_settings(manifest: Manifest) -> dict[str, Any]:
    """The settings that change what a pair is fed or held to, without changing its key."""
    settings = manifest.settings
    given: dict[str, Any] = {name: target_name(path) for name, path in settings.paths.items()}
    given |= {"dims": dict(settings.dims), "require": dict(settings.require), "method": settings.method}
    return {key: value for key, value in given.items() if value}


def version_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [
        f"{name} {old.get(name, 'absent')} -> {new.get(name, 'absent')}"
        for name in sorted({*old, *new})
        if old.get(name) != new.get(name)
    ]


def _warnings(file: File, manifests: Sequence[Manifest]) -> Iterable[str]:
    recorded = {key: value for key, value in file.settings.items() if key != "all_samples"}
    for manifest in manifests_for(file.scope, manifests):
        if changes := version_changes(file.toolchain, manifest.toolchain):
            yield f"the baseline is from another toolchain: {', '.join(changes)}."
        if (given := input_settings(manifest)) != recorded:
            was, now = recorded or "none", given or "none"
            yield f"{file.path.name} is from other inputs or requirements: {was}, and now {now}."
