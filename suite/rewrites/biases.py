"""The rewrites that change a quantized model's biases. They leave the float model as it is."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.fx import GraphModule

from suite.rewrites.op_graph import Op, OpGraph, OpKind, StoredOperand, by_channel, folded_weight
from suite.rewrites.quantized_op_graph import (
    BIAS_HEADROOM,
    rewrite_layers_in_onnx,
    rewrite_layers_in_torch,
    store_if_nearer,
    twins_in,
)


def widen_bias_range_in_torch(
    float_module: GraphModule,
    prepared: GraphModule,
    names: Collection[str] | None,
    calibration: Sequence[Any],
) -> list[str]:
    """Widen the observed range of each bias that would overflow int32. Return the nodes that read those.

    The quantizer maps the largest bias to 2**31, which wraps round to -2**31 and so changes its sign.
    """
    changed = []
    for node in prepared.graph.find_nodes(op="call_module"):
        observer = prepared.get_submodule(node.target)
        readers = [user.name for user in node.users if names is None or user.name in names]
        is_int32 = getattr(observer, "quant_max", None) == torch.iinfo(torch.int32).max
        # A bias whose scale is derived from its layer's has no range of its own.
        if not (readers and is_int32 and hasattr(observer, "max_val")):
            continue
        scale, _ = observer.calculate_qparams()
        if (observer.max_val / scale > BIAS_HEADROOM * observer.quant_max).any():
            observer.max_val.div_(BIAS_HEADROOM**2)
            changed += readers
    return changed


def correct_biases_in_torch(
    float_module: GraphModule,
    converted: GraphModule,
    names: Collection[str] | None,
    calibration: Sequence[Any],
) -> list[str]:
    return rewrite_layers_in_torch(correct_biases, float_module, converted, names, calibration)


def correct_biases_in_onnx(
    float_model: ir.Model, quantized: ir.Model, names: Collection[str] | None, calibration: Sequence[Any]
) -> list[str]:
    return rewrite_layers_in_onnx(correct_biases, float_model, quantized, names, calibration)


def correct_biases(
    floats: OpGraph, quantized: OpGraph, layers: Sequence[Op], calibration: Sequence[Any]
) -> list[str]:
    """Take out of each layer's bias the mean error that its rounded weights add. Return those layers.

    The corrections are kept only if they bring the quantized model's outputs nearer to the float model's, on
    the calibration samples. The method is that of Nagel et al. (2019), with the inputs' means measured.
    """
    twins = twins_in(quantized)
    biases = {layer: bias for layer in layers if (bias := _quantized_bias(layer, twins))}
    if not biases:
        return []
    corrected = {}
    for layer, means in _input_means(floats, biases, calibration).items():
        weight_errors = (folded_weight(twins[layer.node.name]) - folded_weight(layer)).sum(axis=-1)
        shifts = (weight_errors * means.reshape(layer.groups, 1, -1)).sum(axis=-1)
        bias = biases[layer]
        corrected[bias] = bias.values - shifts.reshape(bias.values.shape)
    is_kept = store_if_nearer(floats, quantized, corrected, calibration)
    return [layer.name for layer in biases] if is_kept else []


def _quantized_bias(layer: Op, twins: dict[str, Op]) -> StoredOperand | None:
    """Find a float layer's bias in the quantized model: in the layer itself, or in an addition after it."""
    twin = twins.get(layer.node.name)
    if not (twin and twin.kind is OpKind.LAYER):
        return None
    holders = [twin]
    if len(layer.users) == 1 and layer.users[0].carried and layer.users[0].channel_axis == layer.channel_axis:
        holders.append(twins.get(layer.users[0].node.name, twin))
    groups, outputs_of_group, _, _ = folded_weight(layer).shape
    biases = [holder.offsets[0] for holder in holders if holder.offsets]
    return next((bias for bias in biases if bias.values.size == groups * outputs_of_group), None)


def _input_means(graph: OpGraph, layers: Collection[Op], calibration: Sequence[Any]) -> dict[Op, np.ndarray]:
    """Return the mean of each channel that each layer reads, in calibration."""
    means: dict[Op, list[np.ndarray]] = {layer: [] for layer in layers}
    for inputs in graph.observe_inputs(layers, calibration):
        for layer, values in inputs.items():
            means[layer].append(by_channel(values, layer.channel_axis).mean(axis=1))
    return {layer: np.mean(means_by_call, axis=0) for layer, means_by_call in means.items()}
