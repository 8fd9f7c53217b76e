"""Finds the nodes that HTP computes more coarsely than the quantizer's simulation does.

A node is *coarse* if HTP's error there is far above the simulation's, and yet too small to be a fault. One
example is a 16-bit attention. A model may magnify such errors until it is wrong, although none of its nodes
fails alone. The simulation cannot show that, and cutting the graph down would take long and find nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.explain.layers import AGREES_DB, BACKENDS_OWN_DB, Analysis, Cause, Layer
from suite.records.recipe import Purpose, Recipe, RecipeEntry
from suite.report.text import plural
from suite.tune import moves
from suite.tune.scores import noise_power

# Trying an entry that leaves one node out takes a lowering of the whole model.
_MOST_LEFT_OUT = 6


@dataclass(frozen=True, kw_only=True)
class _CoarseNode:
    """A coarse node that is to blame, with the nodes that must go to float for its sake."""

    layer: Layer
    to_raise: Sequence[str]
    effect_db: float


def float_entries(recipe: Recipe, analysis: Analysis, level_db: float) -> list[RecipeEntry]:
    """Return entries that keep the coarse culprits in float, or none unless they explain a run's SQNR.

    The first entry has them all. The others are for a model that does not lower with it, as when HTP has no
    room to convert a large input. The second adds the nodes that make the inputs, and the rest leave one out.
    """
    least_noise = noise_power(level_db + AGREES_DB)
    faults = [culprit for culprit in analysis.culprits if culprit.cause in (Cause.BACKEND, Cause.OVERFLOW)]
    if any(noise_power(fault.effect_db or 0.0) >= least_noise for fault in faults):
        # Such a fault may fail alone, and may have a cheaper way round it than float.
        return []
    coarse = _coarse_culprits(recipe, analysis)
    if not coarse or sum(noise_power(node.effect_db) for node in coarse) < least_noise:
        return []
    worst, *others = coarse
    # The worst is the last to be left out.
    left_out = [*others, worst][:_MOST_LEFT_OUT] if others else []
    smaller = [[node for node in coarse if node is not missing] for missing in left_out]
    with_makers = [replace(node, to_raise=[*node.layer.reads, *node.to_raise]) for node in coarse]
    return [_entry_for(nodes) for nodes in (coarse, with_makers, *smaller)]


def _coarse_culprits(recipe: Recipe, analysis: Analysis) -> list[_CoarseNode]:
    """Return those that the recipe has not put in float yet, with the worst first."""
    coarse_layers = {layer.name: layer for layer in analysis.layers if _is_coarse(layer)}
    coarse = []
    for culprit in analysis.culprits:
        layer = next((coarse_layers[name] for name in culprit.nodes if name in coarse_layers), None)
        to_raise = moves.unraised_nodes(recipe, culprit)
        if layer and to_raise and culprit.effect_db is not None:
            coarse.append(_CoarseNode(layer=layer, to_raise=to_raise, effect_db=culprit.effect_db))
    return coarse


def _entry_for(coarse: Sequence[_CoarseNode]) -> RecipeEntry:
    worst, *others = (node.layer for node in coarse)
    reason = (
        f"HTP computes {worst.name} at {worst.own_backend_db:.0f} dB, where the quantizer's simulation has "
        f"{worst.own_simulation_db:.0f} dB."
    )
    if others:
        reason += f" It is far coarser than the simulation at {plural(len(others), 'more node')} too."
    nodes = list(dict.fromkeys(name for node in coarse for name in node.to_raise))
    # As an entry for accuracy it would be taken out again, since the simulation gains nothing by it.
    return RecipeEntry(precision="float", nodes=nodes, purpose=Purpose.WORKAROUND, reason=reason)


def _is_coarse(layer: Layer) -> bool:
    backend, simulated = layer.own_backend_db, layer.own_simulation_db
    return backend is not None and simulated is not None and backend < simulated - BACKENDS_OWN_DB
