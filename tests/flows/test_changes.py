"""A result says where its flow departed from the model and the settings that it was given."""

from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from suite.core.errors import UsageError
from suite.flows import arithmetic, flow_named
from suite.flows.onnxruntime import arithmetic as onnx_arithmetic
from suite.flows.onnxruntime import changes
from suite.pair.spec import Pair, PairRequest
from suite.records.runs import Settings
from suite.sources import CaseRef
from tests.flows import onnx_files
from tests.flows.onnx_files import normal

SCALES = {"s": np.array(0.03, "float32"), "z": np.array(128, "uint8")}
QDQ = """net (float[4,8] x) => (float[4,8] y) {
    xq = QuantizeLinear(x, s, z) xd = DequantizeLinear(xq, s, z) wd = DequantizeLinear(w, s)
    h = MatMul(xd, wd) hq = QuantizeLinear(h, s, z) y = DequantizeLinear(hq, s, z)
}"""


def warned(result, text):
    return any(text in warning for warning in result.warnings)


def warnings_of(warn, *arguments):
    warnings = []
    warn(SimpleNamespace(warn=warnings.append), *arguments)
    return warnings


def test_a_model_whose_arithmetic_stays_in_float_says_so(attempt, tmp_path):
    file = onnx_files.write(
        tmp_path,
        """net (float[4,64] x) => (float[4,64] y) {
            a = Tanh(x) b = Cast<to=11>(a) c = MatMul(b, w) y = Cast<to=1>(c)
        }""",
        w=normal(64, 64, dtype="float64"),
    )
    result = attempt(file, "net", "ort_qnn_8a8w").result
    assert warned(result, "98% of the arithmetic is still in float, most of it in MatMul"), result


@pytest.mark.parametrize("flow", ["ort_qnn_8a8w", "ort_qnn_16a8w"])
def test_a_model_that_is_wholly_quantized_gets_no_warning(attempt, flow):
    result = attempt("plain.py", "conv_linear", flow).result
    assert (result.status, result.warnings) == ("pass", ())


@pytest.mark.parametrize(
    ("body", "quantized"),
    [
        ("wd = DequantizeLinear(w, s) y = MatMul(x, wd)", False),
        ("q = QuantizeLinear(x, s, z) i = MatMulInteger(q, w) y = Cast<to=1>(i)", True),
    ],
)
def test_a_product_is_quantized_only_if_both_of_its_operands_are(body, quantized):
    text = f"net (float[4,8] x) => (float[4,8] y) {{ {body} }}"
    graph = onnx_files.model_of(text, w=np.ones((8, 8), "int8"), **SCALES).graph
    (work,) = onnx_arithmetic.of_graph(graph)
    assert (work.operations, work.quantized) == (4 * 8 * 8, quantized)


@pytest.mark.parametrize(("quantizes_weight", "count"), [(False, 1), (True, 0)])
def test_an_exported_graph_is_measured_too(quantizes_weight, count):
    # It registers the quantization ops.
    import_module("torch.ao.quantization.fx._decomposed")

    def rounded(x):
        steps = (0.1, 0, -128, 127, torch.int8)
        ops = torch.ops.quantized_decomposed
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *steps), *steps)

    class Net(torch.nn.Module):
        def forward(self, x, weight):
            x = rounded(rounded(x).tanh())
            return torch.nn.functional.linear(x, rounded(weight) if quantizes_weight else weight).t()

    module = torch.export.export(Net(), (torch.ones(4, 8), torch.ones(16, 8))).graph_module
    work = list(arithmetic.of_exported_graph(module))
    assert [node.operations for node in work] == [4 * 8, 4 * 8 * 16]
    assert len(warnings_of(arithmetic.warn_if_mostly_float, work)) == count


def test_a_model_that_came_quantized_says_what_the_flow_left_undone(attempt, tmp_path):
    file = onnx_files.write(tmp_path, QDQ, w=np.eye(8, dtype="int8") * 20, **SCALES)
    np.savez(tmp_path / "calls.npz", x=normal(4, 8))
    calls = str(tmp_path / "calls.npz")
    result = attempt(file, "net", "ort_qnn_16a8w", inputs=calls, calibration=calls).result
    assert warned(result, "judged at 8 bits, not as 16a8w") and warned(result, "--calibration has no effect")
    assert attempt(file, "net", "ort_qnn_8a8w", inputs=calls).result.warnings == ()


def test_weights_of_other_bits_are_named():
    graph = onnx_files.model_of(QDQ, w=np.eye(8, dtype="int16"), **SCALES).graph
    flow = flow_named("ort_qnn_8a8w")
    (warning,) = warnings_of(lambda job: changes.warn_of_weight_bits(flow, job, graph))
    assert "16-bit weights" in warning


def test_fusions_and_weights_that_keep_one_scale_are_named(attempt, tmp_path):
    file = onnx_files.write(
        tmp_path,
        """net (float[4,8] x) => (float[4,8] y) {
            h = MatMul(w, x) a = Div(h, root) b = Erf(a) c = Add(b, one) d = Mul(h, c) e = Mul(d, half)
            y = Tanh(e)
        }""",
        opset=17,
        w=normal(4, 4),
        root=np.array(1.4142135381698608, "float32"),
        one=np.array(1, "float32"),
        half=np.array(0.5, "float32"),
    )
    result = attempt(file, "net", "ort_qnn_8a8w", flow_options={"per_channel": "1"}).result
    assert warned(result, "Mul x2, Div x1, Erf x1, Add x1, and added Gelu x1"), result.warnings
    assert warned(result, "per_channel leaves one scale for the MatMul weight w")


def test_quantized_inputs_that_the_quantizer_did_not_ask_for_are_named(attempt):
    result = attempt("plain.py", "lone_permute", "ort_qnn_8a8w").result
    assert result.quantized_edges and warned(result, "its float inputs were quantized")


def test_a_recipe_says_that_it_does_not_reach_into_a_branch(attempt, tmp_path):
    file = onnx_files.write(
        tmp_path,
        """net (float[4,8] x, bool c) => (float[4,8] y) {
            y = If(c) <
                then_branch = yes () => (float[4,8] a) { [inner] a = Tanh(x) },
                else_branch = no () => (float[4,8] b) { [other] b = Neg(x) }
            >
        }""",
    )
    (tmp_path / "recipe.toml").write_text('[[layers]]\nprecision = "cpu"\nops = ["Tanh"]')
    with pytest.raises(UsageError, match=r'"cpu" for Tanh.*does not reach inside a loop or a branch'):
        attempt(file, "net", "ort_qnn", recipe=str(tmp_path / "recipe.toml"))


@pytest.mark.full
def test_build_py_makes_the_plain_model_where_no_context_can_be_written(executor, tmp_path):
    case = CaseRef(name="embedding_bag", dtype="int64", target="ops", location="suite.ops.indexing")
    result = executor.attempt(PairRequest(Pair(case, "ort_qnn"), Settings(), build_in=tmp_path)).result
    assert result.status == "fallback" and result.partitions, result.message
    assert (tmp_path / "model.onnx").is_file() and "ep.context" not in (tmp_path / "build.py").read_text()


DYNAMIC_CASE = """
import torch
from suite import case

class Net(torch.nn.Module):
    def forward(self, x, y):
        return (x + torch.tensor([0.0, 0.0, 0.0, -1e4])).softmax(-1), y.tanh()

@case(
    dynamic_shapes=lambda: ({0: torch.export.Dim("batch", min=2, max=5)}, None),
    more_inputs=lambda: [(torch.randn(3, 4), torch.randn(2, 8))],
)
def net():
    return Net(), (torch.randn(5, 4), torch.randn(2, 8))
"""


@pytest.mark.full
@pytest.mark.parametrize("flow", ["qnn", "ort_qnn"])
def test_build_py_keeps_the_dynamic_sizes_of_a_model_that_it_rewrites(executor, tmp_path, flow):
    (file := tmp_path / "net.py").write_text(DYNAMIC_CASE)
    (recipe := tmp_path / "recipe.toml").write_text('[[rewrites]]\nname = "shrink_mask_fill"')
    (folder := tmp_path / "built").mkdir()
    pair = Pair(CaseRef(name="net", target=str(file), location=str(file)), flow)
    result = executor.attempt(PairRequest(pair, Settings(recipe=str(recipe)), build_in=folder)).result
    assert result.status.is_right, result.message
    assert "dynamic_shapes=dynamic_shapes" in (folder / "build.py").read_text()
