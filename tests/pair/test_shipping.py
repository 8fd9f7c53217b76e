"""Accuracy, requirements, the file that ships, and a device's outputs."""

import io
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from suite.toolchain import HERE
from tests.pair.small_models import with_paths_in

BUILD = """
import os, torch, onnxruntime as ort, onnxruntime_qnn as qnn
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils import utils

backend = utils.generate_htp_compiler_spec(use_fp16=True)
specs = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, backend)
program = torch.export.load("net.pt2")
torch.onnx.export(program).save("net.onnx")
edge = utils.to_edge_transform_and_lower_to_qnn(program, None, specs)
open("built.pte", "wb").write(edge.to_executorch().buffer)

ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
for name, embed in (("embedded", "1"), ("beside", "0")):
    options = ort.SessionOptions()
    options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57"})
    for key, value in {"enable": "1", "embed_mode": embed, "file_path": f"{name}.onnx"}.items():
        options.add_session_config_entry(f"ep.context_{key}", value)
    ort.InferenceSession("net.onnx", options)
"""
SELF_CONTAINED_FILES = [("built.pte", "qnn"), ("embedded.onnx", "ort_qnn")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipping")
    torch.manual_seed(0)
    x = torch.randn(16, 32)
    for name, width in (("net", 10), ("other", 10), ("wider", 12)):
        model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, width)).eval()
        torch.export.save(torch.export.export(model, (x,)), folder / f"{name}.pt2")
    np.savez(folder / "calls.npz", torch.randn(4, 16, 32).numpy())
    subprocess.run([sys.executable, "-c", BUILD], cwd=folder, env=HERE.child_environment(folder), check=True)
    return folder


@pytest.fixture(scope="module")
def run(attempt, files):
    def run_file(name, flow, *, soc="SM8650", **settings):
        return attempt(files / name, "net", flow, soc=soc, **with_paths_in(files, settings))

    return run_file


def unpack(record, folder):
    for name, content in record.artifacts.items():
        (folder / name).write_bytes(content)
    return folder


def test_the_metrics_are_what_the_kept_outputs_give(run):
    record = run("net.pt2", "qnn_8a8w", keep_artifacts=True, inputs="calls.npz")
    actual, right = (
        np.stack(list(np.load(io.BytesIO(record.artifacts[f"{kind}s.npz"])).values()))
        for kind in ("output", "reference")
    )
    dot_products = (actual * right).sum((1, 2))
    actual_norms = np.linalg.norm(actual, axis=(1, 2))
    right_norms = np.linalg.norm(right, axis=(1, 2))
    error_norms = np.linalg.norm(actual - right, axis=(1, 2))
    expected = {
        "sqnr": 20 * np.log10(right_norms / error_norms).min(),
        "cosine": (dot_products / actual_norms / right_norms).min(),
        "top1": (actual.argmax(-1) == right.argmax(-1)).mean(),
    }
    assert record.result.metrics == pytest.approx(expected, rel=1e-3)
    assert "model_quantized.pt2" in record.artifacts


@pytest.mark.parametrize(
    ("flow", "sqnr", "outcome", "missed"),
    [
        ("ort_qnn_8a8w", 25, ("pass", None), []),
        ("ort_qnn_8a8w", 60, ("mismatch", "quantize"), ["sqnr"]),
        pytest.param("ort_qnn", 90, ("mismatch", "run"), ["sqnr"], marks=pytest.mark.full),
    ],
)
def test_a_requirement_is_the_verdict(run, flow, sqnr, outcome, missed):
    result = run("net.pt2", flow, require={"sqnr": sqnr}).result
    assert (result.status, result.stage) == outcome and list(result.missed) == missed


def test_a_low_bar_excuses_no_backend_fault(attempt):
    result = attempt("misjudged.py", "scores_beside_boxes", "ort_qnn", require={"cosine": 0.99}).result
    assert (result.status, result.rung, list(result.missed)) == ("mismatch", "backend", [])


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("return [outputs[0][:, :4]]", "pass", ""),
        ("return [outputs[0][:, 4:] * inputs[1].max()]", "mismatch", "postprocess[0]"),
        ("return outputs[7]", "invalid", "IndexError"),
        ("return None", "invalid", "returned None"),
    ],
)
def test_postprocess_picks_what_is_judged(attempt, tmp_path, body, status, message):
    (tmp_path / "pick.py").write_text(f"def postprocess(inputs, outputs):\n    {body}\n")
    result = attempt(
        "misjudged.py", "scores_beside_boxes", "ort_qnn", postprocess=str(tmp_path / "pick.py")
    ).result
    assert result.status == status and message in result.message


@pytest.mark.parametrize(("name", "flow"), [*SELF_CONTAINED_FILES, ("beside.onnx", "ort_qnn")])
def test_a_compiled_file_runs_as_it_is(run, name, flow):
    assert run(name, flow).result.status == "compiled"
    result = run(name, flow, reference="net.pt2").result
    assert (result.status, result.partitions) == ("pass", 1), result.message
    assert "lower" not in result.stage_seconds
    assert run(name, flow, reference="other.pt2").result.status == "mismatch"


@pytest.mark.parametrize(("name", "flow"), SELF_CONTAINED_FILES)
def test_a_compiled_file_that_is_for_something_else_says_what(run, files, name, flow):
    assert (
        "it returns float32 [16, 10], and that returns float32 [16, 12]"
        in run(name, flow, reference="wider.pt2").result.message
    )
    assert "built for SM8650, and this run is for SM8750" in run(name, flow, soc="SM8750").result.message
    (files / f"old_{name}").write_bytes((files / name).read_bytes().replace(b"v2.51.0.", b"v2.40.0."))
    assert "was built with QAIRT 2.40.0" in run(f"old_{name}", flow).result.warnings[0]


def test_a_broken_compiled_file_is_named(run, files, tmp_path):
    (tmp_path / "cut.pte").write_bytes((files / "built.pte").read_bytes()[:100])
    assert "truncated" in run(tmp_path / "cut.pte", "qnn").result.message
    assert "context file" in run(shutil.copy(files / "beside.onnx", tmp_path), "ort_qnn").result.message


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("qnn", "model.pte", "model_quantized.pt2"), id="qnn", marks=pytest.mark.full),
        pytest.param(("ort_qnn", "model_ctx.onnx", "model_qdq.onnx"), id="ort_qnn"),
    ],
)
def kept(request, run, tmp_path_factory):
    """Run the model once in 8 bits, and unpack the files that --keep-artifacts keeps of it."""
    flow, compiled, quantized = request.param
    original = run("net.pt2", f"{flow}_8a8w", keep_artifacts=True, inputs="calls.npz")
    folder = unpack(original, tmp_path_factory.mktemp("kept"))
    return SimpleNamespace(
        flow=flow,
        compiled=folder / compiled,
        quantized=folder / quantized,
        inputs=str(folder / "inputs.npz"),
        metrics=original.result.metrics,
    )


def test_kept_artifacts_pass_against_their_reference(run, kept):
    in_8_bits = f"{kept.flow}_8a8w"
    for file, flow in ((kept.compiled, kept.flow), (kept.compiled, in_8_bits), (kept.quantized, in_8_bits)):
        result = run(file, flow, reference="net.pt2", inputs=kept.inputs).result
        assert (result.status, result.metrics) == ("pass", kept.metrics), result.message
    assert "Give --reference" in run(kept.quantized, kept.flow, require={"cosine": 0.9}).result.message


@pytest.mark.full
def test_kept_artifacts_do_not_pass_against_another_model(run, kept):
    settings = {"reference": "other.pt2", "inputs": kept.inputs}
    assert run(kept.compiled, kept.flow, **settings).result.status == "mismatch"
    assert run(kept.quantized, kept.flow, **settings).result.status == "inconclusive"


def test_a_devices_raw_files_have_mutated_inputs_first(attempt, tmp_path):
    def run(**settings):
        # ExecuTorch cannot lower a write to an input inside the delegate.
        options = {"skip_ops": "aten.copy.default"}
        return attempt("plain.py", "writes_its_input", "qnn", flow_options=options, **settings)

    def judged(path):
        return run(device_outputs=str(path)).result

    folder = unpack(run(keep_artifacts=True), tmp_path)
    subprocess.run(["sh", "-n", folder / "run_on_device.sh"], check=True)
    x, scratch = (
        np.fromfile(folder / name, "f") for name in (folder / "input_list.txt").read_text().split()[2:]
    )
    assert np.fromfile(folder / "output_1_0.raw", "f") == pytest.approx(scratch + x, abs=0.01)
    for path in (folder, folder / "outputs.npz"):
        result = judged(path)
        assert not result.status.fails and "run" not in result.stage_seconds, result.message
        assert not result.on_device and "--keep-artifacts wrote them" in result.warnings[-1]
    (folder / "output_1_1.raw").write_bytes(x.tobytes())
    assert judged(folder).message.startswith("call 2, output[0]: SQNR")
    (folder / "output_1_1.raw").write_bytes(b"1234")
    assert "output_1_1.raw has 4 bytes" in judged(folder).message


def test_an_archive_keeps_its_modules_and_lines(attempt, tmp_path):
    from tests.fixtures.plain import rank_six

    torch.export.save(torch.export.export(*rank_six()), tmp_path / "six.pt2")
    nodes = attempt(tmp_path / "six.pt2", "six", "qnn").result.fallback_nodes
    assert {(node.module, node.source.partition(":")[0]) for node in nodes} == {("1", "plain.py")}
