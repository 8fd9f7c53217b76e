"""Rounds a quantized model's weights again by GPTQ, at the bits and the scales that the quantizer gave them.

Each output of a layer is a weighted sum of *features*: the channels of a token, or every channel at every tap
of a kernel. GPTQ (Frantar et al., 2023) rounds the weights of one feature after another. Features are
correlated, so it can make up for each error by moving the weights that are not yet rounded.

The implementation is ONNX Runtime's. This module measures the correlations, and makes that code keep to the
quantizer's grid.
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
from torch.fx import GraphModule

from suite.rewrites.op_graph import Op, OpGraph, OpKind, folded_weight
from suite.rewrites.quantized_op_graph import (
    QuantizationGrid,
    QuantizedOpGraph,
    rewrite_layers_in_onnx,
    rewrite_layers_in_torch,
    store_if_nearer,
    twins_in,
)

# GPTQ's time grows as the cube of the features that it rounds together, so a layer's are split into runs.
MOST_FEATURES_IN_A_RUN = 1024
# Of each calibration sample, a layer is measured at no more than this many tokens or pixels.
MOST_POSITIONS = 2048
# Each feature is taken to have this share of the mean power on its own, which keeps the weights from being
# fitted to correlations that only the calibration samples have.
DAMPING = 0.05
# GPTQ passes on the errors of this many features at once. That changes its speed, and not its result.
FEATURES_IN_AN_UPDATE = 32


def round_by_gptq_in_torch(
    float_module: GraphModule,
    converted: GraphModule,
    names: Collection[str] | None,
    calibration: Sequence[Any],
) -> list[str]:
    return rewrite_layers_in_torch(round_by_gptq, float_module, converted, names, calibration)


def round_by_gptq_in_onnx(
    float_model: ir.Model, quantized: ir.Model, names: Collection[str] | None, calibration: Sequence[Any]
) -> list[str]:
    return rewrite_layers_in_onnx(round_by_gptq, float_model, quantized, names, calibration)


def round_by_gptq(
    floats: OpGraph, quantized: QuantizedOpGraph, layers: Sequence[Op], calibration: Sequence[Any]
) -> list[str]:
    """Round the weights of these layers again, and return the names of those that changed.

    The new weights are kept only if they bring the quantized model's outputs nearer to the float model's, on
    the calibration samples.
    """
    twins = twins_in(quantized)
    grids = {
        layer: grid for layer in layers if (grid := _grid_to_round_to(twins.get(layer.node.name), quantized))
    }
    if not grids:
        return []
    new_weights = {}
    for layer, correlations in _input_correlations(floats, grids, calibration).items():
        twin = twins[layer.node.name]
        assert twin.weight
        new_weights[twin.weight] = _rounded_weight(layer, grids[layer], correlations)
    is_kept = store_if_nearer(floats, quantized, new_weights, calibration)
    return [layer.name for layer in grids] if is_kept else []


def _grid_to_round_to(twin: Op | None, quantized: QuantizedOpGraph) -> QuantizationGrid | None:
    """Return the grid of a quantized layer's weight, or None if GPTQ does not fit that layer."""
    if not (twin and twin.kind is OpKind.LAYER and twin.weight and twin.weight.values.size):
        return None
    grid = quantized.grid_of(twin.weight)
    if grid is None or quantized.is_shared(twin.weight):
        return None
    # A weight can make up for another's error only at the same scale, so scales may differ only by output.
    scales = grid.scale.T if twin.is_transposed else grid.scale
    return grid if scales.size == len(scales) else None


def _input_correlations(
    graph: OpGraph, layers: Collection[Op], calibration: Sequence[Any]
) -> dict[Op, list[np.ndarray]]:
    """Return for each layer the products of every two of its features, summed over the calibration samples.

    Each run of the layer's features has an array of [groups, features, features].
    """
    correlations: dict[Op, list[np.ndarray]] = {}
    dice = np.random.default_rng(0)
    for inputs in graph.observe_inputs(layers, calibration):
        for layer, values in inputs.items():
            products = [run.mT @ run for run in _in_runs(_feature_rows(layer, values, dice))]
            if layer in correlations:
                products = list(map(np.add, correlations[layer], products))
            correlations[layer] = products
    return correlations


def _in_runs(by_feature: np.ndarray) -> list[np.ndarray]:
    """Split the last axis, which has a layer's features, into the runs that are rounded apart."""
    return np.array_split(by_feature, math.ceil(by_feature.shape[-1] / MOST_FEATURES_IN_A_RUN), axis=-1)


def _feature_rows(layer: Op, values: np.ndarray, dice: np.random.Generator) -> np.ndarray:
    """Return what a layer's weights multiply, as [groups, some tokens or pixels, features].

    A convolution gets a window round every pixel, whatever its stride and its padding. That gives nearly the
    true correlations if the image is much larger than the kernel.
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
    *positions, _ = windows.shape[: 2 + len(kernel)]
    steps = [1] * (2 + len(kernel)) + list(dilation)
    taps = windows[tuple(slice(None, None, step) for step in steps)]
    chosen = dice.permutation(math.prod(positions))[:MOST_POSITIONS]
    rows = taps[np.unravel_index(chosen, positions)]
    return rows.reshape(len(rows), layer.groups, math.prod(rows.shape[1:]) // layer.groups).swapaxes(0, 1)


def _rounded_weight(layer: Op, grid: QuantizationGrid, correlations: Sequence[np.ndarray]) -> np.ndarray:
    """Return the weight of a float layer, rounded to the grid of its twin."""
    assert layer.weight
    exact = folded_weight(layer)
    by_output = exact.reshape(math.prod(exact.shape[:2]), -1)
    scale, zero_point = grid.scale.reshape(-1, 1), grid.zero_point.reshape(-1, 1)
    # The weights are counted in steps of the grid, from its lowest value.
    steps = (by_output / scale + zero_point - grid.lowest).astype(np.float32)
    runs = _in_runs(steps.reshape(*exact.shape[:2], -1))
    for run, correlations_of_run in zip(runs, correlations, strict=True):
        for weights, correlations_of_group in zip(run, correlations_of_run, strict=True):
            weights[:] = _gptq_to_whole_numbers(
                weights.T, correlations_of_group, grid.highest - grid.lowest
            ).T
    whole_steps = np.concatenate(runs, axis=-1).reshape(by_output.shape)
    rounded = ((whole_steps + grid.lowest - zero_point) * scale).astype(np.float32)
    return rounded.T if layer.is_transposed else rounded.reshape(layer.weight.values.shape)


def _gptq_to_whole_numbers(weights: np.ndarray, correlations: np.ndarray, highest: int) -> np.ndarray:
    """Round a matrix, which has a row for each feature, to whole numbers from 0 to `highest`."""
    mean_power = np.trace(correlations) / len(correlations)
    if not 0 < mean_power < np.inf:
        # These features were all zero in calibration, or were not finite, so there is nothing to go by.
        return weights.round().clip(0, highest)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.quantization.neural_compressor.weight_only import gptq

    # The function lays 2**bits levels from 0, as no weight is negative, up to the largest weight. One more
    # row, which holds `highest` and is correlated with no other, puts those levels on the whole numbers.
    bits = math.log2(highest + 1)
    extended = np.vstack([weights.clip(0, highest), np.full_like(weights[:1], highest)])
    hessian = np.pad(correlations.astype(np.float64), (0, 1))
    # The function would damp this itself, but only after it had set the weights of silent features to zero.
    hessian[np.diag_indices_from(hessian)] += DAMPING * mean_power
    # ONNX Runtime 1.32 transposes the Cholesky factor and then reads the half that holds only zeros, so it
    # passes no error on. For the time of the call, numpy gives it the factor that is transposed already.
    with mock.patch.object(np.linalg, "cholesky", partial(np.linalg.cholesky, upper=True)):
        rounded = gptq(
            extended,
            hessian,
            bits,
            group_size=-1,
            blocksize=FEATURES_IN_AN_UPDATE,
            percdamp=0.0,
            actorder=True,
        )
    return rounded[:-1].round()
