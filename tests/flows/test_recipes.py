"""A recipe does what it says, on the real toolchain."""

import numpy as np
import onnx
import pytest

from suite.core.errors import UsageError
from suite.pair.spec import Pair, PairRequest
from suite.records.idle_entries import IdleCause, IdleEntry
from suite.records.recipe import Recipe, RecipeEntry
from suite.records.runs import Settings
from suite.sources import CaseRef
from tests.conftest import ROOT
from tests.flows import onnx_files

full = pytest.mark.full


def entry(precision, *nodes):
    return RecipeEntry(precision=precision, nodes=nodes)


@pytest.fixture
def with_recipe(attempt, tmp_path):
    """Runs a case of mixable.py with a recipe of these entries and settings, and returns its record."""

    def run(name, flow, *entries, file="mixable.py", **settings):
        (recipe := tmp_path / "recipe.toml").write_text(Recipe(layers=entries, **settings).to_toml())
        return attempt(file, name, flow, recipe=str(recipe), keep_artifacts=True)

    return run


@pytest.mark.parametrize("flow", ["qnn_16a8w", pytest.param("ort_qnn_16a8w", marks=full)])
def test_an_entry_reaches_every_op_inside_an_attention(with_recipe, flow):
    # Without the entry, the mask's fill leaves 19 dB in ExecuTorch and 0 dB in ONNX Runtime.
    result = with_recipe("masked_attention", flow, entry("float", "scaled_dot_product_attention")).result
    assert (result.status, result.partitions) == ("pass", 1) and result.metrics["sqnr"] > 35


@full
def test_an_attention_can_stay_on_the_cpu_alone(with_recipe):
    result = with_recipe("masked_attention", "qnn", entry("cpu", "scaled_dot_product_attention")).result
    assert result.status == "fallback" and result.delegated_ops["aten.linear.default"] == 2
    assert not any("softmax" in op or "mm" in op for op in result.delegated_ops)


@pytest.mark.parametrize("flow", [pytest.param("qnn_8a8w", marks=full), "ort_qnn_8a8w"])
def test_one_linear_layer_in_each_precision_lowers_as_one_partition(with_recipe, flow):
    result = with_recipe("three_linears", flow, entry("float", "linear_1"), entry("16", "linear_2")).result
    assert (result.status, result.partitions) == ("pass", 1)


@full
def test_a_float_value_can_be_read_by_a_float_op_and_a_quantized_cat(with_recipe):
    result = with_recipe("joined", "qnn_8a8w", entry("float", "tanh", "neg"), entry("16", "cat")).result
    assert (result.status, result.partitions) == ("pass", 1)


@full
def test_a_layer_with_block_scales_can_be_in_float(with_recipe):
    result = with_recipe("three_linears", "qnn_16a4w_block", entry("float", "linear_1")).result
    assert (result.status, result.partitions) == ("pass", 1)


@full
@pytest.mark.parametrize("flow", ["qnn_8a8w", "ort_qnn_8a8w"])
def test_a_float_op_between_quantized_ones_is_float_in_the_qnn_graph(executor, tmp_path, flow):
    (recipe := tmp_path / "recipe.toml").write_text(Recipe(layers=[entry("float", "tanh")]).to_toml())
    file = str(ROOT / "tests/fixtures/mixable.py")
    case = CaseRef(name="three_linears", dtype="float32", target=file, location=file)
    record = executor.attempt(PairRequest(Pair(case, flow), Settings(recipe=str(recipe)), inspect="values"))
    (tanh,) = (op for op in record.inspection.qnn if "tanh" in str(op).lower() or "Neuron" in op.type)
    assert tanh.inputs[0].startswith("float") and tanh.outputs[0].startswith("float")


@full
@pytest.mark.parametrize(("flow", "product"), [("qnn_8a8w", "aten.mm.default"), ("ort_qnn_8a8w", "Gemm")])
def test_a_linear_layer_for_the_cpu_multiplies_there(with_recipe, flow, product):
    result = with_recipe("three_linears", flow, entry("cpu", "linear")).result
    assert (result.status, result.fallback_ops[product]) == ("fallback", 1)


@full
def test_an_entry_reaches_a_convolution_that_the_exporter_fused_with_its_norm(with_recipe):
    record = with_recipe("conv_norm", "ort_qnn_8a8w", entry("float", "conv2d"))
    graph = onnx.load_from_string(record.artifacts["model_qdq.onnx"]).graph
    float_weights = [list(w.dims) for w in graph.initializer if w.data_type == onnx.TensorProto.FLOAT]
    assert record.result.status == "pass" and [8, 4, 3, 3] in float_weights


@pytest.mark.parametrize(
    ("name", "flow", "idle"),
    [
        ("conv_norm", "qnn_8a8w", entry("16", "batch_norm")),
        pytest.param("three_linears", "qnn", entry("cpu", "dropout"), marks=full),
        pytest.param("three_linears", "ort_qnn_8a8w", entry("float", "dropout"), marks=full),
    ],
)
def test_a_users_entry_that_changes_nothing_stops_the_run(with_recipe, name, flow, idle):
    with pytest.raises(UsageError, match=rf"entry 1 .* for {idle.nodes[0]}\) changes nothing: .* folds them"):
        with_recipe(name, flow, idle)


def test_an_entry_that_an_earlier_tune_wrote_is_only_reported(with_recipe, tmp_path):
    text = """net (float[4,8] x, int32[4] i) => (float[4,8] y, int32[4] j) {
        [bend] y = Tanh(x) [count] j = Add(i, i)
    }"""
    stored = RecipeEntry(precision="float", nodes=["count"], reason="The loss starts at count: its rounding.")
    result = with_recipe("net", "ort_qnn_8a8w", stored, file=onnx_files.write(tmp_path, text)).result
    assert result.status == "pass" and list(result.idle_entries) == [IdleEntry(0, IdleCause.NOT_QUANTIZED)]
    assert any("changes nothing" in warning for warning in result.warnings)


def test_an_input_and_a_weight_can_be_read_in_every_precision(with_recipe, tmp_path):
    text = """net (float[4,8] x) => (float[4,8] a, float[4,8] b, float[4,8] c) {
        [narrow] a = Add(x, w) [wide] b = Sub(x, w) [unquantized] c = Mul(x, w)
    }"""
    file = onnx_files.write(tmp_path, text, w=onnx_files.normal(4, 8))
    entries = entry("16", "wide"), entry("float", "unquantized")
    result = with_recipe("net", "ort_qnn_8a8w", *entries, file=file).result
    narrow, wide, unquantized = (row.backend["sqnr"] for row in result.accuracy)
    assert (result.status, result.partitions) == ("pass", 1) and narrow < 50 < min(wide, unquantized)


@pytest.mark.parametrize(
    ("flow", "shape"),
    [
        ("ort_qnn_16a8w", "1,8,32"),
        pytest.param("ort_qnn_8a8w", "8,32", marks=full),
        pytest.param("ort_qnn_8a8w", "32", marks=full),
        pytest.param("ort_qnn_16a8w", "2,2,8,32", marks=full),
    ],
)
def test_per_channel_weights_reach_matmul(with_recipe, tmp_path, flow, shape):
    weight = onnx_files.normal(32, 32)
    weight[:, 0] *= 4
    text = f"net (float[{shape}] x) => (float[{shape}] y) {{ y = MatMul(x, w) }}"
    record = with_recipe("net", flow, file=onnx_files.write(tmp_path, text, w=weight), per_channel=True)
    graph = onnx.load_from_string(record.artifacts["model_qdq.onnx"]).graph
    (scale,) = (onnx.numpy_helper.to_array(w) for w in graph.initializer if w.name == "w_scale")
    np.testing.assert_allclose(scale, np.abs(weight).max(0) / 127, rtol=0.01)
    assert (record.result.status, record.result.partitions) == ("pass", 1)


@full
@pytest.mark.parametrize(
    ("name", "flow", "least_gain_db"),
    [("heavy_tails", "qnn_16a4w", 0.5), ("heavy_linear", "qnn_16a4w_block", 0.0)],
)
def test_sequential_mse_gains_at_the_same_bits(with_recipe, name, flow, least_gain_db):
    # A block of 16 weights seldom has one worth clipping, so there the search need only do no harm.
    plain = with_recipe(name, flow, per_channel=True).result
    searched = with_recipe(name, flow, weights="sequential_mse").result
    assert (searched.status, searched.delegated_ops) == ("pass", plain.delegated_ops)
    assert searched.metrics["sqnr"] >= plain.metrics["sqnr"] + least_gain_db


@full
@pytest.mark.parametrize(
    ("flow", "settings"),
    [("qnn_16a4w", {"weights": "sequential_mse"}), ("ort_qnn_8a8w", {"per_channel": True})],
)
def test_build_py_makes_the_model_that_the_recipe_gives(executor, tmp_path, flow, settings):
    recipe = Recipe(layers=[entry("float", "scaled_dot_product_attention")], **settings)
    (recipe_file := tmp_path / "recipe.toml").write_text(recipe.to_toml())
    file = str(ROOT / "tests/fixtures/mixable.py")
    pair = Pair(CaseRef(name="masked_attention", dtype="float32", target=file, location=file), flow)
    in_flow, built = (
        executor.attempt(
            PairRequest(pair, Settings(recipe=str(recipe_file), timeout=900), build_in=folder)
        ).result
        for folder in (None, tmp_path)
    )
    assert (built.status, built.metrics) == ("pass", in_flow.metrics)
    assert "suite" not in (tmp_path / "build.py").read_text()
