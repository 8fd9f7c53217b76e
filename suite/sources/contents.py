"""Digests what a case holds once it is loaded. Runs in the child.

The files that Python opens do not settle which model a case builds: safetensors reads weights from Rust,
and a case may follow the environment.
"""

import hashlib
import inspect
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
import torch

from suite.core.fingerprints import digest_of
from suite.core.torch_internals import pytree
from suite.sources.base import CaseRef
from suite.sources.subject import Subject
from suite.sources.torch_subject import TorchSubject

# Copying a large tensor whole would take longer than digesting it.
_PIECE_VALUES = 2**16


def contents_of(case: CaseRef, subject: Subject) -> dict[str, str]:
    """Return a digest of each part of a model that the user's own code built, and nothing for any other.

    A model file is known by its bytes. A built-in case is known by its id, on whichever machine it is built.
    """
    if not (case.location.lower().endswith(".py") and isinstance(subject, TorchSubject)):
        return {}
    values = [value for module in subject.flat.modules() for value in _values_of(module)]
    return {
        "weights": tensors_digest(value for value in values if isinstance(value, torch.Tensor | np.ndarray)),
        "layers or their settings": digest_of([repr(value) for value in values if _is_setting(value)]),
        "inputs": digest_of([tensors_digest(call) for call in subject.calls]),
        "calibration inputs": digest_of([tensors_digest(call) for call in subject.calibration]),
    }


def _is_setting(value: Any) -> bool:
    """Say whether a value is a number or one word. Other text may be a path, which a move would change."""
    return isinstance(value, int | float) or (isinstance(value, str) and value.isidentifier())


def tensors_digest(tensors: Iterable[torch.Tensor | np.ndarray]) -> str:
    """Digest the dtypes, shapes and values of these tensors, in their order."""
    return digest_of([_tensor_digest(tensor) for tensor in tensors])


def _tensor_digest(tensor: torch.Tensor | np.ndarray) -> str:
    """Digest an ordinary tensor by its bytes, and any other kind by what `torch.save` writes of it."""
    if isinstance(tensor, np.ndarray):
        return digest_of([str(tensor.dtype), tensor.shape, hashlib.sha256(tensor.tobytes()).hexdigest()])
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    if is_plain and tensor.is_cpu and not (tensor.is_quantized or tensor.is_nested):
        values = hashlib.sha256()
        for piece in tensor.detach().contiguous().as_strided([tensor.numel()], [1]).split(_PIECE_VALUES):
            # The bytes are read from a copy, because a tensor that NumPy has seen can never be resized.
            values.update(piece.clone().view(torch.uint8).numpy())
        return digest_of([str(tensor.dtype), list(tensor.shape), values.hexdigest()])
    saved = io.BytesIO()
    # A subclass that cannot be saved may still be lowered, so it must not fail its pair.
    with suppress(Exception):
        torch.save(tensor, saved)
    return hashlib.sha256(saved.getbuffer()).hexdigest()


def _values_of(module: torch.nn.Module) -> Iterator[Any]:
    """Yield a module's class, parameters, buffers and attributes, and what its functions capture."""
    yield type(module).__name__
    for value in _leaves([*vars(module).values(), type(module).forward]):
        if isinstance(value, FunctionType):
            yield from _captured_by(value)
        else:
            yield value


def _leaves(values: Iterable[Any]) -> Iterator[Any]:
    """Yield each value, or what is inside it if it is a container."""
    for value in values:
        # An attribute may be a container that holds itself.
        with suppress(RecursionError):
            yield from pytree.tree_leaves(value)


@cache
def _captured_by(function: FunctionType) -> list[Any]:
    """Return the values of the outer and global variables that a function names."""
    try:
        variables = inspect.getclosurevars(inspect.unwrap(function))
    except (TypeError, ValueError):
        # The function wraps a built-in function, or names an outer variable that was never set.
        return []
    named = {**variables.nonlocals, **variables.globals}
    values = list(_leaves(named[name] for name in sorted(named)))
    modules = [value for value in values if isinstance(value, torch.nn.Module)]
    return [*values, *(tensor for module in modules for tensor in (*module.parameters(), *module.buffers()))]
