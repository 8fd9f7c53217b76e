"""A trigger is the ops that a fault needs, each with the facts that `flows.features` gives.

An op that is needed again has its count after its name, as in `aten.conv2d.default#2`. Imports no torch.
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
_REPEAT = re.compile(r"#\d+$")


def trigger_from(uses: Iterable[Use]) -> dict[str, Sequence[str]]:
    """Make the trigger that needs every one of these nodes."""
    counts: Counter[str] = Counter()
    trigger = {}
    for op, facts in uses:
        counts[op] += 1
        trigger[op if counts[op] == 1 else f"{op}#{counts[op]}"] = facts
    return trigger


def uses_in(trigger: Trigger) -> list[Use]:
    """List the nodes that a trigger needs."""
    return [(_REPEAT.sub("", key), facts) for key, facts in trigger.items()]


def ops_in(trigger: Trigger) -> set[str]:
    """Return a trigger's distinct ops."""
    return {op for op, _ in uses_in(trigger)}


def holds(trigger: Trigger, uses: Sequence[Use]) -> bool:
    """Tell whether a model has, for each node of the trigger, a node of its own with that op and facts."""
    candidates = [
        [node for node, (op, facts) in enumerate(uses) if op == needed_op and {*needed_facts} <= {*facts}]
        for needed_op, needed_facts in uses_in(trigger)
    ]
    taken_by: dict[int, int] = {}

    def assign(need: int, visited: set[int]) -> bool:
        # A node that fits two needs may have gone to the wrong one, which then looks for another.
        for node in candidates[need]:
            if node not in visited:
                visited.add(node)
                if node not in taken_by or assign(taken_by[node], visited):
                    taken_by[node] = need
                    return True
        return False

    return all(assign(need, set()) for need in range(len(candidates)))


def shared(triggers: Sequence[Trigger]) -> Trigger:
    """The first one's ops, with the facts that all those with the same ops have."""
    alike = [each for each in triggers if each.keys() == triggers[0].keys()]
    return {
        op: [fact for fact in facts if all(fact in e[op] for e in alike)] for op, facts in alike[0].items()
    }


def essential(facts: Iterable[str]) -> list[str]:
    return [each for each in facts if not _INCIDENTAL.search(each)]
