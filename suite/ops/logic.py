"""Comparisons, boolean and bitwise ops, and selection by a mask."""

import torch
from torch import Tensor

from suite import case
from suite.ops._kit import Built, Fn, Op, mask, uniform, values


def _levels(dtype: torch.dtype, *shape: int) -> Tensor:
    """Draw from a few distinct values, so that ties, which tell `<` from `<=`, are common."""
    return torch.randint(-1, 3, shape).to(dtype)


@case(grid={"op": [torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge]})
@case(grid={"op": [torch.eq, torch.lt]}, dtypes=["int64"])
def compare(op: Op, dtype: torch.dtype) -> Built:
    return Fn(op), (_levels(dtype, 6, 16), _levels(dtype, 16))


@case(grid={"op": [torch.eq, torch.le]})
def compare_scalar(op: Op) -> Built:
    return Fn(lambda x: op(x, 1)), (_levels(torch.float32, 6, 16),)


@case(dtypes=["int32"])
def compare_int_with_fraction(dtype: torch.dtype) -> Built:
    return Fn(lambda x: x >= 0.5), (_levels(dtype, 6, 16),)


@case(grid={"op": [torch.logical_and, torch.logical_or, torch.logical_xor]}, dtypes=["bool"])
@case(grid={"op": [torch.logical_and]}, dtypes=["int32"])
@case(grid={"op": [torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor]}, dtypes=["bool", "int32"])
def logic(op: Op, dtype: torch.dtype) -> Built:
    return Fn(op), (values(dtype, 6, 16), values(dtype, 6, 16))


@case(grid={"op": [torch.logical_not, torch.bitwise_not]}, dtypes=["bool", "int32"])
def invert(op: Op, dtype: torch.dtype) -> Built:
    return Fn(op), (values(dtype, 6, 16),)


@case(dtypes=["int32"])
def bit_shifts(dtype: torch.dtype) -> Built:
    return Fn(lambda x: (x << 2, x >> 1)), (values(dtype, 4, 8),)


@case(grid={"op": [torch.isnan, torch.isinf, torch.isfinite]})
@case(grid={"op": {"nan_to_num": lambda x: x.nan_to_num(0.5, 3.0, -3.0)}})
def special_values(op: Op) -> Built:
    x = torch.randn(48)
    x[:24] = torch.tensor([torch.nan, torch.inf, -torch.inf]).repeat(8)
    return Fn(op), (x[torch.randperm(48)].reshape(4, 12),)


@case(dtypes=["float32", "int64"])
def where_broadcast(dtype: torch.dtype) -> Built:
    return Fn(torch.where), (mask(4, 1, 8), values(dtype, 4, 3, 8), values(dtype, 8))


MASKED: dict[str, Op] = {
    "where_scalar": lambda x, keep: torch.where(keep, x, -1.5),
    "where_two_scalars": lambda x, keep: x * torch.where(keep, 2.0, -0.5),
    "fill": lambda x, keep: x.masked_fill(~keep, 2.0),
}


@case(grid={"op": MASKED})
def masked(op: Op) -> Built:
    return Fn(op), (torch.randn(2, 4, 8), mask(4, 8))


@case(grid={"op": [torch.any, torch.all]}, dtypes=["bool"])
def rows(op: Op) -> Built:
    return Fn(lambda x: op(x, -1)), (mask(8, 6, 2),)


@case(dtypes=["float32", "int32"])
def any_cancelling_values(dtype: torch.dtype) -> Built:
    # Rows that sum to zero catch an `any` that is lowered as a sum.
    x = torch.tensor([[1, -1], [0, 0], [0, 2], [-3, 3], [0, 0], [1, 0]], dtype=dtype)
    return Fn(lambda x: x.any(1, keepdim=True)), (x,)


@case
def any_fractions() -> Built:
    # Values below 1 catch an `any` that casts to integers first.
    return Fn(lambda x: x.any(-1)), (uniform(0.3, 0.9, 16, 2) * mask(16, 2),)
