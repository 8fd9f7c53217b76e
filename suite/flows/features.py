"""Describes one use of an op by short facts, such as `rank: 3` and `mode: reflect`. Runs in the child.

The fuzzer steers by these facts, titles quote them, and a known finding is recognised by them. Findings store
them, so their wording is fixed. No fact names an op.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from suite.core import torch_internals
from suite.flows import graphs

# The names of the arguments that hold one axis, and of those that hold several.
_AXIS = re.compile(r"(\w+_)?(dim|axis|dimension)\d?")
_AXES = re.compile(r"dims?|axes|perm")


def of_node(
    node: torch.fx.Node, value_of: Callable[[torch.fx.Node], Any], varies: Callable[[torch.fx.Node], bool]
) -> list[str]:
    """Return the facts of an operator's node in an exported graph.

    `value_of` gives a node's value, which may be a fake tensor. `varies` tells whether a node depends on the
    model's inputs.
    """
    required, optional = graphs.bind(node)
    arguments = required | optional
    tensor_nodes = {
        name: [source for source in _nodes_in(argument) if _is_tensor(value_of(source))]
        for name, argument in arguments.items()
    }
    tensors = (value_of(source) for sources in tensor_nodes.values() for source in sources)
    first_tensor = next(tensors, torch.empty(()))

    facts = [f"rank: {first_tensor.ndim}", f"dtype: {_dtype(first_tensor)}"]
    if _is_unbatched(node, first_tensor):
        facts.append("input: unbatched")
    for parameter in torch_internals.parameters_of(node.target):
        name = parameter.name
        if sources := tensor_nodes.get(name):
            traits = [
                trait
                for source in sources
                for trait in _of_tensor(value_of(source), first_tensor, varies=varies(source))
            ]
            traits += _of_tensor_list(arguments[name], sources)
        else:
            traits = _of_plain_argument(name, arguments, first_tensor.ndim)
        facts += [f"{name}: {trait}" for trait in traits]
    return list(dict.fromkeys(facts))


def of_onnx_node(node: Any) -> list[str]:
    """Return the facts of an onnx_ir node."""
    first_input = next(iter(node.inputs), None)
    facts, rank = [], 0
    if first_input is not None and first_input.shape is not None:
        rank = len(first_input.shape)
        facts.append(f"rank: {rank}")
    if first_input is not None and first_input.dtype is not None:
        facts.append(f"dtype: {first_input.dtype.numpy().name}")
    for name, attribute in node.attributes.items():
        if isinstance(attribute.value, int | float | str | Sequence):
            facts += [f"{name}: {trait}" for trait in of_value(name, attribute.value, rank)]
    return facts


def of_value(name: str, value: Any, rank: int) -> Iterator[str]:
    """Yield the traits of an argument that is not a tensor. `rank` is that of the op's first tensor."""
    if isinstance(value, str | bool | None | torch.dtype):
        yield str(value).removeprefix("torch.")
    elif isinstance(value, int) and _AXIS.fullmatch(name):
        yield _axis_position(value, rank)
        yield "negative" if value < 0 else "from 0"
    elif isinstance(value, int | float):
        yield "a number"
        yield _magnitude(value)
    elif isinstance(value, Sequence) and all(isinstance(number, int | float) for number in value):
        yield f"{len(value)} long"
        if any(number < 0 for number in value):
            yield "negative"
        if value and not _AXES.fullmatch(name):
            yield _magnitude(max(value))
            yield "uneven" if len(set(value)) > 1 else "even"


def _is_unbatched(node: torch.fx.Node, first_tensor: torch.Tensor) -> bool:
    """Tell whether an op such as conv2d is given only channels and its spatial axes."""
    spatial_axes = re.search(r"([123])d", node.target.__name__)
    return spatial_axes is not None and first_tensor.ndim == int(spatial_axes[1]) + 1


def _of_plain_argument(name: str, arguments: Mapping[str, Any], rank: int) -> list[str]:
    """Return the traits of a parameter that was given no tensor."""
    if name not in arguments:
        return [] if name in graphs.NOISE else ["default"]
    # An argument that the graph computes, such as a symbolic size, has no fixed value to describe.
    if _nodes_in(arguments[name]):
        return []
    return list(of_value(name, arguments[name], rank))


def _axis_position(axis: int, rank: int) -> str:
    if axis in (0, -rank):
        return "first"
    return "last" if axis in (-1, rank - 1) else "inner"


def _magnitude(value: float) -> str:
    if value < 0:
        return "negative"
    if value in (0, 1):
        return str(int(value))
    return "over 1" if value == value // 1 else "a fraction"


def _of_tensor(tensor: torch.Tensor, first_tensor: torch.Tensor, *, varies: bool) -> Iterator[str]:
    """Yield the traits of a tensor argument, some of which compare it with the op's first tensor."""
    yield "computed" if varies else "constant"
    if tensor is not first_tensor:
        if tensor.dtype != first_tensor.dtype:
            yield _dtype(tensor)
        if tensor.ndim == 0:
            yield "rank 0"
        else:
            yield "same rank" if tensor.ndim == first_tensor.ndim else "other rank"
    # A fake tensor is of a subclass, and has no values to look at.
    has_values = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    if has_values and tensor.dtype in (torch.int32, torch.int64) and (tensor < 0).any():
        yield "negative"


def _of_tensor_list(argument: Any, sources: Sequence[torch.fx.Node]) -> Iterator[str]:
    """Yield the traits that only an argument with several tensors can have."""
    if len(set(sources)) < len(sources):
        yield "one value twice"
    if isinstance(argument, list | tuple) and None in argument:
        yield "with gaps"


def _nodes_in(value: Any) -> list[torch.fx.Node]:
    return [leaf for leaf in torch_internals.pytree.tree_leaves(value) if isinstance(leaf, torch.fx.Node)]


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def _dtype(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
