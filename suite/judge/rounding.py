"""Runs a PyTorch model as a coarser precision would, to learn which errors that precision explains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from suite.core import torch_internals
from suite.core.torch_internals import TorchDispatchMode, pytree
from suite.flows.base import ErrorModel
from suite.flows.htp.error_model import ErrorCurve, FusingErrorModel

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
# Of an op with an offset inside: this much, or this share of its result's RMS, so it never widens a whole
# bound.
OFFSET_ERROR = 2.0**-10


@dataclass(frozen=True)
class Bfloat16Errors(ErrorModel):
    """The errors of a backend whose 16-bit float is bfloat16. On HTP's simulator they are rounding alone."""


@dataclass(frozen=True)
class _Format:
    """A float format, whose values are kept in float32."""

    nearest: Callable[[torch.Tensor], torch.Tensor]
    # A trial moves a value by up to this share of its size.
    shift: float
    # Hardware may flush the subnormals, which are the values under this.
    smallest_normal: float = 0.0


_UNDER_FLOAT32 = _Format(lambda single: (single.view(torch.int32) & ~15).view(torch.float32), 2.0**-19)
_FLOAT16 = _Format(lambda single: single.half().float(), 2.0**-10, smallest_normal=2.0**-14)
_BFLOAT16 = _Format(lambda single: single.bfloat16().float(), 2.0**-7)


def fused_curves(errors: ErrorModel) -> Mapping[str, ErrorCurve]:
    """Return the error of each activation that the backend fuses into the product before it."""
    return errors.fused if isinstance(errors, FusingErrorModel) else {}


def fused_weight(trial: int) -> float:
    """Return how much of a fused activation's error a trial has.

    That error is known in advance, so it needs less margin than noise. Trial 0 has it as measured, and the
    others have half of it, either way.
    """
    return 0.5 * (-1) ** trial if trial else 1.0


class Rounding(TorchDispatchMode):
    """Rounds what each op reads and writes: to the backend's 16-bit float, or to a little under fp32.

    An op on bfloat16 tensors is rounded to bfloat16, whatever the backend's float is.

    Trial 0 rounds to nearest. The others come in opposite pairs, which first move each value by up to
    one unit in the last place, and break ties at random. A value that the precision holds exactly is
    never moved and equal values move alike, so round(2.5) and x == x keep their one right answer.
    """

    def __init__(self, half: bool, errors: ErrorModel, trial: int) -> None:
        super().__init__()
        half_format = _BFLOAT16 if isinstance(errors, Bfloat16Errors) else _FLOAT16
        self._format = half_format if half else _UNDER_FLOAT32
        self.errors = errors if half else ErrorModel()
        self.trial = trial
        self.generator = torch.Generator().manual_seed(trial)
        self._after_product = False

    def round(self, value: Any) -> Any:
        return self._round_to(self._format, value)

    def _round_to(self, target: _Format, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.dtype not in (torch.float32, torch.float64):
            return value
        single = value.float()
        nearest = target.nearest(single)
        if not self.trial:
            return nearest.to(value.dtype)
        pair, opposite = divmod(self.trial + 1, 2)
        mixed = (single.view(torch.int32).long() + 7919 * pair) * 2654435761 % 2**32
        mixed = (mixed ^ (mixed >> 15)) * 1597334677 % 2**32
        shift = (mixed / 2**31 - 1) * (-1 if opposite else 1) * target.shift
        moved = torch.where(nearest == single, single, target.nearest(single * (1 + shift)))
        if opposite and target.smallest_normal:
            moved = torch.where(moved.abs() < target.smallest_normal, 0.0, moved)
        return moved.to(value.dtype)

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = operator.overloadpacket.__name__.rstrip("_"), kwargs or {}
        if _narrow_dtype(args, kwargs) == torch.bfloat16:
            # The backend's approximations are those of its fp16 kernels.
            return self._rounded(operator, args, kwargs, gated=False)
        curve = fused_curves(self.errors).get(name) if self._after_product else None
        # An op in place overwrites its input, so the error is read first.
        fused_error = _error_at(args[0], curve) if curve else None
        result = self._rounded(operator, args, kwargs, gated=name in self.errors.gates)
        self._after_product |= operator.overloadpacket in _PRODUCTS
        if fused_error is not None:
            result.add_(fused_error, alpha=fused_weight(self.trial))
        if name in self.errors.offset_inside and self.trial:
            values = pytree.tree_leaves(result)[0]
            scale = values[values.isfinite()].float().square().mean().sqrt().nan_to_num().clamp(max=1)
            values.add_(OFFSET_ERROR * scale * (values != 0), alpha=(-1) ** self.trial)
        if (table := self.errors.tables.get(name)) and self.trial and self._after_product:
            centre, most = table
            error = (self.errors.table_share * (result - centre)).clamp(-most, most)
            result.add_(error, alpha=(-1) ** self.trial).clamp_(2 * centre - 1, 1)
        return result

    def _rounded(self, operator: Any, args: Sequence[Any], kwargs: Any, *, gated: bool) -> Any:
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

        # A 16-bit op's result is already rounded, and so looks exact. Compute it wider to see the rounding.
        narrow = _narrow_dtype(args, kwargs)
        args, kwargs = pytree.tree_map(
            partial(_cast, narrow, torch.float32) if narrow else self.round, (args, kwargs)
        )
        if self.trial and operator in _CHOOSERS:
            result = self._choose(operator, args, kwargs)
        else:
            result = operator(*args, **kwargs)
        target = _BFLOAT16 if narrow == torch.bfloat16 else self._format
        result = pytree.tree_map(partial(self._round_to, target), result)
        return pytree.tree_map(partial(_cast, torch.float32, narrow), result) if narrow else result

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


def _narrow_dtype(args: Sequence[Any], kwargs: Any) -> torch.dtype | None:
    """Return the 16-bit float that an op computes in, if its tensors alone decide that."""
    if any(isinstance(argument, torch.dtype) for argument in (*args, *kwargs.values())):
        return None
    dtypes = {leaf.dtype for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)}
    floats = dtypes & {torch.float16, torch.bfloat16, torch.float32}
    return floats.pop() if floats in ({torch.float16}, {torch.bfloat16}) else None


def _cast(source: torch.dtype, target: torch.dtype, value: Any) -> Any:
    return value.to(target) if isinstance(value, torch.Tensor) and value.dtype == source else value


def _error_at(inputs: torch.Tensor, curve: ErrorCurve) -> torch.Tensor:
    knots = np.linspace(-curve.reach, curve.reach, len(curve.errors))
    errors = np.interp(inputs.float().nan_to_num().numpy(force=True), knots, curve.errors)
    return torch.as_tensor(errors, dtype=inputs.dtype)


def jitter(tensor: torch.Tensor, bits: int, generator: torch.Generator) -> torch.Tensor:
    """`tensor`, each value moved by up to half a quantization step, within the tensor's own range."""
    if not tensor.is_floating_point() or not (finite := tensor[tensor.isfinite()]).numel():
        return tensor
    low, high = finite.min(), finite.max()
    step = (high.clamp(min=0) - low.clamp(max=0)) / (2**bits - 1)
    moved = tensor + (torch.rand(tensor.shape, generator=generator) - 0.5) * step
    return torch.where(tensor.isfinite(), moved.clamp(low, high).to(tensor.dtype), tensor)
