"""Reads `inputs` and `calibration` as lists of calls, and refuses those that one model cannot serve."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from suite.core import layouts
from suite.core.torch_internals import pytree
from suite.sources.saved_module import CallArguments
from suite.sources.tensors import dtype_name

_CONSTANTS = (type(None), int, float, str, enum.Enum, torch.dtype, torch.device)


def calls_of(given: Any, keyword: str) -> list[CallArguments]:
    """Return one call or a list of calls as a list. Their tensors and arrays are still the user's own."""
    if isinstance(given, list) and not given:
        raise ValueError(f"{keyword} is an empty list. Give at least one call.")
    calls = [_arguments_of(call, keyword) for call in (given if isinstance(given, list) else [given])]
    for leaf in pytree.tree_leaves(calls):
        if not isinstance(leaf, (torch.Tensor, np.ndarray, np.generic, *_CONSTANTS)):
            raise TypeError(
                f"{keyword} holds a value of type {type(leaf).__name__}, which no lowered model can take. "
                "Give tensors and numbers, in tuples, lists and plain dicts."
            )
        if isinstance(leaf, torch.Tensor) and not leaf.is_cpu:
            raise ValueError(f"{keyword} has a tensor on {leaf.device}. Give tensor.cpu().")
    return calls


def _arguments_of(call: Any, keyword: str) -> CallArguments:
    if isinstance(call, tuple):
        return tuple(call), {}
    if isinstance(call, Mapping):
        return (), dict(call)
    if isinstance(call, torch.Tensor | np.ndarray):
        return (call,), {}
    raise TypeError(
        f"a call in {keyword} is a tuple of arguments, a dict of keyword arguments or one tensor, and this "
        f"is a {type(call).__name__}. Give one such call, or a list of them."
    )


def with_own_tensors(call: CallArguments, *, keeps_float64: bool) -> CallArguments:
    """Return the call with a tensor for each array, and with no tie to a larger tensor or to autograd."""
    # A tensor that is given twice must still be one tensor afterwards.
    converted: dict[int, torch.Tensor] = {}

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, np.generic):
            return leaf.item()
        if not isinstance(leaf, torch.Tensor | np.ndarray):
            return leaf
        if id(leaf) not in converted:
            converted[id(leaf)] = _own_tensor(leaf, keeps_float64=keeps_float64)
        return converted[id(leaf)]

    return pytree.tree_map(convert, call)


def _own_tensor(value: torch.Tensor | np.ndarray, *, keeps_float64: bool) -> torch.Tensor:
    if isinstance(value, np.ndarray):
        tensor = torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
        return tensor.float() if is_float64_array(value) and not keeps_float64 else tensor
    # A slice of a data set would otherwise be saved with all of that set. A view that is not dense stays a
    # view, so that the child warns of it.
    return value.detach().clone() if layouts.is_dense(value) else value.detach()


def is_float64_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name == "float64"


def in_order_of(model_call: CallArguments, call: CallArguments) -> CallArguments:
    """Return `call` with its keyword arguments in the order of `model_call`, if it has the same ones."""
    args, kwargs = call
    names = model_call[1].keys()
    return args, ({name: kwargs[name] for name in names} if kwargs.keys() == names else kwargs)


def require_alike(first: CallArguments, calls: Sequence[CallArguments], keyword: str) -> None:
    """Refuse a call that differs from the first in more than the values of its tensors."""
    first_leaves, first_layout = pytree.tree_flatten(first)
    for position, call in enumerate(calls):
        leaves, layout = pytree.tree_flatten(call)
        name = f"{keyword}[{position}]" if len(calls) > 1 else keyword
        if layout != first_layout:
            raise ValueError(f"{name} has other arguments than the first call. Lay out every call alike.")
        shared: dict[int, Any] = {}
        for expected, leaf in zip(first_leaves, leaves, strict=True):
            if describe(leaf) != describe(expected):
                raise ValueError(
                    f"{name} has {describe(leaf)} where the first call has {describe(expected)}. A model is "
                    "lowered for one shape and one set of constants, so give a list of calls that are alike."
                )
            if isinstance(leaf, torch.Tensor) and shared.setdefault(id(expected), leaf) is not leaf:
                raise ValueError(
                    f"the first call gives one tensor twice, which makes it one input, and {name} gives two. "
                    "Use tensor.clone() in the first call."
                )


def describe(leaf: Any) -> str:
    """Describe a tensor by its dtype and shape, and a constant by its value."""
    if isinstance(leaf, torch.Tensor):
        return f"{dtype_name(leaf.dtype)} {list(leaf.shape)}"
    return repr(leaf)
