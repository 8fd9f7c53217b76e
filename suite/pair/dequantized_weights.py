"""Keeps a quantized graph from dequantizing its weights again in every call. Runs in the child."""

from collections.abc import Collection, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import attrgetter
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from suite.flows import graphs
from suite.records.op_names import stem

# These ops only read a weight, and return new memory. So nothing can write to a weight that is kept.
_READERS = {"linear", "addmm", "mm", "matmul", "embedding", "conv1d", "conv2d", "conv3d", "convolution"}


def dequantizing_once(module: Any) -> AbstractContextManager[Any]:
    """Return a context in which each constant weight of a quantized graph is dequantized only once."""
    weights = _constant_weights(module) if isinstance(module, torch.fx.GraphModule) else []
    return _KeptWeights({id(weight) for weight in weights}) if weights else nullcontext()


class _KeptWeights(TorchFunctionMode):
    """Remembers the result of each op whose first argument is one of some constant tensors."""

    def __init__(self, weight_ids: Collection[int]) -> None:
        super().__init__()
        self._weight_ids = weight_ids
        self._results: dict[Hashable, torch.Tensor] = {}

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not (args and id(args[0]) in self._weight_ids and _is_dequantize(function)):
            return function(*args, **kwargs)
        arguments = (*args, *kwargs.items())
        key = (function, *(id(part) if isinstance(part, torch.Tensor) else repr(part) for part in arguments))
        if key not in self._results:
            self._results[key] = function(*args, **kwargs)
        return self._results[key]


def _constant_weights(module: torch.fx.GraphModule) -> list[Any]:
    """Return the graph's attributes that are only ever dequantized, by constant scales, and then read."""
    nodes = module.graph.find_nodes(op="get_attr")
    used_otherwise = {node.target for node in nodes if not all(map(_gives_constant_weight, node.users))}
    return [
        attrgetter(node.target)(module) for node in nodes if node.users and node.target not in used_otherwise
    ]


def _gives_constant_weight(node: torch.fx.Node) -> bool:
    return (
        _is_dequantize(node.target)
        and all(_is_only_dequantized(source) for source in node.all_input_nodes)
        and all(stem(_name_of(user.target)) in _READERS for user in node.users)
    )


def _is_only_dequantized(node: torch.fx.Node) -> bool:
    return node.op == "get_attr" and all(_is_dequantize(user.target) for user in node.users)


def _is_dequantize(function: Any) -> bool:
    name = _name_of(function)
    return ".dequantize_" in name and graphs.is_quantization(name)


def _name_of(function: Any) -> str:
    """Return the name of one of torch's ops, and "" for any other function."""
    return graphs.op_name(function) if hasattr(function, "namespace") else ""
