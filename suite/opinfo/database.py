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
    """Keep torch's test utilities from freezing `torch.backends`, adding filters and complaining of CUDA."""
    logger = logging.getLogger("torch.utils.cpp_extension")
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        with torch.backends.__allow_nonbracketed_mutation(), warnings.catch_warnings():
            yield
    finally:
        logger.disabled = was_disabled


with _quiet_import():
    from torch.testing._internal.common_methods_invocations import op_db

# An op is tested at the first of these that it takes.
DTYPES = ("float32", "int32", "int64")
# Some sample functions take only `*args`, so this argument has to be passed by position.
_REQUIRES_GRAD = False


def tensors_in(tree: Any) -> list[Tensor]:
    """List the tensors in any nesting of tuples, lists and dicts."""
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
        """Return the sample with each of its tensors replaced."""
        return Sample(*map_tensors(function, (self.args, self.kwargs)))

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        """Return an argument that the sample may give by position or by keyword."""
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword, default)


class OpEntry:
    """An op of the database, or a variant of one. Its `dtype` is None if it takes none of `DTYPES`."""

    def __init__(self, info: Any) -> None:
        self._info = info
        self.name: str = info.full_name
        self.identifier = re.sub(r"\W", "_", self.name)
        supported = info.supported_dtypes("cpu")
        self.dtype = next((dtype for dtype in DTYPES if getattr(torch, dtype) in supported), None)

    @property
    def function(self) -> Callable[..., Any]:
        """The function that a model would call."""
        # OpInfo wraps ops that can be random in a call that reseeds torch. No model holds that wrapper.
        code = getattr(self._info.op, "__code__", None)
        if "wrapper_set_seed" in getattr(code, "co_names", ()):
            return operator.attrgetter(self._info.name)(torch)
        return self._info.op

    def samples(self) -> list[Sample]:
        """Draw every sample. Tensors follow torch's generator; other arguments are fixed."""
        # `OpInfo.sample_inputs` reseeds torch and walks the Python stack, which under pytest takes ten
        # times as long as the drawing.
        dtype = getattr(torch, str(self.dtype))
        samples: list[Sample] = []
        with _fixed_other_generators(), warnings.catch_warnings(action="ignore"):
            # Never stop early: an abandoned generator sets the grad mode when collected, even mid-export.
            for sample in self._info.sample_inputs_func(self._info, "cpu", dtype, _REQUIRES_GRAD):
                # Some generators go on to change a dict that they have yielded.
                samples.append(Sample((sample.input, *sample.args), dict(sample.kwargs)))
        return samples


@contextmanager
def _fixed_other_generators() -> Iterator[None]:
    """Seed Python's and NumPy's generators for a while, since some samples draw their arguments from them."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@cache
def ops() -> dict[str, OpEntry]:
    """Return every entry of the database, by identifier."""
    return {op.identifier: op for op in map(OpEntry, op_db)}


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
