"""The bench of a model that generates. Its scores are of the whole generation, and its moves are for a graph.

`explain` can look into only one graph at a time. So each graph has a `PairBench` that proposes its moves.
Those benches run no attempts of their own, and are handed their part of each run of the whole model.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from suite.probes.outcome import ProbeResult
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.generation import DECODE, GraphNotes
from suite.records.recipe import Recipe, RecipeEntry
from suite.records.result import EXACT_DB
from suite.tune.bench import PairBench
from suite.tune.graphs import GraphView, calls_from
from suite.tune.moves import Move, together
from suite.tune.scores import TuneAttempt


class GenerationBench(PairBench):
    """The `search.Bench` of all the graphs of one model."""

    def __init__(
        self,
        prober: Prober,
        target_with: Callable[[Recipe], Target],
        activation_bits: int | None,
        users_recipe: Recipe,
        first_run: ProbeResult,
        graphs: Mapping[str, Target],
    ) -> None:
        """`graphs` has the pair of each graph, by its name. `PairBench` describes the other arguments."""
        super().__init__(prober, target_with, activation_bits, users_recipe, first_run)
        self._graphs = graphs
        nodes_by_graph = {name: graph.nodes for name, graph in graphs.items()}
        self._views = {name: GraphView(name, nodes_by_graph) for name in graphs}
        self._benches = {name: self._bench_of(name) for name in graphs}

    def rewrites_that_may_help(self) -> list[str]:
        return [name for bench in self._benches.values() for name in bench.rewrites_that_may_help()]

    def loses_to_wide_ranges(self, attempt: TuneAttempt) -> bool:
        graph, *_ = self._lossiest_first(attempt)
        return self._benches[graph].loses_to_wide_ranges(self._hand_attempt_to(graph, attempt))

    def moves_for_accuracy(self, attempt: TuneAttempt, gain_db: float) -> tuple[Sequence[Move], int]:
        for graph in self._lossiest_first(attempt):
            self._say(f"Looking into the {graph} graph")
            moves, count = self._benches[graph].moves_for_accuracy(
                self._hand_attempt_to(graph, attempt), gain_db
            )
            if moves:
                return self._for_the_whole(graph, moves), count
        return [], 0

    def removal_of(self, entry: RecipeEntry) -> Move:
        return self._benches[entry.graph].removal_of(entry) if entry.graph else super().removal_of(entry)

    def ways_round_fault(self, attempt: TuneAttempt) -> Iterator[Sequence[Move]]:
        graph = _graph_at_fault(self.run_of(attempt))
        self._say(f"Looking into the {graph} graph")
        for group in self._benches[graph].ways_round_fault(self._hand_attempt_to(graph, attempt)):
            yield self._for_the_whole(graph, group)

    def moves_onto_htp(self, attempt: TuneAttempt | None) -> Sequence[Move]:
        proposed = []
        for graph, bench in self._benches.items():
            graphs_attempt = self._hand_attempt_to(graph, attempt) if attempt else None
            proposed += self._for_the_whole(graph, bench.moves_onto_htp(graphs_attempt))
        return proposed

    def moves_on_workarounds(self, attempt: TuneAttempt) -> Sequence[Move]:
        return self._from_every_graph(PairBench.moves_on_workarounds, attempt)

    def moves_for_partitions(self, attempt: TuneAttempt) -> Sequence[Move]:
        # The bar is on the graph with the most partitions, so one graph's move alone may gain nothing.
        proposed = self._from_every_graph(PairBench.moves_for_partitions, attempt)
        return [together(proposed)] if proposed else []

    def moves_that_rewrite_for_speed(self, attempt: TuneAttempt) -> Sequence[Move]:
        return self._from_every_graph(PairBench.moves_that_rewrite_for_speed, attempt)

    def _from_every_graph(
        self, propose: Callable[[PairBench, TuneAttempt], Sequence[Move]], attempt: TuneAttempt
    ) -> list[Move]:
        proposed = []
        for graph, bench in self._benches.items():
            proposed += self._for_the_whole(graph, propose(bench, self._hand_attempt_to(graph, attempt)))
        return proposed

    def _bench_of(self, graph: str) -> PairBench:
        return PairBench(
            self._prober,
            lambda recipe: self._target_of(graph, recipe),
            self._activation_bits,
            self._views[graph].part_of(self._users_recipe),
            self._part_of_run(graph, self._first_run),
        )

    def _target_of(self, graph: str, part: Recipe) -> Target:
        """Return one graph's pair with its part of a recipe, judged on the searched prompts."""
        # A rewrite of the whole model may fit only the other graphs.
        rewrites = [replace(entry, optional=True) for entry in part.rewrites]
        whole, target = self._target_with(replace(part, rewrites=rewrites)), self._graphs[graph]
        settings = replace(target.settings, recipe=whole.settings.recipe)
        return replace(target, settings=settings, calls=calls_from(whole.calls, target.identity))

    def _part_of_run(self, graph: str, run: ProbeResult) -> ProbeResult:
        """Return a run of the whole model with one graph's placement, and with its count of calls."""
        identity = self._graphs[graph].identity
        calls = calls_from(self._plain.calls, identity) or identity.samples
        result = replace(run.result, calls=len(calls))
        return replace(run, result=result, placement=_notes_on(graph, run).placement)

    def _hand_attempt_to(self, graph: str, attempt: TuneAttempt) -> TuneAttempt:
        """Hand a graph's bench its part of an attempt, and return that part."""
        run, part = self.run_of(attempt), self._views[graph].part_of(attempt.recipe)
        self._benches[graph].note_run(part, self._part_of_run(graph, run), simulated=attempt.simulated)
        # The effects that `explain` finds are on the graph's own outputs, so the level must be of those too.
        own_db = _notes_on(graph, run).own_db
        score = attempt.score if own_db is None else replace(attempt.score, level_db=own_db)
        return replace(attempt, recipe=part, score=score)

    def _lossiest_first(self, attempt: TuneAttempt) -> list[str]:
        """Sort the graphs by what their quantization alone costs the generated logits."""

        def effect_db(graph: str) -> float:
            measured = _notes_on(graph, self.run_of(attempt)).effect_db
            return EXACT_DB if measured is None else measured

        return sorted(self._graphs, key=effect_db)

    def _for_the_whole(self, graph: str, moves: Sequence[Move]) -> list[Move]:
        return [self._views[graph].for_the_whole(move) for move in moves]


def _notes_on(graph: str, run: ProbeResult) -> GraphNotes:
    """Return the notes on a graph, which are empty if the run ended before it."""
    return run.graph_notes.get(graph, GraphNotes())


def _graph_at_fault(run: ProbeResult) -> str:
    """Name the graph in which a run went wrong. What only all graphs together show builds up in decode."""
    wrong = [graph for graph, notes in run.graph_notes.items() if notes.is_wrong]
    return wrong[0] if wrong else run.result.graph or DECODE
