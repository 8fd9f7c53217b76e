"""Runs a PyTorch model as a coarser precision would, to learn which errors that precision explains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from suite.core import torch_internals
from suite.core.torch_internals import TorchDispatchMode, pytree
from suite.judge.float_formats import BFLOAT16, FLOAT16, UNDER_FLOAT32, FloatFormat
from suite.judge.rounded_weights import RoundedWeights
from suite.records.error_model import ErrorCurve, ErrorModel, FusingErrorModel

_aten = torch.ops.aten
# These ops return indices. Where values tie, any of their indices is right.
_CHOOSERS = {
    _aten.argmax.default, _aten.argmin.default, _aten.max.dim, _aten.min.dim, _aten.topk.default,
    _aten.sort.default, _aten.kthvalue.default, _aten.median.dim, _aten.nanmedian.dim,
    _aten.max_pool2d_with_indices.default, _aten.max_pool3d_with_indices.default,
    _aten.adaptive_max_pool2d.default, _aten.adaptive_max_pool3d.default,
}  # fmt: skip
_PRODUCTS = {_aten.convolution, _aten.mm, _aten.addmm, _aten.bmm, _aten.baddbmm, _aten.linear, _aten.matmul}
# The namespaces of the ops that quantize and dequantize.
_QUANTIZERS = ("quantized_decomposed", "torchao")
# The error of an op that is computed through a value near 1. Where the RMS of its result is under 1, the
# error is this share of that RMS, so that it never widens the bound of a whole output.
OFFSET_ERROR = 2.0**-10


@dataclass(frozen=True)
class Bfloat16Errors(ErrorModel):
    """The errors of a backend whose 16-bit float is bfloat16. On HTP's simulator they are rounding alone."""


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

    def __init__(self, *, half: bool, errors: ErrorModel, trial: int) -> None:
        super().__init__()
        half_format = BFLOAT16 if isinstance(errors, Bfloat16Errors) else FLOAT16
        self._format = half_format if half else UNDER_FLOAT32
        self._errors = errors if half else ErrorModel()
        self._trial = trial
        self._tie_breaker = torch.Generator().manual_seed(trial)
        self._weights = RoundedWeights(self.round)
        # Whether the model has run a convolution or a matrix product, into which an activation may be fused.
        self._after_product = False

    def round(self, value: Any) -> Any:
        """Round a float32 or float64 tensor as this trial does, and return anything else as it is."""
        return self._round_to(self._format, value)

    def _round_to(self, target: FloatFormat, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.dtype not in (torch.float32, torch.float64):
            return value
        return target.round(value, self._trial)

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        """Run one op with rounding, and add the errors that the backend's own kernel for it has."""
        kwargs = kwargs or {}
        if _narrow_dtype(args, kwargs) == torch.bfloat16:
            # The backend's approximations are those of its fp16 kernels.
            return self._run_rounded(operator, args, kwargs, gated=False)
        name = operator.overloadpacket.__name__.rstrip("_")
        curve = fused_curves(self._errors).get(name) if self._after_product else None
        # An op in place overwrites its input, so the error is read first.
        fused_error = _error_at(args[0], curve) if curve else None
        result = self._run_rounded(operator, args, kwargs, gated=name in self._errors.gates)
        if operator.overloadpacket in _PRODUCTS:
            self._after_product = True

        if fused_error is not None:
            result.add_(fused_error, alpha=fused_weight(self._trial))
        if self._trial and name in self._errors.offset_inside:
            self._add_offset_error(pytree.tree_leaves(result)[0])
        if self._trial and self._after_product and name in self._errors.tables:
            self._add_table_error(result, *self._errors.tables[name])
        return result

    def _add_offset_error(self, result: torch.Tensor) -> None:
        """Add the error of an op that is computed through a value near 1, as exp(x) - 1 is. Zeros stay."""
        scale = result[result.isfinite()].float().square().mean().sqrt().nan_to_num().clamp(max=1)
        error = torch.where(result != 0, OFFSET_ERROR * scale, 0.0)
        result.add_(error, alpha=(-1) ** self._trial)

    def _add_table_error(self, result: torch.Tensor, centre: float, largest_error: float) -> None:
        """Add the error of a coarse table for tanh or sigmoid, within the function's range."""
        error = (self._errors.table_share * (result - centre)).clamp(-largest_error, largest_error)
        result.add_(error, alpha=(-1) ** self._trial).clamp_(2 * centre - 1, 1)

    def _run_rounded(self, operator: Any, args: Sequence[Any], kwargs: Any, *, gated: bool) -> Any:
        """Run an op with rounding, and keep any aliasing between its result and its arguments."""
        is_view, mutates = torch_internals.aliasing(operator)
        if mutates:
            self._weights.forget(pytree.tree_leaves((args, kwargs)))
        if operator.namespace in _QUANTIZERS:
            # Scales stay in fp32 on any backend, and a dequantized value is never stored as a float.
            return operator(*args, **kwargs)
        if gated and "out" not in kwargs:
            result = self._run_gated(operator, args[0], kwargs)
            return args[0].copy_(result) if mutates else result
        if mutates:
            result = operator(*args, **kwargs)
            rounded = self.round(result)
            if rounded is not result:
                result.copy_(rounded)
            return result
        if is_view:
            self._weights.note(args[0])
            return operator(*args, **kwargs)
        if operator is _aten.embedding.default and not _narrow_dtype(args, kwargs):
            # A value's rounding depends on that value alone. So the few rows that are looked up are rounded
            # in place of the whole table, and then again as the op's result.
            return self.round(self.round(operator(*args, **kwargs)))
        return self._run_functional(operator, args, kwargs)

    def _run_functional(self, operator: Any, args: Sequence[Any], kwargs: Any) -> Any:
        """Run an op that returns new tensors, with its arguments and its results rounded."""
        narrow = _narrow_dtype(args, kwargs)
        # A 16-bit op's result is already rounded, and so looks exact. Compute it wider to see the rounding.
        prepare = partial(_cast, narrow, torch.float32) if narrow else self._weights.round
        args, kwargs = pytree.tree_map(prepare, (args, kwargs))
        if self._trial and operator in _CHOOSERS:
            result = self._run_with_random_ties(operator, args, kwargs)
        else:
            result = operator(*args, **kwargs)
        target = BFLOAT16 if narrow == torch.bfloat16 else self._format
        result = pytree.tree_map(partial(self._round_to, target), result)
        return pytree.tree_map(partial(_cast, torch.float32, narrow), result) if narrow else result

    def _run_gated(self, operator: Any, argument: torch.Tensor, kwargs: Any) -> torch.Tensor:
        """Compute a sigmoid, SiLU or GELU through its gate, which is the factor from 0 to 1 in it.

        The backend's gate is no more exact near 0 than near 0.5, as if it were 0.5 + 0.5 tanh.
        """
        x = self.round(argument.float())
        if operator in (_aten.gelu.default, _aten.gelu_.default):
            gate = torch.where(x == 0, 0.5, _aten.gelu.default(x, **kwargs) / x)
        else:
            gate = x.sigmoid()
        gate = self.round(gate + 0.5) - 0.5
        is_sigmoid = operator in (_aten.sigmoid.default, _aten.sigmoid_.default)
        result = self.round(gate if is_sigmoid else x * gate)
        return result.to(argument.dtype if argument.is_floating_point() else x.dtype)

    def _run_with_random_ties(self, operator: Any, args: Sequence[Any], kwargs: Any) -> Any:
        """Run an op that returns indices, after a nudge that is too small to do more than break ties."""
        values = args[0].double()
        nudge = torch.rand(values.shape, generator=self._tie_breaker, dtype=torch.float64)
        nudged_values = values + nudge * (values.abs().nan_to_num(posinf=0) * 1e-10 + 1e-30)
        nudged_result = operator(nudged_values, *args[1:], **kwargs)
        if isinstance(nudged_result, torch.Tensor):
            return nudged_result
        # The op returns values and indices, and only the indices may show the nudge.
        return operator(*args, **kwargs)[0], nudged_result[1]


def _narrow_dtype(args: Sequence[Any], kwargs: Any) -> torch.dtype | None:
    """Return the 16-bit float that an op computes in, if its tensors alone decide that."""
    if any(isinstance(argument, torch.dtype) for argument in (*args, *kwargs.values())):
        return None
    dtypes = {leaf.dtype for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)}
    floats = dtypes & {torch.float16, torch.bfloat16, torch.float32}
    return floats.pop() if floats in ({torch.float16}, {torch.bfloat16}) else None


def _cast(source: torch.dtype, target: torch.dtype, value: Any) -> Any:
    """Convert a tensor of the source dtype to the target dtype, and return anything else as it is."""
    return value.to(target) if isinstance(value, torch.Tensor) and value.dtype == source else value


def _error_at(inputs: torch.Tensor, curve: ErrorCurve) -> torch.Tensor:
    """Return a fused activation's error at these inputs, interpolated between the measured points."""
    knots = np.linspace(-curve.reach, curve.reach, len(curve.errors))
    errors = np.interp(inputs.float().nan_to_num().numpy(force=True), knots, curve.errors)
    return torch.as_tensor(errors, dtype=inputs.dtype)


def jitter(tensor: torch.Tensor, bits: int, generator: torch.Generator) -> torch.Tensor:
    """Move each finite float by up to half a quantization step, within the tensor's own range."""
    if not tensor.is_floating_point():
        return tensor
    finite = tensor[tensor.isfinite()]
    if not finite.numel():
        return tensor
    low, high = finite.min(), finite.max()
    step = (high.clamp(min=0) - low.clamp(max=0)) / (2**bits - 1)
    moved = tensor + (torch.rand(tensor.shape, generator=generator) - 0.5) * step
    return torch.where(tensor.isfinite(), moved.clamp(low, high).to(tensor.dtype), tensor)
