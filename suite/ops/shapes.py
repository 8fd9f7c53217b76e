"""Ops that move data without changing it."""

import torch
import torch.nn.functional as F
from torch import nn

from suite import case
from suite.ops._kit import Built, Fn, Op, values

VIEWS: dict[str, Op] = {
    "flatten": lambda x: x.flatten(1),
    "squeeze_all": torch.squeeze,
    "squeeze_no_op": lambda x: x.squeeze(0),
    "unsqueeze_last": lambda x: x.unsqueeze(-1),
    "transpose": lambda x: x.transpose(0, -1),
    "permute_negative": lambda x: x.permute(-1, 0, -2, 1),
    "expand": lambda x: x.expand(-1, 3, -1, -1),
    "expand_new_dim": lambda x: x.expand(2, -1, 3, -1, -1),
    "repeat": lambda x: x.repeat(1, 2, 1, 3),
    "repeat_new_dim": lambda x: x.repeat(2, 1, 1, 1, 2),
    "repeat_interleave": lambda x: x.repeat_interleave(2, dim=2),
    "flip": lambda x: x.flip(-1),
    "flip_two": lambda x: x.flip(0, 2),
    "roll_flat": lambda x: x.roll(5),
    "roll_two": lambda x: x.roll((1, -2), (2, 3)),
    "roll_past_size": lambda x: x.roll(8, -1),
    "roll_zero": lambda x: x.roll((0, 1), (2, 3)),
    "diagonal": lambda x: x.diagonal(1, -2, -1),
    "diagonal_below": lambda x: x.diagonal(-1, 3, 0),
    "unfold": lambda x: x.unfold(-1, 3, 2),
    "as_strided": lambda x: x.as_strided((4, 5), (6, 2), 3),
    "triu": lambda x: x.triu(1),
    "tril": lambda x: x.tril(-1),
}


@case(grid={"op": VIEWS})
@case(grid={"op": {"reshape": lambda x: x.reshape(3, -1, 4)}}, tags=["smoke"])
@case(grid={"op": {"transpose": VIEWS["transpose"]}}, dtypes=["float16", "int64", "bool"])
@case(grid={"op": {"expand": VIEWS["expand"]}}, dtypes=["bool"])
def shape(op: Op, dtype: torch.dtype) -> Built:
    return Fn(op), (values(dtype, 2, 1, 4, 6),)


SLICES: dict[str, Op] = {
    "negative_bounds": lambda x: x[:, -4:-1],
    "step": lambda x: x[..., 1::3],
    "end_past_size": lambda x: x[:, 2:100],
    "start_before_zero": lambda x: x[:, -100:3],
    "select_negative": lambda x: x.select(-1, -2),
    "narrow": lambda x: x.narrow(1, -3, 2),
}


@case(grid={"op": SLICES})
@case(grid={"op": {"step": SLICES["step"]}}, dtypes=["int64"])
def sliced(op: Op, dtype: torch.dtype) -> Built:
    return Fn(op), (values(dtype, 3, 5, 8),)


CUTS: dict[str, Op] = {
    "short_last": lambda x: x.split(3, -1),
    "one_piece": lambda x: x.split(10, 1),
    "chunk_uneven": lambda x: x.chunk(3, 1),
    "unbind_default": torch.unbind,
}


@case(grid={"op": CUTS})
def split(op: Op) -> Built:
    return Fn(op), (torch.randn(3, 5, 8),)


JOINS: dict[str, Op] = {
    "cat_default": lambda x, y: torch.cat([x, y]),
    "cat_repeated": lambda x, y: torch.cat([x, y, x], 1),
    "cat_unequal_scales": lambda x, y: torch.cat([x, 20 * y], 1),
    "stack_default": lambda x, y: torch.stack([x, y]),
}


@case(grid={"op": JOINS})
@case(grid={"op": {"cat_last": lambda x, y: torch.cat([x, y], -1)}}, dtypes=["float32", "int64", "bool"])
@case(grid={"op": {"stack_last": lambda x, y: torch.stack([x, y], -1)}}, dtypes=["float32", "int32"])
def join(op: Op, dtype: torch.dtype) -> Built:
    return Fn(op), (values(dtype, 2, 3, 4), values(dtype, 2, 3, 4))


@case(grid={"op": [F.pixel_shuffle, F.pixel_unshuffle, F.channel_shuffle]})
def rearrange(op: Op) -> Built:
    return Fn(lambda x: op(x, 2)), (torch.randn(2, 8, 4, 6),)


@case
def pixel_shuffle_unbatched() -> Built:
    return nn.PixelShuffle(3), (torch.randn(18, 2, 3),)
