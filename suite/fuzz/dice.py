"""Makes the fuzzer's random choices.

A seed must give the same graphs in every Python and every release of lowercheck, because a graph's id is a
digest of its source. So the number and the order of the draws are part of the behaviour, in all of `fuzz`.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

_Option = TypeVar("_Option")


@dataclass
class Dice:
    """Random choices from `random()` alone, the one method that gives the same numbers in every Python."""

    rng: random.Random

    def pick(self, *options: _Option) -> _Option:
        """Return one of the options. An option that is given twice is twice as likely."""
        return options[self.below(len(options))]

    def below(self, count: int) -> int:
        """Return a whole number from 0 to `count` - 1."""
        return int(self.rng.random() * count)

    def chance(self, probability: float = 0.5) -> bool:
        """Return true with this probability."""
        return self.rng.random() < probability

    def shuffled(self, items: Sequence[_Option]) -> list[_Option]:
        return sorted(items, key=lambda _: self.rng.random())
