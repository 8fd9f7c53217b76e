"""The moves that go round a fault of the backend, and those that bring ops back from the CPU.

A run of the whole model is slow. So where a few nodes fail by themselves, each move is first tried on those.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from suite.core.errors import UsageError
from suite.explain.explainer import FailingCut
from suite.explain.layers import Cause, Culprit
from suite.flows import float_flow, flow_named
from suite.graph.nodes import Cut
from suite.probes.outcome import ProbeResult
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.recipe import Purpose, Recipe, RecipeEntry, RewriteEntry
from suite.records.result import Result, Status
from suite.rewrites import REWRITES
from suite.tune import moves
from suite.tune.moves import Move

_Entry = RecipeEntry | RewriteEntry
_WORKAROUNDS = [name for name, rewrite in REWRITES.items() if rewrite.purpose is Purpose.WORKAROUND]
# In a quantized model, nodes in float also convert their inputs and their outputs.
_FLOAT_SURCHARGE = 2
# To meet --require partitions, at most this share of the nodes on HTP go to the CPU.
_MOST_MERGED_SHARE = 0.1


class Workarounds:
    """Proposes the moves for one pair, and remembers which of their entries are known to be needed."""

    def __init__(self, prober: Prober, target: Target, *, quantizes: bool) -> None:
        self._prober = prober
        self._target = target
        self._quantizes = quantizes
        # The entries that were proposed without proof that they mend anything.
        self._unproven: list[_Entry] = []
        # The entries that should bring ops back from the CPU, each with those nodes.
        self._onto_htp: list[tuple[RewriteEntry, Collection[str]]] = []

    @cached_property
    def _fits(self) -> Mapping[str, Sequence[str]]:
        """The nodes that each rewrite would change, for the rewrites that fit the model."""
        return self._prober.fitting_rewrites(self._target, None, _WORKAROUNDS)

    @property
    def has_rewrites(self) -> bool:
        return bool(self._fits)

    def mended_nodes(self, recipe: Recipe) -> set[str]:
        """Return the nodes that the recipe's workarounds deal with, which a search for a fault leaves out."""
        nodes: set[str] = set()
        for layer in recipe.layers:
            if layer.purpose is Purpose.WORKAROUND or layer.precision == "cpu":
                nodes.update(layer.nodes)
        for entry in recipe.rewrites:
            if entry.purpose is Purpose.WORKAROUND:
                nodes.update(self._fits.get(entry.name, ()) if entry.selects_all else entry.nodes)
        return nodes

    def onto_htp(self, recipe: Recipe, run: ProbeResult) -> list[Move]:
        """Return, for the nodes that the framework left on the CPU, rewrites that have not been tried yet."""
        on_cpu = _nodes_on_cpu(run).intersection(self._target.nodes)
        if on_cpu:
            on_cpu.difference_update(recipe.applied_to(self._target.nodes).nodes("cpu"))
        if not on_cpu:
            return []
        on_htp = {node for node, partition in run.placement if partition is not None}
        proposed = []
        for name, fitted in self._fits.items():
            untried = [node for node in fitted if not self._was_tried(name, node, recipe)]
            if nodes := [node for node in untried if node in on_cpu]:
                reason = f"{nodes[0]} stays on the CPU, unless you {REWRITES[name].advice}."
                # An exporter merges equal nodes. A merged twin has no placement, and would land on the
                # CPU once this node is rewritten, so it is rewritten too.
                op, _ = self._target.nodes[nodes[0]]
                twins = [node for node in untried if node not in on_htp and self._target.nodes[node][0] == op]
                named = list(dict.fromkeys([*nodes, *twins]))
                if len(named) == len(fitted):
                    named = []
                entry = RewriteEntry(name=name, nodes=named, purpose=Purpose.WORKAROUND, reason=reason)
                self._onto_htp.append((entry, nodes))
                proposed.append(moves.rewriting(entry))
                on_cpu.difference_update(nodes)
        return proposed

    def _was_tried(self, rewrite: str, node: str, recipe: Recipe) -> bool:
        entries = [*recipe.rewrites, *(entry for entry, _ in self._onto_htp)]
        # An entry that names modules or ops is the user's, and may hold any node.
        return any(entry.name == rewrite and (not entry.nodes or node in entry.nodes) for entry in entries)

    def in_float_on_htp(self, recipe: Recipe, run: ProbeResult, first_run: ProbeResult) -> list[Move]:
        """Return the move that keeps in float the nodes that HTP took at first, and refuses with this recipe.

        The simulation cannot show that a change to the quantization has sent an op to the CPU.
        """
        were_on_htp = {node for node, _ in first_run.placement} - _nodes_on_cpu(first_run)
        refused = _nodes_on_cpu(run) & were_on_htp
        nodes = [node for node in self._target.nodes if node in refused]
        if not (self._quantizes and nodes) or any(layer.precision == "cpu" for layer in recipe.layers):
            return []
        reason = f"HTP refuses {nodes[0]} as the rest of this recipe quantizes it."
        entry = RecipeEntry(precision="float", nodes=nodes, purpose=Purpose.WORKAROUND, reason=reason)
        return [moves.placing(entry)]

    def back_to_the_cpu(self, recipe: Recipe) -> list[Move]:
        """Return the move that undoes `onto_htp`, if the recipe has any of those rewrites."""
        undoing = [moves.removal(entry) for entry, _ in self._onto_htp if entry in recipe.rewrites]
        return [moves.together(undoing)] if undoing else []

    def removals(self, recipe: Recipe, run: ProbeResult) -> list[Move]:
        """Return the moves that each take out one workaround which this run does not show to be needed."""
        on_cpu = _nodes_on_cpu(run)
        fruitless = [entry for entry, nodes in self._onto_htp if on_cpu.issuperset(nodes)]
        doubtful = [*fruitless, *self._unproven]
        return [moves.removal(entry) for entry in recipe.entries if entry in doubtful]

    def on_htp(self, culprit: Culprit, failing: FailingCut | None) -> Iterator[Move]:
        """Yield the ways round a culprit that keep it on HTP. `failing` is its cut, if one fails alone."""
        fitting = self._fits_among(culprit.nodes)
        for name, nodes in fitting.items():
            yield from self._rewritings(name, nodes, culprit, failing)
        if not self._quantizes or culprit.cause is not Cause.BACKEND:
            return
        in_float = float_flow(flow_named(self._target.flow))
        float_entry = moves.entry_for(culprit, "float", culprit.reach)
        if not (failing and in_float):
            yield self.without_proof(float_entry)
            return
        result = self._prober.probe(failing.failure, failing.cut, flow=in_float, estimate=True).result
        if result.status.is_right:
            yield _priced_in_float(self._with_like_nodes(float_entry, failing), result)
            return
        # Nodes that are wrong in float too may need a rewrite as well as float.
        for name, nodes in fitting.items():
            rewritten = self._with_rewrite(failing, name, in_float)
            if rewritten and rewritten.status.is_right:
                rewriting = moves.rewriting(replace(_rewrite_entry(name, nodes, culprit), nodes=nodes))
                both = moves.together([rewriting, moves.placing(float_entry)])
                yield _priced_in_float(replace(both, removes_a_fault=True), rewritten)

    def _fits_among(self, nodes: Collection[str]) -> dict[str, list[str]]:
        """Return those of these nodes that each rewrite would change, for the rewrites that change any."""
        fitting = {}
        for name, fitted in self._fits.items():
            if changed := [node for node in fitted if node in nodes]:
                fitting[name] = changed
        return fitting

    def on_cpu(self, culprit: Culprit, failing: FailingCut | None) -> Iterator[Move]:
        """Yield the ways to keep a culprit on the CPU."""
        for entry in moves.entries_for_the_cpu(culprit):
            if failing and list(entry.nodes) == list(culprit.nodes):
                yield self._with_like_nodes(entry, failing)
            else:
                yield self.without_proof(entry)

    def _rewritings(
        self, name: str, nodes: Sequence[str], culprit: Culprit, failing: FailingCut | None
    ) -> Iterator[Move]:
        """Yield a rewrite of every node that it fits, and then of these alone, unless it cannot help."""
        result = self._with_rewrite(failing, name) if failing else None
        # A quantized flow skips a cut that has nothing to quantize, but only if its answer is right.
        if result and not (result.status.is_right or result.status is Status.SKIP):
            return
        entries = [_rewrite_entry(name, nodes, culprit)]
        if len(nodes) < len(self._fits[name]):
            entries.append(replace(entries[0], nodes=nodes))
        for entry in entries:
            if result is None:
                yield self.without_proof(entry)
            else:
                cost = moves.MoveCost(cpu_nodes=sum(result.fallback_ops.values()), cycles=_cycles(result))
                yield replace(moves.rewriting(entry), cost=cost, removes_a_fault=True)

    def _with_rewrite(self, failing: FailingCut, name: str, flow: str | None = None) -> Result | None:
        """Run a failing cut with one rewrite. Return None if the rewrite needs nodes that the cut lacks."""
        recipe = Recipe(rewrites=[RewriteEntry(name=name)])
        try:
            return self._prober.probe(
                failing.failure, failing.cut, flow=flow, recipe=recipe, estimate=True
            ).result
        except UsageError:
            return None

    def _with_like_nodes(self, entry: RecipeEntry, failing: FailingCut) -> Move:
        """Return the move that adds an entry for a failing cut, and for the nodes that fail like it.

        Finding those takes a run for each, so that waits until the move is made. They are no part of its
        cost, since they would have to follow the cut whichever move is made.
        """

        def add_entry(recipe: Recipe) -> Recipe:
            nodes = list(dict.fromkeys([*entry.nodes, *self._like_nodes(failing)]))
            return moves.adding(replace(entry, nodes=nodes))(recipe)

        return replace(moves.placing(entry), apply=add_entry, removes_a_fault=True)

    def _like_nodes(self, failing: FailingCut) -> list[str]:
        """Return the nodes that have the op and the arguments of a lone failing node, and fail alone too."""
        if len(failing.cut.nodes) > 1:
            return []
        graph, failure = failing.graph, failing.failure
        faulty = graph.steps[failing.cut.nodes[0]]
        self._prober.budget.say(f"Looking for other nodes that fail as {faulty.name} does")
        names = []
        for index in graph.nodes:
            step, cut = graph.steps[index], Cut((index,))
            is_like = step is not faulty and (step.op, step.facts) == (faulty.op, faulty.facts)
            is_a_model = is_like and self._prober.reduced(failure, cut)
            if is_a_model and self._prober.probe(failure, cut).result.status.fails:
                names.append(step.name)
        return names

    def without_proof(self, entry: _Entry) -> Move:
        """Return the move that adds an entry, and remember to try the final recipe without that entry."""
        self._unproven.append(entry)
        return moves.rewriting(entry) if isinstance(entry, RewriteEntry) else moves.placing(entry)


def fewer_partitions(placement: Sequence[tuple[str, int | None]], most: int) -> list[Move]:
    """Return the move that leaves only the `most` largest partitions on HTP, if the others are small."""
    partitions = defaultdict(list)
    for node, partition in placement:
        if partition is not None:
            partitions[partition].append(node)
    largest_first = sorted(partitions.values(), key=len, reverse=True)
    kept = {node for nodes in largest_first[:most] for node in nodes}
    others = [node for nodes in largest_first[most:] for node in nodes]
    nodes = [node for node in dict.fromkeys(others) if node and node not in kept]
    if not nodes or len(others) > _MOST_MERGED_SHARE * sum(map(len, largest_first)):
        return []
    reason = f"They would be partitions of their own, and --require allows {most} in all."
    return [
        moves.placing(RecipeEntry(precision="cpu", nodes=nodes, purpose=Purpose.WORKAROUND, reason=reason))
    ]


def _rewrite_entry(name: str, nodes: Sequence[str], culprit: Culprit) -> RewriteEntry:
    """Return the entry that rewrites every node that it fits, for the sake of these nodes of a culprit."""
    reason = (
        f"The toolchain's fault is at {nodes[0]}: {culprit.detail}. "
        f"The way round it is to {REWRITES[name].advice}."
    )
    return RewriteEntry(name=name, purpose=Purpose.WORKAROUND, reason=reason)


def _priced_in_float(move: Move, of_the_cut: Result) -> Move:
    return replace(move, cost=replace(move.cost, cycles=_FLOAT_SURCHARGE * _cycles(of_the_cut)))


def _nodes_on_cpu(run: ProbeResult) -> set[str]:
    return {node for node, partition in run.placement if partition is None}


def _cycles(result: Result) -> int:
    return (result.cost and result.cost.cycles) or 0
