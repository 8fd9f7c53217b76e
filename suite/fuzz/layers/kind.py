"""Declares a kind of layer: the function that writes it, and the inputs that it takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from suite.fuzz.draft import LayerDraft

FLOAT = ("float32",)
INTEGER = ("int32", "int64")
BOOL = ("bool",)
NUMBER = (*FLOAT, *INTEGER)
ANY_DTYPE = (*NUMBER, *BOOL)

ANY_RANK = range(6)
NOT_SCALAR = range(1, 6)

# Returns one Python expression, which applies a layer to `draft.x`.
LayerWriter = Callable[[LayerDraft], str]


@dataclass(frozen=True)
class LayerKind:
    """Something that a line of a generated graph can do, such as a convolution."""

    name: str
    write: LayerWriter
    # How often it is chosen, relative to the others. What real models do has a higher weight.
    weight: float
    # The ranks and dtypes of its main input. A rank that is given twice is likelier for a new input.
    ranks: Sequence[int]
    dtypes: Sequence[str]
    # Whether its answer jumps where its input crosses a step or ties, so that it needs values far apart.
    has_steps: bool


def layer(
    *, weight: float, ranks: Sequence[int], dtypes: Sequence[str] = FLOAT, has_steps: bool = False
) -> Callable[[LayerWriter], LayerKind]:
    """Turn a function that writes a layer into a kind of layer, which is named after the function."""
    return lambda write: LayerKind(write.__name__, write, weight, ranks, dtypes, has_steps)
