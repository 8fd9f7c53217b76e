"""Chooses the layers of a graph one at a time, and what the graph returns. Runs in the child."""

import random
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch

from suite.fuzz.case_file import write_case
from suite.fuzz.dice import Dice
from suite.fuzz.draft import (
    CHANNELS,
    LENGTHS,
    GraphValue,
    LayerDraft,
    NewInput,
    Unfit,
    ordinary_values,
    spaced_values,
)
from suite.fuzz.growing import GrowingGraph
from suite.fuzz.layers import FOLLOWERS, LAYERS
from suite.fuzz.layers.kind import LayerKind
from suite.fuzz.line import GraphLine
from suite.fuzz.steering import GeneratedGraph, Guidance, arguments_of
from suite.records.triggers import holds

_LAYER_COUNTS = (2, 3, 4, 4, 5, 5, 6, 6, 7, 8, 9, 10, 12)
# For each layer that is wanted, this many kinds are tried before the graph is left shorter.
_KINDS_PER_LAYER = 50
# A kind of layer gets this many tries. Of the first valid ones, the one that covers most is kept.
_TRIES = 8
_CANDIDATES = 2


def generate(request: tuple[int, Sequence[int], Guidance], send: Callable[..., None]) -> None:
    """Build a seed's graphs with these numbers, each steered by those before it, and send them back."""
    seed, numbers, guidance = request
    # oneDNN has crashed on some hosts, and a pair's reference is computed without it too.
    torch.backends.mkldnn.enabled = False
    warnings.simplefilter("ignore")
    graphs = []
    for number in numbers:
        graph = GraphBuilder(seed, number, guidance).build()
        guidance.coverage.add(graph)
        graphs.append(graph)
    send(graphs=graphs)


class GraphBuilder:
    """Builds one graph, which depends on nothing but its seed, its number and its guidance."""

    def __init__(self, seed: int, number: int, guidance: Guidance) -> None:
        self._stem = f"fuzz_{seed}_{number}"
        self._guidance = guidance
        self._dice = Dice(random.Random(f"{seed} {number}"))
        self._input_seed = self._dice.below(10**6)
        self._attribute_seed = self._input_seed + 1
        self._graph = GrowingGraph(input_seed=self._input_seed, attribute_seed=self._attribute_seed)

    def build(self) -> GeneratedGraph:
        layer_count = self._dice.pick(*_LAYER_COUNTS)
        for _ in range(_KINDS_PER_LAYER * layer_count):
            if len(self._graph.lines) >= layer_count or self._graph.room_for_nodes <= 1:
                break
            if line := self._best_line(self._next_kind()):
                self._graph.append(line)

        lines = self._graph.lines
        name, source = write_case(
            self._stem,
            lines,
            self._returned_names(),
            input_seed=self._input_seed,
            attribute_seed=self._attribute_seed,
        )
        return GeneratedGraph(
            name=name,
            source=source,
            layers=[line.layer for line in lines],
            uses=[line.uses for line in lines],
            op_pairs=[op_pair for line in lines for op_pair in line.op_pairs],
        )

    def _next_kind(self) -> LayerKind:
        """Pick a layer that follows the last one in real models, or else any layer by its weight."""
        lines = self._graph.lines
        followers = FOLLOWERS.get(lines[-1].layer) if lines else None
        if followers and self._dice.chance(0.4):
            return LAYERS[self._dice.pick(*followers)]
        kinds = list(LAYERS.values())
        return self._dice.rng.choices(kinds, [self._weight(kind) for kind in kinds])[0]

    def _weight(self, kind: LayerKind) -> float:
        """Return how likely a kind of layer is. With steering, it gets less likely as graphs use it."""
        weight = kind.weight * self._guidance.favour.get(kind.name, 1.0)
        if self._guidance.steers:
            weight /= 1 + self._guidance.coverage.layers[kind.name] / kind.weight
        return weight

    def _best_line(self, kind: LayerKind) -> GraphLine | None:
        """Try a kind of layer several times, and return the valid line that adds most to the coverage."""
        wanted = _CANDIDATES if self._guidance.steers else 1
        candidates = []
        for _ in range(_TRIES):
            with suppress(Unfit):
                line = self._graph.try_line(kind, self._new_draft(kind))
                if not self._completes_an_avoided_trigger(line):
                    candidates.append(line)
            if len(candidates) >= wanted:
                break
        return max(candidates, key=self._novelty, default=None)

    def _novelty(self, line: GraphLine) -> float:
        """Score a line by how rarely the earlier graphs had its arguments and its pairs of ops."""
        coverage = self._guidance.coverage
        of_arguments = sum(1 / (1 + coverage.arguments[argument]) for argument in arguments_of(line.uses))
        of_op_pairs = sum(1 / (1 + coverage.op_pairs[op_pair]) for op_pair in line.op_pairs)
        return of_arguments + of_op_pairs

    def _completes_an_avoided_trigger(self, line: GraphLine) -> bool:
        """Say whether the line, with those near it, has the ops of a fault that is already known."""
        near = self._graph.uses_near(line.reads)
        return any(
            holds(trigger, [*near, *line.uses]) and not holds(trigger, near)
            for trigger in self._guidance.avoided
        )

    def _new_draft(self, kind: LayerKind) -> LayerDraft:
        """Start a try at a layer, on a value that the graph has or on a new input."""
        values = self._graph.values()
        first_number = self._graph.tensor_count
        if x := self._existing_value_for(kind, values):
            return LayerDraft(self._dice.rng, x, values, first_number)
        x = GraphValue(f"x{first_number}", self._new_shape(kind), self._new_dtype(kind))
        if kind.has_steps and x.dtype == "float32":
            expression = spaced_values(x.shape)
        else:
            expression = ordinary_values(x.shape, x.dtype)
        return LayerDraft(self._dice.rng, x, values, first_number, inputs=[NewInput(x.name, expression)])

    def _existing_value_for(self, kind: LayerKind, values: Sequence[GraphValue]) -> GraphValue | None:
        """Pick a value that the layer takes. It is mostly the newest result, so graphs are mostly chains."""
        fitting = [value for value in values if value.rank in kind.ranks and value.dtype in kind.dtypes]
        # Computed values are rarely far enough apart for a layer with steps.
        new_input_chance = 0.5 if kind.has_steps else 0.04
        if not fitting or self._dice.chance(new_input_chance):
            return None
        result_names = {name for line in self._graph.lines for name in line.results}
        results = [value for value in fitting if value.name in result_names]
        if results and self._dice.chance(0.7):
            return results[-1]
        return self._dice.pick(*fitting)

    def _new_shape(self, kind: LayerKind) -> tuple[int, ...]:
        """Pick the shape of a new input, as a batch, channels and spatial sizes."""
        pick = self._dice.pick
        common_ranks = [rank for rank in kind.ranks if 1 < rank < 5]
        rank = pick(*kind.ranks, *common_ranks)
        shape = [pick(1, 1, 1, 2, 3), pick(*CHANNELS), pick(*LENGTHS), pick(*LENGTHS), pick(*LENGTHS)][:rank]
        if 0 < rank < 4 and self._dice.chance():
            # A sequence of tokens has its channels last.
            shape[-1] = pick(*CHANNELS[3:])
        if kind.has_steps:
            # Only a few values can all be far from one another.
            shape = [min(size, pick(2, 3, 4)) for size in shape]
        return tuple(shape)

    def _new_dtype(self, kind: LayerKind) -> str:
        """Pick the dtype of a new input, which is mostly float32 if the layer takes that."""
        dtypes = list(kind.dtypes)
        if "float32" in dtypes:
            dtypes += ["float32"] * 4
        return self._dice.pick(*dtypes)

    def _returned_names(self) -> list[str]:
        """Pick the results that the graph returns, so that no line is dead code."""
        read_names = {name for line in self._graph.lines for name in line.reads}
        returned: list[str] = []
        for line in self._graph.lines:
            chosen = [name for name in line.results if self._is_returned(line, is_read=name in read_names)]
            if not chosen and read_names.isdisjoint(line.results):
                chosen = [line.results[-1]]
            returned += chosen
        return self._dice.shuffled(returned) if self._dice.chance(0.3) else returned

    def _is_returned(self, line: GraphLine, *, is_read: bool) -> bool:
        """Decide on one result. Some are returned as well as read, and some outputs of an op are dropped."""
        if is_read:
            return self._dice.chance(0.12)
        return self._dice.chance(0.7) if line.unpacks else True
