"""What both frameworks' flows ask of an exported graph. Runs in the child."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from suite.core import torch_internals
from suite.flows.base import Skip

_STANDARD = {"aten", "prims", "quantized_decomposed", "torchao", "dim_order_ops"}
# Export spells these arguments out, and on one CPU they mean nothing.
NOISE = ("device", "pin_memory", "layout")
_QUANTIZATION = ("quantize_", "dequantize_", "choose_qparams")


def operator_nodes(module: torch.fx.GraphModule) -> Iterator[torch.fx.Node]:
    """In nested graphs too."""
    for graph in module.modules():
        if isinstance(graph, torch.fx.GraphModule):
            for node in graph.graph.nodes:
                if node.op == "call_function" and hasattr(node.target, "namespace"):
                    yield node


def operators(module: torch.fx.GraphModule) -> Iterator[Any]:
    return (node.target for node in operator_nodes(module))


def op_name(operator: Any) -> str:
    """Such as aten.add.Tensor, for ATen and edge operators alike."""
    name = str(operator.__name__)
    return name if name.startswith(f"{operator.namespace}.") else f"{operator.namespace}.{name}"


def bind(node: torch.fx.Node) -> tuple[dict[str, Any], dict[str, Any]]:
    """An operator's required arguments, and the others that are not at their defaults."""
    required: dict[str, Any] = {}
    optional: dict[str, Any] = {}
    for position, parameter in enumerate(torch_internals.parameters_of(node.target)):
        if position >= len(node.args) and parameter.name not in node.kwargs:
            continue
        value = node.args[position] if position < len(node.args) else node.kwargs[parameter.name]
        if not parameter.has_default_value():
            (optional if parameter.kwarg_only else required)[parameter.name] = value
        elif parameter.name not in NOISE and value != parameter.default_value:
            optional[parameter.name] = value
    return required, optional


def package_path(file: str) -> str:
    """A toolchain's file, from its package on."""
    found = re.search(r".*?/((?:executorch|torchao|torch|onnxscript)/.*)", file.rpartition("-packages")[2])
    return found[1] if found else Path(file).name


def count_ops(module: torch.fx.GraphModule) -> Counter[str]:
    """Without the metadata checks that export inserts, which compute nothing."""
    return Counter(name for name in map(op_name, operators(module)) if "._assert_" not in name)


def is_quantization(name: str) -> bool:
    return name.split(".")[1].startswith(_QUANTIZATION)


def split_placement(
    delegated: Mapping[str, int], cpu: Mapping[str, int], partitions: int, converts: Callable[[str], bool]
) -> dict[str, Any]:
    """`Lowered`'s placement fields. Quantize and dequantize count only where they alone split the graph."""
    fallback = {name: count for name, count in cpu.items() if not converts(name)}
    return {
        "delegated_ops": {name: count for name, count in delegated.items() if not converts(name)},
        "fallback_ops": fallback or (dict(cpu) if partitions != 1 else {}),
        "partitions": partitions,
    }


def custom_operators(module: torch.fx.GraphModule) -> Iterable[Any]:
    """The operators that are not PyTorch's own and do not decompose into PyTorch's own."""
    return {
        operator
        for operator in operators(module)
        if operator.namespace not in _STANDARD and torch_internals.is_opaque(operator)
    }


def skip_custom(module: torch.fx.GraphModule, lowerable: Callable[[Any], bool], missing: str) -> None:
    for operator in custom_operators(module):
        if not lowerable(operator):
            raise Skip(f"the custom op {op_name(operator)} has no {missing}")
