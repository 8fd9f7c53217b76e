"""What both frameworks' flows ask of an exported graph. Runs in the child."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from suite.core import torch_internals
from suite.flows.base import Skip

_STANDARD = {"aten", "prims", "quantized_decomposed", "torchao", "dim_order_ops"}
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
