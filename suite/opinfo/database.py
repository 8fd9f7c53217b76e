"""Reads OpInfo. Every private torch name that this suite uses is here. Takes seconds to import."""

import logging
import operator
import random
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


@contextmanager
def _quiet_import() -> Iterator[None]:
    """torch's test utilities freeze `torch.backends`, add warning filters and complain of a missing CUDA."""
    logger = logging.getLogger("torch.utils.cpp_extension")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with torch.backends.__allow_nonbracketed_mutation(), warnings.catch_warnings():
            yield
    finally:
        logger.disabled = was_disabled


with _quiet_import():
    from torch.testing._internal.common_methods_invocations import op_db

# An op is tested at the first of these that it takes.
DTYPES = ("float32", "int32", "int64")


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """Replace each tensor, in the order of `tensors_in`."""
    # Only tensors are touched: a round trip through pytree turns a torch.Size into a tuple.
    return tree_map_only(Tensor, function, tree, is_leaf=lambda node: not tensors_in(node))


@dataclass(frozen=True)
class Sample:
    """One call's arguments. OpInfo's `input` is `args[0]`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    def map(self, function: Callable[[Tensor], Any]) -> "Sample":
        return Sample(*map_tensors(function, (self.args, self.kwargs)))

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword, default)


class Op:
    def __init__(self, info: Any) -> None:
        self._info = info
        self.name: str = info.full_name
        self.identifier = re.sub(r"\W", "_", self.name)
        supported = info.supported_dtypes("cpu")
        self.dtype = next((dtype for dtype in DTYPES if getattr(torch, dtype) in supported), None)

    @property
    def function(self) -> Callable[..., Any]:
        # OpInfo wraps ops that can be random in a call that reseeds torch. No model holds that wrapper.
        if "wrapper_set_seed" in getattr(getattr(self._info.op, "__code__", None), "co_names", ()):
            return operator.attrgetter(self._info.name)(torch)
        return self._info.op

    def samples(self) -> list[Sample]:
        """Draw every sample. Tensors follow torch's generator; other arguments are fixed."""
        # `OpInfo.sample_inputs` reseeds torch and walks the Python stack, which under pytest takes ten
        # times as long as the drawing.
        info, dtype = self._info, getattr(torch, str(self.dtype))
        found: list[Sample] = []
        with _fixed_other_generators(), warnings.catch_warnings(action="ignore"):
            # Never stop early: an abandoned generator sets the grad mode when collected, even mid-export.
            for sample in info.sample_inputs_func(info, "cpu", dtype, False):
                # Some generators go on to change a dict that they have yielded.
                found.append(Sample((sample.input, *sample.args), dict(sample.kwargs)))
        return found


@contextmanager
def _fixed_other_generators() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@cache
def ops() -> dict[str, Op]:
    """Every entry of the database, by identifier."""
    return {op.identifier: op for op in map(Op, op_db)}


class Intermediates(TorchDispatchMode):
    """Shows `watch` each tensor that an ATen op computes."""

    def __init__(self, watch: Callable[[Tensor], None]) -> None:
        super().__init__()
        self.watch = watch

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        # Uninitialised memory, seen directly or through a view, would differ from run to run.
        if not (op.is_view or op._schema.is_mutable or "empty" in op.name()):
            for tensor in tensors_in(result):
                self.watch(tensor)
        return result
