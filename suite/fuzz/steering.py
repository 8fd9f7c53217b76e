"""Records what the fuzzer has covered, and the faults that it steers round. Imports no torch."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from suite.records.triggers import Trigger, Use, holds, shared


@dataclass(frozen=True, kw_only=True)
class GeneratedGraph:
    """A finished graph: the source of its case, and what it covers. A run stores these, to resume from."""

    name: str
    source: str
    # For each line of `forward`: the name of its layer, and the op and the facts of each of its nodes.
    layers: Sequence[str]
    uses: Sequence[Sequence[Use]]
    # The edges between its nodes, as "op -> op".
    op_pairs: Sequence[str]

    @property
    def nodes(self) -> list[Use]:
        return [use for line in self.uses for use in line]

    def layers_with(self, ops: Container[str]) -> set[str]:
        """Name the layers whose lines hold any of these ops."""
        lines = zip(self.layers, self.uses, strict=True)
        return {layer for layer, uses in lines if any(op in ops for op, _ in uses)}


@dataclass
class Coverage:
    """Counts the graphs that held each layer, op, pair of ops and kind of argument."""

    layers: Counter[str] = field(default_factory=Counter)
    ops: Counter[str] = field(default_factory=Counter)
    op_pairs: Counter[str] = field(default_factory=Counter)
    arguments: Counter[str] = field(default_factory=Counter)

    def add(self, graph: GeneratedGraph) -> None:
        self.layers.update(set(graph.layers))
        self.ops.update({op for op, _ in graph.nodes})
        self.op_pairs.update(set(graph.op_pairs))
        self.arguments.update(set(arguments_of(graph.nodes)))


@dataclass(frozen=True, kw_only=True)
class Guidance:
    """All that a graph depends on, beside its seed and its number."""

    # The ops and facts of the known faults, which a graph must not hold.
    avoided: Sequence[Trigger] = ()
    # A factor on each layer's weight. It is more for a layer that led to rarely seen passes and builders, and
    # less for one that led to a known fault.
    favour: Mapping[str, float] = field(default_factory=dict)
    coverage: Coverage = field(default_factory=Coverage)
    # Whether the graph leans toward what is not yet covered.
    steers: bool = True


def arguments_of(uses: Iterable[Use]) -> Iterator[str]:
    """Yield each fact of each node with its op, as in "aten.pad.default mode: reflect"."""
    return (f"{op} {fact}" for op, facts in uses for fact in facts)


class Avoidance:
    """Learns which graphs would only repeat a known fault.

    A fault's *rule* is the ops and the facts that all its failures had. A new failure widens the rule by
    dropping the facts that it lacks, unless the rule would then cover a graph that was right.
    """

    def __init__(self) -> None:
        # The key is the flow, the signature of the failure, and the ops.
        self._rules: dict[tuple[str, ...], list[Trigger]] = {}
        self._right_graphs_by_flow: dict[str, list[Sequence[Use]]] = {}

    @property
    def triggers(self) -> list[Trigger]:
        return [trigger for rules in self._rules.values() for trigger in rules]

    def was_right(self, flow: str, nodes: Sequence[Use]) -> None:
        """Learn that a flow gave the right answer for a graph of these nodes."""
        self._right_graphs_by_flow.setdefault(flow, []).append(nodes)

    def failed(self, flow: str, signature: str, trigger: Trigger) -> bool:
        """Learn of a failure, and return whether these ops have had this fault before.

        Two faults of one op keep a rule each: what they have in common would hide every other fault of it.
        """
        rules = self._rules.setdefault((flow, signature, *sorted(trigger)), [])
        right_graphs = self._right_graphs_by_flow.get(flow, ())
        for number, rule in enumerate(rules):
            wider = shared([rule, trigger])
            if wider == rule or not any(holds(wider, nodes) for nodes in right_graphs):
                rules[number] = wider
                return True
        rules.append(trigger)
        return len(rules) > 1
