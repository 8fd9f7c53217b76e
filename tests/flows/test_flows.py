import re
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

from suite.core.errors import ToolchainError
from suite.flows import BUILT_IN
from suite.pair.execute import Record
from suite.records.runs import Settings
from suite.toolchain import HERE
from tests.report import builders

# Its linear layers are sometimes wrong, and sometimes hang. docs/reference/flows.md has more.
UNSTEADY = "qnn_16a4w_block"


@pytest.mark.parametrize("flow", [flow for flow in BUILT_IN if flow != UNSTEADY])
def test_every_flow_runs_a_small_network_whole(attempt, flow):
    result = attempt("plain.py", "conv_linear", flow).result
    assert result.status == "pass", result.message
    assert result.delegated_ops and not result.fallback_ops and result.artifact_bytes > 0
    assert result.quantized == ("a" in result.precision)
    assert result.graph_ops["aten.conv2d.default"] == 1
    assert {"build", "reference", "export", "lower", "load", "run", "compare"} <= set(result.stage_seconds)
    assert (result.partitions == 1) == (flow not in ("portable", "ort_cpu")) or flow == "xnnpack"


def test_a_convolution_in_blocks_is_right(attempt):
    assert attempt("../triage/cases/shapes.py", "pointwise", UNSTEADY).result.status == "pass"


@pytest.mark.parametrize("wrong", [["qnn_16a4w_block"], ["qnn_16a4w_block", "qnn"]])
def test_one_precisions_wrong_answer_is_no_broken_toolchain(executor, monkeypatch, wrong):
    def attempt(request):
        flow = request.pair.flow
        status = "mismatch" if flow in wrong else "pass"
        return Record(
            builders.result(
                "canary", status, flow, precision=BUILT_IN[flow].precision, quantized=flow != "qnn"
            ),
            b"",
        )

    monkeypatch.setattr(executor, "attempt", attempt)
    with pytest.raises(ToolchainError, match=r"^qnn cannot") if "qnn" in wrong else nullcontext():
        assert executor.check("qnn_16a4w_block", Settings()).status == "mismatch"


@pytest.mark.parametrize("flow", ["qnn", "ort_qnn_8a8w", pytest.param("portable", marks=pytest.mark.full)])
def test_nested_inputs_and_outputs(attempt, flow):
    result = attempt("plain.py", "nested", flow).result
    assert result.status == "pass", result.message
    assert [output.name for output in result.outputs] == [
        "output['sum']",
        "output['rest'][0]",
        "output['rest'][2][0]",
    ]


@pytest.mark.parametrize(("flow", "calls"), [("portable", 2), ("ort_qnn", 1)])
def test_mutated_inputs_and_buffers_are_outputs(attempt, flow, calls):
    result = attempt("plain.py", "mutates", flow).result
    assert result.status == "pass", result.message
    names = ["output", "mutated input[1]", "buffer total"]
    assert [output.name for output in result.outputs] == names + [f"call 2, {name}" for name in names] * (
        calls - 1
    )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_tensor_given_twice_stays_one_tensor(attempt, dtype):
    result = attempt("plain.py", "one_tensor_twice", "ort_cpu", dtype).result
    assert (result.status, result.graph_ops) == ("pass", {"aten.sin.default": 1}), result.message


def test_a_buffer_is_lowered_as_a_user_would_lower_it(attempt):
    """QNN's own copy of a buffer never gets its first value. Returning the buffer would hide that."""
    assert attempt("plain.py", "state_in_the_delegate", "qnn").result.status == "mismatch"
    assert attempt("plain.py", "state_in_the_delegate", "portable").result.status == "pass"


def test_a_fallback_is_run_judged_and_explained(attempt):
    result = attempt("plain.py", "falls_back_between", "qnn").result
    assert (result.status, result.partitions) == ("fallback", 2)
    assert result.fallback_ops == {"aten.avg_pool2d.default": 1}
    assert result.delegated_ops == {"aten.relu.default": 1, "aten.tanh.default": 1}
    assert "divisor_override" in result.fallback_reasons["aten.avg_pool2d.default"]
    assert result.sqnr_db > 49


@pytest.mark.parametrize("flow", ["portable", "ort_cpu"])
def test_a_dynamic_shape_runs_at_its_second_size(attempt, flow):
    result = attempt("plain.py", "dynamic_batch", flow).result
    assert result.status == "pass", result.message
    assert [list(output.shape) for output in result.outputs] == [[2, 6], [5, 6]]


def test_float16_runs_in_float_flows_and_skips_quantized_ones(attempt):
    result = attempt("plain.py", "linear", "ort_qnn", "float16").result
    assert (result.status, result.outputs[0].dtype) == ("pass", "float16")
    assert attempt("plain.py", "linear", "qnn_8a8w", "float16").result.status == "skip"


@pytest.mark.parametrize("flow", ["qnn_8a8w", "ort_qnn_8a8w"])
def test_calibration_uses_all_of_the_cases_data_and_nothing_else(attempt, flow):
    assert attempt("plain.py", "calibrated_too_narrowly", flow).result.status == "inconclusive"
    assert attempt("plain.py", "calibrated_on_several", flow).result.outputs[0].simulation_db > 25


def test_a_graph_that_cannot_be_copied_is_still_calibrated(attempt):
    result = attempt("suite.ops.mutation", "kv_cache_sliding", "qnn_8a8w").result
    assert (result.status, result.stage, result.rung) == ("mismatch", "run", "backend")
    assert result.quantized and result.unwritten_memory


@pytest.mark.parametrize("gate", ["sigmoid", "silu", "gelu"])
def test_rounding_in_a_gates_tail_is_no_wrong_answer(attempt, gate):
    result = attempt("plain.py", f"tail_of_{gate}", "ort_qnn").result
    assert result.sqnr_db < 40 and result.status == "pass", result.message


@pytest.mark.parametrize("name", ["fused_tanh", "wide_lstm"])
def test_the_table_of_a_fused_tanh_is_no_wrong_answer(attempt, name):
    result = attempt("plain.py", name, "ort_qnn").result
    assert result.sqnr_db < 40 and result.status == "pass", result.message


def test_an_op_that_the_quantizer_leaves_alone_runs_between_quantized_edges(attempt):
    result = attempt("plain.py", "lone_permute", "ort_qnn_8a8w").result
    assert (result.status, result.quantized, result.quantized_edges) == ("pass", True, True)
    assert 30 < result.sqnr_db < 60


@pytest.mark.parametrize("flow", ["qnn_8a8w", "ort_qnn_8a8w"])
def test_a_model_of_integers_has_nothing_to_quantize(attempt, flow):
    result = attempt("plain.py", "whole_numbers", flow).result
    assert result.status == "skip" and result.message.startswith("nothing to quantize")
    assert result.circumstance == "nothing_to_quantize"


@pytest.mark.parametrize("flow", ["qnn", "ort_qnn"])
def test_compile_only_lowers_and_loads_and_does_not_run(attempt, flow):
    result = attempt("plain.py", "linear", flow, compile_only=True, soc="SA8295").result
    assert (result.status, result.soc, result.outputs) == ("compiled", "SA8295", ())
    assert "load" in result.stage_seconds and "run" not in result.stage_seconds


def test_a_flow_option_reaches_its_backend_alone(attempt):
    options = {"skip_ops": "aten.relu.default", "vtcm_mb": "4"}
    result = attempt("plain.py", "conv_linear", "qnn", flow_options=options).result
    assert result.flow_options == {"skip_ops": "aten.relu.default"}
    assert (result.status, result.fallback_ops) == ("fallback", {"aten.relu.default": 1})


def test_executorchs_warning_of_a_device_hang_is_kept(attempt):
    result = attempt("plain.py", "dilated_conv", "qnn", soc="SM8350", compile_only=True).result
    assert any("23096" in warning for warning in result.warnings)


def test_references_run_without_onednn_and_on_the_seeds_inputs(attempt):
    def printed(name, flow, **settings):
        return re.search(
            r"onednn (\w+) draw (\S+)", attempt("plain.py", name, flow, **settings).log.decode()
        ).groups()

    without_onednn = printed("without_onednn", "ort_cpu")
    assert printed("with_onednn", "ort_cpu")[0] == "True"
    assert without_onednn[0] == "False"
    assert without_onednn == printed("without_onednn", "portable")
    assert without_onednn != printed("without_onednn", "ort_cpu", seed=1)


RUN_KEPT = {
    "model.pte": """
from executorch.runtime import Runtime
(actual,) = Runtime.get().load_program("model.pte").load_method("forward").execute([torch.from_numpy(x)])
""",
    "model_ctx.onnx": """
import onnx, onnxruntime as ort, onnxruntime_qnn as qnn
assert [node.op_type for node in onnx.load("model_ctx.onnx").graph.node] == ["EPContext"]
ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
options = ort.SessionOptions()
devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57"})
session = ort.InferenceSession("model_ctx.onnx", options)
(actual,) = session.run(None, {session.get_inputs()[0].name: x})
""",
}


@pytest.mark.parametrize(("flow", "model"), [("qnn", "model.pte"), ("ort_qnn", "model_ctx.onnx")])
def test_kept_artifacts_are_ready_for_a_device(attempt, tmp_path, flow, model):
    record = attempt("plain.py", "linear", flow, keep_artifacts=True)
    assert len(record.artifacts[model]) == record.result.artifact_bytes
    for name, content in record.artifacts.items():
        (tmp_path / name).write_bytes(content)
    script = "import numpy as np, torch\nx = np.fromfile('input_0.raw', 'f').reshape(4, 8)"
    script += RUN_KEPT[model] + "np.save('actual.npy', np.asarray(actual))"
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=HERE.child_environment(tmp_path), check=True
    )
    error = np.load(tmp_path / "actual.npy") - np.load(tmp_path / "references.npz")["reference_0"]
    assert np.abs(error).max() == pytest.approx(record.result.outputs[0].max_error, rel=1e-3)


PRECISIONS = {
    "qnn": set(),
    "xnnpack": set(),
    "qnn_8a8w": {"activation 8", "weight 8"},
    "qnn_16a8w": {"activation 16", "weight 8"},
    "qnn_16a16w": {"activation 16", "weight 16"},
    "qnn_16a4w": {"activation 16", "weight 4"},
    "qnn_16a4w_block": {"activation 16", "weight 4 in blocks"},
    "ort_qnn_8a8w": {"activation 8", "weight 8"},
    "ort_qnn_16a8w": {"activation 16", "weight 8"},
}


# These differ from qnn_16a8w only by the name that they give the quantizer.
LIKE_16A8W = ("qnn_16a16w", "qnn_16a4w")


@pytest.mark.parametrize(
    "flow",
    [pytest.param(flow, marks=pytest.mark.full) if flow in LIKE_16A8W else flow for flow in PRECISIONS],
)
def test_the_lowered_graph_has_the_flows_precision(attempt, flow):
    record = attempt("precision.py", "pointwise" if flow == UNSTEADY else "conv_linear", flow)
    assert record.result.status == "pass", record.result.message
    assert not record.result.fallback_ops
    assert set(re.findall(r"lowered with (.*)", record.log.decode())) == PRECISIONS[flow]
    if flow in ("qnn", "xnnpack"):
        assert (record.result.sqnr_db > 100) == (flow == "xnnpack")
