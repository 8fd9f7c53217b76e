"""Writes an exported graph's node as the PyTorch call that a person would have written."""

import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from suite.core import torch_internals
from suite.flows.graphs import bind
from suite.graph.literals import as_tuple
from suite.graph.nodes import REFERENCE, reference_to

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
    "__and__": "&", "__or__": "|", "__xor__": "^", "and_": "&", "or_": "|", "floor_divide": "//",
    "remainder": "%",
}  # fmt: skip
# A call with more required arguments than this names the numbers at its end.
_MOST_UNNAMED = 5
# The repr of these types is their source.
_SELF_DESCRIBING = (int, float, complex, torch.dtype, torch.layout, torch.memory_format)


class Unwritable(Exception):
    """The graph holds something that has no source form."""


class SpelledCall(NamedTuple):
    """The source of a call, in parts. With no function, the one argument is the whole expression."""

    function: str
    arguments: list[str]
    keywords: dict[str, str]

    def code(self) -> str:
        keywords = [f"{name}={code}" for name, code in self.keywords.items()]
        return f"{self.function}({', '.join([*self.arguments, *keywords])})"


def namespace() -> dict[str, Any]:
    """Return the global names that a step's code may use."""
    return {"torch": torch, "F": F, "math": math, "operator": operator}


def evaluate(code: str, values: Mapping[str, Any], scope: dict[str, Any]) -> Any:
    """Evaluate a step's code, in which each reference stands for an item of `values`."""
    return eval(REFERENCE.sub(r"values['\1']", code), scope, {"values": values})


def text(value: Any) -> str:
    """Return the source of a node's argument. Another node becomes a reference to its value."""
    if isinstance(value, torch.fx.Node):
        return reference_to(value.name)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(text, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, str | torch.device):
        return _quoted(str(value))
    if value is None or isinstance(value, _SELF_DESCRIBING):
        return repr(value)
    raise Unwritable(f"an argument of type {type(value).__name__}")


def text_with_tuple(value: Any) -> str:
    """Return the source of an argument as `text` does, but write a list as a tuple."""
    if isinstance(value, list | tuple):
        items = [text(item) for item in value]
        return as_tuple(items) if len(items) < 2 else f"({', '.join(items)},)"
    return text(value)


def _quoted(string: str) -> str:
    """Return a string literal, in double quotes where that needs no escapes."""
    # A dollar sign could be taken for the start of a reference.
    literal = ascii(string).replace("$", r"\x24")
    return literal if '"' in literal or "\\" in literal else f'"{literal[1:-1]}"'


def plain_call(node: torch.fx.Node) -> SpelledCall:
    """Return the spelling that is always right, such as `torch.ops.aten.add.Tensor(x, y)`."""
    target = node.target
    name = target.__name__
    arguments = [text(argument) for argument in node.args]
    keywords = _keyword_texts(node.kwargs)
    op_namespace = getattr(target, "namespace", None)
    if op_namespace == "higher_order":
        return _higher_order_call(node)
    if op_namespace:
        required, optional = bind(node)
        function = f"torch.ops.{op_namespace}.{name.removeprefix(f'{op_namespace}.')}"
        return SpelledCall(function, _required_texts(required), _keyword_texts(optional))
    if target is getattr(operator, name, None) and name in _INFIX:
        return _infix_call(name, arguments)
    for module in (operator, math, torch):
        if target is getattr(module, name, None):
            return SpelledCall(f"{module.__name__}.{name}", arguments, keywords)
    raise Unwritable(f"a call of {name}")


def _higher_order_call(node: torch.fx.Node) -> SpelledCall:
    """Return the call of an op that takes functions, such as `torch.cond`."""
    name = node.target.__name__
    if name == "wrap_with_set_grad_enabled":
        _, body, *operands = node.args
        return SpelledCall(text(body), [text(operand) for operand in operands], {})
    function = "torch.cond" if name == "cond" else f"torch.ops.higher_order.{name}"
    arguments = [text_with_tuple(argument) for argument in node.args]
    return SpelledCall(function, arguments, _keyword_texts(node.kwargs))


def _infix_call(name: str, operands: list[str]) -> SpelledCall:
    return SpelledCall("", [f" {_INFIX[name]} ".join(operands)], {})


def _keyword_texts(arguments: Mapping[str, Any]) -> dict[str, str]:
    return {name: text(value) for name, value in arguments.items()}


def _required_texts(required: Mapping[str, Any]) -> list[str]:
    """Return the source of the required arguments. In a long list, those after the last tensor are named."""
    names = list(required)
    texts = [text(value) for value in required.values()]
    if len(texts) > _MOST_UNNAMED:
        for index in reversed(range(1, len(texts))):
            if REFERENCE.search(texts[index]):
                break
            texts[index] = f"{names[index]}={texts[index]}"
    return texts


class Speller:
    """Takes a familiar spelling only once a trace shows that it is the same op with the same arguments."""

    def __init__(self) -> None:
        # Tracing is slow, so calls that differ only in their tensors share the right spelling's position.
        self._positions: dict[str, int | None] = {}

    def call(self, node: torch.fx.Node, values: Mapping[str, Any]) -> SpelledCall:
        """Return the most familiar spelling of a node, given the values that it reads."""
        plain = plain_call(node)
        if getattr(node.target, "namespace", None) != "aten":
            return plain
        candidates = list(_familiar_spellings(node.target.__name__.split(".")[0], plain))
        pattern = REFERENCE.sub(lambda match: type(values[match[1]]).__name__, str(plain))
        if pattern not in self._positions:
            right = (position for position, call in enumerate(candidates) if _is_same_op(node, call, values))
            self._positions[pattern] = next(right, None)
        position = self._positions[pattern]
        return plain if position is None else candidates[position]


def _familiar_spellings(name: str, plain: SpelledCall) -> Iterator[SpelledCall]:
    """Yield the ways in which a person might call an ATen op, starting with the most familiar."""
    _, arguments, keywords = plain
    starts_with_value = bool(arguments and REFERENCE.fullmatch(arguments[0]))
    if name in _INFIX and len(arguments) == 2 and starts_with_value and not keywords:
        yield _infix_call(name, arguments)
    if name == "sym_size":
        return
    prefix, _, rest = name.partition("_")
    if prefix in ("linalg", "special", "fft"):
        yield SpelledCall(f"torch.{prefix}.{rest}", arguments, keywords)
    for module, module_name in ((F, "F"), (torch, "torch")):
        if hasattr(module, name) and not name.startswith("_"):
            yield SpelledCall(f"{module_name}.{name}", arguments, keywords)
    if starts_with_value and hasattr(torch.Tensor, name):
        yield SpelledCall(f"{arguments[0]}.{name}", arguments[1:], keywords)
    yield SpelledCall(f"torch.ops.aten.{name}", arguments, keywords)


def _is_same_op(node: torch.fx.Node, call: SpelledCall, values: Mapping[str, Any]) -> bool:
    """Tell whether the call traces to the node's op alone, with the same arguments and all its results."""
    sources = [source.name for source in node.all_input_nodes]
    tensors = [name for name in sources if isinstance(values[name], torch.Tensor)]

    def run(*arguments: torch.Tensor) -> Any:
        return evaluate(call.code(), {**values, **dict(zip(tensors, arguments, strict=True))}, namespace())

    try:
        traced = make_fx(run, pre_dispatch=True)(*(values[name].clone() for name in tensors)).graph
        (traced_op,) = [candidate for candidate in traced.nodes if hasattr(candidate.target, "namespace")]
        placeholders = [placeholder.name for placeholder in traced.find_nodes(op="placeholder")]
        in_trace = _plain_text(traced_op, dict(zip(placeholders, tensors, strict=True)))
        # The trace holds a size as the number itself, where the node refers to the glue that computes it.
        in_graph = _plain_text(
            node, {name: name if name in tensors else text(values[name]) for name in sources}
        )
        # `F.adaptive_max_pool1d` calls the op of that name, and returns only the first of its results.
        leaves = torch_internals.pytree.tree_leaves
        returns_all = len(leaves(traced.output_node().args)) == len(leaves(traced_op.meta["val"]))
    except Exception:
        # A function of the same name may take other arguments, or call several ops.
        return False
    return returns_all and in_trace == in_graph


def _plain_text(node: torch.fx.Node, substitutes: Mapping[str, str]) -> str:
    """Return a text for comparing the node's plain call, with each reference replaced by its substitute."""
    return REFERENCE.sub(lambda match: substitutes[match[1]], str(plain_call(node)))
