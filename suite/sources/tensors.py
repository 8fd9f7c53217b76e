"""Finds, copies and seeds tensors, and puts mutated buffers back. Runs in the child."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from suite.core import layouts
from suite.core.torch_internals import pytree
from suite.flows.base import Tensors


def seed_everything(seed: int) -> None:
    """Seed the random numbers of Python, NumPy and torch."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def dtype_name(dtype: torch.dtype) -> str:
    """Return a dtype's bare name, such as "float32"."""
    return str(dtype).removeprefix("torch.")


def tensors_of(tree: Any) -> list[torch.Tensor]:
    """Return the tensors in any nesting of containers, in order."""
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def distinct_tensors(tree: Any) -> list[torch.Tensor]:
    """Return the tensors in any nesting of containers, with one entry for a tensor that stands twice."""
    return list({id(tensor): tensor for tensor in tensors_of(tree)}.values())


def copies(tensors: Tensors) -> list[torch.Tensor]:
    """Copy each tensor, and keep its order in memory: a channels-last input exports as another program."""
    return [tensor.detach().clone() for tensor in tensors]


def dense_copy_warnings(names: Sequence[str], inputs: Tensors) -> list[str]:
    """Return a warning for each input whose strides `copies` cannot keep."""
    return [
        f"{name} is a sliced or expanded view, with strides {list(tensor.stride())}. "
        "No runtime takes one, so a dense copy of it was exported and run"
        for name, tensor in zip(names, inputs, strict=True)
        if not layouts.is_dense(tensor)
    ]


def widen_bfloat16(tensor: torch.Tensor) -> torch.Tensor:
    """Return a bfloat16 tensor in float32, which NumPy has and which holds each of its values."""
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def changed_values(new: torch.Tensor, old: torch.Tensor) -> torch.Tensor:
    """Return a mask of the values that differ between two tensors of one shape. Two NaNs count as equal."""
    both_nan = (new != new) & (old != old)
    return (new != old) & ~both_nan


def has_changed(new: torch.Tensor, old: torch.Tensor) -> bool:
    """Say whether a tensor has another shape or any other value than it had. There is no tolerance."""
    return new.shape != old.shape or bool(changed_values(new, old).any())


@contextmanager
def buffers_restored(module: torch.nn.Module, names: Sequence[str]) -> Iterator[None]:
    """Put the named buffers back after the block, whether it wrote to them or replaced them."""
    buffers = dict(module.named_buffers(remove_duplicate=False)) if names else {}
    # A quantizer's copy of a model may lack a buffer.
    saved_values = {name: buffers[name].clone() for name in names if name in buffers}
    try:
        yield
    finally:
        for name, value in saved_values.items():
            buffer = buffers[name]
            # An expanded buffer cannot be written to, so only a buffer that changed is written.
            if has_changed(buffer, value):
                buffer.copy_(value)
            submodule, _, attribute = name.rpartition(".")
            setattr(module.get_submodule(submodule), attribute, buffer)
