"""Runs generated graphs in rounds. What one round's failures come down to steers the next."""

import json
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from suite.core import machine
from suite.core.errors import Stop
from suite.core.files import write_whole
from suite.fuzz.steering import Avoidance, Coverage, Guidance, Written
from suite.isolation.watch import Limits
from suite.pair.spec import DEFAULT_SECONDS, Pair
from suite.plugin.controller import Controller
from suite.plugin.worker import Worker
from suite.probes.pool import Pool
from suite.probes.prober import Prober
from suite.records.codec import decode, plain
from suite.records.result import GENERATED, Result, Status
from suite.records.runs import GRAPHS, load_run
from suite.report.text import plural
from suite.sources import CaseRef
from suite.triage.failures import failure_of
from suite.triage.group import Member, group, members_of, signature
from suite.triage.locate import Locator
from suite.triage.pipeline import by_case
from suite.triage.stored import Known

COVERAGE_FILE = "coverage.json"
# A pass or a builder that this few pairs have reached is still worth steering toward.
_RARE, _MOST_FAVOUR = 3, 3


@dataclass(frozen=True, kw_only=True)
class Goal:
    pairs: int | None
    minutes: float | None
    steers: bool
    known: Known


class Campaign:
    def __init__(
        self, controller: Controller, pool: Pool, locator: Locator, goal: Goal, say: Callable[[str], None]
    ) -> None:
        self._controller, self._pool, self._locator, self._goal, self._say = (
            controller,
            pool,
            locator,
            goal,
            say,
        )
        self._request, self._run = controller.request, load_run(controller.folder)
        self._recorded = {self._run.manifest.settings.item(e.id, e.soc): e for e in self._run.results}
        socs = self._request.settings.socs
        self._columns = [(flow, soc * bool(socs[1:])) for flow in self._request.flows for soc in socs]
        self._deadline = time.monotonic() + 60 * (goal.minutes or math.inf)
        self._recording = threading.Lock()
        self.members: list[Member] = []
        self._results: list[Result] = []
        self._avoidance, self._covered, self._ran = Avoidance(), Coverage(), Coverage()
        # For each pass and builder: the pairs that reached it, and the layers of their graphs.
        self._reached: Counter[tuple[str, str]] = Counter()
        self._reached_by: dict[tuple[str, str], set[str]] = {}
        self._repeats: Counter[str] = Counter()
        file = self._run.path / COVERAGE_FILE
        before = json.loads(file.read_bytes())["not_reached"] if file.exists() else {}
        self._offered = {kind: set(before.get(kind, ())) for kind in ("passes", "builders")}
        for flow, known_signature, trigger in goal.known.triggers:
            self._avoidance.failed(flow, known_signature, trigger)

    def run(self) -> None:
        (self._run.path / GRAPHS).mkdir(exist_ok=True)
        for numbers in self._rounds():
            graphs = self._generate(numbers)
            work = [
                (graph, pairs)
                for n, graph in zip(numbers, graphs, strict=True)
                if (pairs := self._pairs(n, graph))
            ]
            earlier = list(self.members)
            done = dict(self._pool.each(work, lambda prober, item: self._try(prober, *item, earlier)))  # noqa: B023
            # In order, so that neither the jobs nor their timing changes what is learnt.
            for graph in graphs:
                self._covered.add(graph)
                self._learn(graph, *done.get(graph.name, ([], [])))
            write_whole(self._run.path / COVERAGE_FILE, json.dumps(self.coverage(), indent=1) + "\n")
            failing = sum(each.status.fails for each in self._results)
            self._say(
                f"{plural(len(self._results), 'pair')}, {failing} failing in "
                f"{plural(len(group(self.members)), 'way')}; "
                f"{len(self._ran.ops)} ops, {len(self._ran.op_pairs)} op pairs"
            )

    def coverage(self) -> dict[str, Any]:
        reached = {
            kind: {name: n for (of, name), n in sorted(self._reached.items()) if of == kind}
            for kind in self._offered
        }
        return {
            **{
                kind: dict(sorted(getattr(self._ran, kind).items()))
                for kind in ("ops", "op_pairs", "arguments")
            },
            **reached,
            "not_reached": {
                kind: sorted(names - reached[kind].keys()) for kind, names in self._offered.items()
            },
            "avoided": self._avoidance.triggers if self._goal.steers else [],
        }

    def _rounds(self) -> Iterator[range]:
        """They grow, as there is less to learn.

        Their sizes depend on nothing, so that a seed's graphs do not.
        """
        start = 0
        while start * len(self._columns) < (self._goal.pairs or math.inf):
            numbers = range(start, start + min(8 + start // 8, 64))
            if start and time.monotonic() > self._deadline and not self._round_file(numbers).exists():
                return
            yield numbers
            start = numbers.stop

    def _round_file(self, numbers: range) -> Path:
        return self._run.path / GRAPHS / f".round-{numbers.start}.json"

    def _generate(self, numbers: range) -> list[Written]:
        """A resumed run takes the graphs that it had.

        Every shard makes them all, so that shards cover alike.
        """
        if not (file := self._round_file(numbers)).exists():
            rare = Counter(
                layer
                for key, count in self._reached.items()
                if count <= _RARE
                for layer in self._reached_by[key]
            )
            favour = {
                name: min(1 + rare[name], _MOST_FAVOUR) / (1 + self._repeats[name])
                for name in {*rare, *self._repeats}
            }
            guidance = Guidance(avoided=self._avoidance.triggers, favour=favour, coverage=self._covered)
            request = (
                self._request.settings.seed,
                numbers,
                guidance if self._goal.steers else Guidance(steers=False),
            )
            limits = Limits(DEFAULT_SECONDS, machine.default_memory_limit_mb())
            with (
                self._pool.probers[0].executor.warm().run("suite.fuzz.builder:generate", request, limits) as (
                    report,
                    _,
                )
            ):
                if "graphs" not in report.fields:
                    said = report.log.decode(errors="replace").strip()[-600:]
                    raise Stop(f"the generator {report.ending}. Try another --seed. Its last output: {said}")
                write_whole(file, json.dumps(plain(report.fields["graphs"])))
        return decode(list[Written], json.loads(file.read_bytes()))

    def _pairs(self, number: int, graph: Written) -> list[Pair]:
        part, parts = self._request.shard or (1, 1)
        file = self._run.path / GRAPHS / f"{graph.name}.py"
        case = CaseRef(
            name=graph.name, target=os.path.normpath(file), location=str(file.absolute()), tags=[GENERATED]
        )
        room = None if self._goal.pairs is None else max(self._goal.pairs - number * len(self._columns), 0)
        pairs = [Pair(case, *column) for column in self._columns[:room]] * (number % parts == part - 1)
        return [each for each in pairs if not self._request.filter or self._request.filter.search(each.id)]

    def _try(
        self, prober: Prober, graph: Written, pairs: Sequence[Pair], earlier: Sequence[Member]
    ) -> tuple[str, tuple[list[Result], list[Member]]]:
        case, is_late = pairs[0].case, time.monotonic() > self._deadline and bool(self._recorded)
        if is_late and not any(pair.item in self._recorded for pair in pairs):
            return graph.name, ([], [])
        if not case.origin.file.exists():
            write_whole(case.origin.file, graph.source)
        with self._recording:
            self._controller.add(pairs)
        for pair in (each for each in pairs if each.item not in self._recorded):
            records = Worker(replace(self._controller.plan, inspect="passes"), prober.executor).run(pair)
            with self._recording:
                self._recorded[pair.item] = self._controller.record(records)
                if seen := records[0].inspection:
                    self._offered["passes"] |= seen.passes.keys()
                    self._offered["builders"] |= {*seen.builders}
        results = [self._recorded[pair.item] for pair in pairs]
        failures = [
            replace(failure_of(self._run, e), case=case, fingerprint=e.fingerprint)
            for e in results
            if e.status.fails
        ]
        members = members_of(failures, results)
        for same_case in by_case(
            each for each in members if each.needs_culprit or each.symptom.status is Status.ERROR
        ):
            members += self._locator.locate(prober, same_case, earlier)
        return graph.name, (results, members)

    def _learn(self, graph: Written, results: Sequence[Result], members: Sequence[Member]) -> None:
        self._results += results
        self.members += members
        if results:
            self._ran.add(graph)
        for result in results:
            if result.status.is_right:
                self._avoidance.was_right(result.flow, graph.nodes)
            for key in (
                *(("passes", e) for e in result.passes),
                *(("builders", e) for e in result.delegated_ops),
            ):
                self._reached[key] += 1
                self._reached_by.setdefault(key, set()).update(graph.layers)
        repeated = set()
        for member in (each for each in members if each.trigger):
            if self._avoidance.failed(member.failure.flow, signature(member), member.trigger):
                lines = zip(graph.layers, graph.uses, strict=True)
                repeated |= {layer for layer, uses in lines if any(op in member.trigger for op, _ in uses)}
        self._repeats.update(repeated)
