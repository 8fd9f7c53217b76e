"""What every rewrite of an exported graph needs: to read a node, and to put other ops in its place."""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.operator_schemas import get_signature_for_torch_op

TorchRewrite = Callable[[GraphModule, Sequence[Node], Sequence[Any]], list[str]]


def rewrite_module(
    module: GraphModule, rewrite: TorchRewrite, names: Collection[str] | None, calibration: Sequence[Any]
) -> list[str]:
    """Apply a rewrite to the named nodes, or with None to all. Return the names of those that it changed."""
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    changed = rewrite(module, [node for node in calls if names is None or node.name in names], calibration)
    if changed:
        module.graph.eliminate_dead_code()
        module.recompile()
    return changed


def each_torch_node(*ops: str, any_sizes: bool = False) -> Callable[[Callable[[Node], bool]], TorchRewrite]:
    """Make a rewrite of a function that is given one node, and says whether it changed it.

    The function gets each node of these ops, or of any ATen op if none is named, that reads and gives only
    tensors. Without `any_sizes`, it gets no node that has an empty tensor or a dynamic size.
    """

    def decorate(change: Callable[[Node], bool]) -> TorchRewrite:
        @wraps(change)
        def rewrite(module: GraphModule, nodes: Sequence[Node], calibration: Sequence[Any]) -> list[str]:
            candidates = [node for node in nodes if aten_name(node) in ops or (aten_name(node) and not ops)]
            return [
                node.name for node in candidates if has_tensors(node, any_sizes=any_sizes) and change(node)
            ]

        return rewrite

    return decorate


def aten_name(node: Node) -> str:
    """Return the name of a node's op without its overload, such as "add", or nothing if it is not ATen's."""
    return _op_name_in("aten", node)


def quantizing_op_name(node: Node) -> str:
    """Return the same for an op that a quantizer has added, such as "dequantize_per_tensor"."""
    return _op_name_in("quantized_decomposed", node)


def _op_name_in(namespace: str, node: Node) -> str:
    is_in_namespace = getattr(node.target, "namespace", "") == namespace
    return node.target.__name__.partition(".")[0] if is_in_namespace else ""


def has_tensors(node: Node, *, any_sizes: bool) -> bool:
    """Tell whether all that a node reads and gives are tensors, and if need be of fixed sizes above 0."""
    result = node.meta.get("val")
    values = list(result) if isinstance(result, list | tuple) else [result]
    values += map(example, node.all_input_nodes)
    if not all(map(torch.is_tensor, values)):
        return False
    return any_sizes or all(type(size) is int and size for value in values for size in value.shape)


def example(node: Node) -> Any:
    """Return a tensor with the shape and dtype of a node's value, and no real contents."""
    stored = stored_tensor(node)
    return node.meta.get("val") if stored is None else stored


def stored_tensor(node: Any) -> torch.Tensor | None:
    """Return the weight, buffer or constant that a node reads from the module, or None for any other node."""
    if not (isinstance(node, Node) and node.op == "get_attr"):
        return None
    path, _, name = node.target.rpartition(".")
    stored = getattr(node.graph.owning_module.get_submodule(path), name)
    return stored.detach() if torch.is_tensor(stored) else None


def constant_value(node: Node) -> torch.Tensor | None:
    """Compute a node's value, if that depends on no input and on nothing that the model writes to."""
    needed, waiting = {node}, [node]
    while waiting:
        source = waiting.pop()
        if not may_be_constant(source):
            return None
        waiting += [operand for operand in source.all_input_nodes if operand not in needed]
        needed.update(source.all_input_nodes)
    interpreter = torch.fx.Interpreter(node.graph.owning_module, garbage_collect_values=False)
    for source in sorted(needed):
        interpreter.env[source] = interpreter.run_node(source)
    return interpreter.env[node].detach()


def may_be_constant(node: Node) -> bool:
    """Tell whether a node has the same value in every call, provided that its operands do."""
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    # PyTorch tags these two as random, which they are only while they drop something.
    if aten_name(node) == "dropout":
        is_random = node.args[2] and node.args[1] > 0
    elif aten_name(node) == "scaled_dot_product_attention":
        is_random = arguments_of(node)["dropout_p"] > 0
    return not (node.op == "placeholder" or is_random or _is_written_to(node))


def _is_written_to(node: Node) -> bool:
    """Tell whether an in-place op overwrites a node's tensor, or any view of it."""
    users = [user for user in node.users if user.args and user.args[0] is node]
    views = [
        user for user in users if getattr(user.target, "is_view", False) or user.target is operator.getitem
    ]
    return any(aten_name(user).endswith("_") and user.is_impure() for user in users) or any(
        map(_is_written_to, views)
    )


def per_axis(given: int | Sequence[int], count: int) -> list[int]:
    """Return an argument such as `stride` with one number for each axis."""
    numbers = [given] if isinstance(given, int) else list(given)
    return numbers * count if len(numbers) == 1 else numbers


def set_argument(node: Node, name: str, value: Any) -> bool:
    """Change one argument of an ATen node, whether or not it was given. Return True."""
    _, (schema,) = get_signature_for_torch_op(node.target, return_schemas=True)
    positional = [parameter.name for parameter in schema.arguments if not parameter.kwarg_only]
    arguments = arguments_of(node) | {name: value}
    if name in positional and name not in node.kwargs:
        count = max(len(node.args), positional.index(name) + 1)
        node.args = tuple(arguments[given] for given in positional[:count])
    else:
        node.update_kwarg(name, value)
    return True


def arguments_of(node: Node) -> dict[str, Any]:
    """Return all of an ATen node's arguments by their names in its schema, with the defaults filled in."""
    _, (schema,) = get_signature_for_torch_op(node.target, return_schemas=True)
    arguments = {parameter.name: parameter.default_value for parameter in schema.arguments}
    return arguments | dict(zip(arguments, node.args, strict=False)) | node.kwargs


def constant_node(reader: Node, tensor: torch.Tensor) -> Node:
    """Store a new tensor in the module, and return a node that gives it, placed before `reader`."""
    module = reader.graph.owning_module
    name = f"{reader.name}_constant"
    while hasattr(module, name):
        name += "_"
    module.register_buffer(name, tensor.detach().contiguous())
    with reader.graph.inserting_before(reader):
        node = reader.graph.get_attr(name)
    node.meta["val"] = tensor
    return node


def add_call(reader: Node, function: Callable[..., Any], *arguments: Any) -> Node:
    """Add a call of an op or of any PyTorch code before `reader`, which the new node counts as a part of."""
    operands = _with_constant_nodes(reader, arguments)
    with reader.graph.inserting_before(reader):
        node = reader.graph.call_function(function, operands)
    node.meta = {key: reader.meta[key] for key in ("stack_trace", "nn_module_stack") if key in reader.meta}
    return node


def respell(node: Node, function: Callable[..., Any], *arguments: Any) -> bool:
    """Have a node compute `function(*arguments)`, which the next export traces into. Return True."""
    replacement = add_call(node, function, *arguments)
    replacement.meta["val"] = node.meta["val"]
    node.replace_all_uses_with(replacement)
    node.graph.erase_node(node)
    replacement.name = node.name
    return True


def _with_constant_nodes(reader: Node, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Replace each real tensor among some arguments, or in a list of them, by a node that gives it."""
    return torch.fx.node.map_aggregate(
        tuple(arguments), lambda value: constant_node(reader, value) if torch.is_tensor(value) else value
    )
