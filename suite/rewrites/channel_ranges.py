"""Evens out the ranges of a tensor's channels, so that one quantization step suits them all.

`smooth_outliers` is SmoothQuant (Xiao et al., 2023), and `equalize_layers` is the cross-layer equalization of
Nagel et al. (2019). They differ only in how they choose a factor for each channel.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from torch.fx import GraphModule, Node

from suite.rewrites.channel_groups import ChannelGroup, channel_groups, channel_peaks, divide_channels
from suite.rewrites.onnx_edits import model_node_of
from suite.rewrites.onnx_op_graph import OnnxOpGraph
from suite.rewrites.op_graph import OpGraph, OpKind, StoredOperand, folded_weight
from suite.rewrites.torch_op_graph import TorchOpGraph

# A tensor has outliers if one of its channels is this many times as large as its median channel.
OUTLIER_RATIO = 4
# Equalizing one pair of layers upsets the pairs beside it, so all are gone over several times.
EQUALIZING_ROUNDS = 5
# Layers whose factors would all be nearer to 1 than this are even already.
LEAST_FACTOR = 1.1


def smooth_outliers_in_torch(
    module: GraphModule, nodes: Sequence[Node], calibration: Sequence[Any]
) -> list[str]:
    return smooth_outliers(TorchOpGraph(module), {node.name for node in nodes}, calibration)


def smooth_outliers_in_onnx(
    model: ir.Model, nodes: Sequence[ir.Node], calibration: Sequence[Any]
) -> list[str]:
    return smooth_outliers(OnnxOpGraph(model), set(map(model_node_of, nodes)), calibration)


def equalize_layers_in_torch(
    module: GraphModule, nodes: Sequence[Node], calibration: Sequence[Any]
) -> list[str]:
    return equalize_layers(TorchOpGraph(module), {node.name for node in nodes}, calibration)


def equalize_layers_in_onnx(
    model: ir.Model, nodes: Sequence[ir.Node], calibration: Sequence[Any]
) -> list[str]:
    return equalize_layers(OnnxOpGraph(model), set(map(model_node_of, nodes)), calibration)


def smooth_outliers(graph: OpGraph, names: Collection[str], calibration: Sequence[Any]) -> list[str]:
    """Move a part of each outlier channel that a named layer reads into its weights. Return the layers."""
    changed_layers: list[str] = []
    changed_operands: list[StoredOperand] = []
    for group, peaks in channel_peaks(graph, channel_groups(graph, names), calibration).items():
        weight_peaks = _peaks_of_readers(group)
        is_used = (peaks > 0) & (weight_peaks > 0)
        if not (is_used.any() and OUTLIER_RATIO * np.median(peaks[is_used]) < peaks.max() < np.inf):
            continue
        # The square root shares the excess evenly between the channel and its weights.
        balance = np.sqrt(peaks[is_used] / weight_peaks[is_used])
        factors = np.ones(group.channels)
        excess = peaks[is_used] / np.median(peaks[is_used])
        # No channel is made smaller than the median. None is made larger, since it may not always be quiet.
        factors[is_used] = np.maximum(np.minimum(balance / np.median(balance), excess), 1)
        if factors.max() < LEAST_FACTOR:
            continue
        changed_operands += divide_channels(group, factors)
        for op, users in group.others.items():
            graph.multiply(op, users, factors.reshape(-1, *[1] * (-1 - group.axes[op])))
        changed_layers += [reader.name for reader in group.readers]
    for operand in dict.fromkeys(changed_operands):
        graph.store(operand, operand.values)
    return changed_layers


def equalize_layers(graph: OpGraph, names: Collection[str], calibration: Sequence[Any]) -> list[str]:
    """Give each channel one range in the weights that write it and read it. Return the layers that read."""
    # A residual stream has several writers. Equalizing those of ResNet-18 lost more than it gained.
    groups = [
        group
        for group in channel_groups(graph, names)
        if not group.others and [op.kind for op in group.writers] == [OpKind.LAYER]
    ]
    peaks = channel_peaks(graph, groups, calibration)
    changed_layers: list[str] = []
    changed_operands: list[StoredOperand] = []
    for group in groups * EQUALIZING_ROUNDS:
        written = np.abs(folded_weight(group.writers[0])).max(axis=(2, 3)).ravel()
        read = _peaks_of_readers(group)
        is_used = (written > 0) & (read > 0) & (peaks[group] > 0)
        if not (is_used.any() and np.isfinite(peaks[group]).all()):
            continue
        balance = np.sqrt(written[is_used] / read[is_used])
        factors = np.ones(group.channels)
        factors[is_used] = balance / np.median(balance)
        # A channel with small weights and a large bias would otherwise outgrow all the others.
        factors = np.maximum(factors, peaks[group] / peaks[group].max())
        if max(factors.max(), 1 / factors.min()) >= LEAST_FACTOR:
            peaks[group] = peaks[group] / factors
            changed_operands += divide_channels(group, factors)
            changed_layers += [reader.name for reader in group.readers]
    for operand in dict.fromkeys(changed_operands):
        graph.store(operand, operand.values)
    return list(dict.fromkeys(changed_layers))


def _peaks_of_readers(group: ChannelGroup) -> np.ndarray:
    """Return the largest weight that any layer multiplies each channel by."""
    return np.max([np.abs(folded_weight(layer)).max(axis=(1, 3)).ravel() for layer in group.readers], axis=0)
