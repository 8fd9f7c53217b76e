"""Writes an exported graph's node as the PyTorch call that a person would have written."""

import math
import operator
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from suite.core import torch_internals
from suite.flows.graphs import bind
from suite.graph.nodes import REFERENCE

# A function's text, the positional arguments and the keywords.
Call = tuple[str, list[str], dict[str, str]]

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
    "__and__": "&", "__or__": "|", "__xor__": "^", "and_": "&", "or_": "|", "floor_divide": "//",
    "remainder": "%",
}  # fmt: skip
_UNNAMED = 5


class Unwritable(Exception):
    """The graph holds something that has no source form."""


def namespace() -> dict[str, Any]:
    return {"torch": torch, "F": F, "math": math, "operator": operator}


def evaluate(code: str, values: Mapping[str, Any], scope: dict[str, Any]) -> Any:
    return eval(REFERENCE.sub(r"values['\1']", code), scope, {"values": values})


def text(value: Any) -> str:
    if isinstance(value, torch.fx.Node):
        return f"${{{value.name}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(text, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, str | torch.device):
        quoted = ascii(str(value)).replace("$", r"\x24")
        return quoted if '"' in quoted or "\\" in quoted else f'"{quoted[1:-1]}"'
    if value is None or isinstance(
        value, int | float | complex | torch.dtype | torch.layout | torch.memory_format
    ):
        return repr(value)
    raise Unwritable(f"an argument of type {type(value).__name__}")


def plain_call(node: torch.fx.Node) -> Call:
    """The spelling that is always right."""
    target, name = node.target, node.target.__name__
    arguments = list(map(text, node.args))
    keywords = {key: text(value) for key, value in node.kwargs.items()}
    space = getattr(target, "namespace", None)
    if space == "higher_order":
        if name == "wrap_with_set_grad_enabled":
            return arguments[1], arguments[2:], {}
        arguments = [
            f"({each[1:-1]},)".replace("(,)", "()") if each[0] == "[" else each for each in arguments
        ]
        return "torch.cond" if name == "cond" else f"torch.ops.higher_order.{name}", arguments, keywords
    if space:
        required, optional = bind(node)
        function = f"torch.ops.{space}.{name.removeprefix(f'{space}.')}"
        return function, _positional(required), {key: text(value) for key, value in optional.items()}
    if target is getattr(operator, name, None) and name in _INFIX:
        return "", [f" {_INFIX[name]} ".join(arguments)], {}
    for module in (operator, math, torch):
        if target is getattr(module, name, None):
            return f"{module.__name__}.{name}", arguments, keywords
    raise Unwritable(f"a call of {name}")


def _positional(required: Mapping[str, Any]) -> list[str]:
    """In a long list, the numbers at the end are named."""
    names, texts = list(required), list(map(text, required.values()))
    for index in reversed(range(len(texts)) if len(texts) > _UNNAMED else ()):
        if REFERENCE.search(texts[index]) or index == 0:
            break
        texts[index] = f"{names[index]}={texts[index]}"
    return texts


class Speller:
    """Takes a familiar spelling only once a trace shows that it is the same op with the same arguments."""

    def __init__(self) -> None:
        self._chosen: dict[str, int] = {}

    def call(self, node: torch.fx.Node, values: Mapping[str, Any]) -> Call:
        plain = plain_call(node)
        if getattr(node.target, "namespace", None) != "aten":
            return plain
        candidates = [*_familiar(node.target.__name__.split(".")[0], *plain[1:]), plain]
        pattern = REFERENCE.sub(lambda found: type(values[found[1]]).__name__, str(plain))
        if pattern not in self._chosen:
            right = (n for n, each in enumerate(candidates[:-1]) if _traces_to(node, each, values))
            self._chosen[pattern] = next(right, -1)
        return candidates[self._chosen[pattern]]


def _familiar(name: str, arguments: list[str], keywords: dict[str, str]) -> Iterator[Call]:
    on_tensor = bool(arguments and REFERENCE.fullmatch(arguments[0]))
    if name in _INFIX and len(arguments) == 2 and on_tensor and not keywords:
        yield "", [f" {_INFIX[name]} ".join(arguments)], {}
    if name == "sym_size":
        return
    prefix, _, rest = name.partition("_")
    if prefix in ("linalg", "special", "fft"):
        yield f"torch.{prefix}.{rest}", arguments, keywords
    for module, shown in ((F, "F"), (torch, "torch")):
        if hasattr(module, name) and not name.startswith("_"):
            yield f"{shown}.{name}", arguments, keywords
    if on_tensor and hasattr(torch.Tensor, name):
        yield f"{arguments[0]}.{name}", arguments[1:], keywords
    yield f"torch.ops.aten.{name}", arguments, keywords


def _traces_to(node: torch.fx.Node, call: Call, values: Mapping[str, Any]) -> bool:
    function, arguments, keywords = call
    code = f"{function}({', '.join([*arguments, *(f'{k}={v}' for k, v in keywords.items())])})"
    names = [each.name for each in node.all_input_nodes if isinstance(values[each.name], torch.Tensor)]

    def run(*tensors: torch.Tensor) -> Any:
        return evaluate(code, {**values, **dict(zip(names, tensors, strict=True))}, namespace())

    def shown(each: torch.fx.Node, known: Mapping[str, str]) -> str:
        return REFERENCE.sub(lambda found: known[found[1]], str(plain_call(each)))

    with suppress(Exception):
        traced = make_fx(run, pre_dispatch=True)(*(values[name].clone() for name in names)).graph
        (found,) = [each for each in traced.nodes if hasattr(each.target, "namespace")]
        theirs = {
            each.name: name for each, name in zip(traced.find_nodes(op="placeholder"), names, strict=True)
        }
        ours = {e.name: e.name if e.name in names else text(values[e.name]) for e in node.all_input_nodes}
        # `F.adaptive_max_pool1d` calls the op of that name, and returns only the first of its results.
        returned = torch_internals.pytree.tree_leaves(traced.output_node().args)
        is_whole = len(returned) == len(torch_internals.pytree.tree_leaves(found.meta["val"]))
        return is_whole and shown(found, theirs) == shown(node, ours)
    return False
