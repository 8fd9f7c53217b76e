"""Takes a run's gaps in speed through triage, one at a time, and writes a draft for each cause."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from suite.baseline import Baseline, cycles
from suite.baseline.gaps import SpeedGap, gaps_in
from suite.isolation.launcher import Launcher
from suite.planning.discovery import preload_for
from suite.probes.failure import Failure
from suite.probes.pool import Pool
from suite.probes.prober import Prober
from suite.records.findings import FindingRecord
from suite.records.result import Result
from suite.records.runs import Run
from suite.report.text import plural
from suite.triage.failures import failure_of, with_cases
from suite.triage.ledger import Ledger
from suite.triage.slow import drafts, findings
from suite.triage.slow.findings import SlowFinding
from suite.triage.stored import Known


def select(run: Run, pattern: re.Pattern[str] | None, baseline: Baseline | None) -> list[SpeedGap]:
    """Return the run's gaps whose slower id holds the pattern, and that are new since the baseline."""
    gaps = [gap for gap in gaps_in(run.results) if not pattern or pattern.search(gap.slow.id)]
    if baseline is None:
        return gaps
    return [
        gap for gap in gaps if not (_is_recorded(gap.slow, baseline) and _is_recorded(gap.fast, baseline))
    ]


def _is_recorded(result: Result, baseline: Baseline) -> bool:
    """Tell whether the baseline has about these cycles for this pair."""
    entry = baseline.entry(result)
    return bool(entry and entry.cycles and not cycles.has_moved(entry.cycles, cycles.cycles_of(result)))


class SlownessTriage:
    """The triage of one run's gaps.

    `open_pool` gives probers for some flows and modules to preload. Its owner closes those probers.
    """

    def __init__(
        self, run: Run, open_pool: Callable[[set[str], Sequence[str]], Pool], say: Callable[[str], None]
    ) -> None:
        self._run = run
        self._open_pool = open_pool
        self._say = say

    def run(
        self, gaps: Sequence[SpeedGap], budget: float, most: int | None, known: Known
    ) -> list[SlowFinding]:
        """Reduce at most `most` gaps, each within `budget` seconds, and verify each cause that is new."""
        chosen, left_out = gaps[:most], gaps[len(gaps[:most]) :]
        listed = [SlowFinding(gaps=[gap], note="left out by --max-findings") for gap in left_out]
        if not chosen:
            return listed
        self._say(f"Finding the ops behind {plural(len(chosen), 'gap')} in speed.")
        with Launcher() as launcher:
            results = [result for gap in chosen for result in (gap.slow, gap.fast)]
            pairs = with_cases([self._runnable(result) for result in results], self._run, launcher)
        cases = [pair.case for pair in pairs if pair.case]
        pool = self._open_pool({pair.flow for pair in pairs if pair.case}, preload_for(cases))
        slow_and_fast = list(zip(pairs[::2], pairs[1::2], strict=True))
        distinct = findings.merged(self._reduced(pool, slow_and_fast, budget))

        known_titles = {earlier.record.signature: earlier.record.title for earlier in known.findings}
        for finding in distinct:
            finding.known_as = known_titles.get(finding.signature, "")
            if finding.known_as:
                finding.note = "it is known already"
        new = [finding for finding in distinct if finding.ops and not finding.known_as]
        list(pool.map_unordered(new, findings.verify))
        return [*distinct, *listed]

    def _runnable(self, result: Result) -> Failure:
        """Return a result with what it takes to run it again, which is a `Failure` even if it passed."""
        return failure_of(self._run, replace(result, rung=None))

    def _reduced(
        self, pool: Pool, sides: Sequence[tuple[Failure, Failure]], budget: float
    ) -> list[SlowFinding]:
        """Reduce the gap between each slower pair and its faster one, and keep their order."""
        by_position: dict[int, SlowFinding] = {}

        def reduce(prober: Prober, position: int) -> str:
            slow, fast = sides[position]
            finding = by_position[position] = findings.reduced(prober, slow, fast, budget, self._say)
            return f"{slow.result.id}: {drafts.title(finding) if finding.ops else finding.note}"

        for number, line in enumerate(pool.map_unordered(range(len(sides)), reduce), 1):
            self._say(f"[{number}/{len(sides)}] {line}")
        return [by_position[position] for position in range(len(sides))]


def write(
    slow_findings: Sequence[SlowFinding], ledger: Ledger, environment: Mapping[str, Any]
) -> list[FindingRecord]:
    """Write the folder of each finding that has a script, and return every finding's record."""
    for finding in slow_findings:
        if finding.script:
            files = drafts.files_of(finding, environment)
            ledger.write(
                finding.folder,
                {f"{finding.folder}/{name}": data for name, data in files.items()},
                finding.ids,
            )
    return [drafts.record_of(finding) for finding in slow_findings]
