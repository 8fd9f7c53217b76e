"""Convolutions and their transposes in one, two and three dimensions, with fold and unfold."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from suite import case
from suite.ops._kit import FLOATS, Built, Fn, Op, weight

Options = dict[str, Any]


def _layer(kind: Op, options: Options) -> nn.Module:
    return kind(**{"in_channels": 4, "out_channels": 8, "kernel_size": 3, **options})


CONV1D = {
    "strided_padded": {"stride": 2, "padding": 2},
    "dilated": {"dilation": 3},
    "depthwise": {"groups": 4, "out_channels": 4},
    "same_even_kernel": {"kernel_size": 4, "padding": "same"},
    "circular": {"padding": 1, "padding_mode": "circular"},
}


@case(grid={"options": CONV1D})
def conv1d(options: Options) -> Built:
    return _layer(nn.Conv1d, options), (torch.randn(2, 4, 16),)


@case
def conv1d_weight_norm() -> Built:
    # As in wav2vec2, the graph computes the weight. It is too large for the ONNX exporter to fold.
    conv = nn.utils.parametrizations.weight_norm(nn.Conv1d(32, 32, 32, padding=16, groups=2), dim=2)
    # One large value takes the weight's zero point away from the middle of its range.
    conv.parametrizations.weight.original1.data[0, 0] = 1.0
    return conv, (torch.randn(1, 32, 10),)


@case
def conv2d_whole_block() -> Built:
    # Sixteen input channels fill one block, so a flow with block scales has one for each tap of the kernel.
    return nn.Conv2d(16, 16, 3), (torch.randn(1, 16, 4, 4),)


CONV2D = {
    "no_bias": {"bias": False},
    "pointwise_strided": {"kernel_size": 1, "stride": 2},
    "uneven_stride": {"stride": (2, 1), "padding": (0, 2)},
    "uneven_kernel": {"kernel_size": (1, 5)},
    "dilated": {"dilation": 2, "padding": 2},
    "dilated_strided": {"dilation": (2, 3), "stride": 2},
    "grouped": {"groups": 2},
    "depthwise": {"groups": 4, "out_channels": 4, "padding": 1},
    "depthwise_multiplier": {"groups": 4},
    "depthwise_dilated": {"groups": 4, "out_channels": 4, "dilation": 2},
    "same_even_kernel": {"kernel_size": 2, "padding": "same"},
    "padding_past_kernel": {"padding": 4},
    "reflect": {"padding": 1, "padding_mode": "reflect"},
    "patches": {"kernel_size": 4, "stride": 4},
    "whole_image": {"kernel_size": (9, 10)},
}


@case(grid={"options": CONV2D})
@case(grid={"options": {"plain": {}}}, dtypes=FLOATS, tags=["smoke"])
def conv2d(options: Options) -> Built:
    return _layer(nn.Conv2d, options), (torch.randn(2, 4, 9, 10),)


@case
def conv2d_unbatched() -> Built:
    return nn.Conv2d(3, 4, 3), (torch.randn(3, 6, 7),)


@case
def conv2d_one_element_lists() -> Built:
    net = Fn(lambda x, kernel: F.conv2d(x, kernel, None, [2], [1], [1]), kernel=weight(4, 3, 3, 3))
    return net, (torch.randn(1, 3, 7, 8),)


@case
def conv2d_weight_as_input() -> Built:
    return Fn(F.conv2d), (torch.randn(1, 3, 8, 8), torch.randn(4, 3, 3, 3))


CONV3D = {
    "dilated": {"dilation": (1, 2, 2)},
    "strided": {"stride": (1, 2, 2), "padding": (1, 0, 1)},
    "depthwise": {"groups": 4},
}


@case(grid={"options": CONV3D})
def conv3d(options: Options) -> Built:
    return _layer(nn.Conv3d, options), (torch.randn(1, 4, 4, 6, 7),)


TRANSPOSED = {
    "upsampling": {"kernel_size": 4, "stride": 2, "padding": 1},
    "output_padding": {"stride": 2, "padding": 1, "output_padding": (1, 0)},
    "stride_past_kernel": {"kernel_size": 2, "stride": 3},
    "dilated": {"dilation": 2},
    "grouped": {"groups": 2, "stride": 2},
    "depthwise": {"groups": 4, "out_channels": 4, "stride": 2},
}


@case(grid={"options": TRANSPOSED})
def conv_transpose2d(options: Options) -> Built:
    return _layer(nn.ConvTranspose2d, options), (torch.randn(1, 4, 5, 6),)


@case(grid={"options": {"strided": {"stride": 2, "output_padding": 1}, "dilated": {"dilation": 2}}})
def conv_transpose1d(options: Options) -> Built:
    return _layer(nn.ConvTranspose1d, options), (torch.randn(1, 4, 9),)


@case
def conv_transpose3d() -> Built:
    return nn.ConvTranspose3d(3, 4, 2, stride=2), (torch.randn(1, 3, 2, 3, 4),)


WINDOWS = {"tiles": {"stride": 2}, "overlapping": {"padding": 1}}


@case(grid={"options": WINDOWS})
def im2col(options: Options) -> Built:
    return nn.Unfold(2, **options), (torch.randn(1, 3, 4, 6),)


@case(grid={"options": WINDOWS})
def col2im(options: Options) -> Built:
    columns = F.unfold(torch.empty(1, 3, 4, 6), 2, **options)
    return nn.Fold((4, 6), 2, **options), (torch.randn_like(columns),)
