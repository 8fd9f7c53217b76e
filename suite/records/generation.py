"""The names that results store for a model that generates, and what a run learns of each of its graphs."""

from collections.abc import Sequence
from dataclasses import dataclass

# The name of its task.
GENERATION = "generation"
# The graphs that it is split into. --method takes these names.
ENCODER = "encoder"
PREFILL = "prefill"
DECODE = "decode"
GRAPH_NAMES = (ENCODER, PREFILL, DECODE)


@dataclass(frozen=True, kw_only=True)
class GraphNotes:
    """What a run of all the graphs found out about one of them. `tune` reads it, and no result stores it."""

    # For each lowered node: the exported node that it was made from, and its partition or None for the CPU.
    placement: Sequence[tuple[str, int | None]] = ()
    # Whether the judge failed this graph alone.
    is_wrong: bool = False
    # The SQNR of the graph's own outputs.
    own_db: float | None = None
    # The SQNR of the generated logits where only this graph is quantized. Only a simulation measures it.
    effect_db: float | None = None


def in_graph(graph: str, text: str) -> str:
    """Start a message with the graph that it is about, if there is one."""
    return f"{graph} graph: {text}" if graph and text else text
