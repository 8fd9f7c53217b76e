"""The kept scripts give only a real HTP's outputs, and only such outputs are recorded as a device's."""

import shutil
import subprocess
import sys

import onnx
import pytest

from tests.pair.test_shipping import unpack

# Runs run_on_device.py as if this were an Arm machine, and with "npu" as if its CPU were an NPU.
PRETEND = """
import platform, runpy, sys, types
import onnxruntime as ort

platform.machine = lambda: "aarch64"
if "npu" in sys.argv:
    ort.OrtHardwareDeviceType = types.SimpleNamespace(NPU=ort.OrtHardwareDeviceType.CPU)
if "no_backend" in sys.argv:
    import onnxruntime_qnn
    onnxruntime_qnn.get_qnn_htp_path = lambda: "missing.so"
print(runpy.run_path("run_on_device.py")["provider"])
"""


@pytest.fixture
def keep(attempt, tmp_path):
    """Keep the artifacts of a model of one op, and return their folder and the function that runs it."""

    def run_once(op="Tanh", output="float[2, 3, 3]", **options):
        text = f'<ir_version: 9, opset_import: ["": 17]> g (float[2, 3, 3] x) => ({output} y) {{y = {op}(x)}}'
        onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")

        def run(**settings):
            return attempt(tmp_path / "net.onnx", "net", "ort_qnn", flow_options=options, **settings)

        (tmp_path / "kept").mkdir()
        return unpack(run(keep_artifacts=True), tmp_path / "kept"), run

    return run_once


def run_script(folder, *pretence):
    command = ["-c", PRETEND, *pretence] if pretence else ["run_on_device.py"]
    return subprocess.run([sys.executable, *command], cwd=folder, text=True, capture_output=True)


def test_the_script_runs_only_on_an_npu_and_keeps_the_options(keep, tmp_path):
    (tmp_path / "affinity.json").write_text('{"op_type": {"Relu": "CPU"}}')
    options = {"op_affinity": str(tmp_path / "affinity.json"), "htp_reused_io_limit_mb": "0"}
    folder, run = keep(htp_performance_mode="burst", **options)
    outputs = folder / "device_outputs.npz"
    done = run_script(folder, "npu")
    assert "--device-outputs device_outputs.npz\n" in done.stdout, done.stderr
    assert "'htp_performance_mode': 'burst'" in done.stdout and "htp_reused_io_limit_mb" in done.stdout
    assert (folder / "op_affinity.json").read_text() == (tmp_path / "affinity.json").read_text()
    result = run(device_outputs=str(outputs)).result
    assert (result.status, result.on_device, result.ran_on) == ("pass", True, "device")

    for pretence, reason in (((), "only simulates HTP"), (("arm",), "no NPU")):
        refused = run_script(folder, *pretence)
        assert refused.returncode == 1 and reason in refused.stderr and not outputs.exists()


def test_the_script_refuses_the_cpus_outputs_when_the_provider_fails(keep):
    folder, _ = keep(context_enable="0")
    assert run_script(folder, "npu", "no_backend").returncode == 1
    assert not (folder / "device_outputs.npz").exists()


def test_a_model_with_nothing_on_htp_has_no_device_outputs(keep, tmp_path):
    folder, run = keep("Det", "float[2]")
    assert "no node of the model runs on HTP" in run_script(folder, "npu").stderr
    (tmp_path / "returned").mkdir()
    shutil.copy(folder / "output_0_0.raw", tmp_path / "returned")
    result = run(device_outputs=str(tmp_path / "returned")).result
    assert (result.status, result.on_device) == ("fallback", False)
    assert "nothing in this model runs on HTP" in result.warnings[-1]


def test_a_copy_of_the_simulators_outputs_is_judged_but_is_no_devices(keep, tmp_path):
    folder, run = keep()
    copy = shutil.copy(folder / "outputs.npz", tmp_path / "device_outputs.npz")
    result = run(device_outputs=str(copy)).result
    assert (result.status, result.on_device, result.ran_on) == ("pass", False, None)

    # Raw files carry no mark, so only a script's receipt shows where they are from.
    (tmp_path / "raw").mkdir()
    shutil.copy(folder / "output_0_0.raw", tmp_path / "raw")
    result = run(device_outputs=str(tmp_path / "raw")).result
    assert (result.status, result.ran_on) == ("pass", None) and "on your word" in result.warnings[-1]
