"""Adds to each layer where the model ran it, and its rank in the blame."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from suite.explain.layers import Cause, Culprit, Layer
from suite.probes.outcome import ProbeResult


def placed(layers: Sequence[Layer], run: ProbeResult) -> list[Layer]:
    """Return the layers, each with the place where the untapped model ran it."""
    if not run.placement:
        return [replace(layer, placement="cpu" if run.result.control else "unknown") for layer in layers]
    # A node may be lowered to several, each of which has a partition, or None for the CPU.
    partitions_of = defaultdict(list)
    for origin, partition in run.placement:
        partitions_of[origin].append(partition)
    reasons = {fallback.node: fallback.reason for fallback in run.result.fallback_nodes}
    return [
        replace(
            layer,
            placement=_placement(partitions_of[layer.name]),
            partition=next((number for number in partitions_of[layer.name] if number is not None), None),
            fallback_reason=reasons.get(layer.name, ""),
        )
        for layer in layers
    ]


def _placement(partitions: Sequence[int | None]) -> str:
    """Return the word for where a node ran. One that the lowering folded into others has no place."""
    if not partitions:
        return "folded"
    return "cpu" if None in partitions else "htp"


def ranked(layers: Sequence[Layer], culprits: Sequence[Culprit]) -> list[Layer]:
    """Return the layers, in their own order, each with its rank in the blame and its cause."""
    causes: dict[str, Cause] = {}
    for culprit in culprits:
        for name in culprit.nodes:
            causes.setdefault(name, culprit.cause)
    ranks = {name: rank for rank, name in enumerate(causes, 1)}
    return [replace(layer, blame=ranks.get(layer.name), cause=causes.get(layer.name)) for layer in layers]
