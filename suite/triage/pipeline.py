"""Takes a run's failures through triage, on as many probers as there are jobs, and writes what it learns."""

import queue
import re
import shutil
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from suite.core.files import write_whole
from suite.flows import flow_named
from suite.isolation.launcher import Launcher
from suite.planning.discovery import preload_for
from suite.probes.failure import Failure
from suite.probes.prober import Prober
from suite.records.runs import Run
from suite.report.text import plural
from suite.toolchain import HERE
from suite.triage import attribute, draft, index
from suite.triage.failures import with_cases
from suite.triage.finding import Finding, twins
from suite.triage.group import Member, group, members_of
from suite.triage.investigate import Investigator, listed, obstacle
from suite.triage.titles import title

Item = TypeVar("Item")

# Under --max-findings, a graph this small is still searched, so that the list shows faults and not pairs.
_CHEAP_NODES = 12
_PENDING = "triage stopped before it; run triage again to carry on"


@dataclass(frozen=True)
class Limits:
    budget: float
    jobs: int
    max_findings: int | None = None


class Triage:
    def __init__(self, run: Run, limits: Limits, say: Callable[[str], None]) -> None:
        self.folder = run.path / "triage"
        self.environment: Mapping[str, Any] = HERE.environment()
        self._run, self._limits, self._say = run, limits, say
        self._investigator = Investigator(limits.budget, say)
        self._probers: list[Prober] = []
        self._members: list[Member] = []
        self._done: list[Finding] = []
        self._writing = threading.Lock()

    def run(self, failures: Sequence[Failure]) -> list[Finding]:
        """However it ends, the index lists every failure."""
        self._members, note = members_of(failures, self._run.results), _PENDING
        try:
            with Launcher() as launcher:
                failures = with_cases(failures, self._run, launcher)
            self._members = members_of(failures, self._run.results)
            self._open_probers([each for each in failures if each.case])
            self._investigate()
            note = "left out by --max-findings"
        finally:
            findings = self._write(note)
            for prober in self._probers:
                prober.close()
        return findings

    def _open_probers(self, failures: Sequence[Failure]) -> None:
        flows = [flow_named(name) for name in sorted({each.result.flow for each in failures})]
        HERE.require({name for flow in flows for name in flow.packages})
        names = {name for flow in flows for name in (flow.name, *attribute.comparisons(flow, False).values())}
        preload = preload_for(each.case for each in failures if each.case)
        versions = {key: self.environment[key] for key in ("packages", "qairt")}
        cache = self.folder / ".cache"
        cache.mkdir(exist_ok=True)
        self._probers = [Prober(sorted(names), preload, cache, versions) for _ in range(self._limits.jobs)]

    def _investigate(self) -> None:
        most = self._limits.max_findings
        unknown = [each for each in self._members if each.needs_culprit and each.failure.case]
        self._locate([each for each in unknown if not most or each.failure.nodes <= _CHEAP_NODES])
        while True:
            findings = [listed(members, _PENDING) for members in group(self._members)]
            chosen = varied([each for each in findings if not obstacle(each)])[:most]
            waiting = [each for finding in chosen for each in finding.members if each.needs_culprit]
            if not (waiting := [each for each in waiting if each.failure.case and not each.located]):
                break
            self._locate(waiting)
        self._say(f"{plural(len(findings), 'finding')}. Reducing, confirming and verifying {len(chosen)}.")
        self._each(sorted(chosen, key=lambda finding: finding.rank), self._draft)

    def _locate(self, members: Sequence[Member]) -> None:
        cases = defaultdict(list)
        for member in members:
            result = member.failure.result
            cases[result.target, result.case, result.dtype, result.seed].append(member)

        def locate(prober: Prober, same_case: list[Member]) -> str:
            # A float flow's probes cost less.
            same_case.sort(key=lambda each: not each.failure.result.precision.startswith("fp"))
            self._investigator.locate(prober, same_case)
            culprits = dict.fromkeys(each.culprit or each.note for each in same_case)
            return f"{same_case[0].failure.result.case}: {'; '.join(culprits)}"

        if members:
            self._say(f"Finding the culprit of {plural(len(members), 'failure')}.")
            self._each(list(cases.values()), locate)

    def _draft(self, prober: Prober, finding: Finding) -> str:
        self._investigator.draft(prober, finding)
        with self._writing:
            if twin := next((each for each in self._done if twins(each, finding)), None):
                twin.members = [*twin.members, *finding.members]
            else:
                self._done.append(finding)
            if finding.drafted:
                self._save(prober, twin or finding)
        self._write(_PENDING)
        return f"{title(finding)} ({'the same as an earlier one' if twin else index.state(finding)})"

    def _save(self, prober: Prober, finding: Finding) -> None:
        folder = self.folder / finding.folder
        folder.mkdir(exist_ok=True)
        if finding.script and finding.reduced and (reduction := finding.lead.reduction):
            write_whole(folder / "repro.py", finding.script)
            for file in prober.side_files(reduction.failure, reduction.cut, finding.reduced):
                shutil.copy(file, folder)
        write_whole(folder / "issue.md", draft.issue(finding, self._run.manifest.settings, self.environment))

    def _write(self, note: str) -> list[Finding]:
        with self._writing:
            done = list(self._done)
            taken = {member for finding in done for member in finding.members}
            rest = [listed(members, note) for members in group([m for m in self._members if m not in taken])]
            findings = sorted([*done, *rest], key=lambda finding: finding.rank)
            index.write_index(findings, self.folder, self.environment)
            return findings

    def _each(self, items: Sequence[Item], work: Callable[[Prober, Item], str]) -> None:
        """On an interrupt the threads are left behind: their children end with this process."""
        waiting: queue.SimpleQueue[Item] = queue.SimpleQueue()
        finished: queue.SimpleQueue[str | BaseException] = queue.SimpleQueue()
        stop = threading.Event()
        for item in items:
            waiting.put(item)

        def serve(prober: Prober) -> None:
            try:
                while not stop.is_set():
                    finished.put(work(prober, waiting.get_nowait()))
            except queue.Empty:
                pass
            except BaseException as error:
                finished.put(error)

        for prober in self._probers[: len(items)]:
            threading.Thread(target=serve, args=[prober], daemon=True).start()
        try:
            for number in range(1, len(items) + 1):
                if isinstance(said := finished.get(), BaseException):
                    raise said
                self._say(f"[{number}/{len(items)}] {said}")
        except BaseException:
            stop.set()
            self._probers = []
            raise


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
