"""Finds the nodes on which a recipe's precision has no effect in an ExecuTorch lowering. In the child."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import torch

from suite.flows.base import PlacedNode
from suite.flows.executorch.origins import origin
from suite.records.idle_entries import IdleCause
from suite.records.op_names import bare
from suite.records.recipe import AppliedRecipe

# These compute nothing in inference, and the lowering removes them.
_DROPPED_OPS = ("alias", "clone", "contiguous", "detach", "dropout", "featuredropout")
_GREATEST_IN_16_BITS = 65535


def unreached_by_quantizer(
    recipe: AppliedRecipe, prepared: torch.fx.GraphModule, annotated_ops: Collection[Any]
) -> dict[str, IdleCause]:
    """Return the recipe's float and 16-bit nodes that are no different for it in the prepared graph."""
    parts_of = defaultdict(list)
    for node in prepared.graph.nodes:
        if node.op == "call_function" and bare(str(node.target)) not in _DROPPED_OPS:
            parts_of[origin(node)].append(node)

    def is_changed(part: torch.fx.Node, precision: str) -> bool:
        observers = _observers_beside(part, prepared)
        if precision == "16":
            return any(getattr(observer, "quant_max", 0) == _GREATEST_IN_16_BITS for observer in observers)
        # An op that the quantizer does not know runs quantized if its neighbours are.
        return bool(observers) or (part.target in annotated_ops and _touches_floats(part))

    return {
        name: IdleCause.NOT_QUANTIZED if parts_of[name] else IdleCause.FOLDED
        for name in recipe.nodes("16", "float")
        if not any(is_changed(part, recipe.precisions[name]) for part in parts_of[name])
    }


def unreached_by_partitioner(recipe: AppliedRecipe, placed: Iterable[PlacedNode]) -> dict[str, IdleCause]:
    """Return the recipe's CPU nodes of which nothing is left in the lowered graph."""
    remaining = {node.origin for node in placed}
    return {name: IdleCause.FOLDED for name in recipe.nodes("cpu") if name not in remaining}


def _observers_beside(node: torch.fx.Node, prepared: torch.fx.GraphModule) -> list[torch.nn.Module]:
    neighbours = (*node.all_input_nodes, *node.users)
    return [prepared.get_submodule(other.target) for other in neighbours if other.op == "call_module"]


def _touches_floats(node: torch.fx.Node) -> bool:
    values = (other.meta.get("val") for other in (node, *node.all_input_nodes))
    return any(isinstance(value, torch.Tensor) and value.is_floating_point() for value in values)
