"""Finds the nodes that HTP computes more coarsely than the quantizer's simulation does.

A node is *coarse* if HTP's error there is far above the simulation's, and yet too small to be a fault. One
example is a 16-bit attention. A model may magnify such errors until it is wrong, although none of its nodes
fails alone. The simulation cannot show that, and cutting the graph down would take long and find nothing.
"""

from suite.explain.layers import Analysis, Cause, Layer
from suite.records.recipe import Purpose, Recipe, RecipeEntry
from suite.report.text import plural
from suite.tune import moves
from suite.tune.scores import noise_power

# A coarse node's SQNR on the backend is at least this far below its simulation's.
_COARSE_DB = 10.0
# Some nodes explain a run if their errors alone would leave an SQNR that is at most this far above its own.
_EXPLAINS_DB = 10.0


def float_entry(recipe: Recipe, analysis: Analysis, level_db: float) -> RecipeEntry | None:
    """Return the entry that keeps the coarse culprits in float, if they explain a run with this SQNR."""
    least_noise = noise_power(level_db + _EXPLAINS_DB)
    faults = [culprit for culprit in analysis.culprits if culprit.cause in (Cause.BACKEND, Cause.OVERFLOW)]
    if any(noise_power(fault.effect_db or 0.0) >= least_noise for fault in faults):
        # Such a fault may fail alone, and may have a cheaper way round it than float.
        return None
    coarse_layers = {layer.name: layer for layer in analysis.layers if _is_coarse(layer)}
    blamed, nodes, noise = [], [], 0.0
    for culprit in analysis.culprits:
        coarse = [coarse_layers[name] for name in culprit.nodes if name in coarse_layers]
        if coarse and culprit.effect_db is not None and (unraised := moves.unraised_nodes(recipe, culprit)):
            blamed += coarse
            nodes += unraised
            noise += noise_power(culprit.effect_db)
    if not blamed or noise < least_noise:
        return None
    worst, *others = blamed
    reason = (
        f"HTP computes {worst.name} at {worst.own_backend_db:.0f} dB, where the quantizer's simulation has "
        f"{worst.own_simulation_db:.0f} dB."
    )
    if others:
        reason += f" It is far coarser than the simulation at {plural(len(others), 'more node')} too."
    # As an entry for accuracy it would be taken out again, since the simulation gains nothing by it.
    return RecipeEntry(
        precision="float", nodes=list(dict.fromkeys(nodes)), purpose=Purpose.WORKAROUND, reason=reason
    )


def _is_coarse(layer: Layer) -> bool:
    backend, simulated = layer.own_backend_db, layer.own_simulation_db
    return backend is not None and simulated is not None and backend < simulated - _COARSE_DB
