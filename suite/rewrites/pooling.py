"""Other spellings of pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx_ir as ir
import torch
from torch.fx import Node

from suite.rewrites.chains import HTP_RANK, Chain, OnnxChain, TorchChain
from suite.rewrites.onnx_edits import NodeWriter, attribute_of, each_onnx_node, reduced_axes, shape_of
from suite.rewrites.torch_edits import arguments_of, aten_name, each_torch_node, example, per_axis, respell

AVERAGE_POOLS = ("avg_pool1d", "avg_pool2d", "avg_pool3d")
ADAPTIVE_AVERAGE_POOLS = ("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d")


@dataclass(frozen=True, kw_only=True)
class PooledAxis:
    """How a pool's windows lie along one axis."""

    axis: int
    size: int
    windows: int
    kernel: int
    stride: int
    before: int
    after: int
    counts_padding: bool

    def starts(self) -> np.ndarray:
        """Return where each window starts. A window that starts in the padding has a negative position."""
        return np.arange(self.windows) * self.stride - self.before

    def overhang(self) -> int:
        """Return how far the last window reaches past the end."""
        return max(int(self.starts()[-1]) + self.kernel - self.size, 0)

    def divisors(self) -> np.ndarray:
        """Return the number of positions that each window averages over."""
        low, high = (-self.before, self.size + self.after) if self.counts_padding else (0, self.size)
        return np.minimum(self.starts() + self.kernel, high) - np.maximum(self.starts(), low)


def pad_then_pool(chain: Chain, axes: Sequence[PooledAxis], *, is_max: bool, divisor: int | None) -> bool:
    """Pad until every window is whole, pool with no padding, and correct each average's divisor."""
    for pooled in axes:
        if is_max:
            # A window that reaches past an edge holds that edge, so copies of it leave the maximum alone.
            positions = np.arange(-pooled.before, pooled.size + pooled.overhang())
            chain.gather(pooled.axis, positions.clip(0, pooled.size - 1).tolist())
        else:
            chain.pad(pooled.axis, pooled.before, pooled.overhang())
    kernel = [pooled.kernel for pooled in axes]
    chain.pool(kernel, [pooled.stride for pooled in axes], is_max=is_max)
    for pooled in axes:
        chain.gather(pooled.axis, range(pooled.windows))
    if not is_max:
        divisors = reduce(np.multiply.outer, [pooled.divisors() for pooled in axes])
        factors = math.prod(kernel) / (np.full_like(divisors, divisor) if divisor else divisors)
        if (factors != 1).any():
            chain.scale(factors.reshape([1] * axes[0].axis + list(factors.shape)))
    return chain.finish()


@each_torch_node(*AVERAGE_POOLS, "max_pool1d", "max_pool2d", "max_pool3d")
def pad_then_pool_in_torch(node: Node) -> bool:
    arguments, axes = arguments_of(node), _torch_pooled_axes(node)
    is_max, divisor = aten_name(node).startswith("max"), arguments.get("divisor_override")
    if any(step != 1 for step in per_axis(arguments.get("dilation", 1), len(axes))):
        return False
    pads_an_average = not is_max and any(pooled.before for pooled in axes)
    if not (arguments["ceil_mode"] or divisor or pads_an_average):
        return False
    return pad_then_pool(TorchChain(node), axes, is_max=is_max, divisor=divisor)


@each_onnx_node("AveragePool", "MaxPool")
def pad_then_pool_in_onnx(node: ir.Node) -> bool:
    axes, is_max = _onnx_pooled_axes(node), node.op_type == "MaxPool"
    pads_an_average = not is_max and any(pooled.before or pooled.after for pooled in axes)
    if not (axes and (attribute_of(node, "ceil_mode") or pads_an_average)):
        return False
    return pad_then_pool(_onnx_pool_chain(node, axes), axes, is_max=is_max, divisor=None)


def _averaging_matrix(size: int, starts: np.ndarray, ends: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    positions = np.arange(size)
    return ((starts[:, None] <= positions) & (positions < ends[:, None])) / divisors[:, None]


def _average_by_matrices(chain: Chain, axes: Sequence[PooledAxis]) -> bool:
    for pooled in reversed(axes):
        starts = pooled.starts()
        chain.mix(
            pooled.axis, _averaging_matrix(pooled.size, starts, starts + pooled.kernel, pooled.divisors())
        )
    return chain.finish()


def _adaptive_windows(size: int, windows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return where each window of an adaptive pool starts, and where it ends."""
    numbers = np.arange(windows)
    return numbers * size // windows, -(-(numbers + 1) * size // windows)


@each_torch_node(*AVERAGE_POOLS, *ADAPTIVE_AVERAGE_POOLS)
def pool_as_matmul_in_torch(node: Node) -> bool:
    chain = TorchChain(node)
    if aten_name(node) in AVERAGE_POOLS:
        has_own_divisor = arguments_of(node).get("divisor_override")
        return not has_own_divisor and _average_by_matrices(chain, _torch_pooled_axes(node))
    for axis in reversed(_spatial_axes(node)):
        starts, ends = _adaptive_windows(chain.shape[axis], example(node).shape[axis])
        chain.mix(axis, _averaging_matrix(chain.shape[axis], starts, ends, ends - starts))
    return chain.finish()


@each_onnx_node("AveragePool")
def pool_as_matmul_in_onnx(node: ir.Node) -> bool:
    axes = _onnx_pooled_axes(node)
    return bool(axes) and _average_by_matrices(_onnx_pool_chain(node, axes), axes)


def _without_indices(values: torch.Tensor) -> tuple[torch.Tensor, None]:
    return values, None


@each_torch_node("adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d")
def gather_then_pool_in_torch(node: Node) -> bool:
    """Lay the windows side by side, each filled to one width with copies of its last element, and pool."""
    if any(item.args[1] == 1 and item.users for item in node.users):
        return False
    chain, widths = TorchChain(node), []
    for axis in _spatial_axes(node):
        starts, ends = _adaptive_windows(chain.shape[axis], example(node)[0].shape[axis])
        widths.append(int((ends - starts).max()))
        positions = np.minimum(starts[:, None] + np.arange(widths[-1]), ends[:, None] - 1)
        chain.gather(axis, positions.flatten().tolist())
    chain.pool(widths, widths, is_max=True)
    return respell(node, _without_indices, chain.value())


def _pool_whole_image(chain: Chain) -> bool:
    chain.pool(chain.shape[2:], [1, 1], is_max=False)
    return chain.finish()


@each_torch_node("adaptive_avg_pool2d", "mean")
def mean_as_pool_in_torch(node: Node) -> bool:
    x, arguments = example(node.args[0]), arguments_of(node)
    if aten_name(node) == "mean":
        is_spatial = sorted(axis % HTP_RANK for axis in arguments.get("dim") or ()) == [2, 3]
    else:
        is_spatial = example(node).shape[-2:] == (1, 1)
    fits = x.ndim == HTP_RANK and is_spatial and x.dtype == example(node).dtype
    return fits and _pool_whole_image(TorchChain(node))


@each_onnx_node("ReduceMean")
def mean_as_pool_in_onnx(node: ir.Node) -> bool:
    x = node.inputs[0]
    fits = len(shape_of(x)) == HTP_RANK and reduced_axes(node) == [2, 3] and x.dtype.is_floating_point()
    return fits and _pool_whole_image(OnnxChain(NodeWriter(node)))


def _spatial_axes(node: Node) -> range:
    """Return the axes that an op such as `avg_pool2d` works along, whose number is in its name."""
    rank = example(node.args[0]).ndim
    return range(rank - int(aten_name(node)[-2]), rank)


def _torch_pooled_axes(node: Node) -> list[PooledAxis]:
    arguments, axes = arguments_of(node), _spatial_axes(node)
    kernel = per_axis(arguments["kernel_size"], len(axes))
    stride = per_axis(arguments["stride"] or kernel, len(axes))
    padding = per_axis(arguments["padding"], len(axes))
    return [
        PooledAxis(
            axis=axis,
            size=example(node.args[0]).shape[axis],
            windows=example(node).shape[axis],
            kernel=kernel[number],
            stride=stride[number],
            before=padding[number],
            after=padding[number],
            counts_padding=arguments.get("count_include_pad", False),
        )
        for number, axis in enumerate(axes)
    ]


def _onnx_pool_chain(node: ir.Node, axes: Sequence[PooledAxis]) -> OnnxChain:
    """Start to replace a pool. If its output's shape was inferred wrongly, drop those inferred from it."""
    output = node.outputs[0]
    shape = [*shape_of(output)[:2], *(pooled.windows for pooled in axes)]
    if shape != shape_of(output):
        output.shape = ir.Shape(shape)
        readers = list(output.consumers())
        while readers:
            for value in readers.pop().outputs:
                if value.shape is not None:
                    value.shape = None
                    readers += value.consumers()
    return OnnxChain(NodeWriter(node))


def _onnx_pooled_axes(node: ir.Node) -> list[PooledAxis]:
    """Describe a pool's axes. Return none for a pool that is dilated, or that gives its indices too."""
    if len(node.outputs) > 1 or any(step != 1 for step in attribute_of(node, "dilations", ())):
        return []
    kernel = attribute_of(node, "kernel_shape")
    strides = attribute_of(node, "strides", [1] * len(kernel))
    pads = attribute_of(node, "pads", [0] * 2 * len(kernel))
    auto_pad = attribute_of(node, "auto_pad", "NOTSET")
    axes = []
    for number, (width, stride) in enumerate(zip(kernel, strides, strict=True)):
        axis = number + 2
        size, windows = shape_of(node.inputs[0])[axis], shape_of(node.outputs[0])[axis]
        before, after = pads[number], pads[number + len(kernel)]
        if auto_pad.startswith("SAME"):
            total = max((windows - 1) * stride + width - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        # Before opset 22, ONNX's shape inference counts a last window that starts past the end.
        windows = (
            min(windows, (size + before - 1) // stride + 1) if attribute_of(node, "ceil_mode") else windows
        )
        axes.append(
            PooledAxis(
                axis=axis,
                size=size,
                windows=windows,
                kernel=width,
                stride=stride,
                before=before,
                after=after,
                counts_padding=bool(attribute_of(node, "count_include_pad")),
            )
        )
    return axes
