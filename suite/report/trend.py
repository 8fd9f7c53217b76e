"""Works out the trend: how many pairs had each status, in each pass over the matrix of cases and flows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from suite.records.result import Key
from suite.records.runs import Manifest, Run


@dataclass(frozen=True)
class TrendPoint:
    """Counts the statuses of one pass over the matrix. merged.json stores these fields."""

    started: str
    counts: Mapping[str, int]
    toolchain: Mapping[str, str]
    # True for a pass of the run that is being reported, and False for one of its history.
    own: bool = False


class RunWithManifests(NamedTuple):
    """Holds a run, and the manifests that give its toolchain: its own, or those of the runs merged in it."""

    run: Run
    manifests: Sequence[Manifest]


def points_of(runs: Iterable[RunWithManifests]) -> list[TrendPoint]:
    """Return a point for each pass. Runs, in order of time, make one pass until one of them repeats a key."""
    passes: list[list[RunWithManifests]] = []
    keys_in_pass: set[Key] = set()
    for member in runs:
        keys = {result.key for result in member.run.results}
        if passes and keys_in_pass.isdisjoint(keys):
            passes[-1].append(member)
            keys_in_pass |= keys
        else:
            passes.append([member])
            keys_in_pass = keys
    return [_point_of(members) for members in passes]


def _point_of(members: Sequence[RunWithManifests]) -> TrendPoint:
    counts = Counter(str(result.status) for member in members for result in member.run.results)
    manifests = [manifest for member in members for manifest in member.manifests]
    return TrendPoint(members[0].run.manifest.started, dict(counts), toolchain_of(manifests), own=True)


def joined(first: Iterable[TrendPoint], second: Iterable[TrendPoint]) -> list[TrendPoint]:
    """Join two trends in order of time, with the history first. For a point in both, `second` wins."""
    distinct = {(point.started, *sorted(point.counts.items())): point for point in [*first, *second]}
    return sorted(distinct.values(), key=lambda point: (point.own, point.started))


def versions_in(manifests: Iterable[Manifest]) -> dict[str, list[str]]:
    """Return each package with the distinct versions that these runs had of it, both sorted."""
    versions = defaultdict(set)
    for manifest in manifests:
        for package, version in manifest.toolchain.items():
            versions[package].add(str(version))
    return {package: sorted(versions[package]) for package in sorted(versions)}


def toolchain_of(manifests: Iterable[Manifest]) -> dict[str, str]:
    """Return each package's version as text, such as "2.14 and 2.15" where the runs differ."""
    return {package: " and ".join(versions) for package, versions in versions_in(manifests).items()}
