"""Reads the QNN graphs that the provider writes as JSON, which it does before it compiles them."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any

from suite.flows import htp
from suite.records.inspection import UNSEEN, QnnOp

# QNN's number for the type of a tensor that is a constant.
_STATIC = 4
# QNN's number for a tensor whose quantization the framework has set.
_DEFINED = 1
# The dump has no static tensor's values. One this small may hold an argument, and a larger one is a weight.
_ARGUMENT_SIZE = 8


def qnn_ops(files: Mapping[str, bytes]) -> list[QnnOp]:
    """Return the ops of all the graph dumps among these files. A dump that is cut short gives none."""
    ops = []
    for name, content in sorted(files.items()):
        if name.startswith("QNN") and not name.endswith("_tensor_log.json"):
            with suppress(ValueError, KeyError):
                ops += _ops(json.loads(content)["graph"])
    return ops


def _ops(graph: Mapping[str, Any]) -> list[QnnOp]:
    """Return the ops of one dumped graph, each after the ops whose outputs it reads."""
    nodes, tensors = graph["nodes"], graph["tensors"]
    producers = {output: name for name, node in nodes.items() for output in node["output_names"]}
    predecessors = {
        name: [producers[tensor] for tensor in node["input_names"] if tensor in producers]
        for name, node in nodes.items()
    }
    return [_op(nodes[name], tensors) for name in TopologicalSorter(predecessors).static_order()]


def _op(node: Mapping[str, Any], tensors: Mapping[str, Any]) -> QnnOp:
    # The dump wraps each parameter in an object of one entry. A tensor's entry has its values under "data".
    params = {
        name: htp.value_text(value.get("data") if isinstance(value, dict) else value)
        for name, wrapped in (node["tensor_params"] | node["scalar_params"]).items()
        for value in wrapped.values()
    }
    inputs = [tensors[name] for name in node["input_names"] if name in tensors]
    outputs = [tensors[name] for name in node["output_names"]]
    return QnnOp(
        type=node["type"],
        params=params,
        inputs=[_tensor_text(tensor) for tensor in inputs],
        outputs=[_tensor_text(tensor) for tensor in outputs],
        input_scales=[_scale_text(tensor) for tensor in inputs],
        output_scales=[_scale_text(tensor) for tensor in outputs],
    )


def _scale_text(tensor: Mapping[str, Any]) -> str:
    """Describe a tensor's quantization. The dump has the numbers only where one scale serves the tensor."""
    quantization = tensor.get("quant_params", {})
    if quantization.get("definition") != _DEFINED:
        return ""
    if numbers := quantization.get("scale_offset"):
        # JSON holds a scale that is NaN or infinite as null.
        return htp.scale_text(math.nan if numbers["scale"] is None else numbers["scale"], numbers["offset"])
    return htp.MANY_SCALES


def _tensor_text(tensor: Mapping[str, Any]) -> str:
    text = htp.tensor_text(tensor["data_type"], tensor["dims"])
    may_hold_argument = tensor["type"] == _STATIC and math.prod(tensor["dims"]) <= _ARGUMENT_SIZE
    return text + UNSEEN if may_hold_argument else text
