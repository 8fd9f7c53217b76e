"""Other spellings of padding."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir
from torch.fx import Node

from suite.rewrites.chains import Chain, OnnxChain, TorchChain
from suite.rewrites.onnx_edits import (
    NodeWriter,
    attribute_of,
    each_onnx_node,
    has_input,
    has_static_shape,
    shape_of,
    stored_input,
)
from suite.rewrites.torch_edits import arguments_of, each_torch_node, example, per_axis, set_argument

# The name that numpy and ONNX have for each of PyTorch's modes, where that differs.
_NUMPY_MODES = {"replicate": "edge", "circular": "wrap"}


def _pad_by_gathers(chain: Chain, widths: Mapping[int, tuple[int, int]], mode: str, fill: float) -> bool:
    """Pad each axis by these widths, of which a negative one crops. Plain padding with zeros does not fit."""
    crops = any(width < 0 for pair in widths.values() for width in pair)
    if mode == "constant" and not (crops or fill):
        return False
    for axis, (before, after) in widths.items():
        positions, added = np.arange(chain.shape[axis]), (max(before, 0), max(after, 0))
        if mode in ("edge", "reflect"):
            positions = np.pad(positions, added, "edge" if mode == "edge" else "reflect")
        positions = positions[max(-before, 0) : len(positions) - max(-after, 0)]
        if mode == "wrap":
            positions = np.pad(positions, added, "wrap")
        chain.gather(axis, positions.tolist())
        if mode == "constant":
            chain.pad(axis, *added, fill)
    return chain.finish()


@each_torch_node("pad", "constant_pad_nd")
def pad_as_gather_in_torch(node: Node) -> bool:
    arguments = arguments_of(node)
    mode, amounts = arguments.get("mode", "constant"), arguments["pad"]
    # PyTorch lists the last axis first.
    axes = reversed(range(example(node).ndim))
    widths = dict(zip(axes, zip(amounts[::2], amounts[1::2], strict=True), strict=False))
    return _pad_by_gathers(TorchChain(node), widths, _NUMPY_MODES.get(mode, mode), arguments["value"] or 0)


@each_onnx_node("Pad")
def pad_as_gather_in_onnx(node: ir.Node) -> bool:
    pads, fill, axes = (stored_input(node, position) for position in (1, 2, 3))
    if pads is None or (fill is None and has_input(node, 2)) or (axes is None and has_input(node, 3)):
        return False
    chain = OnnxChain(NodeWriter(node))
    rank = len(chain.shape)
    padded_axes = range(rank) if axes is None else (axes % rank).tolist()
    widths = dict(zip(padded_axes, map(tuple, pads.reshape(2, -1).T.tolist()), strict=True))
    mode = attribute_of(node, "mode", "constant")
    return _pad_by_gathers(chain, widths, mode, 0 if fill is None else fill.item())


def _is_unusual_padding(before: list[int], after: list[int], reach: list[int]) -> bool:
    """Tell whether padding is uneven, or so wide that a window holds nothing else."""
    return before != after or any(width > most for width, most in zip(before, reach, strict=True))


def _reach_of(kernel: list[int], dilation: list[int]) -> list[int]:
    """Return how far a convolution's last tap is from its first, along each axis."""
    return [(width - 1) * step for width, step in zip(kernel, dilation, strict=True)]


def _pad_last_axes(chain: Chain, before: list[int], after: list[int]) -> None:
    for axis, widths in enumerate(zip(before, after, strict=True), len(chain.shape) - len(before)):
        chain.pad(axis, *widths)


@each_torch_node("conv1d", "conv2d", "conv3d")
def pad_before_conv_in_torch(node: Node) -> bool:
    arguments = arguments_of(node)
    kernel, padding = list(example(arguments["weight"]).shape[2:]), arguments["padding"]
    reach = _reach_of(kernel, per_axis(arguments["dilation"], len(kernel)))
    if padding == "same":
        before, after = [total // 2 for total in reach], [total - total // 2 for total in reach]
    else:
        before = after = per_axis(0 if padding == "valid" else padding, len(kernel))
    if not _is_unusual_padding(before, after, reach):
        return False
    chain = TorchChain(node)
    _pad_last_axes(chain, before, after)
    set_argument(node, "input", chain.value())
    return set_argument(node, "padding", "valid" if padding == "same" else [0] * len(kernel))


@each_onnx_node("Conv")
def pad_before_conv_in_onnx(node: ir.Node) -> bool:
    if "pads" not in node.attributes or not has_static_shape(node.inputs[1]):
        return False
    kernel, pads = shape_of(node.inputs[1])[2:], list(attribute_of(node, "pads"))
    before, after = pads[: len(kernel)], pads[len(kernel) :]
    if not _is_unusual_padding(
        before, after, _reach_of(kernel, attribute_of(node, "dilations", [1] * len(kernel)))
    ):
        return False
    chain = OnnxChain(NodeWriter(node))
    _pad_last_axes(chain, before, after)
    node.replace_input_with(0, chain.value())
    del node.attributes["pads"]
    return True
