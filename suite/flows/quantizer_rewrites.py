"""Applies the rewrites that change the quantized model, which only a flow can do. Imports no torch.

Each is called as `function(float_model, quantized_model, names, calibration)`, in the format of the flow.
`names` holds the nodes that it may change, or is None for all. It returns the names of those that it changed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from suite.flows.lowering import Setup, listing
from suite.records.recipe import AppliedRecipe, AppliedRewrite
from suite.rewrites import REWRITES

# The variable in which a flow's snippets gather the nodes that each rewrite changed.
_CHANGES = "quantizer_changes"


def quantizer_rewrites(recipe: AppliedRecipe, *, is_onnx: bool) -> list[AppliedRewrite]:
    """Return the recipe's rewrites that the quantizer for this format applies."""
    return [
        rewrite
        for rewrite in recipe.rewrites
        if REWRITES[rewrite.name].needs_quantizer and REWRITES[rewrite.name].function(is_onnx=is_onnx)
    ]


def rewrite_imports(setup: Setup, *, is_onnx: bool) -> list[str]:
    """Return the imports with which a flow calls these rewrites. A script holds their source instead."""
    rewrites = quantizer_rewrites(setup.recipe, is_onnx=is_onnx) if setup.in_flow else []
    places = [REWRITES[rewrite.name].function(is_onnx=is_onnx).partition(":") for rewrite in rewrites]
    return [f"from suite.rewrites.{module} import {function}" for module, _, function in places]


def rewrite_calls(
    setup: Setup, rewrites: Sequence[AppliedRewrite], models: str, *, is_onnx: bool, selection: str = "{}"
) -> list[str]:
    """Write the statements that apply these rewrites.

    `models` is the source of their first two arguments. `selection` is an expression that turns the list of a
    recipe's nodes, in place of its `{}`, into the names that the nodes have in those models.
    """
    statements = []
    for rewrite in rewrites:
        row = REWRITES[rewrite.name]
        function = row.function(is_onnx=is_onnx).partition(":")[2]
        names = "None" if rewrite.nodes is None else selection.format(listing(rewrite.nodes))
        call = f"{function}({models}, {names}, {setup.calibration or '[inputs]'})"
        statements.append(f"# {row.name}: {row.advice}.")
        statements.append(f"{_CHANGES}.append(({row.name!r}, {call}))" if setup.in_flow else call)
    return statements


def start_recording(variables: dict[str, Any]) -> None:
    """Give a lowering the variable in which its snippets note what each rewrite changed."""
    variables[_CHANGES] = []


def report_changes(recipe: AppliedRecipe, variables: Mapping[str, Any], warn: Callable[[str], None]) -> None:
    """Say what each rewrite changed in the quantized model, or why it changed nothing."""
    for name in dict.fromkeys(rewrite.name for rewrite in recipe.rewrites):
        if not REWRITES[name].needs_quantizer:
            continue
        nodes = [node for rewrite, changed in variables[_CHANGES] if rewrite == name for node in changed]
        if not nodes:
            warn(f"the recipe's rewrite {name} changed nothing, since {REWRITES[name].idle_reason}")
            continue
        others = f" and {len(nodes) - 1} more" if nodes[1:] else ""
        warn(f"the recipe's rewrite {name} changed the quantized model, at {nodes[0]}{others}")


def report_unused(recipe: AppliedRecipe, warn: Callable[[str], None]) -> None:
    """Warn of each of these rewrites in a pair that quantizes nothing by its recipe."""
    for rewrite in recipe.rewrites:
        if REWRITES[rewrite.name].needs_quantizer:
            warn(f"the recipe's rewrite {rewrite.name} changed nothing, since this flow has no use for it")
