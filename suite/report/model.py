"""Works out everything that the formats show in one place, so that they agree."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from suite.baseline import Assessment, Baseline, Kind, Review, assess
from suite.baseline.diff import Change, Diff, Difference, diff
from suite.baseline.outcome import Outcome
from suite.baseline.review import failing_statuses, review_results, version_changes
from suite.core.errors import Exit
from suite.records.result import Key, Result, Status
from suite.records.runs import rerun_command
from suite.report.accuracy import accuracy_table, doubts
from suite.report.speed import speed_table
from suite.report.support import SupportMatrix, support_matrix
from suite.report.sweep import Sweep
from suite.report.text import conditions, plural, shell_line, to_the_minute
from suite.report.trend import versions_in

_IN_ONE_RUN_ONLY = (Change.ADDED_FAILING, Change.ADDED, Change.REMOVED)


class Tone(StrEnum):
    """Says how the headline is marked. style.css has a class for each marked tone."""

    BAD = "bad"
    # Nothing failed, and yet the run is no success.
    DOUBT = "doubt"
    GOOD = "good"
    # The report passes no verdict, as with --no-gate.
    PLAIN = "plain"


class ResultColumn(NamedTuple):
    """Names a column of the table of results."""

    flow: str
    # The SoC, seed and flow options. It is empty if all results have the same ones.
    conditions: str


@dataclass(frozen=True)
class Report:
    """Holds a sweep, what it is compared with, and the verdict on it."""

    sweep: Sweep
    baseline: Baseline | None = None
    # The earlier run that was given to --against.
    against: Sweep | None = None
    # Whether a baseline that is out of date fails the run.
    strict: bool = False
    # Whether failures decide the exit status. --no-gate turns this off.
    gate: bool = True

    @cached_property
    def assessments(self) -> list[Assessment]:
        """Return the assessment of each result, in the order of the results."""
        fail_on = failing_statuses(self.sweep.manifests)
        return [assess(result, self.baseline, fail_on) for result in self.sweep.results]

    def assessed(self) -> Iterator[tuple[Result, Assessment]]:
        return zip(self.sweep.results, self.assessments, strict=True)

    @cached_property
    def review(self) -> Review:
        """Return the review of the baseline, which is empty if there is no baseline."""
        if self.baseline is None:
            return Review()
        return review_results(self.sweep.results, self.sweep.manifests, self.baseline)

    @cached_property
    def diff(self) -> Diff | None:
        return diff(self.against.results, self.sweep.results) if self.against else None

    def change_from_baseline(self, result: Result, assessment: Assessment) -> str:
        """Say how a result differs from the baseline.

        A baseline has only the signature of a failure. If the earlier run failed in that way, its message is
        given instead.
        """
        entry = self.baseline.entry(result) if self.baseline else None
        earlier = self._earlier_failures.get(result.key)
        if entry and earlier and assessment.background and Outcome.of(earlier).fails_like(entry.outcome):
            return f"was {Outcome.of(earlier)}, now {Outcome.of(result)}"
        return assessment.reason

    @cached_property
    def _earlier_failures(self) -> dict[Key, Result]:
        results = self.against.results if self.against else []
        return {result.key: result for result in results if result.status.fails}

    @cached_property
    def regressions(self) -> list[Difference]:
        """Return what got worse since the earlier run. The exit status ignores this, but no reader should."""
        groups = self.diff.groups() if self.diff else []
        return [difference for change, group in groups if change.is_regression for difference in group]

    @property
    def regression_notice(self) -> str:
        """Count the regressions by kind, or return "" if there are none."""
        if not self.regressions:
            return ""
        counts = Counter(difference.change for difference in self.regressions)
        kinds = ", ".join(f"{change} ({count:,})" for change, count in counts.items())
        return f"Since the earlier run: {kinds}"

    @property
    def comparison(self) -> str:
        """Say what this run was compared with, and with what verdict. There must be an earlier run."""
        assert self.against and self.diff
        verdict = f"{plural(self.diff.compared, 'pair')} compared"
        if self.diff.regressions:
            verdict += f", and {plural(self.diff.regressions, 'regression')}"
        elif self.diff.compared:
            verdict += ", and nothing broke"
        started = to_the_minute(self.against.started)
        text = f"The earlier run is {self.against.name}, started {started}: {verdict}."
        if unmatched := sum(difference.change in _IN_ONE_RUN_ONLY for difference in self.diff.differences):
            text += f" Only one of the runs has {plural(unmatched, 'other pair')}."
        return text

    @cached_property
    def changed_versions(self) -> list[str]:
        """Return a line for each version or setting that differs from the earlier run's."""
        if not (self.against and self.diff):
            return []
        return version_changes(self.against.toolchain, self.sweep.toolchain) + self.diff.settings

    @cached_property
    def support(self) -> SupportMatrix:
        return support_matrix(self.sweep.results, self.sweep.findings)

    @cached_property
    def gaps(self) -> list[str]:
        return self.sweep.gaps

    @cached_property
    def counts(self) -> dict[Status, int]:
        """Return the number of results for each status that occurs, from the best status to the worst."""
        counts = Counter(result.status for result in self.sweep.results)
        return {status: counts[status] for status in Status if counts[status]}

    @cached_property
    def unexpected(self) -> int:
        """Return the number of unexpected results."""
        return sum(assessment.unexpected for assessment in self.assessments)

    @cached_property
    def unexpected_keys(self) -> set[Key]:
        return {result.key for result, assessment in self.assessed() if assessment.unexpected}

    @property
    def out_of_date(self) -> bool:
        """Tell whether the baseline is out of date, and --strict makes that a failure."""
        return self.strict and self.review.strict_failure

    @property
    def exit(self) -> Exit:
        """Return the exit status. This is the one policy, which a run, `report` and every format follow."""
        if self.gaps:
            return Exit.INCOMPLETE
        if self.gate and (self.unexpected or self.out_of_date):
            return Exit.FAILURES
        checked_something = any(status is not Status.SKIP for status in self.counts)
        # One shard may rightly have nothing to check.
        is_one_shard = self.sweep.stands_alone and self.sweep.manifests[0].shard
        return Exit.OK if checked_something or is_one_shard else Exit.USAGE

    @property
    def headline(self) -> str:
        """Return the verdict in one line, with the worst news first."""
        pairs = plural(len(self.sweep.results), "pair")
        noun = "unexpected result" if self.baseline else "failure"
        failures = f"{plural(self.unexpected, noun)} in {pairs}"
        if self.gaps:
            return f"Incomplete: {failures} so far"
        if self.exit is Exit.USAGE:
            return "Nothing was checked"
        if not self.gate:
            return f"Not gated: {failures}"
        if self.unexpected:
            return failures
        if self.out_of_date:
            return "The baseline is out of date"
        if self.doubts:
            return self.doubts
        if self.regressions:
            regressions = f"{plural(len(self.regressions), 'regression')} since the earlier run"
            return f"{regressions}, though no {noun} in {pairs}"
        known_failures = sum(
            assessment.kind in (Kind.KNOWN, Kind.FLAKY) and result.status.fails
            for result, assessment in self.assessed()
        )
        if known_failures:
            return f"Nothing new in {pairs} ({plural(known_failures, 'known failure')})"
        return f"No failures in {pairs}"

    @cached_property
    def doubts(self) -> str:
        return doubts(self.sweep.results)

    @property
    def tone(self) -> Tone:
        if self.exit is not Exit.OK:
            return Tone.BAD
        if self.doubts or self.regressions:
            return Tone.DOUBT
        return Tone.GOOD if self.gate else Tone.PLAIN

    @cached_property
    def accuracy(self) -> tuple[list[list[str]], str]:
        """Return the rows and the legend of the table of accuracy."""
        return accuracy_table(self.sweep.results)

    @cached_property
    def speed(self) -> tuple[list[list[str]], list[str]]:
        """Return the rows of the table of estimated speed, and the lines that go under it."""
        return speed_table(self.sweep.results)

    def ran_on(self, simulator: str = "the HTP simulator") -> str:
        """Say where the outputs came from: the simulator, by the name that is given, a device, or both."""
        with_outputs = [result for result in self.sweep.results if result.outputs]
        if not any(result.on_device for result in with_outputs):
            return simulator
        if all(result.on_device for result in with_outputs):
            return "a device"
        return f"{simulator} and a device"

    @cached_property
    def warnings(self) -> list[str]:
        return [*self.review.warnings, *self.run_warnings]

    @cached_property
    def run_warnings(self) -> list[str]:
        """Return the warnings about the runs that were merged or compared, and none about the baseline."""
        warnings = []
        mixed_versions = [
            f"{package} {' and '.join(versions)}"
            for package, versions in versions_in(self.sweep.manifests).items()
            if len(versions) > 1
        ]
        if mixed_versions:
            warnings.append(f"the runs are from different toolchains: {', '.join(mixed_versions)}.")
        if self.sweep.repeated_keys:
            warnings.append(
                f"{plural(self.sweep.repeated_keys, 'pair')} ran more than once, and each shows its worst "
                "result. Give earlier runs to --history to see the last one alone."
            )
        if self.diff and not self.diff.compared:
            warnings.append("the earlier run has no pair in common with this one.")
        return warnings

    @cached_property
    def columns(self) -> list[ResultColumn]:
        """Return the column of each result, in the order of the results."""
        results = self.sweep.results
        all_conditions = [conditions(result, name_default_soc=True) for result in results]
        if len(set(all_conditions)) == 1:
            return [ResultColumn(result.flow, "") for result in results]
        return [ResultColumn(result.flow, text) for result, text in zip(results, all_conditions, strict=True)]

    def rerun_command(self, result: Result, command: str = "") -> str:
        """Return the shell command that runs one pair again, or gives it to a `command` such as explain.

        The command holds none of this machine's paths.
        """
        return shell_line(shlex.split(rerun_command(result, self.sweep.settings_of(result), command)))
