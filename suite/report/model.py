"""Everything that the formats show, worked out once so that they agree."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from suite.baseline import Assessment, Baseline, Kind, Review, assess
from suite.baseline.diff import Change, Diff, diff
from suite.baseline.review import review_results, version_changes
from suite.core.errors import Exit
from suite.records.result import Result, Status
from suite.records.runs import rerun_command
from suite.report.accuracy import accuracy_table, doubts
from suite.report.support import Matrix, support_matrix
from suite.report.sweep import Sweep
from suite.report.text import conditions, plural, shell_line

_UNCOMPARED = (Change.ADDED_FAILING, Change.ADDED, Change.REMOVED)


@dataclass(frozen=True)
class Report:
    sweep: Sweep
    baseline: Baseline | None = None
    against: Sweep | None = None
    strict: bool = False
    gate: bool = True

    @cached_property
    def assessments(self) -> list[Assessment]:
        fail_on = {status for manifest in self.sweep.manifests for status in manifest.fail_on}
        return [assess(result, self.baseline, fail_on) for result in self.sweep.results]

    def assessed(self) -> Iterator[tuple[Result, Assessment]]:
        return zip(self.sweep.results, self.assessments, strict=True)

    @cached_property
    def review(self) -> Review:
        if self.baseline is None:
            return Review([], [], [], [])
        return review_results(self.sweep.results, self.sweep.manifests, self.baseline)

    @cached_property
    def diff(self) -> Diff | None:
        return diff(self.against.results, self.sweep.results) if self.against else None

    @property
    def comparison(self) -> str:
        """What `diff` compared, and its verdict."""
        assert self.against and self.diff
        started = min((each.started for each in self.against.manifests), default="")[:16].replace("T", " ")
        found = f"{plural(self.diff.regressions, 'regression')}" if self.diff.regressions else "nothing broke"
        pairs = f"{plural(self.diff.compared, 'pair')} compared" + f", and {found}" * bool(self.diff.compared)
        alone = sum(each.change in _UNCOMPARED for each in self.diff.differences)
        rest = f" Only one of the runs has {plural(alone, 'other pair')}." * bool(alone)
        return f"The earlier run is {self.against.name}, started {started}: {pairs}.{rest}"

    @cached_property
    def changed_versions(self) -> list[str]:
        if not (self.against and self.diff):
            return []
        return version_changes(self.against.toolchain, self.sweep.toolchain) + self.diff.settings

    @cached_property
    def support(self) -> Matrix:
        return support_matrix(self.sweep.results, self.sweep.findings)

    @cached_property
    def gaps(self) -> list[str]:
        return self.sweep.gaps

    @cached_property
    def counts(self) -> dict[Status, int]:
        counts = Counter(result.status for result in self.sweep.results)
        return {status: counts[status] for status in Status if counts[status]}

    @cached_property
    def unexpected(self) -> int:
        return sum(assessment.unexpected for assessment in self.assessments)

    @property
    def out_of_date(self) -> bool:
        return self.strict and self.review.strict_failure

    @property
    def exit(self) -> Exit:
        """The one exit policy: a run, `report` and every format follow it."""
        if self.gaps:
            return Exit.INCOMPLETE
        if self.gate and (self.unexpected or self.out_of_date):
            return Exit.FAILURES
        # One shard may rightly have nothing to check.
        is_shard = self.sweep.alone and self.sweep.manifests[0].shard
        return Exit.OK if is_shard or self.counts.keys() - {Status.SKIP} else Exit.USAGE

    @property
    def headline(self) -> str:
        pairs = plural(len(self.sweep.results), "pair")
        found = f"{plural(self.unexpected, 'unexpected result' if self.baseline else 'failure')} in {pairs}"
        if self.gaps:
            return f"Incomplete: {found} so far"
        if self.exit is Exit.USAGE:
            return "Nothing was checked"
        if not self.gate:
            return f"Not gated: {found}"
        if self.unexpected:
            return found
        if self.out_of_date:
            return "The baseline is out of date"
        if self.doubts:
            return self.doubts
        known = sum(
            assessment.kind in (Kind.KNOWN, Kind.FLAKY) and result.status.fails
            for result, assessment in self.assessed()
        )
        return (
            f"Nothing new in {pairs} ({plural(known, 'known failure')})"
            if known
            else f"No failures in {pairs}"
        )

    @cached_property
    def doubts(self) -> str:
        return doubts(self.sweep.results)

    @property
    def tone(self) -> str:
        return (
            "bad"
            if self.exit is not Exit.OK
            else "doubt"
            if self.doubts
            else "good"
            if self.gate
            else "plain"
        )

    @cached_property
    def accuracy(self) -> tuple[list[list[str]], str]:
        return accuracy_table(self.sweep.results)

    @property
    def ran_on(self) -> str:
        places = {result.on_device for result in self.sweep.results if result.outputs} or {False}
        return " and ".join("a device" if each else "the HTP simulator" for each in sorted(places))

    @cached_property
    def warnings(self) -> list[str]:
        warnings = list(self.review.warnings)
        if mixed := [f"{name} {each}" for name, each in self.sweep.toolchain.items() if " and " in each]:
            warnings.append(f"the runs are from different toolchains: {', '.join(mixed)}.")
        if self.sweep.repeated:
            warnings.append(
                f"{plural(self.sweep.repeated, 'pair')} ran more than once, and each shows its worst result. "
                "Give earlier runs to --history to see the last one alone."
            )
        if self.diff and not self.diff.compared:
            warnings.append("the earlier run has no pair in common with this one.")
        return warnings

    @cached_property
    def columns(self) -> list[tuple[str, str]]:
        """Each result's flow, and whatever tells it from another result of that flow."""
        columns = [(result.flow, conditions(result)) for result in self.sweep.results]
        if len({extra for _, extra in columns}) == 1:
            return [(flow, "") for flow, _ in columns]
        return [
            (flow, extra if extra.startswith(result.soc) else ", ".join(filter(None, [result.soc, extra])))
            for result, (flow, extra) in zip(self.sweep.results, columns, strict=True)
        ]

    def rerun(self, result: Result) -> str:
        return shell_line(shlex.split(rerun_command(result, self.sweep.settings(result))))
