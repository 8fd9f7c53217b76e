"""Max, average and adaptive pooling. Odd sizes make ceil_mode and padding matter."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from suite import case
from suite.ops._kit import FLOATS, Built, Fn, Op, distinct, uniform

Options = dict[str, Any]

WINDOWS: dict[str, Options] = {
    "padded": {"kernel_size": 3, "stride": 2, "padding": 1},
    "ceil_mode": {"kernel_size": 2, "ceil_mode": True},
    # torch drops a last window that would start in the padding.
    "ceil_mode_padded": {"kernel_size": 2, "stride": 2, "padding": 1, "ceil_mode": True},
    "uneven": {"kernel_size": (3, 2), "stride": (1, 2), "padding": (1, 0)},
}


@case(grid={"options": WINDOWS | {"dilated": {"kernel_size": 2, "stride": 1, "dilation": 2}}})
@case(grid={"options": {"default_stride": {"kernel_size": 2}}}, dtypes=FLOATS, tags=["smoke"])
def max_pool2d(options: Options) -> Built:
    return Fn(lambda x: F.max_pool2d(x, **options)), (torch.randn(1, 3, 7, 9),)


@case
def max_pool2d_negative_input() -> Built:
    # Padding with zero instead of -inf shows only where every value is below zero.
    return nn.MaxPool2d(3, 2, 1), (uniform(-4, -0.5, 1, 3, 6, 6),)


@case
def max_pool2d_indices() -> Built:
    return nn.MaxPool2d(2, return_indices=True), (distinct(1, 3, 6, 6),)


AVERAGES: dict[str, Options] = {
    "default_stride": {"kernel_size": 2},
    "exclude_padding": {"kernel_size": 3, "stride": 2, "padding": 1, "count_include_pad": False},
    "ceil_mode_overhang": {"kernel_size": 4, "stride": 3, "padding": 1, "ceil_mode": True},
}


@case(grid={"options": WINDOWS | AVERAGES})
def avg_pool2d(options: Options) -> Built:
    return Fn(lambda x: F.avg_pool2d(x, **options)), (torch.randn(1, 3, 7, 9),)


@case(grid={"op": {"max": F.max_pool2d, "avg": F.avg_pool2d, "adaptive_avg": F.adaptive_avg_pool2d}})
def pool2d_unbatched(op: Op) -> Built:
    return Fn(lambda x: op(x, 2)), (torch.randn(3, 6, 8),)


POOL1D: dict[str, Op] = {
    "max": lambda x: F.max_pool1d(x, 3, 2, 1),
    "avg": lambda x: F.avg_pool1d(x, 3, 2, 1),
    "adaptive_avg": lambda x: F.adaptive_avg_pool1d(x, 4),
}


@case(grid={"op": POOL1D})
def pool1d(op: Op) -> Built:
    return Fn(op), (torch.randn(2, 3, 12),)


POOL3D: dict[str, Op] = {
    "max": lambda x: F.max_pool3d(x, 2),
    "max_padded_ceil": lambda x: F.max_pool3d(x, (2, 3, 3), (1, 2, 2), (0, 1, 1), ceil_mode=True),
    "avg": lambda x: F.avg_pool3d(x, 2),
    "avg_exclude_padding": lambda x: F.avg_pool3d(x, 3, 2, 1, count_include_pad=False),
    "adaptive_avg": lambda x: F.adaptive_avg_pool3d(x, (2, 3, 2)),
    "adaptive_avg_uneven": lambda x: F.adaptive_avg_pool3d(x, (3, 4, 3)),
}


@case(grid={"op": POOL3D})
def pool3d(op: Op) -> Built:
    return Fn(op), (torch.randn(1, 2, 4, 6, 8),)


SIZES = {"global": 1, "even": (3, 2), "uneven": (4, 3)}


@case(grid={"size": SIZES | {"keep_height": (None, 2), "enlarging": (8, 12)}})
def adaptive_avg_pool2d(size: Any) -> Built:
    return nn.AdaptiveAvgPool2d(size), (torch.randn(2, 6, 6, 8),)


@case(grid={"size": SIZES})
def adaptive_max_pool2d(size: Any) -> Built:
    return nn.AdaptiveMaxPool2d(size), (torch.randn(2, 6, 6, 8),)
