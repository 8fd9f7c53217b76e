"""Wraps a PyTorch model of any signature as one that takes and returns flat tensors. Runs in the child."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

import torch

from suite.core.torch_internals import pytree
from suite.flows.base import Tensors
from suite.sources.tensors import tensors_of

# A tensor, with its path in what the model returns, such as "output['logits']".
NamedTensor = tuple[str, torch.Tensor]


class Flat(torch.nn.Module):
    """Takes and returns flat tensors. It can also return what the model mutates, which ONNX would drop.

    This class's name and the values of its attributes, in their order, are a part of the `contents` that
    results store. Changing them makes every stored result of a user's case look out of date.
    """

    def __init__(self, model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        self.model = model
        leaves, self.layout = pytree.tree_flatten((tuple(args), dict(kwargs)))
        # The arguments that are not tensors, by their positions among the leaves.
        self.constants: dict[int, Any] = {}
        # For each other leaf, the position of the flat input that fills it.
        self.input_positions: dict[int, int] = {}
        # A tensor given twice is one input, as it is to torch.export: `query is key` chooses a code path.
        positions_by_id: dict[int, int] = {}
        for index, leaf in enumerate(leaves):
            if isinstance(leaf, torch.Tensor):
                self.input_positions[index] = positions_by_id.setdefault(id(leaf), len(positions_by_id))
            else:
                self.constants[index] = leaf
        # The mutated inputs and buffers that `forward` returns after the model's own outputs.
        self.echoed_inputs: Sequence[int] = ()
        self.echoed_buffers: Sequence[str] = ()

    def call(self, inputs: Tensors) -> list[NamedTensor]:
        """Call the model with these tensors in place of its example's, and name each that it returns."""
        leaves = [
            self.constants[index] if index in self.constants else inputs[self.input_positions[index]]
            for index in range(self.layout.num_leaves)
        ]
        args, kwargs = pytree.tree_unflatten(leaves, self.layout)
        return _named_outputs(self.model(*args, **kwargs))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = [tensor for _, tensor in self.call(inputs)]
        mutated = [inputs[position] for position in self.echoed_inputs]
        mutated += [self.get_buffer(name) for name in self.echoed_buffers]
        return (*outputs, *(tensor.clone() for tensor in mutated))

    def flat_shapes(self, dynamic_shapes: Any, args: Sequence[Any]) -> tuple[Any, ...]:
        """Turn the `dynamic_shapes` of the model's arguments into one entry for each flat input."""
        shapes = _shape_of_each_tensor(dynamic_shapes, args)
        shapes_by_input = dict(zip(self.input_positions.values(), shapes, strict=True))
        return tuple(shapes_by_input.values())


def _named_outputs(returned: Any, name: str = "output") -> list[NamedTensor]:
    """Name each tensor that a model returned. A number counts as one, and None and text are left out."""
    outputs = []
    paths_and_leaves, _ = pytree.tree_flatten_with_path(returned)
    for path, leaf in paths_and_leaves:
        if isinstance(leaf, torch.Tensor | int | float | torch.SymInt | torch.SymFloat | torch.SymBool):
            tensor = leaf if isinstance(leaf, torch.Tensor) else torch.full((), leaf)
            outputs.append((f"{name}{pytree.keystr(path)}", tensor))
        elif is_dataclass(leaf) or isinstance(leaf, SimpleNamespace):
            # torch looks inside only those classes that were registered with it.
            attributes = [field.name for field in fields(leaf)] if is_dataclass(leaf) else vars(leaf)
            for attribute in attributes:
                outputs += _named_outputs(
                    getattr(leaf, attribute), f"{name}{pytree.keystr(path)}.{attribute}"
                )
    return outputs


def _shape_of_each_tensor(shapes: Any, inputs: Any) -> list[Any]:
    """Walk `shapes` beside the `inputs` that it describes, and return the entry of each tensor in them."""
    if isinstance(inputs, torch.Tensor):
        return [shapes]
    if shapes is None or not isinstance(inputs, Mapping | tuple | list):
        return [None] * len(tensors_of(inputs))
    if isinstance(inputs, Mapping):
        children = [(shapes.get(key), value) for key, value in inputs.items()]
    else:
        in_order = shapes.values() if isinstance(shapes, Mapping) else shapes
        children = list(zip(in_order, inputs, strict=True))
    return [entry for shape, value in children for entry in _shape_of_each_tensor(shape, value)]
