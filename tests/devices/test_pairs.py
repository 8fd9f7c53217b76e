"""Pairs that run through a real sshd end as they do on this machine."""

import subprocess
from dataclasses import replace

import onnx
import pytest

from suite.core.errors import ToolchainError
from suite.devices import asking, fit
from suite.pair.spec import Pair, PairRequest
from suite.records.runs import DEFAULT_SOC, Settings
from suite.sources import CaseRef
from tests.devices import models
from tests.devices.conftest import PRETEND_ARM, PRETEND_NPU, start_python_with


def on(board):
    """Return the settings that a command would give a run on this device."""
    facts = asking.ask(board.spec)
    return {"device": board.spec, "device_facts": facts, "soc": fit.soc_of(facts) or DEFAULT_SOC}


def test_each_fate_gives_the_status_that_it_gives_on_the_host(board, attempt, tmp_path):
    for package in ("torch", "onnx", "suite", "execnet"):
        assert subprocess.run([board.python, "-I", "-c", f"import {package}"], capture_output=True).returncode
    device = on(board)
    for name, status in {
        "right": "pass",
        "wrong": "mismatch",
        "crashes": "crash",
        "hangs": "timeout",
    }.items():
        file, timeout = models.save(tmp_path, name), 3 if name == "hangs" else None
        here = attempt(file, name, "ort_qnn", timeout=timeout).result
        record = attempt(file, name, "ort_qnn", timeout=timeout, **device)
        there = record.result
        assert (here.status, there.status) == (status, status), there.message
        assert (here.device, there.device) == ("", "linux-x86_64") and here.key != there.key
        assert (there.on_device, there.cost, board.leftovers()) == (False, None, [])
        # On a busy machine, the time may run out before the model that hangs is lowered.
        if name != "hangs":
            assert (there.ran_on, there.stage, there.signal) == ("simulator", here.stage, here.signal)
            assert there.outputs == here.outputs and b"nodes on HTP" in record.log
        if name == "crashes":
            assert there.stage == "run" and "program.py" in there.python_stack


@pytest.mark.full
def test_a_hang_is_stopped_on_the_device_at_the_stage_of_its_run(board, attempt, tmp_path):
    record = attempt(models.save(tmp_path, "hangs"), "hangs", "ort_qnn", timeout=12, **on(board))
    result = record.result
    assert (result.status, result.stage, result.ran_on) == ("timeout", "run", "simulator"), result.message
    assert "still running after 12 s" in result.message and b"nodes on HTP" in record.log
    assert board.leftovers() == []


@pytest.mark.full
@pytest.mark.parametrize(("name", "flow"), [("on_cpu", "ort_qnn"), ("right", "ort_cpu")])
def test_a_model_with_nothing_on_htp_ran_on_the_cpu_even_on_hardware(board, attempt, tmp_path, name, flow):
    start_python_with(board, PRETEND_ARM + PRETEND_NPU)
    result = attempt(models.save(tmp_path, name), name, flow, **on(board)).result
    assert result.status.is_right, result.message
    assert (result.ran_on, result.on_device, result.cost) == ("cpu", False, None)


@pytest.mark.full
def test_only_a_machine_that_says_it_has_an_npu_is_timed(board, attempt, tmp_path):
    file, options = models.save(tmp_path, "right"), {"htp_performance_mode": "burst"}
    simulated = attempt(file, "right", "ort_qnn", flow_options=options, **on(board)).result
    assert simulated.cost is None and "htp_performance_mode=burst has no effect" in simulated.warnings[-1]

    start_python_with(board, PRETEND_ARM + PRETEND_NPU)
    device = on(board)
    # This is the chip that the simulator's library names, through the call that a real one answers too.
    assert (device["device_facts"].soc_number, device["device_facts"].architecture) == (30, 68)
    result = attempt(file, "right", "ort_qnn", flow_options=options, **device).result
    assert (result.status, result.ran_on, result.on_device) == ("pass", "device", True), result.message
    assert result.cost.measured_ms > 0 and result.estimate is None
    assert not any("no effect" in warning for warning in result.warnings)


@pytest.mark.full
def test_an_error_reads_as_it_does_on_the_host(board, attempt):
    pair = ("suite.ops.shapes", "shape_unfold", "ort_qnn")
    here, there = attempt(*pair).result, attempt(*pair, **on(board)).result
    assert (here.status, here.stage) == ("error", "run")
    assert (there.status, there.stage, there.message) == (here.status, here.stage, here.message)


@pytest.mark.full
def test_a_compiled_file_goes_with_the_context_beside_it(board, attempt, tmp_path):
    reference = models.save(tmp_path, "right")
    kept = attempt(reference, "right", "ort_qnn", keep_artifacts=True).artifacts
    model = onnx.load_from_string(kept["model_ctx.onnx"])
    (node,) = [node for node in model.graph.node if node.op_type == "EPContext"]
    attributes = {attribute.name: attribute for attribute in node.attribute}
    (tmp_path / "contexts").mkdir()
    (tmp_path / "contexts/a b.bin").write_bytes(attributes["ep_cache_context"].s)
    attributes["ep_cache_context"].s, attributes["embed_mode"].i = b"contexts/a b.bin", 0
    onnx.save(model, tmp_path / "ship.onnx")

    result = attempt(tmp_path / "ship.onnx", "ship", "ort_qnn", reference=str(reference), **on(board)).result
    assert (result.status, result.ran_on) == ("pass", "simulator"), result.message


@pytest.mark.full
def test_a_device_whose_htp_stops_working_blames_no_model(board, executor, tmp_path):
    file = models.save(tmp_path, "right")
    case = CaseRef(name="right", target=str(file), location=str(file))
    request = PairRequest(Pair(case, "ort_qnn"), Settings(**on(board)))
    assert executor.run(request).result.status == "pass"

    # The library still answers what it is, but the provider cannot start it.
    start_python_with(
        board,
        "import onnxruntime as ort\n"
        "add = ort.SessionOptions.add_provider_for_devices\n"
        "ort.SessionOptions.add_provider_for_devices = lambda options, devices, provider: "
        "add(options, devices, {**provider, 'backend_path': 'missing.so'})",
    )
    plain = replace(request, settings=replace(request.settings, flow_options={"context_enable": "0"}))
    for broken in (request, plain):
        with pytest.raises(ToolchainError, match="Restart the device"):
            executor.run(broken)


@pytest.mark.full
def test_the_ops_that_only_the_device_leaves_on_the_cpu_are_counted(board, attempt, tmp_path):
    graph = "(float[2, 3] x) => (float[2, 3] y) {bent = Tanh(x) y = Sigmoid(bent)}"
    (board.folder / "affinity.json").write_text('{"op_type": {"Sigmoid": "CPU"}}')
    start_python_with(
        board,
        "import onnxruntime as ort\n"
        "add = ort.SessionOptions.add_provider_for_devices\n"
        "ort.SessionOptions.add_provider_for_devices = lambda options, devices, provider: "
        f"add(options, devices, {{**provider, 'op_affinity': '{board.folder}/affinity.json'}})",
    )
    file, options = models.save(tmp_path, "two", graph), {"context_enable": "0"}
    result = attempt(file, "two", "ort_qnn", flow_options=options, **on(board)).result
    assert (result.status, result.fallback_ops) == ("fallback", {"Sigmoid": 1}), result.message
    assert "the device compiled this model again" in result.fallback_reasons["Sigmoid"]


@pytest.mark.full
def test_a_model_generates_on_the_device_and_its_decode_step_is_timed(board, executor, tmp_path):
    from tests.generation.tiny_generators import case_of, saved

    start_python_with(board, PRETEND_ARM + PRETEND_NPU)
    # The simulator names a chip that is too old for this model.
    facts = replace(asking.ask(board.spec), soc_number=57, architecture=75)
    settings = Settings(generate=3, dims={"samples": 1, "sequence": 6}, device=board.spec, device_facts=facts)
    result = executor.attempt(PairRequest(Pair(case_of(saved(tmp_path, "GPT2")), "ort_qnn"), settings)).result
    assert result.status.is_right and result.texts[0].backend, result.message
    assert (result.ran_on, result.on_device, board.leftovers()) == ("device", True, [])
    assert result.cost.measured_ms > 0
