"""Finds where in the user's model a node comes from: its module and its source line. Runs in the child."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from suite.rewrites.marks import PART_OF

# A module's path, and a line of source.
Place = tuple[str, str]

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n\s*(.*)')
# Each pass and exporter hands a node's stack trace on to the nodes that it makes of it. So a last frame that
# names the exported node follows it into any lowered graph.
MARK = '  File "<node>", line 0, in '
_ONNX_STACK = "pkg.torch.onnx.stack_trace"


def mark(graph: Any) -> dict[str, Place]:
    """Mark each node of an exported graph with its own name, and return each node's place by that name."""
    places = {}
    for node in graph.nodes:
        if node.op == "call_function":
            stack = (node.meta.get("stack_trace") or "").partition(MARK)[0].rstrip()
            places[node.name] = _module_path(node), _source_line(stack)
            node.meta["stack_trace"] = f"{stack}\n{MARK}{node.name}"
    return places


def origin(stack: str | None) -> str:
    """Return the name of the exported node that a node with this stack trace was made from, or nothing."""
    _, is_marked, after_mark = (stack or "").rpartition(MARK)
    words = after_mark.split()
    return words[0] if is_marked and words else ""


def onnx_origin(node: Any) -> str:
    """Return the name of the exported node that the ONNX exporter made this node from, or nothing."""
    return origin(next((entry.value for entry in node.metadata_props if entry.key == _ONNX_STACK), ""))


def part_of(node: Any) -> str:
    """Return the name of a node of the user's ONNX file, or of the node that a rewrite made it from."""
    return next((entry.value for entry in node.metadata_props if entry.key == PART_OF), node.name)


def onnx_place(name: str, metadata: Mapping[str, str]) -> Place:
    """Return an ONNX node's place from the exporter's metadata, or else from a name like /encoder/MatMul."""
    module = ".".join(name.strip("/").split("/")[:-1])
    with suppress(KeyError, IndexError, ValueError, SyntaxError, TypeError):
        # The last scope is the node itself, and the one before it is its module.
        module = str(ast.literal_eval(metadata["pkg.torch.onnx.name_scopes"])[-2])
    return module, _source_line(metadata.get(_ONNX_STACK, ""))


def _module_path(node: Any) -> str:
    """Return the path of a node's innermost module, as the user's model names it."""
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    # The user's model is exported as the attribute `model` of a wrapper.
    return re.sub(r"^model(\.|$)", "", paths[-1]) if paths else ""


def _source_line(stack: str) -> str:
    """Describe the innermost frame of the model's own code, or of torch's code if the model has none."""
    frames = [
        (file, line_number, code)
        for file, line_number, code in _FRAME.findall(stack)
        if "suite/sources/" not in file and not file.startswith("<")
    ]
    if not frames:
        return ""
    model_frames = [(file, line_number, code) for file, line_number, code in frames if "/torch/" not in file]
    file, line_number, code = (model_frames or frames)[-1]
    return f"{Path(file).name}:{line_number}: {code}"
