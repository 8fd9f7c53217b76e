"""A trigger is the ops that a fault needs, each with the facts that `flows.features` gives.

A fact has the form "name: value", as in "mode: reflect". An op that is needed again has its count after
its name, as in `aten.conv2d.default#2`. This module imports no torch.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

Trigger = Mapping[str, Sequence[str]]
# A node's op and its facts.
Use = tuple[str, Sequence[str]]

# Facts that vary from one ordinary use of an op to the next.
_INCIDENTAL = re.compile(
    r"^rank: |: (default|computed|constant|(un)?even|\d+ long|first|last|inner|from 0"
    r"|\w+ rank|0|1|over 1|a fraction)$"
)
_HIGH_RANK = re.compile(r"rank: [5-9]")
_REPEAT = re.compile(r"#\d+$")
# Only an argument that is an axis has a fact with one of these values.
_AXIS_PLACES = ("first", "last", "inner")


def trigger_from(uses: Iterable[Use]) -> dict[str, Sequence[str]]:
    """Make the trigger that needs every one of these nodes."""
    counts: Counter[str] = Counter()
    trigger = {}
    for op, facts in uses:
        counts[op] += 1
        key = op if counts[op] == 1 else f"{op}#{counts[op]}"
        trigger[key] = facts
    return trigger


def uses_in(trigger: Trigger) -> list[Use]:
    """List the nodes that a trigger needs."""
    return [(_REPEAT.sub("", key), facts) for key, facts in trigger.items()]


def ops_in(trigger: Trigger) -> set[str]:
    """Return a trigger's distinct ops."""
    return {op for op, _ in uses_in(trigger)}


def holds(trigger: Trigger, uses: Sequence[Use]) -> bool:
    """Tell whether a model has, for each node of the trigger, a node of its own with that op and facts.

    This is a bipartite matching, found with augmenting paths.
    """
    fitting_nodes = [
        [node for node, (op, facts) in enumerate(uses) if op == needed_op and _has(facts, needed_facts)]
        for needed_op, needed_facts in uses_in(trigger)
    ]
    need_served_by: dict[int, int] = {}

    def assign(need: int, visited: set[int]) -> bool:
        # A node that fits two needs may have gone to the wrong need, which then looks for another node.
        for node in fitting_nodes[need]:
            if node not in visited:
                visited.add(node)
                if node not in need_served_by or assign(need_served_by[node], visited):
                    need_served_by[node] = need
                    return True
        return False

    return all(assign(need, set()) for need in range(len(fitting_nodes)))


def _has(facts: Sequence[str], needed: Sequence[str]) -> bool:
    """Tell whether a node has the facts that are needed.

    A cast has two facts named "dtype": its input's, and then its argument's. Their order is its direction.
    """
    needed_dtypes, dtypes = (
        [fact for fact in side if fact.startswith("dtype: ")] for side in (needed, facts)
    )
    is_reversed = needed_dtypes != dtypes and needed_dtypes == dtypes[::-1]
    return {*needed} <= {*facts} and not is_reversed


def shared(triggers: Sequence[Trigger]) -> Trigger:
    """Return the first trigger, with only the facts that every trigger of the same ops has."""
    first = triggers[0]
    same_ops = [trigger for trigger in triggers if trigger.keys() == first.keys()]
    return {
        op: [fact for fact in facts if all(fact in trigger[op] for trigger in same_ops)]
        for op, facts in first.items()
    }


def essential(facts: Iterable[str]) -> list[str]:
    """Drop the facts that vary from one ordinary use of an op to the next."""
    return [fact for fact in facts if not _INCIDENTAL.search(fact)]


def high_ranks(facts: Iterable[str]) -> list[str]:
    """Return those of the facts that give a rank above 4."""
    return [fact for fact in facts if _HIGH_RANK.fullmatch(fact)]


def name_and_value(fact: str) -> tuple[str, str]:
    """Split a fact into the argument that it is about, and what it says of that argument."""
    name, _, value = fact.partition(": ")
    return name, value


def is_axis(name: str, facts: Sequence[str]) -> bool:
    """Tell whether these facts show that the argument `name` is an axis."""
    return any(f"{name}: {place}" in facts for place in _AXIS_PLACES)
