"""Elementwise functions of one tensor, each inside its domain and away from its poles."""

import torch

from suite import case
from suite.ops._kit import Built, Fn, Op, nonzero, off_steps, uniform, values


@case(grid={"op": [torch.abs, torch.neg, torch.exp, torch.expm1, torch.sin, torch.cos, torch.atan]})
@case(grid={"op": [torch.sinh, torch.cosh, torch.asinh, torch.erf]})
@case(grid={"op": [torch.exp]}, dtypes=["float16"])
def unary(op: Op) -> Built:
    return Fn(op), (uniform(-3, 3, 2, 3, 16),)


@case(grid={"op": [torch.log, torch.log2, torch.log1p, torch.sqrt, torch.rsqrt]})
def positive(op: Op) -> Built:
    return Fn(op), (uniform(0.2, 6, 2, 3, 16),)


@case(grid={"op": [torch.asin, torch.acos, torch.atanh, torch.tan]})
def unit_range(op: Op) -> Built:
    return Fn(op), (uniform(-0.9, 0.9, 2, 3, 16),)


@case
def acosh() -> Built:
    return Fn(torch.acosh), (uniform(1.1, 6, 4, 16),)


@case
def reciprocal() -> Built:
    return Fn(torch.reciprocal), (nonzero(4, 16),)


@case(grid={"op": [torch.floor, torch.ceil, torch.round, torch.trunc, torch.sign]})
def stepwise(op: Op) -> Built:
    return Fn(op), (off_steps(4, 16),)


@case
def round_half_to_even() -> Built:
    return Fn(torch.round), (torch.arange(-8, 8) + 0.5,)


@case(grid={"op": [torch.abs, torch.neg, torch.sign]}, dtypes=["int32"])
def integer(op: Op, dtype: torch.dtype) -> Built:
    return Fn(op), (values(dtype, 4, 16),)


CLAMPS: dict[str, Op] = {
    "min_only": lambda x: x.clamp(min=-0.5),
    "max_only": lambda x: x.clamp(max=0.5),
    "zero_max": lambda x: x.clamp(-1.0, 0.0),
    "infinite_max": lambda x: x.clamp(-0.5, float("inf")),
}


@case(grid={"op": CLAMPS})
@case(grid={"op": {"int_bounds": lambda x: x.clamp(-1, 2)}}, dtypes=["float32", "int32", "int64"])
def clamp(op: Op, dtype: torch.dtype) -> Built:
    return Fn(op), (values(dtype, 4, 16),)


@case
def clamp_tensor_bounds() -> Built:
    return Fn(torch.clamp), (torch.randn(4, 16), uniform(-1, 0, 16), uniform(0, 1, 4, 1))


@case(grid={"exponent": [2, 3, -1]})
def pow_signed_base(exponent: float) -> Built:
    return Fn(lambda x: x**exponent), (nonzero(4, 16),)


@case(grid={"exponent": [0.5, -1.5]})
def pow_positive_base(exponent: float) -> Built:
    return Fn(lambda x: x**exponent), (uniform(0.4, 4, 4, 16),)
