"""Follows each node of an exported graph into the ops that ExecuTorch makes of it. build.py holds this."""

from collections.abc import Mapping
from typing import Any

import torch

# The last frame of a node's stack trace names the node of the float model that it stands for.
ORIGIN_FRAME = 'File "<node>", line 0, in '
# In a module stack, the entry of this type holds that name.
ORIGIN_TYPE = "origin"


def note_origins(graph: torch.fx.Graph) -> None:
    """Copy each node's origin to its module stack. A pass that decomposes an op hands on only that stack."""
    for node in graph.nodes:
        if name := origin(node):
            stack = node.meta.get("nn_module_stack") or {}
            modules = {key: entry for key, entry in stack.items() if entry[1] != ORIGIN_TYPE}
            # The last entry is taken for the node's own module, so the origin comes first.
            node.meta["nn_module_stack"] = {ORIGIN_TYPE: (name, ORIGIN_TYPE), **modules}


def origin(node: torch.fx.Node) -> str:
    """Return the name of the float model's node that this node was made from, or nothing."""
    return origin_in(node.meta)


def origin_in(meta: Mapping[str, Any]) -> str:
    _, is_marked, after_mark = (meta.get("stack_trace") or "").rpartition(ORIGIN_FRAME)
    if is_marked and after_mark.split():
        return after_mark.split()[0]
    entries = (meta.get("nn_module_stack") or {}).values()
    return next((name for name, kind in entries if kind == ORIGIN_TYPE), "")
