"""Cuts the long input of a 1-D convolution into rows, which fill HTP's tiles far better than one row does.

HTP keeps a feature map in tiles of 8 rows by up to 8 columns by 32 channels. Both frameworks give a 1-D
convolution a map with a single row or column, so most of each tile is padding, and a long map no longer fits
on the chip.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from torch.fx import Node

from suite.rewrites.chains import Chain, OnnxChain, TorchChain
from suite.rewrites.onnx_edits import NodeWriter, attribute_of, each_onnx_node, has_input, stored_input
from suite.rewrites.torch_edits import arguments_of, each_torch_node, per_axis, stored_tensor

TILE_ROWS = 8
# With fewer input channels or output positions, copying the input into rows costs about what the rows save.
LEAST_CHANNELS = 64
LEAST_OUTPUTS = 128


@dataclass(frozen=True, kw_only=True)
class Convolution1d:
    """The arguments of a 1-D convolution, in either format."""

    # The axes are the output channel, the input channel of its group, and the tap.
    weight: np.ndarray
    bias: np.ndarray | None
    stride: int
    dilation: int
    groups: int
    # The zeros that go before and after the input.
    padding: tuple[int, int]


def _convolve_in_rows(chain: Chain, convolution: Convolution1d) -> bool:
    """Convolve overlapping pieces of the input as the rows of one image, and put their outputs end to end."""
    channels, length = chain.shape[-2:]
    batch = math.prod(chain.shape[:-2])
    stride, (before, after) = convolution.stride, convolution.padding
    window = (convolution.weight.shape[-1] - 1) * convolution.dilation + 1
    outputs = (before + length + after - window) // stride + 1
    outputs_in_a_row = math.ceil(outputs / TILE_ROWS)
    row_step = outputs_in_a_row * stride
    row_width = row_step - stride + window
    # With a very wide window the rows would overlap so much that the input more than doubled.
    if channels < LEAST_CHANNELS or outputs < LEAST_OUTPUTS or row_width > 2 * row_step:
        return False

    # HTP has the channels last. In that order the reshapes move nothing, and its own permutes cancel these.
    chain.reshape([batch, channels, length])
    chain.permute([0, 2, 1])
    starts = [row * row_step for row in range(TILE_ROWS)]
    # The last row is as wide as the others, and its surplus outputs are dropped below.
    chain.pad(1, before, max(0, starts[-1] + row_width - before - length))
    chain.pieces(1, starts, row_width)
    chain.reshape([batch, TILE_ROWS, row_width, channels])
    chain.permute([0, 3, 1, 2])
    chain.convolve_rows(
        convolution.weight, convolution.bias, stride, convolution.dilation, convolution.groups
    )
    chain.permute([0, 2, 3, 1])
    chain.reshape([batch, TILE_ROWS * outputs_in_a_row, len(convolution.weight)])
    chain.pieces(1, [0], outputs)
    chain.permute([0, 2, 1])
    return chain.finish()


@each_torch_node("conv1d")
def conv1d_in_rows_in_torch(node: Node) -> bool:
    arguments = arguments_of(node)
    weight, bias = stored_tensor(arguments["weight"]), stored_tensor(arguments["bias"])
    if weight is None or not weight.is_floating_point() or (bias is None and arguments["bias"] is not None):
        return False
    (stride,), (dilation,) = per_axis(arguments["stride"], 1), per_axis(arguments["dilation"], 1)
    if arguments["padding"] == "same":
        total = (weight.shape[-1] - 1) * dilation
        before, after = total // 2, total - total // 2
    else:
        before = after = 0 if arguments["padding"] == "valid" else per_axis(arguments["padding"], 1)[0]
    convolution = Convolution1d(
        weight=weight.double().numpy(),
        bias=None if bias is None else bias.double().numpy(),
        stride=stride,
        dilation=dilation,
        groups=arguments["groups"],
        padding=(before, after),
    )
    return _convolve_in_rows(TorchChain(node), convolution)


@each_onnx_node("Conv")
def conv1d_in_rows_in_onnx(node: ir.Node) -> bool:
    weight, bias = stored_input(node, 1), stored_input(node, 2)
    if weight is None or weight.ndim != 3 or (bias is None and has_input(node, 2)):
        return False
    if attribute_of(node, "auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return False
    before, after = attribute_of(node, "pads", (0, 0))
    convolution = Convolution1d(
        weight=weight,
        bias=bias,
        stride=attribute_of(node, "strides", [1])[0],
        dilation=attribute_of(node, "dilations", [1])[0],
        groups=attribute_of(node, "group", 1),
        padding=(before, after),
    )
    return _convolve_in_rows(OnnxChain(NodeWriter(node)), convolution)
