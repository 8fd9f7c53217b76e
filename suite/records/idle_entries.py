"""Finds the entries of a recipe that change nothing in a model, and says why. Imports no torch."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum


class IdleCause(StrEnum):
    """Why an entry leaves a node as it would be without that entry. Results store the values."""

    OVERRIDDEN = "overridden"
    REPEATED = "repeated"
    FLOW_IS_FLOAT = "flow_is_float"
    FLOW_HAS_16_BITS = "flow_has_16_bits"
    CAME_QUANTIZED = "came_quantized"
    NOT_QUANTIZED = "not_quantized"
    FOLDED = "folded"
    NESTED = "nested"


# Such an entry may be meant for another flow of the same run.
CAUSES_IN_THE_FLOW = (IdleCause.FLOW_IS_FLOAT, IdleCause.FLOW_HAS_16_BITS)
_REASONS = {
    IdleCause.OVERRIDDEN: "later entries override it at every node. Remove it, or move it after them",
    IdleCause.REPEATED: "an earlier entry already gives its nodes that precision. Remove it",
    IdleCause.FLOW_IS_FLOAT: "this flow quantizes nothing. Remove it, or use a quantized flow",
    IdleCause.FLOW_HAS_16_BITS: 'this flow has 16 bits throughout. Remove it, or ask for "float"',
    IdleCause.CAME_QUANTIZED: "the model came quantized, and keeps its scales. Give the float model",
    IdleCause.NOT_QUANTIZED: (
        "the quantizer gives its nodes no scales of their own, as with integers and with ops that only move "
        "data. Name the layer that computes those values"
    ),
    IdleCause.FOLDED: (
        "the lowering drops its nodes or folds them into others, as it does with a dropout or with a batch "
        "norm after a convolution. Name the layer before them"
    ),
    IdleCause.NESTED: "a recipe does not reach inside a loop or a branch. Name the loop or the branch itself",
}


@dataclass(frozen=True, kw_only=True)
class MatchedEntry:
    """One of a recipe's [[layers]], with the nodes of one model that it names."""

    precision: str
    nodes: Sequence[str]
    # The entry's first name, by which a message tells it from the others.
    label: str = ""
    is_users: bool = True


@dataclass(frozen=True)
class IdleEntry:
    """An entry that changes nothing. `position` counts the recipe's [[layers]] from 0."""

    position: int
    cause: IdleCause

    def describe(self, precision: str, label: str) -> str:
        """Say which entry this is, why it changes nothing, and what to do about that."""
        entry = f'entry {self.position + 1} of the recipe\'s [[layers]] ("{precision}" for {label})'
        return f"{entry} changes nothing: {_REASONS[self.cause]}"


def idle_entries(
    entries: Sequence[MatchedEntry], plain: Mapping[str, IdleCause], unreached: Mapping[str, IdleCause]
) -> list[IdleEntry]:
    """Return entries that can all be removed together, with no change to the lowered model.

    `plain` has each precision that comes to the same as no entry at all, and `unreached` has each node on
    which its precision has no effect. Both give the cause.
    """
    # For each node, these are the positions of the entries that name it and are still kept.
    positions_of = defaultdict(list)
    for position, entry in enumerate(entries):
        for node in dict.fromkeys(entry.nodes):
            positions_of[node].append(position)

    def cause_at(node: str, position: int) -> IdleCause | None:
        *earlier, last = positions_of[node]
        if last != position:
            return IdleCause.OVERRIDDEN
        precision = entries[position].precision
        before = entries[earlier[-1]].precision if earlier else None
        if precision in plain and (before is None or before in plain):
            return plain[precision]
        return IdleCause.REPEATED if precision == before else unreached.get(node)

    idle = []
    for position in reversed(range(len(entries))):
        nodes = dict.fromkeys(entries[position].nodes)
        causes = [cause_at(node, position) for node in nodes]
        if causes and None not in causes:
            # An override is the reason only if no node is left that has another.
            counts = Counter(cause for cause in causes if cause and cause is not IdleCause.OVERRIDDEN)
            idle.append(
                IdleEntry(position, max(counts, key=counts.__getitem__, default=IdleCause.OVERRIDDEN))
            )
            for node in nodes.keys() - unreached.keys():
                positions_of[node].remove(position)
    return idle[::-1]
