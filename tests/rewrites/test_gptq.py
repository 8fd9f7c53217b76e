"""How `round_by_gptq` measures a layer, and what it makes of ONNX Runtime's GPTQ. No toolchain is needed."""

import numpy as np
import pytest
import torch
from torch import nn

from suite.rewrites import gptq
from suite.rewrites.op_graph import OpKind, grouped_weight
from suite.rewrites.quantized_op_graph import _relative_error
from suite.rewrites.torch_op_graph import TorchOpGraph

LAYERS = {
    "linear": (lambda: nn.Linear(6, 4, bias=False), (2, 5, 6)),
    "linear on a vector": (lambda: nn.Linear(6, 4, bias=False), (6,)),
    "dilated": (lambda: nn.Conv1d(6, 4, 3, dilation=2, padding=2, bias=False), (2, 6, 9)),
    "grouped": (lambda: nn.Conv2d(6, 4, (3, 1), groups=2, padding=(1, 0), bias=False), (1, 6, 5, 4)),
    "depthwise and unbatched": (lambda: nn.Conv2d(6, 6, 3, groups=6, padding=1, bias=False), (6, 4, 4)),
    "wider than its input": (lambda: nn.Conv3d(2, 4, 3, padding=1, bias=False), (1, 2, 1, 2, 2)),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_a_layers_rows_times_its_weights_are_its_outputs(kind):
    torch.manual_seed(0)
    make_layer, shape = LAYERS[kind]
    model, x = make_layer(), torch.randn(shape)
    graph = TorchOpGraph(torch.export.export(model, (x,)).module(check_guards=False))
    (layer,) = [op for op in graph.ops if op.kind is OpKind.LAYER]

    rows = gptq._feature_rows(layer, x.numpy(), np.random.default_rng(0))
    weights = grouped_weight(layer, layer.weight.values)
    products = weights.reshape(*weights.shape[:2], -1) @ rows.mT
    outputs = model(x).detach().movedim(layer.channel_axis, 0).numpy().reshape(-1, rows.shape[1])
    # The rows come in a random order.
    np.testing.assert_allclose(np.sort(products.reshape(outputs.shape)), np.sort(outputs), atol=1e-5)


@pytest.mark.parametrize("highest", [14, 15, 254, 255])
def test_the_errors_of_correlated_inputs_cancel(highest):
    """This fails if ONNX Runtime changes the code that `_gptq_to_whole_numbers` has to mend."""
    dice = np.random.default_rng(0)
    mixing = dice.normal(size=(3, 80))
    calibration, unseen = (dice.normal(size=(200, 3)) @ mixing for _ in range(2))
    weights = dice.uniform(0, highest, (80, 20)).astype(np.float32)

    rounded = gptq._gptq_to_whole_numbers(weights, calibration.T @ calibration, highest)
    assert np.isin(rounded, np.arange(highest + 1)).all()
    assert np.std(unseen @ (rounded - weights)) < np.std(unseen @ (weights.round() - weights)) / 3


@pytest.mark.parametrize("powers", [[1, 0], [0, 0], [np.nan, 1], [np.inf, 1]])
def test_an_input_that_calibration_says_nothing_of_keeps_its_nearest_weight(powers):
    weights = np.array([[3.2], [200.7]], np.float32)
    assert gptq._gptq_to_whole_numbers(weights, np.diag(powers), 255).tolist() == [[3], [201]]


def test_an_output_with_another_number_of_rows_counts_as_lost():
    assert _relative_error([np.ones((3, 4)), np.ones(2)], [np.ones((2, 4)), np.ones(2)]) == 1
