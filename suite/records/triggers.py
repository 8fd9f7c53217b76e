"""A trigger is the ops that a fault needs, each with the facts that `flows.features` gives.

Imports no torch.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

Trigger = Mapping[str, Sequence[str]]
# A node's op and its facts.
Use = tuple[str, Sequence[str]]

# Facts that vary from one ordinary use of an op to the next.
_INCIDENTAL = re.compile(
    r"^rank: |: (default|computed|constant|(un)?even|\d+ long|first|last|inner|from 0"
    r"|\w+ rank|0|1|over 1|a fraction)$"
)


def holds(trigger: Trigger, uses: Sequence[Use]) -> bool:
    return all(any(op == each and {*facts} <= {*had} for each, had in uses) for op, facts in trigger.items())


def shared(triggers: Sequence[Trigger]) -> Trigger:
    """The first one's ops, with the facts that all those with the same ops have."""
    alike = [each for each in triggers if each.keys() == triggers[0].keys()]
    return {
        op: [fact for fact in facts if all(fact in e[op] for e in alike)] for op, facts in alike[0].items()
    }


def essential(facts: Iterable[str]) -> list[str]:
    return [each for each in facts if not _INCIDENTAL.search(each)]
