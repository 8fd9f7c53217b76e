"""Takes a run's failures through triage, on as many probers as there are jobs, and writes what it learns."""

import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from suite.bisection.toolchains import Candidate
from suite.flows import flow_named
from suite.isolation.launcher import Launcher
from suite.planning.discovery import preload_for
from suite.probes.failure import Failure
from suite.probes.pool import Item, Pool
from suite.probes.prober import Prober
from suite.records.runs import Run
from suite.report.text import plural
from suite.toolchain import HERE
from suite.triage import adoption, attribute, draft, index
from suite.triage.failures import with_cases
from suite.triage.finding import Finding, one_each
from suite.triage.group import Member, group, members_of
from suite.triage.investigate import Investigator, listed, obstacle, split_off
from suite.triage.ledger import Ledger
from suite.triage.locate import Locator
from suite.triage.recheck import recheck, versions
from suite.triage.stored import Known
from suite.triage.stored_scripts import scripts_in
from suite.triage.titles import title

# Under --max-findings, a graph this small is still searched, so that the list shows faults and not pairs.
_CHEAP_NODES = 24
# The culprits of this many cases are found before any of them serves as a guess for others.
_WAVE = 32
_PENDING = "triage stopped before it; run triage again to carry on"


@dataclass(frozen=True)
class TriageLimits:
    budget: float
    jobs: int
    max_findings: int | None = None
    # These are listed, and not drafted again.
    known: Known = field(default_factory=Known)


def open_pool(run_folder: Path, flows: Iterable[str], preload: Sequence[str], jobs: int) -> Pool:
    """For these flows and those that they are compared with. Its cache is in the run's folder."""
    chosen = [flow_named(name) for name in flows]
    HERE.require({name for flow in chosen for name in flow.packages})
    names = {name for flow in chosen for name in (flow.name, *attribute.comparisons(flow, False).values())}
    toolchain = {key: HERE.environment()[key] for key in ("packages", "qairt")}
    (cache := run_folder / "triage/.cache").mkdir(parents=True, exist_ok=True)
    preload = [*preload, "suite.graph.onnx_graph", "suite.probes.jobs"]
    return Pool([Prober(sorted(names), preload, cache, toolchain) for _ in range(jobs)])


def by_case(members: Iterable[Member]) -> list[list[Member]]:
    """In each, float flows come first: their probes cost less."""
    cases = defaultdict(list)
    for member in sorted(members, key=lambda each: not each.failure.result.precision.startswith("fp")):
        result = member.failure.result
        cases[result.target, result.case, result.dtype, result.seed].append(member)
    return [cases[key] for key in sorted(cases)]


class Triage:
    def __init__(
        self, run: Run, limits: TriageLimits, say: Callable[[str], None], pool: Pool | None = None
    ) -> None:
        """`pool` is one that is warm already."""
        self.folder = run.path / "triage"
        self.environment: Mapping[str, Any] = HERE.environment()
        self._run, self._limits, self._say = run, limits, say
        self._locator = Locator(limits.budget, say)
        self._investigator = Investigator(self._locator)
        self._pool = pool or Pool([])
        self._members: list[Member] = []
        self._findings: list[Finding] = []
        self._writing = threading.Lock()
        self._files: dict[Finding, dict[str, bytes]] = {}

    @cached_property
    def _ledger(self) -> Ledger:
        # It is read only once the caller has locked the folder.
        return Ledger(self.folder)

    def run(self, failures: Sequence[Failure], located: Sequence[Member] = ()) -> list[Finding]:
        """However it ends, the index lists every failure. `located` are more, whose culprits are known."""
        self._members, note = [*members_of(failures, self._run.results), *located], _PENDING
        # An earlier release's drafts are known only from its index, which is about to be replaced.
        self._ledger.save()
        try:
            with Launcher() as launcher:
                failures = with_cases(failures, self._run, launcher)
            self._members = [*members_of(failures, self._run.results), *located]
            if not self._pool.probers:
                cases = [each.case for each in failures if each.case]
                flows = {each.flow for each in failures if each.case}
                self._pool = open_pool(self._run.path, flows, preload_for(cases), self._limits.jobs)
            self._investigate()
            note = "left out by --max-findings"
        finally:
            findings = self._write(note)
            self._pool.close()
        self._remove_stale_drafts(findings)
        if self._ledger.warning:
            self._say(self._ledger.warning)
        return findings

    def date(self, findings: Sequence[Finding], candidates: Sequence[Candidate]) -> None:
        """Fills each verified finding's `versions`."""
        verified = [finding for finding in findings if finding.verified]
        stored = {script.folder.name: script for script in scripts_in(self.folder)} if verified else {}
        # A draft that the user has rewritten may hold no script any more.
        verified = [finding for finding in verified if finding.folder in stored]
        scripts = [stored[finding.folder] for finding in verified]
        for finding, outcomes in zip(verified, recheck(scripts, candidates, self._say), strict=True):
            finding.versions = versions(outcomes)
            self._write_draft(finding)
        index.write_index(findings, self.folder, self.environment)

    def _remove_stale_drafts(self, findings: Sequence[Finding]) -> None:
        """Remove each earlier draft whose pairs no longer fail, or now have a draft of another name."""
        drafted = [finding for finding in findings if finding.drafted]
        # Options such as --filter leave failures out, and their drafts still hold.
        without_draft = {result.id for result in self._run.results if result.status.fails}
        without_draft -= {pair for finding in drafted for pair in finding.ids}
        without_draft |= {pair for finding in findings if not finding.drafted for pair in finding.ids}
        earlier = self._ledger.records.keys() - {finding.folder for finding in drafted}
        stale = [name for name in earlier if without_draft.isdisjoint(self._ledger.records[name].ids)]
        if removed := self._ledger.remove(stale):
            self._say(f"Removed {plural(removed, 'stale draft')} from {self.folder}")

    def _investigate(self) -> None:
        most = self._limits.max_findings
        unknown = [
            each for each in self._members if each.needs_culprit and each.failure.case and not each.located
        ]
        self._locate([each for each in unknown if most is None or each.failure.nodes <= _CHEAP_NODES])
        while True:
            findings = varied([listed(members, _PENDING) for members in self._groups(self._members)])
            findings = [each for each in findings if not obstacle(each)]
            chosen = [each for n, each in enumerate(findings) if most is None or n < most or _is_cheap(each)]
            waiting = [each for finding in chosen for each in finding.members if each.needs_culprit]
            if not (waiting := [each for each in waiting if each.failure.case and not each.located]):
                break
            self._locate(waiting)
        self._say(f"Looking for the root of {plural(len(chosen), 'group')} of failures.")
        self._each(chosen, self._attribute)
        self._each(apart := [*filter(None, map(split_off, chosen))], self._attribute)
        for finding in (*chosen, *apart):
            finding.known_as = self._limits.known.title_of(finding.members)
        self._findings = one_each([*chosen, *apart])
        for finding in self._findings:
            finding.note = obstacle(finding) or finding.note
        drafted = varied([each for each in self._findings if not obstacle(each)])[:most]
        self._say(
            f"{plural(len(self._findings), 'finding')}. Polishing, confirming and verifying {len(drafted)}."
        )
        self._each(sorted(drafted, key=lambda finding: finding.rank), self._draft)

    def _groups(self, members: Sequence[Member]) -> list[list[Member]]:
        return [part for alike in group(members) for part in self._limits.known.parted(alike)]

    def _locate(self, members: Sequence[Member]) -> None:
        cases, earlier = by_case(members), [each for each in self._members if each.located]
        further: dict[Member, list[Member]] = {}

        def locate(prober: Prober, same_case: list[Member]) -> str:
            further[same_case[0]] = more = self._locator.locate(prober, same_case, earlier)
            culprits = dict.fromkeys(each.culprit or each.note for each in (*same_case, *more))
            return f"{same_case[0].failure.result.case}: {'; '.join(culprits)}"

        if members:
            self._say(f"Finding the culprit of {plural(len(members), 'failure')}.")
        for start in range(0, len(cases), _WAVE):
            self._each(wave := cases[start : start + _WAVE], locate, start, len(cases))
            self._members += [each for same_case in wave for each in further[same_case[0]]]
            earlier = [each for each in self._members if each.located]

    def _attribute(self, prober: Prober, finding: Finding) -> str:
        self._investigator.attribute(prober, finding)
        culprit = finding.lead.culprit or finding.lead.failure.result.case
        return f"{culprit}: {finding.root.text or finding.owner.name}"

    def _draft(self, prober: Prober, finding: Finding) -> str:
        self._investigator.draft(prober, finding)
        files = self._files[finding] = {}
        if finding.script and finding.reduced and (reduction := finding.lead.reduction):
            files["repro.py"] = finding.script.encode(errors="replace")
            for file in prober.side_files(reduction.failure, reduction.cut, finding.reduced):
                files[file.name] = file.read_bytes()
            if not (reduction.graph.onnx or finding.reduced.side_files):
                case = adoption.as_case(finding.folder, title(finding), finding.reduced)
                files[adoption.CASE_FILE] = case.encode(errors="replace")
        self._write_draft(finding)
        self._write(_PENDING)
        return f"{title(finding)} ({index.state(finding)})"

    def _write_draft(self, finding: Finding) -> None:
        text = draft.issue(finding, self._run.manifest.settings, self.environment)
        files = {**self._files[finding], "issue.md": text.encode(errors="replace")}
        paths = {f"{finding.folder}/{name}": content for name, content in files.items()}
        self._ledger.write(finding.folder, paths, finding.ids)

    def _write(self, note: str) -> list[Finding]:
        with self._writing:
            for finding in self._findings:
                finding.note = note if finding.note == _PENDING and not finding.drafted else finding.note
            taken = {member for finding in self._findings for member in finding.members}
            others = [member for member in self._members if member not in taken]
            rest = [listed(members, note) for members in self._groups(others)]
            for finding in rest:
                finding.known_as = self._limits.known.title_of(finding.members)
                finding.note = obstacle(finding) or finding.note
            findings = sorted([*self._findings, *rest], key=lambda finding: finding.rank)
            index.write_index(findings, self.folder, self.environment)
            return findings

    def _each(
        self, items: Sequence[Item], work: Callable[[Prober, Item], str], done: int = 0, total: int = 0
    ) -> None:
        for number, said in enumerate(self._pool.each(items, work), done + 1):
            self._say(f"[{number}/{total or len(items)}] {said}")


def _is_cheap(finding: Finding) -> bool:
    return finding.lead.failure.nodes <= _CHEAP_NODES


def varied(findings: Sequence[Finding]) -> list[Finding]:
    """An order whose start spans the kinds of failure: the best of each kind, then the next of each."""
    turns: Counter[object] = Counter()
    order = {}
    for finding in sorted(findings, key=lambda each: each.rank):
        symptom = finding.lead.symptom
        frameworks = frozenset(member.failure.result.framework for member in finding.members)
        kind = (symptom.status, symptom.stage, frameworks)
        # One message about many ops is worth a second draft only after everything else.
        message = (
            (symptom.site, re.sub(r"\w+(?:\.|::)[\w.]+|'\w*'", "", symptom.cause))
            if symptom.cause
            else finding
        )
        order[finding] = (turns[message], turns[kind])
        turns[kind] += not turns[message]
        turns[message] += 1
    return sorted(order, key=order.__getitem__)
