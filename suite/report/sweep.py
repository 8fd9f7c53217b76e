"""Takes several runs or shards as one sweep, which has one result for each key and knows what is missing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from suite.baseline.files import Scope
from suite.baseline.review import manifests_for
from suite.core.errors import UsageError
from suite.core.fingerprints import differing_file
from suite.records.result import GENERATED, Attempt, Key, Result, worst_of
from suite.records.runs import GRAPHS, Manifest, Run, Settings, load_run
from suite.report.findings import StoredFinding, read_findings
from suite.report.merge_record import MERGED, Absence, MergeRecord, SweepPart, read_merge_record
from suite.report.run_files import RunFiles
from suite.report.text import plural
from suite.report.trend import RunWithManifests, TrendPoint, joined, points_of, toolchain_of

_MISSING_IDS_SHOWN = 5


class _RunSetup(NamedTuple):
    """Holds what two runs must share before a result of one can fill a gap in the other."""

    soc: str
    seed: int
    compile_only: bool
    flow_options: tuple[tuple[str, str], ...]
    toolchain: tuple[tuple[str, str], ...]
    device: str

    @classmethod
    def of(cls, manifest: Manifest) -> "_RunSetup":
        settings = manifest.settings
        flow_options = tuple(sorted(settings.flow_options.items()))
        toolchain = tuple(sorted(manifest.toolchain.items()))
        return cls(
            settings.soc, settings.seed, settings.compile_only, flow_options, toolchain, settings.device_name
        )


class _ShardedRun(NamedTuple):
    """Holds what the shards of one run have in common."""

    targets: tuple[str, ...]
    flows: tuple[str, ...]
    shard_count: int
    selection: str
    setup: _RunSetup

    def __str__(self) -> str:
        return f"{' '.join(self.targets)} on {', '.join(self.flows)} ({self.setup.soc})"


@dataclass
class Sweep:
    """Holds the results of one run or of several, with their findings, their files and their trend."""

    # The names of the folders that the runs came from.
    name: str = ""
    results: list[Result] = field(default_factory=list)
    parts: list[SweepPart] = field(default_factory=list)
    trend: list[TrendPoint] = field(default_factory=list)
    findings: list[StoredFinding] = field(default_factory=list)
    absences: list[Absence] = field(default_factory=list)
    # The number of keys that came from more than one run.
    repeated_keys: int = 0
    # True when a run reports on itself. If it is a shard, the other shards are then not missing.
    stands_alone: bool = False
    files: RunFiles = field(default_factory=RunFiles)
    _settings_cache: dict[tuple[Scope, str], Settings] = field(default_factory=dict)

    @property
    def manifests(self) -> list[Manifest]:
        return [part.manifest for part in self.parts]

    @property
    def toolchain(self) -> dict[str, str]:
        return toolchain_of(self.manifests)

    @property
    def started(self) -> str:
        """Return the time at which the earliest run started, or "" if that is not known."""
        return min((manifest.started for manifest in self.manifests), default="")

    @property
    def missing(self) -> list[str]:
        """Return the selected pairs for which no run with the same settings has a result."""
        finished: dict[_RunSetup, set[str]] = defaultdict(set)
        for part in self.parts:
            finished[_RunSetup.of(part.manifest)] |= set(part.manifest.items) - set(part.missing)
        missing: set[str] = set()
        for part in self.parts:
            missing |= set(part.missing) - finished[_RunSetup.of(part.manifest)]
        return sorted(missing)

    @property
    def gaps(self) -> list[str]:
        """Return a line for each reason why the sweep is incomplete. A whole sweep has none."""
        gaps = [f"{absence} is missing" for absence in self.absences]
        if not self.stands_alone:
            gaps += self._missing_shards()
        if missing := self.missing:
            listed = ", ".join(missing[:_MISSING_IDS_SHOWN])
            if len(missing) > _MISSING_IDS_SHOWN:
                listed += ", ..."
            gaps.append(f"no result for {plural(len(missing), 'selected pair')}: {listed}")
        return gaps

    def _missing_shards(self) -> list[str]:
        """Return a line for each shard that is not here, though another shard of its run is."""
        shards_present = defaultdict(set)
        for manifest in self.manifests:
            if manifest.shard:
                number, count = manifest.shard
                targets, flows = tuple(manifest.targets), tuple(manifest.flows)
                run = _ShardedRun(targets, flows, count, manifest.selection, _RunSetup.of(manifest))
                shards_present[run].add(number)
        return [
            f"shard {number}/{run.shard_count} of {run} is missing"
            for run in sorted(shards_present)
            for number in range(1, run.shard_count + 1)
            if number not in shards_present[run]
        ]

    def settings_of(self, result: Result) -> Settings:
        """Return the settings of the run that a result came from, as far as the manifests show."""
        scope = Scope.of(result)
        key = (scope, result.target)
        if key not in self._settings_cache:
            candidates = manifests_for(scope, self.manifests) or self.manifests
            with_target = [manifest for manifest in candidates if result.target in manifest.targets]
            self._settings_cache[key] = (with_target or candidates)[0].settings
        return self._settings_cache[key]


def open_sweep(paths: Iterable[Path]) -> Sweep:
    """Read the runs in these folders as one sweep. A folder that is named twice counts once."""
    distinct = {path.resolve(): path for path in paths}
    return gather([load_run(path) for path in distinct.values()])


def gather(runs: Sequence[Run]) -> Sweep:
    """Combine runs into a sweep.

    A key that several runs hold gets the worst of its results, so a later pass never erases a crash.
    """
    _refuse_namesakes(runs)
    builder = _SweepBuilder(", ".join(run.path.resolve().name for run in runs))
    for number, run in enumerate(sorted(runs, key=lambda run: run.manifest.started), 1):
        # Two runs use the same names for different logs, so each run's files get a folder of their own.
        builder.add(run, prefix=f"parts/{number}/" if len(runs) > 1 else "")
    return builder.finish()


class _SweepBuilder:
    """Collects runs, in order of time, into one sweep."""

    def __init__(self, name: str) -> None:
        self._sweep = Sweep(name)
        self._results_by_key: dict[Key, list[Result]] = defaultdict(list)
        # A run that an earlier merge was waiting for is no longer absent once it is among these.
        self._arrived: set[Absence] = set()
        # The runs whose points in the trend are still to be worked out.
        self._runs_for_trend: list[RunWithManifests] = []

    def add(self, run: Run, prefix: str) -> None:
        """Add a run, which may itself be a merged one. `prefix` goes before the names of its files."""
        findings = read_findings(run.path, run.results)
        if (run.path / MERGED).exists():
            record = read_merge_record(run.path)
            self._add_parts_of_merge(run, record)
            self._add_trend_of_merge(run, record)
            # A triage of the merged run covers the same pairs as those of its parts, and is newer.
            triaged_ids = {pair_id for finding in findings for pair_id in finding.ids}
            findings += [finding for finding in record.findings if not triaged_ids.issuperset(finding.ids)]
        else:
            self._sweep.parts.append(SweepPart(run.manifest, run.missing))
            self._arrived.add(Absence(run.path.name))
            self._runs_for_trend.append(RunWithManifests(run, [run.manifest]))
        self._add_results(run, prefix)
        self._add_findings(run, findings, prefix)

    def finish(self) -> Sweep:
        """Return the sweep, with one result for each key."""
        sweep = self._sweep
        sweep.absences = [absence for absence in sweep.absences if absence not in self._arrived]
        sweep.results = [_worst(results) for _, results in sorted(self._results_by_key.items())]
        sweep.repeated_keys = sum(len(results) > 1 for results in self._results_by_key.values())
        sweep.trend = joined(sweep.trend, points_of(self._runs_for_trend))
        return sweep

    def _add_parts_of_merge(self, run: Run, record: MergeRecord) -> None:
        """Add the runs that a merged run was made of. A line that it has since lost counts as missing."""
        lost_ids = set(run.manifest.ids) - {result.id for result in run.results}
        for part in record.parts:
            # In a run on several SoCs, an item is "ID@SOC".
            lost_items = [item for item in part.manifest.items if item.partition("@")[0] in lost_ids]
            self._sweep.parts.append(SweepPart(part.manifest, sorted({*part.missing, *lost_items})))
        self._sweep.absences += record.absences
        if len(run.results) < record.results and not lost_ids:
            # The lost line shares its id with a result on another SoC or seed, so only the count shows it.
            self._sweep.absences.append(Absence(run.path.name, is_partial=True))

    def _add_trend_of_merge(self, run: Run, record: MergeRecord) -> None:
        """Add a merged run's trend. If the run is a single pass, further runs may still join that pass."""
        # Earlier releases did not mark a run's own points, and put its point last.
        points_of_run = [point for point in record.trend if point.own] or record.trend[-1:]
        if len(points_of_run) > 1:
            self._sweep.trend += record.trend
        else:
            self._sweep.trend += [point for point in record.trend if point not in points_of_run]
            self._runs_for_trend.append(RunWithManifests(run, [part.manifest for part in record.parts]))

    def _add_results(self, run: Run, prefix: str) -> None:
        """Add a run's results, with their logs and the cases that `fuzz` wrote for them."""
        folder = run.path.resolve()
        files = self._sweep.files
        for result in run.results:
            for log in {result.log, *(attempt.log for attempt in result.attempts)}:
                if log:
                    files.add(prefix, folder, log)
            if GENERATED in result.tags:
                # A generated case is named after its digest, so it needs no prefix: two runs cannot differ.
                files.add("", folder, f"{GRAPHS}/{Path(result.target).name}")
            self._results_by_key[result.key].append(_with_logs_under(prefix, result) if prefix else result)

    def _add_findings(self, run: Run, findings: Iterable[StoredFinding], prefix: str) -> None:
        """Add a run's findings, each with those of its files that lie inside the run."""
        folder = run.path.resolve()
        files = self._sweep.files
        for finding in findings:
            for name in finding.files:
                files.add(prefix, folder, name)
            merged_names = [prefix + name for name in finding.files if prefix + name in files]
            self._sweep.findings.append(replace(finding, files=merged_names))


def _refuse_namesakes(runs: Sequence[Run]) -> None:
    """Raise UsageError if two runs hold different models of one name, since one id must mean one model."""
    first_with_name: dict[tuple[str, str], tuple[Run, Result]] = {}
    for run in runs:
        for result in run.results:
            if not result.files:
                continue
            first_run, first_result = first_with_name.setdefault((result.case, result.dtype), (run, result))
            if first_run is run:
                continue
            file = differing_file(first_result.files, result.files)
            if file and (result.from_own_file or first_result.from_own_file):
                raise UsageError(
                    f"{first_run.path} and {run.path} hold different models named {result.case}: "
                    f"{first_result.target} and {result.target}, whose {file} differs. "
                    "Rename one or keep the runs apart. "
                    "`diff`, --against and --history compare a model with an earlier one."
                )


def trend_with(sweep: Sweep, history: Iterable[Sweep]) -> list[TrendPoint]:
    """Return a sweep's trend after the points of earlier sweeps.

    A run of the history that is also a part of `sweep` gets no point of its own.
    """
    earlier_points = []
    for earlier in history:
        shared_starts = {manifest.started for manifest in earlier.manifests if manifest in sweep.manifests}
        earlier_points += [
            replace(point, own=False) for point in earlier.trend if point.started not in shared_starts
        ]
    return joined(earlier_points, sweep.trend)


def _with_logs_under(prefix: str, result: Result) -> Result:
    """Return a result whose logs have the names that they get in the merged folder."""

    def renamed(log: str | None) -> str | None:
        return prefix + log if log else log

    attempts = tuple(replace(attempt, log=renamed(attempt.log)) for attempt in result.attempts)
    return replace(result, log=renamed(result.log), attempts=attempts)


def _worst(results: Sequence[Result]) -> Result:
    """Return the worst of one key's results, holding the attempts of them all in order of time."""
    if len(results) == 1:
        return results[0]
    attempts = tuple(attempt for result in results for attempt in _attempts_of(result))
    # `worst_of` takes the first of equally bad results, and here the newest should speak.
    newest_first = results[::-1]
    return replace(worst_of(newest_first), attempts=attempts)


def _attempts_of(result: Result) -> Sequence[Attempt]:
    """Return a result's attempts. A result that lists none is its own only attempt."""
    if result.attempts:
        return result.attempts
    return [Attempt(result.status, result.stage, result.signal, result.message, result.seconds)]
