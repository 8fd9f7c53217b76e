"""Reductions, scans and orderings."""

from typing import Any

import torch

from suite import case
from suite.ops._kit import FLOATS, Built, Fn, Op, distinct, mask, nonzero, values

AXES = {"last": {"dim": -1}, "first_keepdim": {"dim": 0, "keepdim": True}, "apart": {"dim": (0, -1)}}


@case(grid={"op": [torch.sum, torch.mean, torch.amax], "options": AXES})
@case(grid={"op": [torch.amin, torch.prod, torch.logsumexp], "options": {"dim1": {"dim": 1}}})
@case(grid={"op": [torch.sum, torch.mean, torch.max], "options": {"all": {}}})
@case(grid={"op": [torch.sum], "options": {"empty_dims": {"dim": ()}}})
@case(grid={"op": [torch.mean], "options": {"none_keepdim": {"dim": None, "keepdim": True}}})
def reduce(op: Op, options: dict[str, Any]) -> Built:
    # The offset keeps a total from cancelling to nearly nothing.
    return Fn(lambda x: op(x, **options)), (torch.randn(2, 4, 5, 3) + 0.3,)


@case(dtypes=["int64", "bool"])
def sum_counts(dtype: torch.dtype) -> Built:
    return Fn(lambda x: x.sum(1)), (values(dtype, 12, 6),)


@case(dtypes=FLOATS, tags=["smoke"])
def mean_spatial() -> Built:
    return Fn(lambda x: x.mean((2, 3), keepdim=True)), (torch.randn(2, 8, 4, 4),)


SPREADS: dict[str, Op] = {
    "var": lambda x: x.var(-1),
    "var_biased": lambda x: x.var((0, 2), unbiased=False, keepdim=True),
    "var_correction2": lambda x: x.var(1, correction=2),
    "std": lambda x: x.std(0),
    "var_mean": lambda x: torch.var_mean(x, -1),
}


@case(grid={"op": SPREADS})
def spread(op: Op) -> Built:
    return Fn(op), (torch.randn(3, 5, 4),)


@case(grid={"order": {"l0": 0, "l1": 1, "l2": 2, "l3": 3, "inf": torch.inf}})
def vector_norm(order: float) -> Built:
    return Fn(lambda x: torch.linalg.vector_norm(x, order, dim=1)), (nonzero(8, 4, 3) * mask(8, 4, 3),)


@case
def vector_norm_all_keepdim() -> Built:
    return Fn(lambda x: torch.linalg.vector_norm(x, keepdim=True)), (torch.randn(3, 4, 5),)


@case(grid={"op": [torch.argmax, torch.argmin], "options": {"flat": {}, "last": {"dim": -1}}})
@case(grid={"op": [torch.argmax], "options": {"channel_keepdim": {"dim": 1, "keepdim": True}}})
@case(grid={"op": [torch.max, torch.min], "options": {"dim1": {"dim": 1}}})
@case(grid={"op": [torch.max], "options": {"last_keepdim": {"dim": -1, "keepdim": True}}})
@case(grid={"op": [torch.median], "options": {"last": {"dim": -1}}})
def pick(op: Op, options: dict[str, Any]) -> Built:
    return Fn(lambda x: op(x, **options)), (distinct(2, 4, 3, 5),)


ORDERINGS: dict[str, Op] = {
    "topk_smallest": lambda x: x.topk(2, largest=False),
    "topk_dim0": lambda x: x.topk(2, dim=0),
    "topk_whole_row": lambda x: x.topk(6),
    "sort_descending": lambda x: x.sort(descending=True),
    "sort_dim1": lambda x: x.sort(1),
    "sort_stable": lambda x: x.sort(stable=True, dim=-1, descending=True),
    "argsort": torch.argsort,
}


@case(grid={"op": ORDERINGS})
def order(op: Op) -> Built:
    return Fn(op), (distinct(4, 5, 6),)


@case(grid={"dim": [0]})
@case(grid={"dim": [-1]}, dtypes=["float32", "int64", "bool"])
def cumsum(dim: int, dtype: torch.dtype) -> Built:
    return Fn(lambda x: x.cumsum(dim)), (values(dtype, 4, 3, 8),)


@case
def cumprod() -> Built:
    return Fn(lambda x: x.cumprod(1)), (nonzero(8, 4),)
