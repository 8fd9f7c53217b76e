"""Arithmetic on two operands: broadcasting, scalars, alpha, rounding modes and type promotion."""

import torch

from suite import case
from suite.ops._kit import FLOATS, Built, Fn, Op, nonzero, off_steps, uniform, values


@case(grid={"op": [torch.add]}, dtypes=[*FLOATS, "int32", "int64"], tags=["smoke"])
@case(grid={"op": [torch.mul]}, dtypes=["float32", "int64", "bool"])
@case(grid={"op": [torch.sub, torch.maximum]}, dtypes=["float32", "int32"])
@case(grid={"op": [torch.minimum]})
def binary(op: Op, dtype: torch.dtype) -> Built:
    return Fn(op), (values(dtype, 2, 3, 8), values(dtype, 2, 3, 8))


BROADCASTS = {
    "both_sides": ((3, 1, 5), (1, 4, 1)),
    "lower_rank_first": ((5,), (2, 3, 4, 5)),
    "channels": ((2, 4, 4, 4), (4, 1, 1)),
}


@case(grid={"op": [torch.sub, torch.div], "shapes": BROADCASTS})
def broadcast(op: Op, shapes: tuple[tuple[int, ...], tuple[int, ...]]) -> Built:
    return Fn(op), (torch.randn(shapes[0]), nonzero(*shapes[1]))


@case(grid={"op": [torch.add, torch.sub, torch.rsub]})
def alpha(op: Op) -> Built:
    return Fn(lambda x, y: op(x, y, alpha=-2.5)), (torch.randn(4, 8), torch.randn(4, 8))


WITH_SCALAR: dict[str, Op] = {
    "add": lambda x: x + 1.5,
    "add_alpha": lambda x: torch.add(x, 0.5, alpha=3),
    "rsub": lambda x: 1 - x,
    "rsub_alpha": lambda x: torch.rsub(x, 1.0, alpha=2),
    "mul_negative": lambda x: x * -3,
    "rdiv": lambda x: 2 / x,
}


@case(grid={"op": WITH_SCALAR})
def scalar(op: Op) -> Built:
    return Fn(op), (nonzero(4, 8),)


DIVISIONS: dict[str, Op] = {
    "floor": lambda x, y: torch.div(x, y, rounding_mode="floor"),
    "trunc": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "floor_divide": torch.floor_divide,
    "remainder": torch.remainder,
    "fmod": torch.fmod,
}


@case(grid={"op": DIVISIONS}, dtypes=["float32", "int32"])
def division(op: Op, dtype: torch.dtype) -> Built:
    # Both signs on both sides, where these five differ, and no float quotient near a whole number.
    divisor = 2 * nonzero(4, 16)
    return Fn(op), ((off_steps(4, 16) * divisor).to(dtype), divisor.to(dtype))


@case
def remainder_negative_scalar() -> Built:
    return Fn(lambda x: x % -1.5), (off_steps(4, 16),)


@case(grid={"op": [torch.atan2, torch.logaddexp, torch.copysign]})
def quadrants(op: Op) -> Built:
    return Fn(op), (nonzero(4, 16), nonzero(4, 16))


@case
def pow_tensor_exponent() -> Built:
    return Fn(torch.pow), (uniform(0.5, 3, 4, 16), uniform(-2, 2, 16))


@case(grid={"op": {"lerp": torch.lerp, "addcmul": lambda x, y, z: torch.addcmul(x, y, z, value=0.5)}})
def ternary(op: Op) -> Built:
    return Fn(op), (torch.randn(4, 8), torch.randn(4, 8), torch.rand(4, 8))


PROMOTIONS: dict[str, Op] = {"float_scalar": lambda x: x * 0.5, "true_divide": lambda x: x / 4}


@case(grid={"op": PROMOTIONS}, dtypes=["int32"])
def promote(op: Op, dtype: torch.dtype) -> Built:
    return Fn(op), (values(dtype, 4, 8),)


@case(dtypes=["int64", "bool"])
def promote_times_float(dtype: torch.dtype) -> Built:
    return Fn(torch.mul), (values(dtype, 4, 8), torch.randn(4, 8))
