"""Normalization layers, with statistics and affine weights away from their initial values."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from suite import case
from suite.ops._kit import FLOATS, Built, Fn, trained, weight

Options = dict[str, Any]


def _features(*shape: int) -> Tensor:
    """Draw values that are neither centred nor of unit variance, so that skipping the normalization shows."""
    return 2 * torch.randn(shape) + 1


BATCH_NORMS = {"no_affine": {"affine": False}, "batch_stats": {"track_running_stats": False}}


@case(grid={"options": BATCH_NORMS | {"large_eps": {"eps": 0.5}}})
@case(grid={"options": {"plain": {}}}, dtypes=FLOATS, tags=["smoke"])
def batch_norm2d(options: Options) -> Built:
    return trained(nn.BatchNorm2d(4, **options)), (_features(2, 4, 4, 5),)


@case(grid={"shape": {"rank2": (6, 4), "rank3": (2, 4, 4)}})
def batch_norm1d(shape: tuple[int, ...]) -> Built:
    return trained(nn.BatchNorm1d(4)), (_features(*shape),)


@case
def batch_norm3d() -> Built:
    return trained(nn.BatchNorm3d(4)), (_features(1, 4, 2, 3, 4),)


LAYER_NORMS = {
    "no_affine": {"elementwise_affine": False},
    "no_bias": {"bias": False},
    "large_eps": {"eps": 2.0},
    "two_dims": {"normalized_shape": (5, 16)},
}


@case(grid={"options": LAYER_NORMS})
@case(grid={"options": {"plain": {}}}, dtypes=FLOATS, tags=["smoke"])
def layer_norm(options: Options) -> Built:
    return trained(nn.LayerNorm(**{"normalized_shape": 16, **options})), (_features(2, 3, 5, 16),)


@case
def layer_norm_large_bias() -> Built:
    # A quantizer that maps the largest bias to the very end of int32's range may round it past that end.
    norm = nn.LayerNorm(8)
    norm.bias.data[0] = 5.0
    return norm, (_features(2, 5, 8),)


@case
def layer_norm_of_constants() -> Built:
    # As at the start of DETR's decoder, the compiler can work out the norm's input by itself.
    def start_decoding(x: Tensor, queries: Tensor, linear: nn.Module, norm: nn.Module) -> Tensor:
        return x + norm(linear(queries) + queries)

    state = {"queries": weight(1, 16, 64), "linear": nn.Linear(64, 64), "norm": trained(nn.LayerNorm(64))}
    return Fn(start_decoding, **state), (torch.randn(1, 16, 64),)


@case
def layer_norm_residual_tanh() -> Built:
    # In 16 bits, HTP has been wrong on this block though right without the norm, the sum or the tanh.
    def block(x: Tensor, norm: nn.Module, linear: nn.Module) -> Tensor:
        normalized = norm(x)
        return torch.tanh(linear(normalized) + normalized * 0.125)

    return Fn(block, norm=trained(nn.LayerNorm(32)), linear=nn.Linear(32, 32)), (_features(1, 16, 32),)


RMS_NORMS = {name: LAYER_NORMS[name] for name in ("no_affine", "large_eps", "two_dims")}


@case(grid={"options": {"plain": {}} | RMS_NORMS})
def rms_norm(options: Options) -> Built:
    return trained(nn.RMSNorm(**{"normalized_shape": 16, **options})), (_features(2, 5, 16),)


@case
def rms_norm_small_values() -> Built:
    # Every root is far below 1, so the 1 of a reciprocal does not fit in the range that the roots are given.
    def written_out(x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)

    return Fn(written_out), (torch.randn(1, 16, 64) * torch.linspace(0.03, 0.15, 16)[:, None],)


@case(grid={"groups": [1, 3]})
def group_norm(groups: int) -> Built:
    return trained(nn.GroupNorm(groups, 6)), (_features(2, 6, 4, 5),)


@case
def group_norm_rank3_no_affine() -> Built:
    return nn.GroupNorm(2, 6, affine=False), (_features(2, 6, 8),)


INSTANCE_NORMS = {
    "plain": {},
    "affine": {"affine": True},
    "large_eps": {"eps": 2.0},
    "running_stats": {"affine": True, "track_running_stats": True},
}


@case(grid={"options": INSTANCE_NORMS})
def instance_norm2d(options: Options) -> Built:
    return trained(nn.InstanceNorm2d(4, **options)), (_features(2, 4, 4, 5),)


@case
def instance_norm1d() -> Built:
    return trained(nn.InstanceNorm1d(4, affine=True)), (_features(2, 4, 12),)


@case
def local_response_norm() -> Built:
    return nn.LocalResponseNorm(3, alpha=0.5), (_features(1, 6, 4, 4),)


@case
def l2_normalize() -> Built:
    return Fn(F.normalize), (_features(2, 6, 5),)
