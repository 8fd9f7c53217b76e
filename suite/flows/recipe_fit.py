"""Says which parts of a recipe a flow has no use for, whatever the model. Imports no torch."""

from collections.abc import Mapping, Sequence

from suite.flows.base import Flow, precision_of
from suite.records.idle_entries import IdleCause, IdleEntry
from suite.records.recipe import Recipe, RecipeError


def plain_placements(flow: Flow) -> Mapping[str, IdleCause]:
    """Return each precision of an entry that gives a node only what it has in this flow anyway."""
    precision = precision_of(flow)
    if precision.is_float:
        return dict.fromkeys(("16", "float"), IdleCause.FLOW_IS_FLOAT)
    return {"16": IdleCause.FLOW_HAS_16_BITS} if precision.activation_bits == 16 else {}


def refuse_unused_parts(recipe: Recipe, selected: Sequence[Flow]) -> None:
    """Raise RecipeError for a user's entry, or a method for the weights, that none of these flows can use."""
    flows = [flow for flow in selected if flow.takes_recipes]
    if not flows:
        return
    if not any(recipe.weights in ("minmax", *flow.weight_methods) for flow in flows):
        raise RecipeError(
            f'the recipe\'s weights = "{recipe.weights}" changes nothing in {flows[0].name}. Remove it, or '
            "use one of ExecuTorch's quantized flows, such as qnn_16a4w."
        )
    for position, entry in enumerate(recipe.layers):
        # An entry may undo an earlier one, and so give its nodes the flow's own precision back.
        precisions_so_far = {earlier.precision for earlier in recipe.layers[: position + 1]}
        is_unused = all(precisions_so_far <= plain_placements(flow).keys() for flow in flows)
        if is_unused and entry.purpose is None:
            idle = IdleEntry(position, plain_placements(flows[0])[entry.precision])
            raise RecipeError(f"in {flows[0].name}, {idle.describe(entry.precision, entry.label)}.")
