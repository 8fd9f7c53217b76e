"""Tensors made inside the graph, and casts."""

import torch

from suite import case
from suite.ops._kit import Built, Fn, Op, mask, off_steps, values

CREATORS: dict[str, Op] = {
    "arange": lambda x: x + torch.arange(8),
    "arange_fraction": lambda x: x * torch.arange(-1, 1, 0.25),
    "arange_descending": lambda x: x * torch.arange(15, 0, -2),
    "full": lambda x: torch.cat([x, torch.full((2, 8), 1.5)]),
    "full_like": lambda x: torch.maximum(x, torch.full_like(x, -0.5)),
    "zeros_and_ones": lambda x: torch.stack([torch.zeros_like(x), x, x.new_ones(4, 8)]),
    "scalar_tensor": lambda x: x * torch.scalar_tensor(2.5),
    "empty_filled": lambda x: x * torch.empty_like(x).fill_(-2),
}


@case(grid={"op": CREATORS})
def create(op: Op) -> Built:
    return Fn(op), (torch.randn(4, 8),)


@case(grid={"target": {"int32": torch.int32, "int64": torch.int64, "half": torch.float16}})
def cast_to(target: torch.dtype) -> Built:
    return Fn(lambda x: x.to(target)), (off_steps(4, 16),)


@case(dtypes=["uint8", "int64", "bool"])
def cast_to_float(dtype: torch.dtype) -> Built:
    return Fn(lambda x: x.float() * 0.5), (values(dtype, 4, 16),)


@case(grid={"via": {"int32": torch.int32, "bool": torch.bool}})
def cast_round_trip(via: torch.dtype) -> Built:
    # The two casts lose information, so they may not be fused away.
    return Fn(lambda x: x.to(via).float() + x), (off_steps(4, 16) * mask(4, 16),)
