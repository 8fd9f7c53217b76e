"""Wraps the private names of torch that lowercheck uses, so that a new torch can break only this file.

OpInfo's names and the speed-ups' are in their own modules. tests/test_internals.py fails when one moves.
"""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["TorchDispatchMode", "pytree"]


def print_native_stacks_on_crash() -> None:
    """Install torch's handler for fatal signals, which prints each thread's C++ stack."""
    torch._C._set_print_stack_traces_on_fatal_signal(True)  # noqa: FBT003 (the binding takes no keyword)


def is_opaque(operator: Any) -> bool:
    """Say whether this is an operator with a kernel of its own, which export does not see into."""
    return isinstance(operator, torch._ops.OpOverload) and not operator.has_kernel_for_dispatch_key(
        torch._C.DispatchKey.CompositeImplicitAutograd
    )


def aliasing(operator: Any) -> tuple[bool, bool]:
    """Return whether the operator gives a view of an argument, and whether it writes to an argument."""
    return operator.is_view, operator._schema.is_mutable


def has_onnx_translation(operator: Any) -> bool:
    """Say whether torch's ONNX exporter translates the operator directly, without decomposing it."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    return bool(ONNXRegistry.from_torchlib().is_registered(operator))


def copy_program(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """Return a copy that a lowering may change without changing `program`."""
    return copy.deepcopy(program)


def inputs_of(program: torch.export.ExportedProgram) -> tuple[tuple[torch.Tensor, ...], Any]:
    """Return copies of the program's example inputs, and the `dynamic_shapes` to export it again with."""
    inputs = tuple(tensor.clone() for tensor in program.example_inputs[0])
    names = program.graph_signature.user_inputs
    fake_inputs = [node.meta["val"] for node in program.graph.nodes if node.name in names]
    dynamic_shapes = torch.export.ShapesCollection()
    for tensor, fake_input in zip(inputs, fake_inputs, strict=True):
        dynamic_shapes[tensor] = {
            axis: _dynamic_dimension(program.range_constraints.get(size.node.expr))
            for axis, size in enumerate(fake_input.shape)
            if isinstance(size, torch.SymInt)
        }
    return inputs, dynamic_shapes


def dynamic_shapes_source(program: torch.export.ExportedProgram) -> str:
    """Write the `dynamic_shapes` of `inputs_of` as an expression, or return "" if every size is fixed."""
    inputs, dynamic_shapes = inputs_of(program)
    if not any(dynamic_shapes[tensor] for tensor in inputs):
        return ""
    shapes = []
    for tensor in inputs:
        axes = [f"{axis}: {_dimension_source(hint)}" for axis, hint in dynamic_shapes[tensor].items()]
        shapes.append(f"    {{{', '.join(axes)}}},\n")
    return f"(\n{''.join(shapes)})"


def _dimension_source(hint: Any) -> str:
    bounds = "" if hint.max is None else f"(min={hint.min}, max={hint.max})"
    return f"torch.export.Dim.AUTO{bounds}"


def _dynamic_dimension(bounds: Any) -> Any:
    """Return a `Dim` with these bounds, or one without any if there is no finite upper bound."""
    if bounds is None or not bounds.upper.is_Integer:
        return torch.export.Dim.AUTO
    return torch.export.Dim.AUTO(min=int(bounds.lower), max=int(bounds.upper))


def parameters_of(operator: Any) -> list[Any]:
    """Return the parameters in the operator's schema.

    Each has `name`, `type`, `kwarg_only`, `default_value` and `has_default_value()`.
    """
    return list(operator._schema.arguments)


def size_range(size: torch.SymInt) -> tuple[str | None, int, int | None]:
    """Return a dynamic size's symbol, its least value and its greatest value.

    The symbol is None for an expression such as `2 * s0`, and the greatest value is None if there is none.
    """
    expression = size.node.expr
    bounds = size.node.shape_env.bound_sympy(expression)
    symbol = str(expression) if expression.is_Symbol else None
    least = int(bounds.lower) if bounds.lower.is_Integer else 0
    greatest = int(bounds.upper) if bounds.upper.is_Integer else None
    return symbol, least, greatest


def real_tensors() -> AbstractContextManager[Any]:
    """Return a context in which ops compute real values, for use inside a pass, where tensors are fake."""
    return torch._subclasses.fake_tensor.unset_fake_temporarily()


def watch_onnx_translations() -> dict[str, Any]:
    """Return a dict that every later ONNX export fills with the function that translated each named node.

    The exporter stays patched until the process ends.
    """
    from torch.onnx._internal.exporter import _dispatching

    original_dispatch = _dispatching.dispatch
    translations: dict[str, Any] = {}

    def recording_dispatch(node: torch.fx.Node, registry: Any) -> Any:
        function, message = original_dispatch(node, registry)
        translations[node.name] = function
        return function, message

    _dispatching.dispatch = recording_dispatch
    return translations


@contextmanager
def fake_rules_kept() -> Iterator[None]:
    """Register again any rule for fake tensors that is dropped inside the block.

    The first decomposition in a process drops the rules of composite ops, such as `item`'s.
    """
    from torch._subclasses import fake_impls

    rules_before = dict(fake_impls.op_implementations_dict)
    yield
    for op in rules_before.keys() - fake_impls.op_implementations_dict.keys():
        fake_impls.register_op_impl(op)(rules_before[op])
