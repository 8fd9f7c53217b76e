"""Finds the rewrites that triage can try on a reduced model. `replace(cut, rewrite=name)` applies one."""

from suite.graph.nodes import NEGATIVE_INDEX, Trait
from suite.probes.prober import Prober
from suite.probes.reduce import Reduction
from suite.rewrites.row import Rewrite
from suite.rewrites.workarounds import WORKAROUNDS


def rewrites_for(prober: Prober, reduction: Reduction) -> list[Rewrite]:
    """Return the workarounds that fit the reduced model, in the table's order."""
    model = prober.reduced(reduction.failure, reduction.cut)
    if model is None:
        return []
    fitting = prober.fitting_rewrites(reduction.failure, reduction.cut, [row.name for row in WORKAROUNDS])
    # That rewrite fits any index that is computed, and a title must not name a trigger that is not there.
    absent = () if Trait.NEGATIVE_INDEX in model.unusual else (NEGATIVE_INDEX,)
    return [row for row in WORKAROUNDS if row.name in fitting and row.avoids not in absent]
