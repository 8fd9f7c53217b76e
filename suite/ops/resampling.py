"""Resizing and grid sampling."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from suite import case
from suite.ops._kit import Built, Fn, uniform

Options = dict[str, Any]

SIZES: dict[str, Options] = {
    "double": {"scale_factor": 2},
    "to_size": {"size": (11, 13)},
    "down": {"size": (5, 3)},
    # The factor, not the ratio of the rounded sizes, decides where samples fall.
    "by_1p7": {"scale_factor": 1.7},
}
ALIGNED: dict[str, Options] = {"aligned": {"size": (11, 13), "align_corners": True}}
BILINEAR: dict[str, Options] = {
    "recomputed": {"scale_factor": 1.7, "recompute_scale_factor": True},
    "antialias": {"size": (3, 4), "antialias": True},
    "to_one_row": {"size": (1, 5), "align_corners": True},
}


@case(grid={"mode": ["nearest", "bilinear", "bicubic"], "options": SIZES})
@case(grid={"mode": ["bilinear", "bicubic"], "options": ALIGNED})
@case(grid={"mode": ["bilinear"], "options": BILINEAR})
@case(grid={"mode": ["nearest-exact"], "options": {"to_size": SIZES["to_size"]}})
@case(grid={"mode": ["area"], "options": {"down": SIZES["down"]}})
def resize(mode: str, options: Options) -> Built:
    return Fn(lambda x: F.interpolate(x, mode=mode, **options)), (torch.randn(1, 3, 6, 8),)


@case(grid={"mode": ["nearest", "linear"]})
def resize1d(mode: str) -> Built:
    return nn.Upsample(13, mode=mode), (torch.randn(2, 3, 8),)


@case(grid={"mode": ["nearest", "trilinear"]})
def resize3d(mode: str) -> Built:
    return nn.Upsample((4, 7, 5), mode=mode), (torch.randn(1, 2, 2, 3, 4),)


def _grid(size: int, *shape: int, aligned: bool) -> Tensor:
    """Draw points up to two pixels outside the image, and never near halfway between two pixels."""
    pixels = torch.randint(-2, size + 2, shape) + uniform(-0.3, 0.3, *shape)
    return 2 * pixels / (size - 1) - 1 if aligned else (2 * pixels + 1) / size - 1


@case(
    grid={
        "mode": ["bilinear", "nearest", "bicubic"],
        "padding": ["zeros", "border", "reflection"],
        "aligned": {"aligned": True, "unaligned": False},
    }
)
def grid_sample(mode: str, padding: str, *, aligned: bool) -> Built:
    net = Fn(lambda image, grid: F.grid_sample(image, grid, mode, padding, aligned))
    return net, (torch.randn(1, 3, 6, 6), _grid(6, 1, 7, 8, 2, aligned=aligned))


@case(grid={"mode": ["bilinear", "nearest"]})
def grid_sample3d(mode: str) -> Built:
    net = Fn(lambda volume, grid: F.grid_sample(volume, grid, mode, "border", align_corners=False))
    return net, (torch.randn(1, 2, 4, 4, 4), _grid(4, 1, 3, 4, 5, 3, aligned=False))


@case
def affine_grid() -> Built:
    return Fn(lambda theta: F.affine_grid(theta, [2, 1, 4, 5], align_corners=False)), (torch.randn(2, 2, 3),)
