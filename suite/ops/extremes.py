"""Ranks 0, 5 and 6, empty tensors, and values near the limits of a precision."""

import torch
import torch.nn.functional as F

from suite import case
from suite.ops._kit import Built, Fn, Op

RANK0: dict[str, Op] = {
    "operand": lambda x, number: x * number,
    "only": lambda x, number: number.exp() + number,
    "unsqueeze": lambda x, number: torch.cat([x, number.unsqueeze(0)]),
    "intermediate": lambda x, number: x / x.abs().sum() - x[2] * 0.1,
    "stack": lambda x, number: torch.stack([number, x.max(), x.min()]),
}


@case(grid={"op": RANK0}, tags=["rank"])
def rank0(op: Op) -> Built:
    return Fn(op), (torch.randn(12), torch.tensor(0.75))


HIGH_RANK: dict[str, Op] = {
    "add": lambda x: x + x[0],
    "permute": lambda x: x.movedim((1, -1), (-2, 0)),
    "mean": lambda x: x.mean((1, -2)),
    "softmax": lambda x: x.softmax(-1),
    "matmul": lambda x: x @ x.mT,
    "cat": lambda x: torch.cat([x, x.relu()], 2),
}


@case(grid={"op": HIGH_RANK}, tags=["rank"])
def rank5(op: Op) -> Built:
    return Fn(op), (torch.randn(2, 3, 2, 3, 4),)


@case(grid={"op": HIGH_RANK}, tags=["rank"])
def rank6(op: Op) -> Built:
    return Fn(op), (torch.randn(2, 2, 3, 2, 3, 4),)


EMPTY: dict[str, Op] = {
    "cat": lambda x, empty: torch.cat([empty, x]),
    "output": lambda x, empty: (x.relu(), empty + 1),
    "slice": lambda x, empty: torch.cat([x[2:2], x * 2]),
    "sum": lambda x, empty: x + empty.sum(0),
    "split_piece": lambda x, empty: x.split([1, 0, 3]),
    "matmul": lambda x, empty: (x.tanh(), empty @ x.T),
}


@case(grid={"op": EMPTY}, tags=["empty"])
def empty(op: Op) -> Built:
    return Fn(op), (torch.randn(4, 6), torch.randn(0, 6))


# Each answer fits fp16, although a naive intermediate (an exponential, a square or a sum) does not.
LARGE: dict[str, Op] = {
    "softmax": lambda x: (x / 8).softmax(-1),
    "logsumexp": lambda x: x.logsumexp(-1),
    "softplus": F.softplus,
    "gelu": F.gelu,
    "asinh": torch.asinh,
    "layer_norm": lambda x: F.layer_norm(x, (8,)),
    "rms_norm": lambda x: F.rms_norm(x, (8,)),
}


@case(grid={"op": LARGE}, tags=["range"])
def large(op: Op) -> Built:
    return Fn(op), (200 * torch.randn(8, 8),)


@case(grid={"op": [torch.expm1, torch.log1p, torch.sinh]}, tags=["range"])
def small(op: Op) -> Built:
    return Fn(op), (1e-3 * torch.randn(4, 16),)


@case(tags=["range"])
def sin_many_periods() -> Built:
    # Whole numbers are exact in fp16, so any error is the range reduction's.
    return Fn(torch.sin), (torch.arange(-127.0, 129.0).reshape(16, 16),)


@case(tags=["range"])
def sin_of_late_positions() -> Built:
    # The first angle of a rotary embedding is the token's position, which fp16 holds exactly.
    return Fn(torch.sin), (torch.arange(1024.0, 1280.0).reshape(16, 16),)


@case(tags=["range"])
def mean_of_many() -> Built:
    return Fn(lambda x: x.mean(-1)), (torch.rand(4, 1024) * torch.tensor([[300], [-200], [50], [150]]),)


@case(grid={"op": {"add": torch.add, "floor_divide": lambda x, y: x // y}}, dtypes=["int32"], tags=["range"])
def ints_past_fp16(op: Op, dtype: torch.dtype) -> Built:
    return Fn(op), (
        torch.randint(-(10**6), 10**6, (4, 8), dtype=dtype),
        torch.randint(2, 9, (8,), dtype=dtype),
    )


@case(dtypes=["int64"], tags=["range"])
def ints_past_int32() -> Built:
    return Fn(lambda x: x + 1), (torch.randint(-(2**40), 2**40, (4, 8)),)
