"""What sets one use of an op apart from another, as short facts: `rank: 3`, `mode: reflect`. Runs in the
child.

The fuzzer steers by them, titles quote them, and a known finding is recognised by them. None names an op.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from suite.core import torch_internals
from suite.flows import graphs

_AXIS = re.compile(r"(\w+_)?(dim|axis|dimension)\d?")
_AXES = re.compile(r"dims?|axes|perm")


def of_node(
    node: torch.fx.Node, value_of: Callable[[torch.fx.Node], Any], varies: Callable[[torch.fx.Node], bool]
) -> list[str]:
    """Of an operator. `value_of` may give fake tensors, of whose values nothing is then said."""
    required, optional = graphs.bind(node)
    given = required | optional
    nodes = {name: _nodes_in(value) for name, value in given.items()}
    tensors = {name: [each for each in found if _is_tensor(value_of(each))] for name, found in nodes.items()}
    first = next((value_of(each) for found in tensors.values() for each in found), torch.empty(()))
    facts = [f"rank: {first.ndim}", f"dtype: {_dtype(first)}"]
    spatial = re.search(r"([123])d", node.target.__name__)
    facts += ["input: unbatched"] * bool(spatial and first.ndim == int(spatial[1]) + 1)
    for parameter in torch_internals.parameters_of(node.target):
        name = parameter.name
        if tensors.get(name):
            said = [
                fact for each in tensors[name] for fact in _of_tensor(value_of(each), first, varies(each))
            ]
            said += ["one value twice"] * (len(set(tensors[name])) < len(tensors[name]))
            said += ["with gaps"] * (isinstance(given[name], list | tuple) and None in given[name])
        elif name in given and not nodes[name]:
            said = list(of_value(name, given[name], first.ndim))
        else:
            said = ["default"] * (name not in (*given, *graphs.NOISE))
        facts += [f"{name}: {each}" for each in dict.fromkeys(said)]
    return list(dict.fromkeys(facts))


def of_onnx_node(node: Any) -> list[str]:
    """Of an onnx_ir node."""
    first = next(iter(node.inputs), None)
    facts, rank = [], 0
    if first is not None and first.shape is not None:
        facts.append(f"rank: {(rank := len(first.shape))}")
    if first is not None and first.dtype is not None:
        facts.append(f"dtype: {first.dtype.numpy().name}")
    for name, attribute in node.attributes.items():
        if isinstance(value := attribute.value, int | float | str | Sequence):
            facts += [f"{name}: {each}" for each in of_value(name, value, rank)]
    return facts


def of_value(name: str, value: Any, rank: int) -> Iterator[str]:
    if isinstance(value, str | bool | None | torch.dtype):
        yield str(value).removeprefix("torch.")
    elif isinstance(value, int) and _AXIS.fullmatch(name):
        yield "first" if value in (0, -rank) else "last" if value in (-1, rank - 1) else "inner"
        yield "negative" if value < 0 else "from 0"
    elif isinstance(value, int | float):
        yield "a number"
        yield _size(value)
    elif isinstance(value, Sequence) and all(isinstance(each, int | float) for each in value):
        yield f"{len(value)} long"
        yield from ["negative"] * any(each < 0 for each in value)
        if value and not _AXES.fullmatch(name):
            yield _size(max(value))
            yield "uneven" if len(set(value)) > 1 else "even"


def _size(value: float) -> str:
    whole = value == value // 1
    return (
        "negative"
        if value < 0
        else str(int(value))
        if value in (0, 1)
        else "over 1"
        if whole
        else "a fraction"
    )


def _of_tensor(tensor: torch.Tensor, first: torch.Tensor, varies: bool) -> Iterator[str]:
    yield "computed" if varies else "constant"
    if tensor is not first:
        yield from [_dtype(tensor)] * (tensor.dtype != first.dtype)
        yield "rank 0" if not tensor.ndim else "same rank" if tensor.ndim == first.ndim else "other rank"
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.dtype in (torch.int32, torch.int64):
        yield from ["negative"] * bool((tensor < 0).any())


def _nodes_in(value: Any) -> list[torch.fx.Node]:
    return [each for each in torch_internals.pytree.tree_leaves(value) if isinstance(each, torch.fx.Node)]


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
