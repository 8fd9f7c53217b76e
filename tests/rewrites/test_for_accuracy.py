"""What the rewrites for quantization match, and that they keep the float answer. They need no toolchain."""

import copy
import math
import random
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from suite.rewrites import REWRITES, biases
from suite.rewrites.onnx_edits import rewrite_onnx
from suite.rewrites.onnx_op_graph import OnnxOpGraph
from suite.rewrites.op_graph import OpKind
from suite.rewrites.torch_edits import rewrite_module
from suite.rewrites.torch_op_graph import TorchOpGraph

LOWEST = torch.finfo(torch.float32).min
in_both_formats = pytest.mark.parametrize("is_onnx", [False, pytest.param(True, marks=pytest.mark.full)])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Buffer(part) if torch.is_tensor(part) else part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def rewritten(name, model, inputs, *, is_onnx=False, nodes=None):
    """Apply a rewrite, check that it keeps the answer and the user's weights, and return what it changed."""
    weights = copy.deepcopy(model.eval().state_dict())
    expected = copy.deepcopy(model)(*inputs).detach().numpy()
    program = torch.export.export(model, inputs, strict=False)
    function = resolve_name(f"suite.rewrites.{REWRITES[name].function(is_onnx=is_onnx)}")
    if is_onnx:
        onnx_model = torch.onnx.export(program, verbose=False).model
        changed, graph = rewrite_onnx(onnx_model, function, nodes, [inputs]), OnnxOpGraph(onnx_model)
    else:
        module = program.module(check_guards=False)
        changed, graph = rewrite_module(module, function, nodes, [inputs]), TorchOpGraph(module)
    np.testing.assert_allclose(graph.run([inputs])[0], expected, atol=2e-5 * np.abs(expected).max())
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    return changed, graph


def largest_constant(graph):
    return max(np.abs(operand.values).max() for op in graph.ops for operand in op.constants)


def attend(x, *arguments, **keywords):
    return F.scaled_dot_product_attention(x, x, x, *arguments, **keywords)


MASKS = {
    "boolean": lambda m, x, keep: attend(x, keep),
    "causal": lambda m, x, keep: attend(x, is_causal=True, scale=0.9),
    "grouped queries": lambda m, x, keep: F.scaled_dot_product_attention(
        x, x[:, :1], x[:, :1], keep, enable_gqa=True
    ),
    "additive": lambda m, x, keep: attend(x, (1 - keep.float()) * LOWEST),
    "stored": lambda m, x, keep: attend(x, m.causal),
    "slice of a stored one": lambda m, x, keep: (x @ x.mT + m.causal[:1]).softmax(-1),
    "masked_fill": lambda m, x, keep: (x @ x.mT).masked_fill(~keep, -math.inf).softmax(-1),
    "scaled afterwards": lambda m, x, keep: ((x @ x.mT).masked_fill(~keep, -1e20) / 16).softmax(-1),
    "fill times a mask": lambda m, x, keep: attend(x, torch.full([6, 6], LOWEST) * (1 - keep.float())),
    "where": lambda m, x, keep: torch.where(keep, x @ x.mT, torch.full([], LOWEST)).softmax(-1),
    "positive factor": lambda m, x, keep: (x @ x.mT + (keep.float() - 1) * 1e9).softmax(-1),
    "with a stored bias": lambda m, x, keep: (x @ x.mT + m.causal + m.bias).softmax(-1),
}


@in_both_formats
@pytest.mark.parametrize("spelling", MASKS)
def test_each_spelling_of_a_mask_gets_a_small_fill(spelling, is_onnx):
    model = Model(MASKS[spelling], causal=torch.full((6, 6), -1e4).triu(1), bias=30 * torch.rand(6, 6))
    inputs = (2 * torch.randn(1, 2, 6, 4), (torch.arange(6) < 4).view(1, 1, 1, 6))
    changed, graph = rewritten("shrink_mask_fill", model, inputs, is_onnx=is_onnx)
    assert len(changed) == 1
    assert 20 < largest_constant(graph) < 500


def test_a_shared_mask_is_deep_enough_for_the_layer_with_the_widest_scores():
    def two_layers(m, x, keep):
        mask = (1 - keep) * LOWEST
        return (x + mask).softmax(-1) + (50 * x + mask).softmax(-1)

    inputs = (torch.tensor([[-1.0, 0.0, 3.0]]), torch.tensor([[1.0, 1.0, 0.0]]))
    changed, graph = rewritten("shrink_mask_fill", Model(two_layers), inputs, nodes={"softmax"})
    assert changed == ["softmax", "softmax_1"]
    # The scores span 200, the factor of the fill spans 1, and the margin is 20.
    assert largest_constant(graph) == 221


SCALES = {
    "computed divisor": lambda m, scores: scores / torch.sqrt(m.width),
    "computed factor": lambda m, scores: scores * torch.rsqrt(m.width),
    "stored matrix": lambda m, scores: scores * m.factors,
}


@pytest.mark.parametrize("spelling", SCALES)
def test_a_fill_stays_if_an_unknown_scale_follows_it(spelling):
    def scaled(m, x, keep):
        return SCALES[spelling](m, (x @ x.mT).masked_fill(~keep, -1e20)).softmax(-1)

    model = Model(scaled, width=torch.tensor(256.0), factors=torch.full((6, 6), 1 / 16))
    # With no padding in the sample, the check of the float answer could not notice a weak fill.
    assert rewritten("shrink_mask_fill", model, (torch.randn(6, 4), torch.ones(6, dtype=torch.bool)))[0] == []


def test_a_large_number_that_is_no_fill_stays():
    def distant_keys(m, x):
        is_near = torch.arange(6) * 5000 < 12000
        return ((x * 4000) @ x.mT / 4000 + is_near).softmax(-1)

    assert rewritten("shrink_mask_fill", Model(distant_keys), (torch.randn(6, 4),))[0] == []


def with_outlier(layer, channel=1):
    layer.weight.data[channel] *= 50
    return layer


def input_peaks(graph, inputs):
    """Return the largest magnitude of each channel that the last layer reads."""
    *_, layer = (op for op in graph.ops if op.kind is OpKind.LAYER)
    (outputs,) = graph.observe(layer.inputs, [inputs])
    return np.abs(np.moveaxis(outputs[layer.inputs[0]], layer.channel_axis, 0)).reshape(16, -1).max(1)


OUTLIERS = {
    "norm": (lambda m, x: m.last(m.norm(x)), 0),
    "norm written out": (lambda m, x: m.last(m.norm.weight * x.tanh() + m.norm.bias), 0),
    "gated layer": (lambda m, x: m.last(F.silu(x) * m.first(x)), 0),
    "addmm": (lambda m, x: torch.addmm(m.last.bias, m.norm(x).view(-1, 16), m.last.weight), 0),
    "residual": (lambda m, x: torch.tanh(m.last(y := m.norm(x)) + y), 1),
    "second reader": (lambda m, x: m.last(y := m.norm(x)) * y.sin(), 1),
}


@in_both_formats
@pytest.mark.parametrize("pattern", OUTLIERS)
def test_an_outlier_channel_moves_into_the_weights(pattern, is_onnx):
    function, added_products = OUTLIERS[pattern]
    norm, first = with_outlier(nn.LayerNorm(16)), with_outlier(nn.Linear(16, 16))
    norm.bias.data.normal_(std=0.1)
    model, inputs = Model(function, norm=norm, first=first, last=nn.Linear(16, 16)), (torch.randn(2, 40, 16),)
    _, before = rewritten("smooth_outliers", model, inputs, is_onnx=is_onnx, nodes=())
    changed, after = rewritten("smooth_outliers", model, inputs, is_onnx=is_onnx)
    assert len(changed) == 1
    assert input_peaks(after, inputs).max() < input_peaks(before, inputs).max() / 4
    products = [sum(op.kind is OpKind.MULTIPLY for op in graph.ops) for graph in (before, after)]
    assert products[1] - products[0] == added_products


@pytest.mark.parametrize("name", ["smooth_outliers", "equalize_layers"])
@pytest.mark.parametrize(
    "between",
    [F.gelu, F.relu6, lambda y: y + 1, lambda y: y * y, lambda y: y.mT, lambda y: y.mT.reshape(16, 16)],
)
def test_an_op_that_a_factor_cannot_pass_stops_the_rewrite(name, between):
    parts = {"first": with_outlier(nn.Linear(16, 16)), "last": nn.Linear(16, 16)}
    model = Model(lambda m, x: m.last(between(m.first(x))), **parts)
    assert rewritten(name, model, (torch.randn(16, 16),))[0] == []


@in_both_formats
def test_equalized_layers_have_one_range_for_each_channel(is_onnx):
    model = nn.Sequential(with_outlier(nn.Conv2d(4, 16, 3)), nn.ReLU(), nn.Conv2d(16, 16, 3, groups=16))
    changed, graph = rewritten("equalize_layers", model, (torch.randn(1, 4, 9, 9),), is_onnx=is_onnx)
    written, read = (np.abs(op.weight.values).max(axis=(1, 2, 3)) for op in graph.ops if op.weight)
    assert len(changed) == 1
    assert np.ptp(written / read) < 0.01 * np.mean(written / read)


def test_a_weight_that_two_layers_share_changes_for_one_alone():
    parts = {"first": with_outlier(nn.Linear(16, 16)), "last": nn.Linear(16, 16)}
    model = Model(lambda m, x: m.last(m.first(x).relu()).tanh() + m.last(x), **parts)
    assert rewritten("equalize_layers", model, (torch.randn(8, 16),))[0] == ["linear_1"]


def test_calibration_leaves_a_models_state_as_it_was():
    def with_cache(m, x):
        return m.last(m.norm(x + m.cache.add_(1)))

    parts = {"norm": with_outlier(nn.LayerNorm(16)), "last": nn.Linear(16, 4), "cache": torch.zeros(16)}
    assert rewritten("smooth_outliers", Model(with_cache, **parts), (torch.randn(8, 16),))[0] == ["linear"]


def random_block(chooser):
    """Return a module that keeps a shape of [2, 8, 8, 8], so that a mistaken axis raises no error."""
    norm = with_outlier(nn.BatchNorm2d(8), chooser.randrange(8))
    norm.running_mean.normal_()
    conv = nn.Conv2d(8, 8, 3, padding=1, groups=chooser.choice([1, 2, 8]), bias=chooser.random() < 0.5)
    linear = with_outlier(nn.Linear(8, 8), chooser.randrange(8))
    vector = torch.randn(chooser.choice([(8,), (8, 1), (8, 1, 1)]))
    functions = [
        lambda m, x: m.conv(x),
        lambda m, x: m.norm(m.conv(x)) / 20,
        lambda m, x: m.norm(x) / 20,
        lambda m, x: m.linear(x) / 20,
        lambda m, x: x + m.conv(x.relu()),
        lambda m, x: m.linear(x) * x.sigmoid(),
        lambda m, x: x * m.vector,
        lambda m, x: x + m.vector,
        lambda m, x: x + x.mean((2, 3), keepdim=True),
        lambda m, x: x.permute(0, 2, 3, 1),
        lambda m, x: x.flatten(2).transpose(1, 2).reshape(2, 8, 8, 8),
        lambda m, x: F.max_pool2d(x, 3, 1, 1),
        lambda m, x: F.leaky_relu(x),
    ]
    return Model(chooser.choice(functions), conv=conv, norm=norm, linear=linear, vector=vector)


@pytest.mark.parametrize(
    ("is_onnx", "count"),
    [(False, 8), *(pytest.param(*row, marks=pytest.mark.full) for row in [(False, 20), (True, 6)])],
)
@pytest.mark.parametrize("name", ["smooth_outliers", "equalize_layers"])
def test_generated_models_keep_their_answers(name, is_onnx, count):
    chooser = random.Random(0)
    models = [nn.Sequential(*(random_block(chooser) for _ in range(7))) for _ in range(count)]
    changes = [rewritten(name, model, (torch.randn(2, 8, 8, 8),), is_onnx=is_onnx)[0] for model in models]
    assert any(changes)


def test_corrections_that_take_the_outputs_further_from_float_are_undone():
    def graph_with(first_error, last_error):
        model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1, bias=False))
        for parameter, value in zip(model.parameters(), (1 + first_error, 0, 1 + last_error), strict=True):
            parameter.data.fill_(value)
        return TorchOpGraph(torch.export.export(model, inputs).module(check_guards=False))

    inputs = (torch.ones(4, 1),)
    exact = graph_with(0, 0)
    layers = [op for op in exact.ops if op.kind is OpKind.LAYER]
    assert biases.correct_biases(exact, graph_with(0.25, 0), layers, [inputs]) == ["linear"]
    # Here the second layer's error cancels the first one's, so correcting the first does harm.
    cancelling = graph_with(0.25, -0.2)
    assert biases.correct_biases(exact, cancelling, layers, [inputs]) == []
    np.testing.assert_allclose(cancelling.run([inputs])[0], 1, rtol=1e-6)
