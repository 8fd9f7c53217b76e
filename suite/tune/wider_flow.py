"""Says when 16 bits for the whole model would be faster than an 8-bit flow's recipe with some layers raised.

Every change of precision costs a conversion, so a model with many raised layers can be the slower of the two.
"""

from dataclasses import replace

from suite.core.errors import OutOfTime, UsageError
from suite.flows import flow_named, siblings
from suite.flows.base import precision_of
from suite.records.recipe import Purpose, Recipe
from suite.records.result import Result
from suite.report import speed
from suite.tune.comparison import command_to_tune, cpu_ops, estimate_only
from suite.tune.tuner import Tuner


def advice_on_16_bits(tuner: Tuner, recipe: Recipe, tuned: Result) -> list[str]:
    """Name the 16-bit flow, if it is estimated to be faster and its simulation needs no raised layer."""
    wider = _flow_with_16_bits(tuner.whole.flow)
    other_layers = [entry for entry in recipe.layers if entry.purpose is not Purpose.ACCURACY]
    if wider is None or tuned.cost is None or len(other_layers) == len(recipe.layers):
        return []
    target = replace(tuner.target(replace(recipe, layers=other_layers)), flow=wider)
    tuner.say(f"Estimating {wider}, for comparison")
    try:
        estimated = estimate_only(tuner.prober, target)
        if not (estimated.cost and _is_faster(estimated, tuned)):
            return []
        simulated = tuner.prober.probe(target, None, simulate=True).result
    except (OutOfTime, UsageError):
        # The tuned model stands without this advice. A user's entry may not apply in the other flow.
        return []
    if not simulated.status.is_right:
        return []
    return [
        f"{wider} may be the better choice. With no layer raised for accuracy, its simulation is accurate "
        f"enough, and it is estimated at {speed.latency_text(estimated.cost)}, against "
        f"{speed.latency_text(tuned.cost)}. It has not been run on HTP.",
        f"in 16 bits: {command_to_tune(simulated, tuner.whole.settings)}",
    ]


def _flow_with_16_bits(name: str) -> str | None:
    """Return the flow that differs from an 8-bit flow only in having 16-bit activations, if there is one."""
    flow = flow_named(name)
    own = precision_of(flow)
    if own.activation_bits != 8:
        return None
    for other in siblings(flow):
        bits = precision_of(other).activation_bits, precision_of(other).weight_bits
        if other.backend == flow.backend and bits == (16, own.weight_bits):
            return other.name
    return None


def _is_faster(one: Result, other: Result) -> bool:
    """Tell whether one model is estimated to take less time on HTP, with no more ops on the CPU."""
    one_ms, other_ms = (result.cost.latency_ms if result.cost else None for result in (one, other))
    if one_ms is None or other_ms is None:
        return False
    return one_ms < other_ms and cpu_ops(one) <= cpu_ops(other)
