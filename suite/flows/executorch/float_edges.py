"""Reads the scales by which a quantized graph takes its float inputs and gives its float outputs."""

from typing import Any

import torch

from suite.flows.base import EdgeScale

_COPIES = (torch.ops.aten.contiguous.default, torch.ops.aten.clone.default)


def input_scales(program: torch.export.ExportedProgram) -> dict[int, EdgeScale]:
    """Return the scale of each input that is quantized as it enters the graph, by its position."""
    nodes = {node.name: node for node in program.graph.nodes}
    return {
        position: scale
        for position, name in enumerate(program.graph_signature.user_inputs)
        if name in nodes
        for reader in nodes[name].users
        if (scale := _scale_of(reader, "quantize_per_tensor"))
    }


def output_scales(program: torch.export.ExportedProgram) -> dict[int, EdgeScale]:
    """Return the scale of each output that is dequantized as it leaves the graph, by its position."""
    nodes = {node.name: node for node in program.graph.nodes}
    return {
        position: scale
        for position, name in enumerate(program.graph_signature.user_outputs)
        if (scale := _scale_of(_before_copies(nodes.get(name)), "dequantize_per_tensor"))
    }


def _before_copies(node: Any) -> Any:
    """Return the node whose values this one holds. The quantizer leaves a copy in float."""
    while node is not None and node.target in _COPIES:
        node = node.args[0]
    return node


def _scale_of(node: Any, op: str) -> EdgeScale | None:
    if node is None or str(node.target) != f"quantized_decomposed.{op}.default":
        return None
    scale, zero_point = node.args[1:3]
    return EdgeScale(float(scale), int(zero_point))
