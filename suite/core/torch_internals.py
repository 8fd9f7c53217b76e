"""Every use of a private torch name, but OpInfo's and the speed-ups'. tests/test_internals.py guards them."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["TorchDispatchMode", "pytree"]


def print_native_stacks_on_crash() -> None:
    torch._C._set_print_stack_traces_on_fatal_signal(True)


def is_opaque(operator: Any) -> bool:
    """Whether this is an operator with a kernel of its own, which export does not see into."""
    return isinstance(operator, torch._ops.OpOverload) and not operator.has_kernel_for_dispatch_key(
        torch._C.DispatchKey.CompositeImplicitAutograd
    )


def aliasing(operator: Any) -> tuple[bool, bool]:
    """Whether the operator returns a view of an argument, and whether it writes to one."""
    return operator.is_view, operator._schema.is_mutable


def has_onnx_translation(operator: Any) -> bool:
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    return bool(ONNXRegistry.from_torchlib().is_registered(operator))


def copy_program(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    return copy.deepcopy(program)


def inputs_of(program: torch.export.ExportedProgram) -> tuple[tuple[torch.Tensor, ...], Any]:
    """Copies of its example inputs, and their `dynamic_shapes`."""
    inputs = tuple(tensor.clone() for tensor in program.example_inputs[0])
    names = program.graph_signature.user_inputs
    values = [node.meta["val"] for node in program.graph.nodes if node.name in names]
    shapes = torch.export.ShapesCollection()
    for tensor, value in zip(inputs, values, strict=True):
        ranges = {
            axis: program.range_constraints.get(size.node.expr)
            for axis, size in enumerate(value.shape)
            if isinstance(size, torch.SymInt)
        }
        shapes[tensor] = {axis: _dimension(bounds) for axis, bounds in ranges.items()}
    return inputs, shapes


def _dimension(bounds: Any) -> Any:
    if bounds is None or not bounds.upper.is_Integer:
        return torch.export.Dim.AUTO
    return torch.export.Dim.AUTO(min=int(bounds.lower), max=int(bounds.upper))


def parameters_of(operator: Any) -> list[Any]:
    """Each has `name`, `type`, `kwarg_only`, `default_value` and `has_default_value()`."""
    return list(operator._schema.arguments)


def size_range(size: torch.SymInt) -> tuple[str | None, int, int | None]:
    """A dynamic size's symbol, if it is a plain one, and its least and greatest values."""
    expression = size.node.expr
    bounds = size.node.shape_env.bound_sympy(expression)
    low, high = (int(each) if each.is_Integer else None for each in (bounds.lower, bounds.upper))
    return str(expression) if expression.is_Symbol else None, low or 0, high


def real_tensors() -> AbstractContextManager[Any]:
    """Inside a pass, where tensors would otherwise be fake."""
    return torch._subclasses.fake_tensor.unset_fake_temporarily()


def watch_onnx_translations() -> dict[str, Any]:
    """From now on, it gains the function that translates each node, by the node's name."""
    from torch.onnx._internal.exporter import _dispatching

    dispatch, used = _dispatching.dispatch, {}

    def recorded(node: torch.fx.Node, registry: Any) -> Any:
        used[node.name], _ = found = dispatch(node, registry)
        return found

    _dispatching.dispatch = recorded
    return used


@contextmanager
def fake_rules_kept() -> Iterator[None]:
    """A process's first decomposition drops the fake rules of composite ops, such as `item`'s."""
    from torch._subclasses import fake_impls

    before = dict(fake_impls.op_implementations_dict)
    yield
    for op in before.keys() - fake_impls.op_implementations_dict.keys():
        fake_impls.register_op_impl(op)(before[op])
