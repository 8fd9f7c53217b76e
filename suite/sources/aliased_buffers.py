"""Exports a model that reaches its buffers through a plain object, such as a KV cache. Runs in the child.

A non-strict export replaces each buffer with a fake tensor, but only where the module holds it. A second
reference still leads to the real tensor, which becomes a constant that the graph writes to. No framework can
lower such a graph. transformers' `TorchExportableModuleWithStaticCache` is a model of this kind.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.export import ExportedProgram

from suite.core.torch_internals import aliasing, pytree

CAUSE = (
    "A non-strict export makes a constant of any tensor that the model reaches through a plain object, "
    "as transformers' static cache does"
)


class _BufferRedirection(torch.overrides.TorchFunctionMode):
    """Gives each op the tensor that a module now holds as a buffer, in place of the one that it held."""

    def __init__(self, module: torch.nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.redirected: set[str] = set()
        self._module = module
        self._names_by_id = {id(module.get_buffer(name)): name for name in names}

    def __torch_function__(
        self,
        function: Callable[..., Any],
        _types: Any,
        args: Any = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if any(id(leaf) in self._names_by_id for leaf in pytree.tree_leaves((args, kwargs))):
            args, kwargs = pytree.tree_map_only(torch.Tensor, self._current, (args, kwargs))
        return function(*args, **(kwargs or {}))

    def _current(self, tensor: torch.Tensor) -> torch.Tensor:
        if name := self._names_by_id.get(id(tensor)):
            self.redirected.add(name)
            return self._module.get_buffer(name)
        return tensor


@contextmanager
def followed(module: torch.nn.Module, names: Sequence[str]) -> Iterator[set[str]]:
    """Make an export inside the block see every reference to the named buffers as that buffer.

    The set that is given fills with the names of the buffers that needed this.
    """
    redirection = _BufferRedirection(module, names)
    with ExitStack() as hooks, ExitStack() as during_forward:

        def start(*_: Any) -> None:
            during_forward.enter_context(redirection)

        # The exporter's own work on the real buffers, before and after the call, must not be redirected.
        if names:
            hooks.enter_context(module.register_forward_pre_hook(start))
            hooks.enter_context(
                module.register_forward_hook(lambda *_: during_forward.close(), always_call=True)
            )
        yield redirection.redirected


def written_constants(program: ExportedProgram) -> list[str]:
    """Name the constants that an exported graph writes to, directly or through a view."""
    constants = program.graph_signature.inputs_to_lifted_tensor_constants
    return [
        constants[node.name]
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in constants and _is_written(node)
    ]


def _is_written(node: torch.fx.Node) -> bool:
    for user in node.users:
        if hasattr(user.target, "namespace") and user.args and user.args[0] is node:
            is_view, writes = aliasing(user.target)
            # An op such as `detach_` counts as writing, and changes no value.
            if writes and torch.Tag.inplace_view not in user.target.tags:
                return True
            if is_view and _is_written(user):
                return True
    return False
