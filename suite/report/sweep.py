"""Runs and shards taken as one: a result for each key, and what is missing from them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from suite.baseline.files import Scope
from suite.baseline.review import manifests_for
from suite.core.errors import UsageError
from suite.core.fingerprints import differing_file
from suite.records.codec import decode
from suite.records.result import GENERATED, Attempt, Key, Result, worst_of
from suite.records.runs import GRAPHS, Manifest, Run, Settings, load_run
from suite.report.findings import StoredFinding, read_findings
from suite.report.sources import Sources
from suite.report.text import plural

# Beside a merged run's run.json: the runs that it was made of.
MERGED = "merged.json"


@dataclass(frozen=True)
class Part:
    """One of the runs that were merged."""

    manifest: Manifest
    missing: Sequence[str] = ()


@dataclass(frozen=True)
class Point:
    """One pass over the matrix, for the trend."""

    started: str
    counts: Mapping[str, int]
    toolchain: Mapping[str, str]
    # Whether it is of the run that is reported, and not of its history.
    own: bool = False


@dataclass(frozen=True)
class Merge:
    """merged.json."""

    parts: list[Part]
    results: int
    absent: list[str]
    trend: list[Point]
    findings: list[StoredFinding]


@dataclass
class Sweep:
    # Of its runs' folders.
    name: str = ""
    results: list[Result] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    trend: list[Point] = field(default_factory=list)
    findings: list[StoredFinding] = field(default_factory=list)
    # What was expected, and never arrived.
    absent: list[str] = field(default_factory=list)
    # Keys that came from more than one run.
    repeated: int = 0
    # Whether this is one run's own folder, so that the other shards are not missing from it.
    alone: bool = False
    sources: Sources = field(default_factory=Sources)
    _settings: dict[tuple[Scope, str], Settings] = field(default_factory=dict)

    @property
    def manifests(self) -> list[Manifest]:
        return [part.manifest for part in self.parts]

    @property
    def toolchain(self) -> dict[str, str]:
        return _toolchain(self.manifests)

    @property
    def missing(self) -> list[str]:
        """Selected ids that no run with the same settings gave a result for."""
        done: dict[object, set[str]] = defaultdict(set)
        for part in self.parts:
            done[_setup(part.manifest)] |= set(part.manifest.items) - set(part.missing)
        return sorted(
            {each for part in self.parts for each in set(part.missing) - done[_setup(part.manifest)]}
        )

    @property
    def gaps(self) -> list[str]:
        """Why the sweep is incomplete. Empty when it is whole."""
        shards = defaultdict(set)
        for manifest in self.manifests:
            if manifest.shard and not self.alone:
                what = (
                    f"{' '.join(manifest.targets)} on {', '.join(manifest.flows)} ({manifest.settings.soc})"
                )
                shards[what, manifest.shard[1], manifest.selection, _setup(manifest)].add(manifest.shard[0])
        gaps = [f"{name} is missing" for name in self.absent]
        for (what, count, *_), present in sorted(shards.items()):
            gaps += [
                f"shard {k}/{count} of {what} is missing" for k in range(1, count + 1) if k not in present
            ]
        if missing := self.missing:
            more = ", ..." if len(missing) > 5 else ""
            gaps.append(
                f"no result for {plural(len(missing), 'selected pair')}: {', '.join(missing[:5])}{more}"
            )
        return gaps

    def settings(self, result: Result) -> Settings:
        """Those of the run that `result` came from."""
        key = (Scope.of(result), result.target)
        if key not in self._settings:
            near = manifests_for(key[0], self.manifests) or self.manifests
            self._settings[key] = next(
                (each for each in near if result.target in each.targets), near[0]
            ).settings
        return self._settings[key]


def open_sweep(paths: Iterable[Path]) -> Sweep:
    distinct = {path.resolve(): path for path in paths}
    return gather([load_run(path) for path in distinct.values()])


def gather(runs: Sequence[Run]) -> Sweep:
    """A key that several runs hold gets the worst of its results: a later pass never erases a crash."""
    _refuse_namesakes(runs)
    sweep = Sweep(", ".join(run.path.resolve().name for run in runs))
    by_key: dict[Key, list[Result]] = defaultdict(list)
    plain_runs, single_passes = [], []
    for number, run in enumerate(sorted(runs, key=lambda run: run.manifest.started), 1):
        folder = run.path.resolve()
        # Two runs use the same names for different logs.
        prefix = f"parts/{number}/" if len(runs) > 1 else ""
        findings = read_findings(run.path, run.results)
        if (run.path / MERGED).exists():
            merge = _reopen(run, sweep)
            # A triage of the merged run speaks of the same pairs as those of its parts.
            newer = {each for finding in findings for each in finding.ids}
            findings += [each for each in merge.findings if not newer.issuperset(each.ids)]
            own = [point for point in merge.trend if point.own] or merge.trend[-1:]
            sweep.trend += [point for point in merge.trend if point not in own or own[1:]]
            single_passes += [(run, [part.manifest for part in merge.parts])] * (not own[1:])
        else:
            sweep.parts.append(Part(run.manifest, run.missing))
            plain_runs.append(run)
            single_passes.append((run, [run.manifest]))
        for result in run.results:
            for log in {result.log, *(attempt.log for attempt in result.attempts)}:
                if log:
                    sweep.sources.add(prefix, folder, log)
            if GENERATED in result.tags:
                # Its name holds its digest, so two runs cannot differ on it.
                sweep.sources.add("", folder, f"{GRAPHS}/{Path(result.target).name}")
            by_key[result.key].append(_moved(result, prefix) if prefix else result)
        for finding in findings:
            for name in finding.files:
                sweep.sources.add(prefix, folder, name)
            files = [prefix + name for name in finding.files if prefix + name in sweep.sources]
            sweep.findings.append(replace(finding, files=files))

    arrived = {f"the run {run.path.name}" for run in plain_runs}
    sweep.absent = [each for each in sweep.absent if each not in arrived]
    sweep.results = [_worst(group) for _, group in sorted(by_key.items())]
    sweep.repeated = sum(len(group) > 1 for group in by_key.values())
    sweep.trend = _joined(sweep.trend, _passes(single_passes))
    return sweep


def _refuse_namesakes(runs: Sequence[Run]) -> None:
    """One id must mean one model."""
    first: dict[tuple[str, str], tuple[Run, Result]] = {}
    for run in runs:
        for result in (each for each in run.results if each.files):
            home, other = first.setdefault((result.case, result.dtype), (run, result))
            differs = home is not run and differing_file(other.files, result.files)
            if differs and (result.from_own_file or other.from_own_file):
                raise UsageError(
                    f"{home.path} and {run.path} hold different models named {result.case}: {other.target} "
                    f"and {result.target}, whose {differs} differs. Rename one or keep the runs apart. "
                    "`diff`, --against and --history compare a model with an earlier one."
                )


def trend_with(sweep: Sweep, history: Iterable[Sweep]) -> list[Point]:
    """A run of the history that is also a part of `sweep` gets no point of its own."""
    earlier = []
    for other in history:
        shared = {manifest.started for manifest in other.manifests if manifest in sweep.manifests}
        earlier += [replace(each, own=False) for each in other.trend if each.started not in shared]
    return _joined(earlier, sweep.trend)


def _joined(*trends: Iterable[Point]) -> list[Point]:
    distinct = {(point.started, *sorted(point.counts.items())): point for trend in trends for point in trend}
    return sorted(distinct.values(), key=lambda point: (point.own, point.started))


def _reopen(run: Run, sweep: Sweep) -> Merge:
    file = run.path / MERGED
    lost = set(run.manifest.ids) - {result.id for result in run.results}
    try:
        merge = decode(Merge, json.loads(file.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {file} ({error!r}). Merge its runs again.") from None
    for part in merge.parts:
        sweep.parts.append(
            Part(
                part.manifest,
                sorted(
                    {*part.missing, *(each for each in part.manifest.items if each.partition("@")[0] in lost)}
                ),
            )
        )
    sweep.absent += merge.absent
    if len(run.results) < merge.results and not lost:
        sweep.absent.append(f"part of {run.path.name}/results.jsonl")
    return merge


def _passes(runs: Sequence[tuple[Run, list[Manifest]]]) -> list[Point]:
    """Runs in order of time make one pass, until one of them repeats a key."""
    groups: list[list[tuple[Run, list[Manifest]]]] = []
    seen: set[Key] = set()
    for run, manifests in runs:
        keys = {result.key for result in run.results}
        if not groups or keys & seen:
            groups.append([])
            seen = set()
        groups[-1].append((run, manifests))
        seen |= keys
    return [
        Point(
            group[0][0].manifest.started,
            dict(Counter(str(result.status) for run, _ in group for result in run.results)),
            _toolchain([each for _, manifests in group for each in manifests]),
            own=True,
        )
        for group in groups
    ]


def _toolchain(manifests: Sequence[Manifest]) -> dict[str, str]:
    versions = defaultdict(set)
    for manifest in manifests:
        for name, version in manifest.toolchain.items():
            versions[name].add(str(version))
    return {name: " and ".join(sorted(each)) for name, each in sorted(versions.items())}


def _setup(manifest: Manifest) -> tuple[Any, ...]:
    settings = manifest.settings
    options, toolchain = sorted(settings.flow_options.items()), sorted(manifest.toolchain.items())
    return settings.soc, settings.seed, settings.compile_only, *options, *toolchain


def _moved(result: Result, prefix: str) -> Result:
    attempts = tuple(replace(each, log=each.log and prefix + each.log) for each in result.attempts)
    return replace(result, log=result.log and prefix + result.log, attempts=attempts)


def _worst(results: Sequence[Result]) -> Result:
    if len(results) == 1:
        return results[0]
    recorded = [
        each
        if each.attempts
        else replace(
            each, attempts=[Attempt(each.status, each.stage, each.signal, each.message, each.seconds)]
        )
        for each in results
    ]
    # Of equally bad results, the newest speaks. The attempts stay in order of time.
    return replace(worst_of(recorded[::-1]), attempts=worst_of(recorded).attempts)
