"""What both frameworks' flows ask of an exported graph. Runs in the child."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

import torch

from suite.core import torch_internals
from suite.flows.base import Skip

# The namespaces of the ops that are not custom ops.
_STANDARD = {"aten", "prims", "quantized_decomposed", "torchao", "dim_order_ops"}
# Export spells these arguments out, and on one CPU they mean nothing.
NOISE = ("device", "pin_memory", "layout")
_QUANTIZATION = ("quantize_", "dequantize_", "choose_qparams")


def operator_nodes(module: torch.fx.GraphModule) -> Iterator[torch.fx.Node]:
    """Yield each node that calls an operator, in nested graphs too."""
    for graph in module.modules():
        if isinstance(graph, torch.fx.GraphModule):
            for node in graph.graph.nodes:
                if node.op == "call_function" and hasattr(node.target, "namespace"):
                    yield node


def operators(module: torch.fx.GraphModule) -> Iterator[Any]:
    """Yield the operator of each node that calls one, in nested graphs too."""
    return (node.target for node in operator_nodes(module))


def op_name(operator: Any) -> str:
    """Return a name such as aten.add.Tensor, for ATen and edge operators alike."""
    name = str(operator.__name__)
    return name if name.startswith(f"{operator.namespace}.") else f"{operator.namespace}.{name}"


def bind(node: torch.fx.Node) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a node's required arguments by name, and its other arguments that are not at their defaults."""
    required: dict[str, Any] = {}
    optional: dict[str, Any] = {}
    for position, parameter in enumerate(torch_internals.parameters_of(node.target)):
        if position >= len(node.args) and parameter.name not in node.kwargs:
            continue
        value = node.args[position] if position < len(node.args) else node.kwargs[parameter.name]
        if not parameter.has_default_value():
            arguments = optional if parameter.kwarg_only else required
            arguments[parameter.name] = value
        elif parameter.name not in NOISE and value != parameter.default_value:
            optional[parameter.name] = value
    return required, optional


def package_path(file: str) -> str:
    """Return the path of a toolchain's source file from its package on, such as torch/fx/graph.py."""
    match = re.search(r".*?/((?:executorch|torchao|torch|onnxscript)/.*)", file.rpartition("-packages")[2])
    return match[1] if match else Path(file).name


def count_ops(module: torch.fx.GraphModule) -> Counter[str]:
    """Count a graph's nodes by op, without the checks that export inserts, which compute nothing."""
    return Counter(name for name in map(op_name, operators(module)) if "._assert_" not in name)


def is_quantization(name: str) -> bool:
    """Tell whether the op of this name quantizes, dequantizes or chooses a scale."""
    return name.split(".")[1].startswith(_QUANTIZATION)


class OpCounts(TypedDict):
    """The fields of `Lowered` that count where a model's ops went."""

    delegated_ops: dict[str, int]
    fallback_ops: dict[str, int]
    partitions: int


def count_placement(
    delegated: Mapping[str, int], cpu: Mapping[str, int], partitions: int, converts: Callable[[str], bool]
) -> OpCounts:
    """Count the delegated and the fallback ops, without the ops for which `converts` is true.

    Those quantize and dequantize. On the CPU they count only where they alone keep the graph from being one
    partition.
    """
    fallback = {name: count for name, count in cpu.items() if not converts(name)}
    if not fallback and partitions != 1:
        fallback = dict(cpu)
    return OpCounts(
        delegated_ops={name: count for name, count in delegated.items() if not converts(name)},
        fallback_ops=fallback,
        partitions=partitions,
    )


def has_quantization(module: torch.fx.GraphModule) -> bool:
    """Tell whether a graph has any op that quantizes or dequantizes."""
    return any(is_quantization(name) for name in count_ops(module))


def custom_operators(module: torch.fx.GraphModule) -> Iterable[Any]:
    """Return the operators that are not PyTorch's own and do not decompose into PyTorch's own."""
    return {
        operator
        for operator in operators(module)
        if operator.namespace not in _STANDARD and torch_internals.is_opaque(operator)
    }


def skip_custom(module: torch.fx.GraphModule, lowerable: Callable[[Any], bool], missing: str) -> None:
    """Skip the pair if the graph has a custom op that is not `lowerable`. `missing` says what it lacks."""
    for operator in custom_operators(module):
        if not lowerable(operator):
            raise Skip(f"the custom op {op_name(operator)} has no {missing}")
