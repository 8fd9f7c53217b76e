"""The three things that the judge can say of one output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.records.result import Violation


@dataclass(frozen=True)
class Right:
    """The output passed checks that a wrong answer would have failed."""

    # The SQNR that the output had to reach, where that is how it was checked.
    required_db: float | None = None
    # Names a part of the output that was checked less well, or not at all.
    warning: str = ""


@dataclass(frozen=True)
class Unsure:
    """The output failed no check, but a wrong answer might have passed too."""

    reason: str
    # Whether rounding alone loses the whole signal, so that no part of the output is worth checking.
    is_all_noise: bool = False


@dataclass(frozen=True)
class Wrong:
    """The output has an error that the precision does not explain."""

    violation: Violation
    required_db: float | None = None


Opinion = Right | Unsure | Wrong


def gravest(opinions: Sequence[Opinion]) -> Opinion:
    """Return the first wrong opinion, or else the first doubt, or else the first right one.

    A right opinion is returned with a warning if any of the opinions has one.
    """
    for kind in (Wrong, Unsure):
        for opinion in opinions:
            if isinstance(opinion, kind):
                return opinion
    right = [opinion for opinion in opinions if isinstance(opinion, Right)] or [Right()]
    return replace(right[0], warning=max(opinion.warning for opinion in right))
