"""Reads the QNN graphs that the provider writes as JSON, which it does before it compiles them."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any

from suite.flows import htp
from suite.records.inspection import UNSEEN, QnnOp

_STATIC = 4
# The dump has no static tensor's values. One this small may hold an argument, and a larger one is a weight.
_ARGUMENT_SIZE = 8


def qnn_ops(files: Mapping[str, bytes]) -> list[QnnOp]:
    ops = []
    for name, content in sorted(files.items()):
        if name.startswith("QNN") and not name.endswith("_tensor_log.json"):
            with suppress(ValueError, KeyError):
                ops += _ops(json.loads(content)["graph"])
    return ops


def _ops(graph: Mapping[str, Any]) -> list[QnnOp]:
    def tensor(name: str) -> str:
        found = graph["tensors"][name]
        hidden = found["type"] == _STATIC and math.prod(found["dims"]) <= _ARGUMENT_SIZE
        return htp.tensor_text(found["data_type"], found["dims"]) + UNSEEN * hidden

    nodes = graph["nodes"]
    makers = {output: name for name, node in nodes.items() for output in node["output_names"]}
    order = TopologicalSorter(
        {k: [makers[e] for e in v["input_names"] if e in makers] for k, v in nodes.items()}
    )
    return [
        QnnOp(
            type=node["type"],
            params={
                name: htp.value_text(value.get("data") if isinstance(value, dict) else value)
                for name, each in (node["tensor_params"] | node["scalar_params"]).items()
                for value in each.values()
            },
            inputs=[tensor(name) for name in node["input_names"] if name in graph["tensors"]],
            outputs=list(map(tensor, node["output_names"])),
        )
        for node in map(nodes.get, order.static_order())
    ]
