"""Runs pairs in each toolchain, and finds the neighbours between which an outcome changes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

from suite.baseline.expect import Kind, compare
from suite.baseline.outcome import Outcome
from suite.bisection.toolchains import Candidate, hidden_qairt
from suite.core.errors import ToolchainError
from suite.flows import flow_named
from suite.pair.execute import Executor
from suite.pair.spec import Pair, PairRequest
from suite.planning.discovery import preload_for
from suite.records.result import Result, Status, worst_of
from suite.records.runs import Settings
from suite.toolchain import Toolchain

# Every outcome is seen twice, and more often where the answer rests on it.
_FEWEST_RUNS = 2
_RUNS_AT_A_CHANGE = 5
# A fault that shows in half of the runs hides from ten runs only once in a thousand times.
_RUNS_IF_INTERMITTENT = 10
# Repeating a pair that is quicker than this costs less than starting its toolchain again later.
_QUICK_SECONDS = 1


class OutcomeChange(NamedTuple):
    """Names two neighbouring toolchains in which a pair has different outcomes."""

    before: Candidate
    after: Candidate
    kind: Kind


@dataclass
class History:
    """Holds the results of one pair in each toolchain, from the oldest toolchain to the newest."""

    pair: Pair
    runs: dict[Candidate, list[Result]] = field(default_factory=dict)
    # Why the pair could not run, for each toolchain that was passed over.
    skipped: dict[Candidate, str] = field(default_factory=dict)
    # The versions that each toolchain reports for its own packages and QAIRT.
    versions: dict[Candidate, Mapping[str, str]] = field(default_factory=dict)
    warnings: dict[Candidate, str] = field(default_factory=dict)

    @property
    def intermittent(self) -> bool:
        """Tell whether the pair had more than one status within any one toolchain."""
        return any(len({result.status for result in results}) > 1 for results in self.runs.values())

    def worst_in(self, candidate: Candidate) -> Result:
        """Return the result that stands for a toolchain. An intermittent failure counts as a failure."""
        return worst_of(self.runs[candidate])

    def changes(self) -> list[OutcomeChange]:
        """Return every change of outcome from one toolchain to the next in which the pair ran."""
        changes = []
        for before, after in pairwise(self.runs):
            was, now = Outcome.of(self.worst_in(before)), Outcome.of(self.worst_in(after))
            if was.status is Status.CRASH and now.status is Status.CRASH:
                # A crash moves with every build of its library, so a new signature shows no change.
                continue
            kind = compare(was, now).kind
            if kind not in (Kind.EXPECTED, Kind.KNOWN):
                changes.append(OutcomeChange(before, after, kind))
        return changes

    def runs_wanted(self, candidate: Candidate, fewest_runs: int) -> int:
        """Return how often the pair should run in a toolchain, given the results so far and --repeat."""
        if self.intermittent:
            return max(fewest_runs, _RUNS_IF_INTERMITTENT)
        is_at_a_change = any(candidate in (change.before, change.after) for change in self.changes())
        # A case that sets its own timeout is a slow one.
        is_slow = self.pair.case.timeout is not None
        if is_at_a_change and not is_slow:
            return max(fewest_runs, _RUNS_AT_A_CHANGE)
        return max(fewest_runs, _FEWEST_RUNS)

    def needs_more_runs(self, candidate: Candidate, fewest_runs: int) -> bool:
        if candidate not in self.runs:
            return False
        return len(self.runs[candidate]) < self.runs_wanted(candidate, fewest_runs)

    def entry(self) -> dict[str, Any]:
        """Return the pair's entry in bisect.json, whose `before` and `after` are of the first change."""
        changes = [
            {"before": change.before.label, "after": change.after.label, "change": change.kind}
            for change in self.changes()
        ]
        identity = {"id": self.pair.id}
        if self.pair.soc:
            identity["soc"] = self.pair.soc
        return {
            **identity,
            "before": changes[0]["before"] if changes else None,
            "after": changes[0]["after"] if changes else None,
            "skipped": [candidate.label for candidate in self.skipped],
            "changes": changes,
            "intermittent": self.intermittent,
            "outcomes": {candidate.label: self._outcome_entry(candidate) for candidate in self.runs},
            "why_skipped": {candidate.label: reason for candidate, reason in self.skipped.items()},
            "warnings": {candidate.label: warning for candidate, warning in self.warnings.items()},
        }

    def _outcome_entry(self, candidate: Candidate) -> dict[str, Any]:
        worst = self.worst_in(candidate)
        return {
            "status": worst.status,
            "message": worst.message,
            "runs": len(self.runs[candidate]),
            "failed": sum(result.status.fails for result in self.runs[candidate]),
            "versions": self.versions.get(candidate, {}),
        }


@dataclass(frozen=True)
class Bisection:
    """Runs pairs in several toolchains, and repeats them until each change is confirmed."""

    settings: Settings
    # The value of --repeat.
    fewest_runs: int
    # Shows a line of progress to the user.
    say: Callable[[str], None]

    def trace(self, pairs: Sequence[Pair], candidates: Sequence[Candidate]) -> list[History]:
        """Return the history of each pair over the toolchains.

        Every toolchain is tried: a fault may come and go, and a binary search would then miss it.
        """
        histories = [History(pair) for pair in pairs]
        pending = dict.fromkeys(candidates, histories)
        while pending:
            for candidate, waiting in pending.items():
                self._run_in(candidate, waiting)
            # A change or an intermittent result that has just shown asks for more runs in earlier toolchains.
            pending = {}
            for candidate in candidates:
                waiting = [
                    history for history in histories if history.needs_more_runs(candidate, self.fewest_runs)
                ]
                if waiting:
                    pending[candidate] = waiting
        return histories

    def _run_in(self, candidate: Candidate, histories: Sequence[History]) -> None:
        """Run pairs in one toolchain, a flow at a time, since the toolchain may suit only some flows."""
        histories_by_flow: dict[str, list[History]] = {}
        for history in histories:
            histories_by_flow.setdefault(history.pair.flow, []).append(history)
        for flow_name, flow_histories in histories_by_flow.items():
            try:
                self._run_flow(candidate, flow_name, flow_histories)
            except ToolchainError as error:
                self.say(f"{candidate}: passed over, since {error}")
                for history in flow_histories:
                    history.runs.pop(candidate, None)
                    history.skipped[candidate] = str(error)

    def _run_flow(self, candidate: Candidate, flow_name: str, histories: Sequence[History]) -> None:
        """Run the pairs of one flow in one toolchain. Raise ToolchainError if the toolchain is unusable."""
        toolchain = candidate.toolchain(self.say)
        flow = flow_named(flow_name)
        toolchain.require(flow.packages, needs_qairt=flow.uses_qairt)
        preload = preload_for(history.pair.case for history in histories)
        with closing(Executor([flow_name], preload, toolchain=toolchain)) as executor:
            for history in histories:
                self._repeat(executor, candidate, history)
                _note_versions(history, candidate, toolchain)

    def _repeat(self, executor: Executor, candidate: Candidate, history: History) -> None:
        """Run one pair in one toolchain until its history has enough results there."""
        soc = history.pair.soc or self.settings.soc
        request = PairRequest(history.pair, replace(self.settings, soc=soc))
        if candidate not in history.runs:
            first_result = executor.run(request).result
            if first_result.status in (Status.SKIP, Status.INVALID):
                history.skipped[candidate] = f"{first_result.status}: {first_result.message}"
                return
            history.runs[candidate] = [first_result]

        results = history.runs[candidate]
        fewest_runs = self.fewest_runs
        if results[0].seconds < _QUICK_SECONDS:
            fewest_runs = max(fewest_runs, _RUNS_AT_A_CHANGE)
        while history.needs_more_runs(candidate, fewest_runs):
            results.append(executor.run(request).result)

        progress = f"{candidate}: {history.pair.item} is {history.worst_in(candidate).status}"
        if failures := sum(result.status.fails for result in results):
            progress += f" ({failures} of {len(results)} runs)"
        self.say(progress)


def _note_versions(history: History, candidate: Candidate, toolchain: Toolchain) -> None:
    """Record the versions that a pair really ran on, with a warning if QAIRT was not the toolchain's own."""
    environment = toolchain.environment()
    history.versions[candidate] = {**environment["packages"], "qairt": environment["qairt"]}
    if flow_named(history.pair.flow).uses_qairt and (warning := hidden_qairt(toolchain)):
        history.warnings[candidate] = warning
