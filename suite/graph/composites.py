"""Shows the values inside an op that the frameworks decompose before they lower it. Runs in the child."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from suite.core.torch_internals import TorchDispatchMode
from suite.records.op_names import bare

# HTP has one kernel for each of these, so the values that PyTorch computes on the way do not exist there.
_KEPT_WHOLE = ("rmsnorm", "layernorm", "groupnorm", "instancenorm", "batchnorm")


class _ResultRecorder(TorchDispatchMode):
    """Keeps a copy of each float tensor that PyTorch's primitive ops compute."""

    def __init__(self) -> None:
        super().__init__()
        self.results: list[torch.Tensor] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_floating_point() and not op.is_view:
            self.results.append(result.clone())
        return result


def values_inside(node: torch.fx.Node, value_of: Callable[[str], torch.Tensor | None]) -> list[torch.Tensor]:
    """Run a node in float, and return what its parts compute on the way to its result.

    `value_of` gives the value of another node by its name. The list is empty if an operand is not known.
    """
    operands = {source: value_of(source.name) for source in node.all_input_nodes}
    known = {source: value.clone() for source, value in operands.items() if value is not None}
    if len(known) < len(operands) or bare(str(node.target)) in _KEPT_WHOLE:
        return []
    arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
    # PyTorch has a fused kernel for attention, and the frameworks lower its products and its softmax.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), _ResultRecorder() as recorder:
        node.target(*arguments, **keywords)
    return recorder.results[:-1]
