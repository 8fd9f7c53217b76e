"""Runs a PyTorch model as a coarser precision would, to learn which errors that precision explains."""

from collections.abc import Sequence
from typing import Any

import torch

from suite.core import torch_internals
from suite.core.torch_internals import TorchDispatchMode, pytree
from suite.flows.base import ErrorModel

_aten = torch.ops.aten
# Where values tie, any of their indices is right.
_CHOOSERS = {
    _aten.argmax.default, _aten.argmin.default, _aten.max.dim, _aten.min.dim, _aten.topk.default,
    _aten.sort.default, _aten.kthvalue.default, _aten.median.dim, _aten.nanmedian.dim,
    _aten.max_pool2d_with_indices.default, _aten.max_pool3d_with_indices.default,
    _aten.adaptive_max_pool2d.default, _aten.adaptive_max_pool3d.default,
}  # fmt: skip
_PRODUCTS = {_aten.convolution, _aten.mm, _aten.addmm, _aten.bmm, _aten.baddbmm, _aten.linear, _aten.matmul}
_QUANTIZERS = ("quantized_decomposed", "torchao")
_SMALLEST_NORMAL_FP16 = 2.0**-14
# Of an op with an offset inside: this much, or this share of its result's RMS, so it never widens a whole
# bound.
OFFSET_ERROR = 2.0**-10


class Rounding(TorchDispatchMode):
    """Rounds what each op reads and writes: to fp16, or to a little under fp32.

    Trial 0 rounds to nearest. The others come in opposite pairs, which first move each value by up to
    one unit in the last place, and break ties at random. A value that the precision holds exactly is
    never moved and equal values move alike, so round(2.5) and x == x keep their one right answer.
    """

    def __init__(self, half: bool, errors: ErrorModel, trial: int) -> None:
        super().__init__()
        self.half = half
        self.errors = errors if half else ErrorModel()
        self.trial = trial
        self.generator = torch.Generator().manual_seed(trial)
        self._after_product = False

    def round(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.dtype not in (torch.float32, torch.float64):
            return value
        single = value.float()
        nearest = self._to_grid(single)
        if not self.trial:
            return nearest.to(value.dtype)
        pair, opposite = divmod(self.trial + 1, 2)
        mixed = (single.view(torch.int32).long() + 7919 * pair) * 2654435761 % 2**32
        mixed = (mixed ^ (mixed >> 15)) * 1597334677 % 2**32
        shift = (mixed / 2**31 - 1) * (-1 if opposite else 1) * (2.0**-10 if self.half else 2.0**-19)
        moved = torch.where(nearest == single, single, self._to_grid(single * (1 + shift)))
        if self.half and opposite:
            # Hardware may flush subnormals.
            moved = torch.where(moved.abs() < _SMALLEST_NORMAL_FP16, 0.0, moved)
        return moved.to(value.dtype)

    def _to_grid(self, single: torch.Tensor) -> torch.Tensor:
        return single.half().float() if self.half else (single.view(torch.int32) & ~15).view(torch.float32)

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = operator.overloadpacket.__name__.rstrip("_")
        result = self._rounded(operator, args, kwargs or {}, name in self.errors.gates)
        self._after_product |= operator.overloadpacket in _PRODUCTS
        if name in self.errors.offset_inside and self.trial:
            values = pytree.tree_leaves(result)[0]
            scale = values[values.isfinite()].float().square().mean().sqrt().nan_to_num().clamp(max=1)
            values.add_(OFFSET_ERROR * scale * (values != 0), alpha=(-1) ** self.trial)
        if (table := self.errors.tables.get(name)) and self.trial and self._after_product:
            centre, most = table
            error = (self.errors.table_share * (result - centre)).clamp(-most, most)
            result.add_(error, alpha=(-1) ** self.trial).clamp_(2 * centre - 1, 1)
        return result

    def _rounded(self, operator: Any, args: Sequence[Any], kwargs: Any, gated: bool) -> Any:
        is_view, mutates = torch_internals.aliasing(operator)
        if operator.namespace in _QUANTIZERS:
            # Scales stay in fp32 on any backend, and a dequantized value is never stored as a float.
            return operator(*args, **kwargs)
        if gated and "out" not in kwargs:
            result = self._gated(operator, args[0], kwargs)
            return args[0].copy_(result) if mutates else result
        if mutates:
            result = operator(*args, **kwargs)
            if isinstance(result, torch.Tensor) and (rounded := self.round(result)) is not result:
                result.copy_(rounded)
            return result
        if is_view:
            return operator(*args, **kwargs)

        dtypes = {each.dtype for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)}
        names_dtype = any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values()))
        # A half op's result is already rounded, and so looks exact. Compute it wider to see the rounding.
        widen = torch.float16 in dtypes and torch.float32 not in dtypes and not names_dtype
        args, kwargs = pytree.tree_map(_widened if widen else self.round, (args, kwargs))
        if self.trial and operator in _CHOOSERS:
            result = self._choose(operator, args, kwargs)
        else:
            result = operator(*args, **kwargs)
        result = pytree.tree_map(self.round, result)
        return pytree.tree_map(_narrowed, result) if widen else result

    def _gated(self, operator: Any, given: torch.Tensor, kwargs: Any) -> torch.Tensor:
        """A gate from 0 to 1 is no more exact near 0 than near 0.5, as if it were 0.5 + 0.5 tanh."""
        x = self.round(given.float())
        if operator in (_aten.gelu.default, _aten.gelu_.default):
            gate = torch.where(x == 0, 0.5, _aten.gelu.default(x, **kwargs) / x)
        else:
            gate = x.sigmoid()
        gate = self.round(gate + 0.5) - 0.5
        is_gate = operator in (_aten.sigmoid.default, _aten.sigmoid_.default)
        return self.round(gate if is_gate else x * gate).to(
            given.dtype if given.is_floating_point() else x.dtype
        )

    def _choose(self, operator: Any, args: Sequence[Any], kwargs: Any) -> Any:
        values = args[0].double()
        nudge = torch.rand(values.shape, generator=self.generator, dtype=torch.float64)
        nudged = operator(
            values + nudge * (values.abs().nan_to_num(posinf=0) * 1e-10 + 1e-30), *args[1:], **kwargs
        )
        if isinstance(nudged, torch.Tensor):
            return nudged
        return operator(*args, **kwargs)[0], nudged[1]


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.dtype == torch.float16 else value


def _narrowed(value: Any) -> Any:
    return value.half() if isinstance(value, torch.Tensor) and value.dtype == torch.float32 else value


def jitter(tensor: torch.Tensor, bits: int, generator: torch.Generator) -> torch.Tensor:
    """`tensor`, each value moved by up to half a quantization step, within the tensor's own range."""
    if not tensor.is_floating_point() or not (finite := tensor[tensor.isfinite()]).numel():
        return tensor
    low, high = finite.min(), finite.max()
    step = (high.clamp(min=0) - low.clamp(max=0)) / (2**bits - 1)
    moved = tensor + (torch.rand(tensor.shape, generator=generator) - 0.5) * step
    return torch.where(tensor.isfinite(), moved.clamp(low, high).to(tensor.dtype), tensor)
