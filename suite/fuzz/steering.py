"""What the fuzzer has covered, and what it steers round. Imports no torch."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from suite.records.triggers import Trigger, Use, holds, shared


@dataclass(frozen=True, kw_only=True)
class Written:
    """A generated graph."""

    name: str
    source: str
    # For each line of `forward`: its layer, and its nodes.
    layers: Sequence[str]
    uses: Sequence[Sequence[Use]]
    # Each as "op -> op".
    op_pairs: Sequence[str]

    @property
    def nodes(self) -> list[Use]:
        return [use for line in self.uses for use in line]


@dataclass
class Coverage:
    """How many of the graphs held each thing."""

    layers: Counter[str] = field(default_factory=Counter)
    ops: Counter[str] = field(default_factory=Counter)
    op_pairs: Counter[str] = field(default_factory=Counter)
    arguments: Counter[str] = field(default_factory=Counter)

    def add(self, graph: Written) -> None:
        self.layers.update({*graph.layers})
        self.ops.update({op for op, _ in graph.nodes})
        self.op_pairs.update({*graph.op_pairs})
        self.arguments.update({*arguments_of(graph.nodes)})


@dataclass(frozen=True, kw_only=True)
class Guidance:
    """All that a graph depends on, beside its seed and its number."""

    avoided: Sequence[Trigger] = ()
    # More for a layer that led to rarely seen passes and builders, and less for one that led to a known
    # fault.
    favour: Mapping[str, float] = field(default_factory=dict)
    coverage: Coverage = field(default_factory=Coverage)
    # Whether it leans toward what is not covered.
    steers: bool = True


def arguments_of(uses: Iterable[Use]) -> Iterator[str]:
    return (f"{op} {fact}" for op, facts in uses for fact in facts)


class Avoidance:
    """For each fault, the facts that all its failures had. They widen only while no right graph has them."""

    def __init__(self) -> None:
        self._rules: dict[tuple[str, ...], list[Trigger]] = {}
        self._right: dict[str, list[Sequence[Use]]] = {}

    @property
    def triggers(self) -> list[Trigger]:
        return [trigger for rules in self._rules.values() for trigger in rules]

    def was_right(self, flow: str, nodes: Sequence[Use]) -> None:
        self._right.setdefault(flow, []).append(nodes)

    def failed(self, flow: str, signature: str, trigger: Trigger) -> bool:
        """Learn of a failure, and return whether these ops have had this fault before.

        Two faults of one op keep a rule each: what they have in common would hide every other fault of it.
        """
        rules = self._rules.setdefault((flow, signature, *sorted(trigger)), [])
        for number, rule in enumerate(rules):
            wider = shared([rule, trigger])
            if wider == rule or not any(holds(wider, nodes) for nodes in self._right.get(flow, ())):
                rules[number] = wider
                return True
        rules.append(trigger)
        return len(rules) > 1
