"""Other ways to write a node, which may get round a fault. A cut checks that one gives the same answer."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from suite.core import torch_internals
from suite.flows.graphs import bind
from suite.graph.nodes import NEGATIVE_INDEX, Respelling
from suite.graph.spelling import text


def respellings(
    node: torch.fx.Node, facts: Sequence[str], value_of: Callable[[torch.fx.Node], Any]
) -> Iterator[Respelling]:
    required, optional = bind(node)
    given = required | optional
    tensors = [each for each in node.all_input_nodes if isinstance(value_of(each), torch.Tensor)]
    if not tensors:
        return
    first, *others = tensors
    x, result = value_of(first), node.meta.get("val")
    indices = [each for each in others if value_of(each).dtype in (torch.int32, torch.int64)]
    indices *= x.is_floating_point()

    def changed(nodes: Sequence[torch.fx.Node], form: str) -> dict[str, str]:
        return {text(each): form.format(text(each)) for each in nodes}

    if "input: unbatched" in facts:
        yield Respelling(
            "add a batch dimension", "an unbatched input", changed([first], "{}[None]"), suffix="[0]"
        )
    if narrow := [each for each in indices if value_of(each).dtype == torch.int32]:
        yield Respelling("make the indices int64", "int32 indices", changed(narrow, "{}.long()"))
    if negative := [each for each in indices if (value_of(each) < 0).any()]:
        # A list holds an index, or None, for each axis in turn.
        listed = given.get("indices")
        axes = {each: n for n, each in enumerate(listed)} if isinstance(listed, list | tuple) else {}
        sizes = [x.shape[axes.get(each, given.get("dim", 0))] if x.ndim else 1 for each in negative]
        wrapped = {text(each): f"({text(each)} % {size})" for each, size in zip(negative, sizes, strict=True)}
        yield Respelling("count the indices from 0", NEGATIVE_INDEX, wrapped)
    lists = [each for each in required.values() if isinstance(each, list | tuple)]
    for parameter in torch_internals.parameters_of(node.target):
        name = parameter.name
        if name not in given and parameter.default_value == [] and lists:
            yield Respelling(f"give `{name}`", f"the default `{name}`", keywords={name: text(lists[0])})
        if {f"{name}: negative"} <= {*facts} and {
            f"{name}: {each}" for each in ("first", "last", "inner")
        } & {*facts}:
            axis = given[name]
            yield Respelling(
                f"count `{name}` from 0", f"a negative `{name}`", {str(axis): str(axis + x.ndim)}
            )
    if not x.is_floating_point() and isinstance(result, torch.Tensor):
        alike = [each for each in tensors if value_of(each).dtype == x.dtype]
        yield Respelling(
            "compute it in float", "", changed(alike, "{}.float()"), suffix=f".to({result.dtype})"
        )
