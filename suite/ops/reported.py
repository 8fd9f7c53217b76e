"""Cases after public bug reports. Each cites its report."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from suite import case
from suite.ops._kit import Built, Fn, trained

SPLIT_WITHOUT_DIM = "https://github.com/pytorch/executorch/issues/7430"
GRID_SAMPLE_PREPARATION = "https://github.com/microsoft/onnxruntime/issues/21800"
ONEDNN_SIGFPE = "https://github.com/pytorch/pytorch/issues/177227"


@case(source=SPLIT_WITHOUT_DIM, tags=["reported"])
def mha_query_is_key() -> Built:
    attention = trained(nn.MultiheadAttention(512, 8))
    net = Fn(lambda query, value, attend: attend(query, query, value), attend=attention)
    return net, (2 * torch.randn(6, 1, 512), 4 * torch.randn(6, 1, 512))


@case(source=SPLIT_WITHOUT_DIM, tags=["reported"])
def split_with_sizes_default_dim() -> Built:
    return Fn(lambda x: x.split_with_sizes([2, 3, 4])), (torch.randn(9, 8),)


def _warp(image: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(image * 0.5 + 0.25, grid * 2 - 1, align_corners=False) * 2 - 0.5


@case(source=GRID_SAMPLE_PREPARATION, tags=["reported"])
def grid_sample_arithmetic() -> Built:
    return Fn(_warp), (torch.randn(1, 3, 6, 8), torch.rand(1, 12, 16, 2))


@case(source=GRID_SAMPLE_PREPARATION, compile_only=True, timeout=900, tags=["reported", "slow"])
def grid_sample_720p() -> Built:
    return Fn(_warp), (torch.randn(1, 3, 720, 1280), torch.rand(1, 3072, 4096, 2))


@case(source=ONEDNN_SIGFPE, tags=["reported"])
def pointwise_conv_1536() -> Built:
    return nn.Conv2d(1536, 32, 1, bias=False), (torch.randn(1, 1536, 1, 32),)


@case(source=ONEDNN_SIGFPE, onednn=True, tags=["reported"])
def pointwise_conv_1536_onednn() -> Built:
    return pointwise_conv_1536()
