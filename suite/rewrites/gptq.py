"""Rounds a quantized model's weights again by GPTQ, at the bits and the scales that the quantizer gave them.

GPTQ (Frantar et al., 2023) rounds a layer's weights for one input after another. Inputs are correlated, so
it can make up for each rounding error by moving the weights that are not yet rounded. The method itself is
ONNX Runtime's. This module measures the correlations, and makes that code keep to the quantizer's grid.
"""

import math
import os
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view
from onnx_ir.passes.common import RemoveUnusedNodesPass
from torch.fx import GraphModule

from suite.rewrites.onnx_op_graph import OnnxOpGraph
from suite.rewrites.op_graph import Op, OpGraph, OpKind, folded_weight, grouped_weight
from suite.rewrites.quantized_op_graph import (
    QuantizationGrid,
    QuantizedOnnxOpGraph,
    QuantizedOpGraph,
    QuantizedTorchOpGraph,
    store_if_nearer,
    twins_in,
)
from suite.rewrites.torch_op_graph import TorchOpGraph

# GPTQ's time grows as the cube of the inputs that it rounds together, so a layer's are split into blocks.
MOST_INPUTS_IN_A_BLOCK = 1024
# Of each calibration sample, a layer is measured at no more than this many tokens or pixels.
MOST_POSITIONS = 2048
# Each input is taken to have this share of the mean power on its own, which keeps the weights from being
# fitted to correlations that only the calibration samples have.
DAMPING = 0.05


def round_by_gptq_in_torch(
    float_module: GraphModule,
    converted: GraphModule,
    names: Collection[str] | None,
    calibration: Sequence[Any],
) -> list[str]:
    changed = round_by_gptq(TorchOpGraph(float_module), QuantizedTorchOpGraph(converted), names, calibration)
    converted.graph.eliminate_dead_code()
    converted.recompile()
    return changed


def round_by_gptq_in_onnx(
    float_model: ir.Model, quantized: ir.Model, names: Collection[str] | None, calibration: Sequence[Any]
) -> list[str]:
    changed = round_by_gptq(OnnxOpGraph(float_model), QuantizedOnnxOpGraph(quantized), names, calibration)
    RemoveUnusedNodesPass()(quantized)
    return changed


def round_by_gptq(
    floats: OpGraph, quantized: QuantizedOpGraph, names: Collection[str] | None, calibration: Sequence[Any]
) -> list[str]:
    """Round the weights of each named layer again, and return those layers.

    The new weights are kept only if they bring the quantized model's outputs nearer to the float model's, on
    the calibration samples.
    """
    twins = twins_in(quantized)
    grids = {
        layer: grid
        for layer in floats.ops
        if layer.kind is OpKind.LAYER and (names is None or layer.node.name in names)
        if (grid := _grid_to_round_to(twins.get(layer.node.name), quantized))
    }
    new_weights = {}
    for layer, correlations in _input_correlations(floats, grids, calibration).items():
        twin = twins[layer.node.name]
        assert twin.weight
        new_weights[twin.weight] = _rounded_weight(layer, twin, grids[layer], correlations)
    is_kept = grids and store_if_nearer(floats, quantized, new_weights, calibration)
    return [layer.name for layer in grids] if is_kept else []


def _grid_to_round_to(twin: Op | None, quantized: QuantizedOpGraph) -> QuantizationGrid | None:
    """Return the grid of a quantized layer's weight, or None if GPTQ does not fit that layer."""
    if not (twin and twin.kind is OpKind.LAYER and twin.weight and twin.weight.values.size):
        return None
    grid = quantized.grid_of(twin.weight)
    if grid is None:
        return None
    # A weight can make up for the error of another only if the two have one scale.
    scales = grid.scale.T if twin.is_transposed else grid.scale
    return grid if scales.size == len(scales) else None


def _input_correlations(
    graph: OpGraph, layers: Collection[Op], calibration: Sequence[Any]
) -> dict[Op, list[np.ndarray]]:
    """Return for each layer the products of every two of its inputs, summed over the calibration samples.

    Each block of the layer's inputs has an array of [groups, inputs, inputs].
    """
    correlations: dict[Op, list[np.ndarray]] = {}
    dice = np.random.default_rng(0)
    for outputs in graph.observe({layer.inputs[0] for layer in layers}, calibration) if layers else ():
        for layer in layers:
            rows = _input_rows(layer, outputs[layer.inputs[0]], dice)
            products = [block.mT @ block for block in _in_blocks(rows)]
            for product, earlier in zip(products, correlations.get(layer, ()), strict=False):
                product += earlier
            correlations[layer] = products
    return correlations


def _in_blocks(by_input: np.ndarray) -> list[np.ndarray]:
    """Split the last axis, which runs over a layer's inputs, into the blocks that are rounded apart."""
    return np.array_split(by_input, math.ceil(by_input.shape[-1] / MOST_INPUTS_IN_A_BLOCK), axis=-1)


def _input_rows(layer: Op, values: np.ndarray, dice: np.random.Generator) -> np.ndarray:
    """Return what a layer's weights multiply, as [groups, some tokens or pixels, inputs of one output].

    A convolution gets a window round every pixel. Its stride and its padding change the correlations little.
    """
    assert layer.weight
    assert layer.channel_axis
    batch = values.reshape(-1, *values.shape[layer.channel_axis :])
    kernel = np.array(layer.weight.values.shape[2:], int)
    dilation = np.broadcast_to(layer.dilation, kernel.shape)
    spans = (kernel - 1) * dilation + 1
    padded = np.pad(batch, [(0, 0), (0, 0), *(((span - 1) // 2, span // 2) for span in spans)])
    # The axes become the batch, the pixel, the channel, and the place in the window.
    windows = sliding_window_view(np.moveaxis(padded, 1, -1), tuple(spans), tuple(range(1, 1 + len(kernel))))
    taps = windows[(..., *(slice(None, None, step) for step in dilation))]
    positions = taps.shape[: 1 + len(kernel)]
    chosen = dice.permutation(math.prod(positions))[:MOST_POSITIONS]
    rows = taps[np.unravel_index(chosen, positions)]
    return rows.reshape(len(rows), layer.groups, math.prod(rows.shape[1:]) // layer.groups).swapaxes(0, 1)


def _rounded_weight(
    layer: Op, twin: Op, grid: QuantizationGrid, correlations: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the new values of the weight of `twin`, which is the float `layer` in the quantized model."""
    assert layer.weight
    # A twin that still has a gain had no batch norm folded into it.
    exact = grouped_weight(layer, layer.weight.values) if np.ndim(twin.gain) else folded_weight(layer)
    by_output = exact.reshape(math.prod(exact.shape[:2]), -1)
    scale, zero_point = grid.scale.reshape(-1, 1), grid.zero_point.reshape(-1, 1)
    # The weights are counted in steps of the grid, from its lowest value.
    steps = (by_output / scale + zero_point - grid.lowest).astype(np.float32)
    blocks = _in_blocks(steps.reshape(*exact.shape[:2], -1))
    for block, correlations_of_block in zip(blocks, correlations, strict=True):
        for weights, correlations_of_group in zip(block, correlations_of_block, strict=True):
            weights[:] = _gptq_to_whole_numbers(
                weights.T, correlations_of_group, grid.highest - grid.lowest
            ).T
    whole_steps = np.concatenate(blocks, axis=-1).reshape(by_output.shape)
    rounded = ((whole_steps + grid.lowest - zero_point) * scale).astype(np.float32)
    return rounded.T if layer.is_transposed else rounded.reshape(layer.weight.values.shape)


def _gptq_to_whole_numbers(weights: np.ndarray, correlations: np.ndarray, highest: int) -> np.ndarray:
    """Round a matrix, which has a row for each input, to whole numbers from 0 to `highest`."""
    mean_power = np.trace(correlations) / len(correlations)
    if not 0 < mean_power < np.inf:
        # These inputs were all zero in calibration, or were not finite, so there is nothing to go by.
        return weights.round().clip(0, highest)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.quantization.neural_compressor.weight_only import gptq

    # The function takes its scale from the largest weight. One more row, which holds the largest number of
    # these bits, makes that scale 1. The row's input is correlated with no other.
    bits = highest.bit_length()
    extended = np.vstack([weights.clip(0, highest), np.full_like(weights[:1], 2**bits - 1)])
    hessian = np.pad(correlations.astype(np.float64), (0, 1))
    # The function would damp this itself, but only after it had set the weights of silent inputs to zero.
    hessian[np.diag_indices_from(hessian)] += DAMPING * mean_power
    # ONNX Runtime 1.32 transposes this factor and then reads the half that holds only zeros, so it passes no
    # error on, and gives plain rounding. Handing it the transposed factor mends that.
    with mock.patch.object(np.linalg, "cholesky", partial(np.linalg.cholesky, upper=True)):
        rounded = gptq(extended, hessian, bits, group_size=-1, blocksize=32, percdamp=0.0, actorder=True)
    return rounded[:-1].clip(0, highest)
