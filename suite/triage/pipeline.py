"""Takes a run's failures through triage, on as many probers as there are jobs, and writes what it learns."""

import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from suite.baseline.gaps import SpeedGap, gaps_in
from suite.bisection.toolchains import Candidate
from suite.flows import flow_named
from suite.isolation.launcher import Launcher
from suite.planning.discovery import preload_for
from suite.probes.failure import Failure
from suite.probes.pool import Item, Pool
from suite.probes.prober import Prober
from suite.records.findings import SLOW, FindingRecord
from suite.records.runs import Run
from suite.report.text import plural
from suite.toolchain import HERE
from suite.triage import adoption, draft, index
from suite.triage.comparisons import comparisons
from suite.triage.confirm import confirm
from suite.triage.failures import with_cases
from suite.triage.finding import Finding, listed, obstacle
from suite.triage.group import group
from suite.triage.investigate import investigated
from suite.triage.ledger import Ledger
from suite.triage.locate import Locator
from suite.triage.member import Member, members_of
from suite.triage.merge import merged, split
from suite.triage.recheck import recheck, versions
from suite.triage.slow import pipeline as slowness
from suite.triage.stored import Known
from suite.triage.stored_scripts import scripts_in
from suite.triage.titles import title

# Under --max-findings, a graph this small is still searched, so that the list shows faults and not pairs.
_CHEAP_NODES = 24
# The culprits of this many cases are found before any of them serves as a guess for other cases.
_CASES_IN_A_WAVE = 32
# The notes for a finding that has no draft, though nothing stands in the way of one.
_INTERRUPTED = "triage stopped before it; run triage again to carry on"
_LEFT_OUT = "left out by --max-findings"
# The name of an op or a node in an error's message.
_NAME_IN_CAUSE = re.compile(r"\w+(?:\.|::)[\w.]+|'\w*'")


@dataclass(frozen=True)
class TriageLimits:
    """How much work a triage may do. `budget` is the seconds for reducing one failure."""

    budget: float
    jobs: int
    max_findings: int | None = None
    # Failures with one of these faults are listed, and not drafted again.
    known: Known = field(default_factory=Known)


def open_pool(run_folder: Path, flows: Iterable[str], preload: Sequence[str], jobs: int) -> Pool:
    """Make probers for these flows and the flows that they are compared with, with a cache in the run."""
    failing_flows = [flow_named(name) for name in flows]
    HERE.require({package for flow in failing_flows for package in flow.packages})
    names = {flow.name for flow in failing_flows}
    for flow in failing_flows:
        names.update(comparisons(flow, onnx=False).values())
    toolchain = {key: HERE.environment()[key] for key in ("packages", "qairt")}
    cache = run_folder / "triage/.cache"
    cache.mkdir(parents=True, exist_ok=True)
    preload = [*preload, "suite.graph.onnx_graph", "suite.probes.jobs"]
    return Pool([Prober(sorted(names), preload, cache, toolchain) for _ in range(jobs)])


def by_case(members: Iterable[Member]) -> list[list[Member]]:
    """Part failures by their case. Within a case the float flows come first, since their runs cost less."""
    cases = defaultdict(list)
    for member in sorted(members, key=lambda member: member.failure.result.number_format.is_quantized):
        result = member.failure.result
        cases[result.target, result.case, result.dtype, result.seed].append(member)
    return [cases[key] for key in sorted(cases)]


class Triage:
    """The triage of one run. A caller that has a warm `pool` may hand it over, and triage closes it."""

    def __init__(
        self, run: Run, limits: TriageLimits, say: Callable[[str], None], pool: Pool | None = None
    ) -> None:
        self.folder = run.path / "triage"
        self.environment: Mapping[str, Any] = HERE.environment()
        self._run = run
        self._limits = limits
        self._say = say
        self._locator = Locator(limits.budget, say)
        self._pool = pool or Pool([])
        self._members: list[Member] = []
        # The findings that were investigated, and the files that go with each one's draft, by name.
        self._findings: list[Finding] = []
        self._attachments: dict[Finding, dict[str, bytes]] = {}
        self._index_lock = threading.Lock()
        # The findings of slowness, once `run` has got that far.
        self.slow: Sequence[FindingRecord] = ()

    @cached_property
    def _ledger(self) -> Ledger:
        # The ledger is read on first use, by which time the caller has locked the folder.
        return Ledger(self.folder)

    def run(
        self, failures: Sequence[Failure], located: Sequence[Member] = (), gaps: Sequence[SpeedGap] = ()
    ) -> list[Finding]:
        """Triage these failures, with others that are `located` already, and return the findings.

        The index lists every failure, even if triage is interrupted.
        The findings of `gaps` are left in `slow`.
        """
        self._members = [*members_of(failures, self._run.results), *located]
        # An earlier release's drafts are known only from its index, which is about to be replaced.
        self._ledger.save()
        undrafted_note = _INTERRUPTED
        try:
            with Launcher() as launcher:
                failures = with_cases(failures, self._run, launcher)
            self._members = [*members_of(failures, self._run.results), *located]
            if not self._pool.probers:
                cases = [failure.case for failure in failures if failure.case]
                flows = {failure.flow for failure in failures if failure.case}
                self._pool = open_pool(self._run.path, flows, preload_for(cases), self._limits.jobs)
            self._findings = self._find_roots(self._find_culprits())
            self._draft_findings()
            undrafted_note = _LEFT_OUT
            self._draft_slowness(gaps)
        finally:
            findings = self._write_index(undrafted_note)
            self._pool.close()
        self._remove_stale_drafts(findings)
        if self._ledger.warning:
            self._say(self._ledger.warning)
        return findings

    def date(self, findings: Sequence[Finding], candidates: Sequence[Candidate]) -> None:
        """Run the verified scripts in other toolchains, and say in each draft which ones have the fault."""
        verified = [finding for finding in findings if finding.verified]
        stored = {script.folder.name: script for script in scripts_in(self.folder)} if verified else {}
        # A draft that the user has rewritten may hold no script any more.
        verified = [finding for finding in verified if finding.folder in stored]
        scripts = [stored[finding.folder] for finding in verified]
        for finding, outcomes in zip(verified, recheck(scripts, candidates, self._say), strict=True):
            finding.versions = versions(outcomes)
            self.write_draft(finding)
        index.write_index(findings, self.folder, self.environment, self.slow)

    def _find_culprits(self) -> list[Finding]:
        """Reduce failures until the groups that are worth working on are settled, and return those groups.

        A culprit may move its failure to another group, which may change what --max-findings leaves out.
        """
        unlocated = [member for member in self._members if _awaits_search(member)]
        if self._limits.max_findings is not None:
            unlocated = [member for member in unlocated if _is_cheap(member)]
        while True:
            self._locate(unlocated)
            chosen = self._groups_to_work_on()
            unlocated = [member for finding in chosen for member in finding.members if _awaits_search(member)]
            if not unlocated:
                return chosen

    def _groups_to_work_on(self) -> list[Finding]:
        """List the groups that can get a draft: as many as --max-findings allows, and all that are cheap."""
        groups = varied([listed(members) for members in self._groups(self._members)])
        draftable = [finding for finding in groups if not obstacle(finding)]
        most = self._limits.max_findings
        if most is None:
            return draftable
        return draftable[:most] + [finding for finding in draftable[most:] if _is_cheap(finding.lead)]

    def _groups(self, members: Sequence[Member]) -> list[list[Member]]:
        """Group failures by their fault, and keep new failures apart from those that --known covers."""
        return [part for alike in group(members) for part in self._limits.known.parted(alike)]

    def _locate(self, members: Sequence[Member]) -> None:
        """Find the culprits of these failures, and add any further faults in their models to the members."""
        if members:
            self._say(f"Finding the culprit of {plural(len(members), 'failure')}.")
        cases = by_case(members)
        for start in range(0, len(cases), _CASES_IN_A_WAVE):
            self._locate_wave(cases[start : start + _CASES_IN_A_WAVE], done=start, total=len(cases))

    def _locate_wave(self, cases: Sequence[list[Member]], *, done: int, total: int) -> None:
        """Search several cases at once. Only earlier waves give guesses, so no thread's speed matters."""
        earlier = [member for member in self._members if member.located]
        further: dict[Member, list[Member]] = {}

        def locate(prober: Prober, same_case: list[Member]) -> str:
            hidden = self._locator.locate(prober, same_case, earlier)
            further[same_case[0]] = hidden
            culprits = dict.fromkeys(member.culprit or member.note for member in (*same_case, *hidden))
            return f"{same_case[0].failure.result.case}: {'; '.join(culprits)}"

        self._in_parallel(cases, locate, done=done, total=total)
        self._members += [member for same_case in cases for member in further[same_case[0]]]

    def _find_roots(self, groups: Sequence[Finding]) -> list[Finding]:
        """Name each group's owner and root, and then part and join the groups by their roots."""
        self._say(f"Looking for the root of {plural(len(groups), 'group')} of failures.")
        findings: list[Finding] = []
        while groups:
            investigated_groups, groups = self._investigate(groups)
            findings += investigated_groups
        for finding in findings:
            self._mark_if_known(finding)
        return merged(findings)

    def _investigate(self, groups: Sequence[Finding]) -> tuple[list[Finding], list[Finding]]:
        """Return each group with its owner and root, in order, and the groups that had to be split off."""
        outcomes: dict[Finding, Finding] = {}
        parts: dict[Finding, list[Finding]] = {}

        def investigate(prober: Prober, unexamined: Finding) -> str:
            finding = investigated(prober, self._locator, unexamined)
            outcomes[unexamined] = finding
            seconds = self._locator.comparison_seconds
            parts[unexamined] = split(prober, finding, seconds)
            culprit = finding.lead.culprit or finding.lead.failure.result.case
            return f"{culprit}: {finding.root_text or finding.owner.name}"

        self._in_parallel(groups, investigate)
        new_groups = [part for unexamined in groups for part in parts[unexamined]]
        return [outcomes[unexamined] for unexamined in groups], new_groups

    def _mark_if_known(self, finding: Finding) -> None:
        """Record the earlier finding from --known that has this finding's fault, if there is one."""
        finding.known_as = self._limits.known.title_of(finding.members)
        finding.note = obstacle(finding) or finding.note

    def _draft_findings(self) -> None:
        """Draft as many findings as --max-findings allows, the worst first."""
        draftable = [finding for finding in self._findings if not obstacle(finding)]
        chosen = varied(draftable)[: self._limits.max_findings]
        self._say(
            f"{plural(len(self._findings), 'finding')}. Polishing, confirming and verifying {len(chosen)}."
        )
        self._in_parallel(sorted(chosen, key=lambda finding: finding.rank), self._draft)

    def _draft(self, prober: Prober, finding: Finding) -> str:
        """Confirm one finding, write its folder and the index, and return a line of progress."""
        confirm(prober, self._locator, finding)
        self._attachments[finding] = _attachments(prober, finding)
        self.write_draft(finding)
        self._write_index(_INTERRUPTED)
        return f"{title(finding)} ({index.state(finding)})"

    def _draft_slowness(self, gaps: Sequence[SpeedGap]) -> None:
        """Reduce the gaps in speed, and write a draft for each cause."""
        limits = self._limits

        def pool_for(flows: set[str], preload: Sequence[str]) -> Pool:
            # The failures' probers know other flows, and their memory is needed now.
            self._pool.close()
            self._pool = open_pool(self._run.path, flows, preload, limits.jobs)
            return self._pool

        triage = slowness.SlownessTriage(self._run, pool_for, self._say)
        findings = triage.run(gaps, limits.budget, limits.max_findings, limits.known)
        self.slow = slowness.write(findings, self._ledger, self.environment)

    def write_draft(self, finding: Finding) -> None:
        """Write a finding's folder, unless the user has edited a file in it."""
        text = draft.issue(finding, self._run.manifest.settings, self.environment)
        files = {**self._attachments[finding], "issue.md": text.encode(errors="replace")}
        paths = {f"{finding.folder}/{name}": content for name, content in files.items()}
        self._ledger.write(finding.folder, paths, finding.ids)

    def _write_index(self, undrafted_note: str) -> list[Finding]:
        """Write the index of every failure as it now stands, and return the findings that it lists."""
        with self._index_lock:
            taken = {member for finding in self._findings for member in finding.members}
            left_over = [member for member in self._members if member not in taken]
            unexamined = [listed(members) for members in self._groups(left_over)]
            for finding in unexamined:
                self._mark_if_known(finding)
            findings = [
                finding if finding.drafted or finding.note else replace(finding, note=undrafted_note)
                for finding in (*self._findings, *unexamined)
            ]
            findings.sort(key=lambda finding: finding.rank)
            index.write_index(findings, self.folder, self.environment, self.slow)
            return findings

    def _remove_stale_drafts(self, findings: Sequence[Finding]) -> None:
        """Remove each earlier draft whose pairs no longer fail, or now have a draft of another name."""
        drafted = [finding for finding in findings if finding.drafted]
        # Options such as --filter leave failures out, and the drafts of those failures still hold.
        without_draft = {result.id for result in self._run.results if result.status.fails}
        without_draft -= {pair for finding in drafted for pair in finding.ids}
        without_draft |= {pair for finding in findings if not finding.drafted for pair in finding.ids}
        slow_without_draft = {gap.slow.id for gap in gaps_in(self._run.results)}
        slow_without_draft -= {pair for record in self.slow if record.dir for pair in record.ids}
        current = {*(finding.folder for finding in drafted), *(record.dir for record in self.slow)}
        stale = []
        for name in self._ledger.records.keys() - current:
            still_open = slow_without_draft if name.startswith(f"{SLOW}-") else without_draft
            if still_open.isdisjoint(self._ledger.records[name].ids):
                stale.append(name)
        if removed := self._ledger.remove(stale):
            self._say(f"Removed {plural(removed, 'stale draft')} from {self.folder}")

    def _in_parallel(
        self, items: Sequence[Item], work: Callable[[Prober, Item], str], *, done: int = 0, total: int = 0
    ) -> None:
        """Work through the items on all probers, and report the line that `work` returns for each.

        Where the items are a part of a longer list, `done` and `total` give their place in that list.
        """
        for number, line in enumerate(self._pool.map_unordered(items, work), done + 1):
            self._say(f"[{number}/{total or len(items)}] {line}")


def _awaits_search(member: Member) -> bool:
    """Tell whether a failure needs a search for its culprit that is possible and has not been made."""
    return member.needs_culprit and member.failure.case is not None and not member.located


def _is_cheap(member: Member) -> bool:
    return member.failure.nodes <= _CHEAP_NODES


def _attachments(prober: Prober, finding: Finding) -> dict[str, bytes]:
    """Return the files that go with a draft, by name: the script, the files that it reads, and the case."""
    reduction, model = finding.lead.reduction, finding.reduced
    if not (finding.script and reduction and model):
        return {}
    files = {"repro.py": finding.script.encode(errors="replace")}
    for file in prober.side_files(reduction.failure, reduction.cut, model):
        files[file.name] = file.read_bytes()
    if not (reduction.graph.onnx or model.side_files):
        case = adoption.as_case(finding.folder, title(finding), model)
        files[adoption.CASE_FILE] = case.encode(errors="replace")
    return files


def varied(findings: Sequence[Finding]) -> list[Finding]:
    """Sort findings so that the first few span the kinds of failure: the best of each kind, then the next.

    One message about many ops is worth a second draft only after everything else.
    """
    count_of_kind: Counter[Hashable] = Counter()
    count_of_message: Counter[Hashable] = Counter()
    turns = {}
    for finding in sorted(findings, key=lambda finding: finding.rank):
        symptom = finding.lead.symptom
        frameworks = frozenset(result.framework for result in finding.results)
        kind = (symptom.status, symptom.stage, frameworks)
        # A failure that has no message shares one with no other finding.
        message = (symptom.site, _NAME_IN_CAUSE.sub("", symptom.cause)) if symptom.cause else finding
        turns[finding] = (count_of_message[message], count_of_kind[kind])
        if count_of_message[message] == 0:
            count_of_kind[kind] += 1
        count_of_message[message] += 1
    return sorted(turns, key=lambda finding: turns[finding])
