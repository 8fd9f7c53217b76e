"""A user's own .pt2 and .onnx files."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from suite.core.errors import UsageError
from suite.planning.discovery import Discovery
from suite.records.runs import Settings, load_run
from suite.sources import locate
from tests.pair.small_models import with_paths_in

RANDOM = np.random.default_rng(0)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 16)

    def forward(self, features, *, gain):
        return {"y": self.linear(features).relu() * gain}


def onnx_model(batch, *, qdq=False):
    constants = {"w": RANDOM.standard_normal((8, 64), np.float32)}
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Tanh", ["h"], ["y"])]
    if qdq:
        constants = {"wq": RANDOM.integers(0, 255, (8, 64), np.uint8), "z": np.uint8(128)}
        constants |= {"sx": np.float32(0.03), "sw": np.float32(0.002), "sy": np.float32(0.015)}
        nodes = [
            helper.make_node("QuantizeLinear", ["x", "sx", "z"], ["xq"]),
            helper.make_node("DequantizeLinear", ["xq", "sx", "z"], ["xd"]),
            helper.make_node("DequantizeLinear", ["wq", "sw", "z"], ["w"]),
            helper.make_node("MatMul", ["xd", "w"], ["h"]),
            helper.make_node("QuantizeLinear", ["h", "sy", "z"], ["hq"]),
            helper.make_node("DequantizeLinear", ["hq", "sy", "z"], ["y"]),
        ]
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [batch, 8])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [batch, 64])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def save_archives(folder):
    from torchao.quantization.pt2e import quantize_pt2e  # noqa: F401  (registers the quantized ops)

    torch.manual_seed(0)
    shapes = {"features": {0: torch.export.Dim("batch")}, "gain": None}
    program = torch.export.export(
        Net(), (torch.randn(3, 8),), {"gain": torch.rand(16)}, dynamic_shapes=shapes
    )
    torch.export.save(program, folder / "net.pt2")

    class Converted(torch.nn.Module):
        def forward(self, x):
            def through_uint8(value, scale):
                ops, settings = torch.ops.quantized_decomposed, (scale, 128, 0, 255, torch.uint8)
                return ops.dequantize_per_tensor.default(
                    ops.quantize_per_tensor.default(value, *settings), *settings
                )

            return through_uint8(through_uint8(x, 0.03).tanh(), 1 / 128)

    torch.export.save(torch.export.export(Converted(), (torch.randn(8, 8),)), folder / "converted.pt2")
    for name, layer in (("dropping", torch.nn.Dropout()), ("normalising", torch.nn.BatchNorm1d(8))):
        torch.export.save(torch.export.export(layer, (torch.randn(4, 8),)), folder / f"{name}.pt2")
    torch.save(Net().state_dict(), folder / "state.pt2")


def save_onnx_models(folder):
    header = '<ir_version: 9, opset_import: ["" : 18]> net (float[4] x) => (float[4] y)'
    dropping = header + "<float p = {0.5}, bool on = {1}> { y = Dropout(x, p, on) }"
    onnx.save(onnx.parser.parse_model(dropping), folder / "dropping.onnx")
    onnx.save(onnx_model(4), folder / "net.onnx")
    onnx.save(onnx_model("batch"), folder / "dynamic.onnx")
    onnx.save(onnx_model(4, qdq=True), folder / "qdq.onnx")
    for name in ("external", "orphan"):
        onnx.save(onnx_model(4), folder / f"{name}.onnx", save_as_external_data=True, location=f"{name}.bin")
    (folder / "orphan.bin").unlink()


def save_input_files(folder):
    np.savez(folder / "float64.npz", x=RANDOM.standard_normal((4, 8)))
    np.savez_compressed(folder / "positional.npz", RANDOM.standard_normal((12, 8)))
    np.savez(folder / "narrow.npz", x=RANDOM.standard_normal((5, 4, 8)) * 0.001)
    np.savez(folder / "misnamed.npz", xx=np.zeros((4, 8)))
    np.savez(folder / "misshapen.npz", x=np.zeros((4, 9)))
    np.savez(folder / "net.npz", features=RANDOM.standard_normal((5, 8)), gain=np.ones(16))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_archives(folder)
    save_onnx_models(folder)
    save_input_files(folder)
    for name in ("net.pt2", "net.onnx"):
        (folder / f"cut_{name}").write_bytes((folder / name).read_bytes()[:1000])
    (folder / "empty.onnx").touch()
    return folder


@pytest.fixture
def run(attempt, files):
    def run_file(name, flow, **settings):
        return attempt(files / name, "net", flow, **with_paths_in(files, settings)).result

    return run_file


@pytest.mark.parametrize("flow", ["qnn", pytest.param("ort_qnn_8a8w", marks=pytest.mark.full)])
def test_an_archive_runs_on_its_example_inputs(run, flow):
    result = run("net.pt2", flow)
    assert result.status == "pass", result.message
    assert (result.outputs[0].name, list(result.outputs[0].shape)) == ("output['y']", [3, 16])


def test_an_archive_takes_real_inputs(run):
    assert list(run("net.pt2", "ort_cpu", inputs="net.npz").outputs[0].shape) == [5, 16]


@pytest.mark.parametrize("name", ["net.onnx", "external.onnx"])
def test_an_onnx_model_gets_seeded_inputs_and_says_so(run, name):
    result = run(name, "ort_qnn")
    assert (result.status, result.delegated_ops) == ("pass", {"MatMul": 1, "Tanh": 1}), result.message
    assert "seeded" in result.warnings[0]


def test_executorch_skips_an_onnx_model(run):
    result = run("net.onnx", "qnn")
    assert result.status == "skip" and "ONNX" in result.message


def test_inputs_as_people_save_them(run):
    result = run("net.onnx", "ort_qnn", inputs="float64.npz")
    assert (result.status, list(result.warnings)) == ("pass", [])
    outputs = run("net.onnx", "ort_qnn", inputs="positional.npz").outputs
    assert [list(output.shape) for output in outputs] == [[4, 64]] * 3


def test_a_symbolic_dimension_is_fixed_by_dim_or_by_the_inputs(run):
    result = run("dynamic.onnx", "ort_qnn", dims={"batch": 6})
    assert (result.status, list(result.outputs[0].shape)) == ("pass", [6, 64])
    assert "batch=6. As the file stands" in result.warnings[-1]
    assert run("dynamic.onnx", "ort_qnn", inputs="float64.npz").status == "pass"


def test_calibration_data_is_used(run):
    assert run("net.onnx", "ort_qnn_8a8w").status == "pass"
    assert run("net.onnx", "ort_qnn_8a8w", calibration="narrow.npz").status == "inconclusive"


@pytest.mark.parametrize(
    ("name", "flow"), [("qdq.onnx", "ort_qnn"), ("qdq.onnx", "ort_qnn_16a8w"), ("converted.pt2", "qnn_8a8w")]
)
def test_a_quantized_model_is_lowered_as_it_is(run, name, flow):
    result = run(name, flow)
    assert (result.status, result.quantized) == ("pass", True), result.message
    assert "quantize" not in result.stage_seconds


@pytest.mark.parametrize(
    ("body", "mean"), [("y = Sigmoid(x)", -5), ("product = MatMul(x, eye) y = Tanh(product)", 0)]
)
def test_an_approximation_of_htps_is_no_wrong_answer(run, files, body, mean):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 18]> net (float[8, 32] x) => (float[8, 32] y) {{ {body} }}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(32, dtype=np.float32), "eye"))
    onnx.save(model, files / "gate.onnx")
    np.savez(files / "gate.npz", x=RANDOM.standard_normal((8, 32)) * 0.2 + mean)
    result = run("gate.onnx", "ort_qnn", inputs="gate.npz")
    assert result.sqnr_db < 40 and result.status == "pass", result.message


def test_a_dynamically_quantized_model_is_judged(run, files):
    from onnxruntime.quantization import quantize_dynamic

    torch.manual_seed(0)
    layers = torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 16)
    model = torch.onnx.export(torch.nn.Sequential(*layers).eval(), (torch.randn(4, 512),)).model_proto
    del model.graph.value_info[:]
    quantize_dynamic(model, files / "integers.onnx")
    result = run("integers.onnx", "ort_qnn")
    assert result.status == "pass" and result.sqnr_db > 35, result.message


def test_fp16_overflow_in_an_onnx_model_is_no_backend_fault(run, files):
    np.savez(files / "huge.npz", x=RANDOM.standard_normal((4, 8)) * 1e6)
    assert run("net.onnx", "ort_qnn", inputs="huge.npz").status == "inconclusive"


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("cut_net.pt2", {}, "truncated"),
        ("cut_net.onnx", {}, "truncated"),
        ("empty.onnx", {}, "empty"),
        ("state.pt2", {}, "state dict"),
        ("dropping.pt2", {}, "training mode"),
        ("normalising.pt2", {}, "training mode"),
        ("dropping.onnx", {}, "training mode"),
        ("orphan.onnx", {}, "orphan.bin is missing"),
        ("dynamic.onnx", {}, "--dim batch=N"),
        ("dynamic.onnx", {"dims": {"bach": 1}}, "Did you mean 'batch'"),
        ("net.onnx", {"inputs": "misnamed.npz"}, "Did you mean 'x'"),
        ("net.onnx", {"inputs": "misshapen.npz"}, "the model takes x [4, 8]"),
        ("net.onnx", {"calibration": "net.onnx"}, "not a whole .npz"),
        ("net.pt2", {"inputs": "float64.npz"}, "features, gain"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(files, name, settings, message):
    target = str(files / name)
    with pytest.raises(UsageError) as refusal:
        list(locate(target).cases(target, Settings(**with_paths_in(files, settings))))
    assert message in str(refusal.value)


def test_the_child_that_lists_a_bad_file_passes_its_message_on(executor, files):
    with pytest.raises(UsageError, match=r"orphan\.bin is missing"):
        Discovery(executor.warm(), Settings()).cases(str(files / "orphan.onnx"))


def test_one_models_placement_is_shown(lowercheck, files, tmp_path):
    done = lowercheck(files / "net.onnx", "--keep-artifacts", "--out", "run")
    assert done.returncode == 0, done.stderr
    assert "ort_qnn: 2 ops delegated in 1 partition, 0 on the CPU" in done.stdout and "seeded" in done.stdout
    (kept,) = load_run(tmp_path / "run").results
    assert (tmp_path / "run" / kept.artifacts / "model_ctx.onnx").is_file()


def test_a_run_that_skips_every_pair_checked_nothing(lowercheck, files):
    done = lowercheck(files / "net.onnx", "--flow", "portable")
    assert done.returncode == 2 and "every pair was skipped" in done.stderr
