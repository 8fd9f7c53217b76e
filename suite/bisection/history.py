"""Runs pairs in each toolchain, and finds the neighbours between which an outcome changes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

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

# Every outcome is seen twice. A fault that shows in half of the runs hides from ten once in a thousand.
_FEWEST_RUNS, _RUNS_IF_INTERMITTENT, _RUNS_AT_A_CHANGE = 2, 10, 5


@dataclass
class History:
    """One pair, over the toolchains in order."""

    pair: Pair
    runs: dict[Candidate, list[Result]] = field(default_factory=dict)
    skipped: dict[Candidate, str] = field(default_factory=dict)
    # What each toolchain says of its own packages and QAIRT.
    versions: dict[Candidate, Mapping[str, str]] = field(default_factory=dict)
    warnings: dict[Candidate, str] = field(default_factory=dict)

    @property
    def intermittent(self) -> bool:
        return any(len({each.status for each in results}) > 1 for results in self.runs.values())

    def changes(self) -> list[tuple[Candidate, Candidate, Kind]]:
        found: list[tuple[Candidate, Candidate, Kind]] = []
        for before, after in pairwise(self.runs):
            was, now = (Outcome.of(worst_of(self.runs[each])) for each in (before, after))
            # A crash moves with every build of its library.
            both_crash = was.status is now.status is Status.CRASH
            if not both_crash and (kind := compare(was, now).kind) not in (Kind.EXPECTED, Kind.KNOWN):
                found.append((before, after, kind))
        return found

    def runs_wanted(self, candidate: Candidate, least: int) -> int:
        if self.intermittent:
            return max(least, _RUNS_IF_INTERMITTENT)
        at_a_change = any(candidate in change[:2] for change in self.changes())
        return max(
            least, _RUNS_AT_A_CHANGE if at_a_change and self.pair.case.timeout is None else _FEWEST_RUNS
        )

    def entry(self) -> dict[str, Any]:
        changes = [{"before": a.label, "after": b.label, "change": kind} for a, b, kind in self.changes()]
        return {
            "id": self.pair.id,
            **({"soc": self.pair.soc} if self.pair.soc else {}),
            "before": changes[0]["before"] if changes else None,
            "after": changes[0]["after"] if changes else None,
            "skipped": [each.label for each in self.skipped],
            "changes": changes,
            "intermittent": self.intermittent,
            "outcomes": {
                each.label: {
                    "status": (worst := worst_of(results)).status,
                    "message": worst.message,
                    "runs": len(results),
                    "failed": sum(result.status.fails for result in results),
                    "versions": self.versions.get(each, {}),
                }
                for each, results in self.runs.items()
            },
            "why_skipped": {each.label: why for each, why in self.skipped.items()},
            "warnings": {candidate.label: warning for candidate, warning in self.warnings.items()},
        }


def trace(
    pairs: Sequence[Pair],
    candidates: Sequence[Candidate],
    settings: Settings,
    least: int,
    say: Callable[[str], None],
) -> list[History]:
    """Every toolchain is tried: a fault may come and go, and a binary search would then miss it."""
    histories = [History(pair) for pair in pairs]
    pending: Mapping[Candidate, Sequence[History]] = dict.fromkeys(candidates, histories)
    while pending:
        for candidate, waiting in pending.items():
            _run(candidate, waiting, settings, least, say)
        short = {
            candidate: [
                e
                for e in histories
                if candidate in e.runs and len(e.runs[candidate]) < e.runs_wanted(candidate, least)
            ]
            for candidate in candidates
        }
        pending = {candidate: waiting for candidate, waiting in short.items() if waiting}
    return histories


def _run(
    candidate: Candidate,
    histories: Sequence[History],
    settings: Settings,
    least: int,
    say: Callable[[str], None],
) -> None:
    for flow in dict.fromkeys(each.pair.flow for each in histories):
        own = [each for each in histories if each.pair.flow == flow]
        try:
            toolchain = candidate.toolchain(say)
            toolchain.require(flow_named(flow).packages, needs_qairt=flow_named(flow).uses_qairt)
            with closing(
                Executor([flow], preload_for(each.pair.case for each in own), toolchain=toolchain)
            ) as executor:
                for history in own:
                    _repeat(executor, candidate, history, settings, least, say)
                    _note_versions(history, candidate, toolchain)
        except ToolchainError as error:
            say(f"{candidate}: passed over, since {error}")
            for history in own:
                history.runs.pop(candidate, None)
                history.skipped[candidate] = str(error)


def _note_versions(history: History, candidate: Candidate, toolchain: Toolchain) -> None:
    environment = toolchain.environment()
    history.versions[candidate] = {**environment["packages"], "qairt": environment["qairt"]}
    if flow_named(history.pair.flow).uses_qairt and (warning := hidden_qairt(toolchain)):
        history.warnings[candidate] = warning


def _repeat(
    executor: Executor,
    candidate: Candidate,
    history: History,
    settings: Settings,
    least: int,
    say: Callable[[str], None],
) -> None:
    request = PairRequest(history.pair, replace(settings, soc=history.pair.soc or settings.soc))
    if candidate not in history.runs:
        first = executor.run(request).result
        if first.status in (Status.SKIP, Status.INVALID):
            history.skipped[candidate] = f"{first.status}: {first.message}"
            return
        history.runs[candidate] = [first]
    results = history.runs[candidate]
    # A small pair's runs cost less than starting its toolchain again.
    early = _RUNS_AT_A_CHANGE * (results[0].seconds < 1)
    while len(results) < max(history.runs_wanted(candidate, least), early):
        results.append(executor.run(request).result)
    failed = sum(each.status.fails for each in results)
    say(
        f"{candidate}: {history.pair.item} is {worst_of(results).status}"
        + f" ({failed} of {len(results)} runs)" * bool(failed)
    )
