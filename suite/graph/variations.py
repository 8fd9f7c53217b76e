"""A small change to a cut's model. Unlike a rewrite, a variation may change the model's answer.

Triage looks for a variation with which a failing model passes, since that shows what triggers the fault.
"""

from dataclasses import dataclass
from enum import StrEnum, auto


class VariationKind(StrEnum):
    """What a variation changes."""

    # One argument of one step gets another value.
    ARGUMENT = auto()
    # One input becomes a constant of the model.
    CONSTANT_INPUT = auto()
    # Every tensor becomes contiguous, or gets a length of 2 in place of each length of 0.
    CONTIGUOUS = auto()
    NOT_EMPTY = auto()
    # The remaining kinds change each input that has the first input's rank and dtype.
    FLOAT_INPUT = auto()
    # The first axis is dropped, or a new first axis is added.
    LOWER_RANK = auto()
    HIGHER_RANK = auto()
    # One axis of length 1 gets a length of 2.
    LONGER_AXIS = auto()
    # The values lose their signs, are rounded, or become 0 and 1.
    NOT_NEGATIVE = auto()
    WHOLE_NUMBERS = auto()
    ZERO_OR_ONE = auto()


@dataclass(frozen=True)
class Variation:
    """One change. Only the fields that its kind needs are set."""

    kind: VariationKind
    # The position of the step, or the axis.
    position: int = 0
    # The name of the argument, or the graph's name for the input.
    name: str = ""
    # The source of the argument's new value.
    value: str = ""

    def makes_constant(self, value: str) -> bool:
        return self.kind is VariationKind.CONSTANT_INPUT and value == self.name
