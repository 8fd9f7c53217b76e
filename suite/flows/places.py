"""Where in the user's model a node comes from: its module and its source line. Runs in the child."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

# A module's path, and a line of source.
Place = tuple[str, str]

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n\s*(.*)')
# Each pass and exporter hands a node's stack trace on to the nodes that it makes of it. So a last frame that
# names the exported node follows it into any lowered graph.
MARK = '  File "<node>", line 0, in '
_ONNX_STACK = "pkg.torch.onnx.stack_trace"


def mark(graph: Any) -> dict[str, Place]:
    """Marks each node of an exported graph with its own name, and gives its place."""
    places = {}
    for node in graph.nodes:
        if node.op == "call_function":
            stack = (node.meta.get("stack_trace") or "").partition(MARK)[0].rstrip()
            paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
            places[node.name] = re.sub(r"^model(\.|$)", "", paths[-1]) if paths else "", _source_line(stack)
            node.meta["stack_trace"] = f"{stack}\n{MARK}{node.name}"
    return places


def origin(stack: str | None) -> str:
    """The name of the exported node that a node with this stack trace was made from."""
    return "".join((stack or "").rpartition(MARK)[2].split()[:1]) if MARK in (stack or "") else ""


def onnx_origin(node: Any) -> str:
    """For a node of a model that a flow exported."""
    return origin(next((each.value for each in node.metadata_props if each.key == _ONNX_STACK), ""))


def onnx_place(name: str, metadata: Mapping[str, str]) -> Place:
    """From the exporter's notes, or else from a name such as /encoder/layer.0/attention/MatMul."""
    module = ".".join(name.strip("/").split("/")[:-1])
    with suppress(KeyError, IndexError, ValueError, SyntaxError, TypeError):
        module = str(ast.literal_eval(metadata["pkg.torch.onnx.name_scopes"])[-2])
    return module, _source_line(metadata.get(_ONNX_STACK, ""))


def _source_line(stack: str) -> str:
    """The innermost frame of the model's own code, or failing that of torch's."""
    frames = [
        each for each in _FRAME.findall(stack) if "suite/sources/" not in each[0] and each[0][:1] != "<"
    ]
    own = [each for each in frames if "/torch/" not in each[0]]
    if not frames:
        return ""
    file, number, code = (own or frames)[-1]
    return f"{Path(file).name}:{number}: {code}"
