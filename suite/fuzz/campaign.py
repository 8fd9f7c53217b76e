"""Generates and runs graphs in rounds. The coverage and the faults of the earlier rounds steer the next."""

import json
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from suite.core import machine
from suite.core.errors import Stop
from suite.core.files import write_whole
from suite.fuzz.reach import Reach
from suite.fuzz.steering import Avoidance, Coverage, GeneratedGraph, Guidance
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
from suite.triage.group import group
from suite.triage.identity import signature
from suite.triage.locate import Locator
from suite.triage.member import Member, members_of
from suite.triage.pipeline import by_case
from suite.triage.stored import Known

COVERAGE_FILE = "coverage.json"
# The largest factor on the weight of a layer that has led to rarely reached code.
_MOST_FAVOUR = 3
_FIRST_ROUND_GRAPHS = 8
_MOST_ROUND_GRAPHS = 64
# How many characters of its output are quoted if the generator dies.
_QUOTED_OUTPUT = 600


@dataclass(frozen=True, kw_only=True)
class Goal:
    """When a campaign stops, and how it steers. A limit of None is no limit."""

    pairs: int | None
    minutes: float | None
    steers: bool
    # The findings of earlier runs, which are steered round from the start.
    known: Known


@dataclass(frozen=True)
class _GraphWork:
    """A graph, with those of its pairs that this run is to do."""

    graph: GeneratedGraph
    pairs: Sequence[Pair]


@dataclass(frozen=True)
class _GraphOutcome:
    """The results of one graph's pairs, and its failures as triage has reduced them."""

    graph: GeneratedGraph
    results: Sequence[Result]
    members: Sequence[Member]


class Campaign:
    """One run of `lowercheck fuzz`. Afterwards `members` holds its failures, for triage to group."""

    def __init__(
        self, controller: Controller, pool: Pool, locator: Locator, goal: Goal, say: Callable[[str], None]
    ) -> None:
        self._controller = controller
        self._pool = pool
        self._locator = locator
        self._goal = goal
        self._say = say
        self._request = controller.request
        self._run = load_run(controller.folder)
        self._deadline = time.monotonic() + 60 * (goal.minutes or math.inf)

        # Every graph runs in each flow for each SoC. A pair names its SoC only if the run has several.
        socs = self._request.settings.socs
        self._flows_and_socs = [
            (flow, soc if len(socs) > 1 else "") for flow in self._request.flows for soc in socs
        ]
        # The results so far, including those of the run that this one resumes. Threads take the lock to add.
        settings = self._run.manifest.settings
        self._recorded = {settings.item(result.id, result.soc): result for result in self._run.results}
        self._recording = threading.Lock()

        self.members: list[Member] = []
        self._results: list[Result] = []
        # Steering goes by every graph, so that all shards steer alike. The user is told only of what ran.
        self._generated_coverage = Coverage()
        self._run_coverage = Coverage()
        self._reach = _initial_reach(self._run.path / COVERAGE_FILE)
        # For each layer, the number of graphs in which it took part in a fault that was already known.
        self._repeats: Counter[str] = Counter()
        self._avoidance = Avoidance()
        for flow, known_signature, trigger in goal.known.triggers:
            self._avoidance.failed(flow, known_signature, trigger)

    def run(self) -> None:
        """Do rounds until the goal is met, and write the coverage after each."""
        (self._run.path / GRAPHS).mkdir(exist_ok=True)
        for numbers in self._rounds():
            self._run_round(numbers)
            write_whole(self._run.path / COVERAGE_FILE, json.dumps(self.coverage(), indent=1) + "\n")
            self._say(self._progress())

    def coverage(self) -> dict[str, Any]:
        """Return the contents of `coverage.json`."""
        return {
            "ops": dict(sorted(self._run_coverage.ops.items())),
            "op_pairs": dict(sorted(self._run_coverage.op_pairs.items())),
            "arguments": dict(sorted(self._run_coverage.arguments.items())),
            **{kind: reach.pair_counts() for kind, reach in self._reach.items()},
            "not_reached": {kind: reach.not_reached() for kind, reach in self._reach.items()},
            "avoided": self._avoidance.triggers if self._goal.steers else [],
        }

    def _progress(self) -> str:
        failing = [result for result in self._results if result.status.fails]
        return (
            f"{plural(len(self._results), 'pair')}, {len(failing)} failing in "
            f"{plural(len(group(self.members)), 'way')}; "
            f"{len(self._run_coverage.ops)} ops, {len(self._run_coverage.op_pairs)} op pairs"
        )

    def _rounds(self) -> Iterator[range]:
        """Yield the numbers of each round's graphs. Rounds grow, as there is less to learn from each.

        Their sizes depend on neither the goal nor the timing, so that a seed's graphs do not.
        """
        start = 0
        while start * len(self._flows_and_socs) < (self._goal.pairs or math.inf):
            numbers = range(start, start + min(_FIRST_ROUND_GRAPHS + start // 8, _MOST_ROUND_GRAPHS))
            # Even past the deadline, the first round runs, and so does one that a resumed run had begun.
            if start and self._is_late() and not self._round_file(numbers).exists():
                return
            yield numbers
            start = numbers.stop

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _run_round(self, numbers: range) -> None:
        graphs = self._graphs_of_round(numbers)
        work = []
        for number, graph in zip(numbers, graphs, strict=True):
            if pairs := self._pairs(number, graph):
                work.append(_GraphWork(graph, pairs))
        run_graph = partial(self._run_graph, earlier=list(self.members))
        outcomes = {outcome.graph.name: outcome for outcome in self._pool.map_unordered(work, run_graph)}
        # The graphs are taken in order, so that neither the jobs nor their timing changes what is learnt.
        for graph in graphs:
            self._generated_coverage.add(graph)
            if graph.name in outcomes:
                self._learn(outcomes[graph.name])

    def _round_file(self, numbers: range) -> Path:
        return self._run.path / GRAPHS / f".round-{numbers.start}.json"

    def _graphs_of_round(self, numbers: range) -> list[GeneratedGraph]:
        """Return the graphs that a resumed run had stored for this round, or else generate and store them.

        Every shard generates all the graphs, so that the shards cover alike.
        """
        file = self._round_file(numbers)
        if not file.exists():
            write_whole(file, json.dumps(plain(self._generate_in_child(numbers))))
        return decode(list[GeneratedGraph], json.loads(file.read_bytes()))

    def _generate_in_child(self, numbers: range) -> Any:
        request = (self._request.settings.seed, numbers, self._guidance())
        limits = Limits(DEFAULT_SECONDS, machine.default_memory_limit_mb())
        warm_parent = self._pool.probers[0].executor.warm()
        with warm_parent.run("suite.fuzz.builder:generate", request, limits) as (report, _):
            if "graphs" not in report.fields:
                output = report.log.decode(errors="replace").strip()[-_QUOTED_OUTPUT:]
                raise Stop(f"the generator {report.ending}. Try another --seed. Its last output: {output}")
            return report.fields["graphs"]

    def _guidance(self) -> Guidance:
        """Favour the layers that led to rarely reached code, and disfavour those that repeated a fault."""
        if not self._goal.steers:
            return Guidance(steers=False)
        rare_counts = Counter(layer for reach in self._reach.values() for layer in reach.layers_toward_rare())
        favour = {
            layer: min(1 + rare_counts[layer], _MOST_FAVOUR) / (1 + self._repeats[layer])
            for layer in {*rare_counts, *self._repeats}
        }
        return Guidance(avoided=self._avoidance.triggers, favour=favour, coverage=self._generated_coverage)

    def _pairs(self, number: int, graph: GeneratedGraph) -> list[Pair]:
        """Return the graph's pairs that are in this shard, within the goal, and let through by the filter."""
        shard, shard_count = self._request.shard or (1, 1)
        if number % shard_count != shard - 1:
            return []
        file = self._run.path / GRAPHS / f"{graph.name}.py"
        case = CaseRef(
            name=graph.name, target=os.path.normpath(file), location=str(file.absolute()), tags=[GENERATED]
        )
        pairs = [Pair(case, flow, soc) for flow, soc in self._flows_and_socs]
        if self._goal.pairs is not None:
            pairs_left = max(self._goal.pairs - number * len(pairs), 0)
            pairs = pairs[:pairs_left]
        return [pair for pair in pairs if not self._request.filter or self._request.filter.search(pair.id)]

    def _run_graph(self, prober: Prober, work: _GraphWork, earlier: Sequence[Member]) -> _GraphOutcome:
        """Save a graph as a case, run its pairs and reduce its failures. Runs in a thread of the pool."""
        is_begun = any(pair.item in self._recorded for pair in work.pairs)
        # A run that is out of time still does one graph, so that it has a result to report.
        if self._is_late() and self._recorded and not is_begun:
            return _GraphOutcome(work.graph, results=[], members=[])
        case = work.pairs[0].case
        if not case.origin.file.exists():
            write_whole(case.origin.file, work.graph.source)
        with self._recording:
            self._controller.add(work.pairs)
        for pair in work.pairs:
            if pair.item not in self._recorded:
                self._run_pair(prober, pair)
        results = [self._recorded[pair.item] for pair in work.pairs]
        return _GraphOutcome(work.graph, results, self._reduce_failures(prober, case, results, earlier))

    def _run_pair(self, prober: Prober, pair: Pair) -> None:
        """Run a pair with its passes watched, and record the result and what the framework has to offer."""
        records = Worker(replace(self._controller.plan, inspect="passes"), prober.executor).run(pair)
        with self._recording:
            self._recorded[pair.item] = self._controller.record(records)
            if inspection := records[0].inspection:
                self._reach["passes"].offered.update(inspection.passes)
                self._reach["builders"].offered.update(inspection.builders)

    def _reduce_failures(
        self, prober: Prober, case: CaseRef, results: Sequence[Result], earlier: Sequence[Member]
    ) -> list[Member]:
        """Find the ops behind each failure now, so that the next round can steer round them."""
        failures = [
            replace(failure_of(self._run, result), case=case, fingerprint=result.fingerprint)
            for result in results
            if result.status.fails
        ]
        members = members_of(failures, results)
        to_locate = [
            member for member in members if member.needs_culprit or member.symptom.status is Status.ERROR
        ]
        for same_case in by_case(to_locate):
            members += self._locator.locate(prober, same_case, earlier)
        return members

    def _learn(self, outcome: _GraphOutcome) -> None:
        """Add a graph's results and failures to the coverage, and to what later rounds avoid."""
        graph = outcome.graph
        self._results += outcome.results
        self.members += outcome.members
        if outcome.results:
            self._run_coverage.add(graph)
        for result in outcome.results:
            if result.status.is_right:
                self._avoidance.was_right(result.flow, graph.nodes)
            self._reach["passes"].add(result.passes, graph.layers)
            self._reach["builders"].add(result.delegated_ops, graph.layers)

        repeating_layers: set[str] = set()
        for member in outcome.members:
            if not member.trigger:
                continue
            is_repeat = self._avoidance.failed(member.failure.flow, signature(member), member.trigger)
            if is_repeat:
                repeating_layers |= graph.layers_with(member.trigger)
        self._repeats.update(repeating_layers)


def _initial_reach(coverage_file: Path) -> dict[str, Reach]:
    """Start the counts of passes and builders.

    A resumed run repeats no finished pair, so only its coverage file still names what those left unreached.
    """
    not_reached = json.loads(coverage_file.read_bytes())["not_reached"] if coverage_file.exists() else {}
    return {kind: Reach(not_reached.get(kind, ())) for kind in ("passes", "builders")}
