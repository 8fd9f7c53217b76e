"""Every kind of script that the flows write is valid, and uses only names that it defines or imports."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from suite import Flow, Lowered, Setup, Snippet
from suite.flows import BUILT_IN
from suite.flows.lowering import lines, standalone
from suite.pair.building import build_script
from suite.records.recipe import AppliedRecipe

# A script must set the environment before it imports a framework, and its lines are not wrapped to a width.
# It zips a model's own inputs with their names, so `strict` would only add noise.
RUFF = ["check", "--isolated", "--no-cache", "--select=E,F,W,B,C4,UP,PLE", "--ignore=E402,E501,B905"]
PLAIN = Setup(soc="SM8650")
EVERY_PLACEMENT = AppliedRecipe(precisions={"conv": "16", "norm": "float", "softmax": "cpu"})
EVERY_SWITCH = dict.fromkeys(
    [
        "convert_linear_to_conv2d",
        "per_channel",
        "per_channel_linear",
        "session.disable_cpu_ep_fallback",
        "skip_mutable_buffer",
        "use_dlbc",
    ],
    "1",
)
SETUPS = {
    "plain": PLAIN,
    "from_onnx": replace(PLAIN, from_onnx=True),
    "came_quantized": replace(PLAIN, already_quantized=True),
    "dynamic": replace(PLAIN, dynamic=True),
    "mutating": replace(PLAIN, mutated_inputs=[1], mutated_buffers=["cache"], outputs=2),
    "calibrated": replace(PLAIN, calibration="calibration", calibration_calls=3),
    "quantized_edges": replace(PLAIN, quantized_edges=True),
    "recipe": replace(PLAIN, recipe=EVERY_PLACEMENT, cpu_ops=["Softmax"]),
    "long_recipe": replace(PLAIN, recipe=AppliedRecipe(precisions={f"add_{n}": "float" for n in range(20)})),
    "histogram": replace(PLAIN, recipe=AppliedRecipe(calibration="histogram", per_channel=True)),
    "sequential_mse": replace(PLAIN, recipe=replace(EVERY_PLACEMENT, weights="sequential_mse")),
    "only_16_bits": replace(PLAIN, recipe=AppliedRecipe(precisions={"conv": "16"})),
    "options": replace(PLAIN, options={**EVERY_SWITCH, "skip_ops": "aten.relu.default", "vtcm_mb": "4"}),
    "no_context": replace(PLAIN, options={"context_enable": "0"}, recipe=EVERY_PLACEMENT),
    "in_flow": replace(PLAIN, in_flow=True, verbose=True, dump_in="/graphs"),
}


def pairs_of_flow_and_setup():
    for flow in BUILT_IN.values():
        for name, setup in SETUPS.items():
            if flow.takes_onnx or not setup.from_onnx:
                yield f"{flow.name}_{name}", flow, setup


def assert_ruff_accepts(folder, scripts):
    for name, text in scripts.items():
        (folder / f"{name}.py").write_text(text)
    done = subprocess.run([sys.executable, "-m", "ruff", *RUFF, folder], text=True, capture_output=True)
    assert scripts and done.returncode == 0, done.stdout + done.stderr


def lowering_script(flow, setup):
    """Write a whole lowering, with its calls of each model, after the variables that its caller supplies."""
    given = ["model", "inputs", "calibration", "run", "dynamic_shapes"]
    if setup.in_flow:
        given += ["folder", "translations"]
    start = lines(f"{' = '.join(given)} = None", f"program = {setup.export('model')}")
    steps = [Snippet(stage="build", code=start)]
    for snippet in flow.snippets(setup).values():
        judging = f"outputs = {snippet.call}\nprint({', '.join(snippet.picks)})" if snippet.call else ""
        steps.append(replace(snippet, code=lines(snippet.code, judging)))
    return standalone("A lowering.", steps)


def test_ruff_accepts_every_lowering(tmp_path):
    scripts = {name: lowering_script(flow, setup) for name, flow, setup in pairs_of_flow_and_setup()}
    assert_ruff_accepts(tmp_path, scripts)


def test_ruff_accepts_every_build_script(tmp_path):
    scripts = {
        name: build_script(flow, replace(setup, calibration="calibration"), "float_model", "model")
        for name, flow, setup in pairs_of_flow_and_setup()
        if flow.takes_recipes
    }
    assert_ruff_accepts(tmp_path, scripts)


def test_every_device_script_is_valid(tmp_path):
    lowered = Lowered(artifact=Path("it's a model"), delegated_ops={})
    files = {}
    for flow in BUILT_IN.values():
        files |= flow.device_files(lowered, "SM8650", "lowercheck 'my model' --device-outputs")
    assert files.keys() == {"run_on_device.py", "run_on_device.sh"}
    assert_ruff_accepts(tmp_path, {"run_on_device": files["run_on_device.py"]})
    subprocess.run(["sh", "-n"], input=files["run_on_device.sh"], text=True, check=True)


def test_ruff_refuses_a_script_with_an_undefined_name(tmp_path):
    with pytest.raises(AssertionError, match="F821"):
        assert_ruff_accepts(
            tmp_path, {"broken": standalone("", [Snippet(stage="lower", code="torch.abs(x)")])}
        )


@pytest.mark.parametrize(
    ("flow", "defines_run"), [("qnn_8a8w", True), ("qnn", False), ("ort_qnn_8a8w", False)]
)
def test_a_build_script_defines_run_only_if_a_step_calls_it(flow, defines_run):
    script = build_script(BUILT_IN[flow], replace(PLAIN, calibration="calibration"), "float_model", "model")
    assert ("def run(" in script) == defines_run


def test_a_plug_ins_build_script_has_run_though_its_steps_do_not_ask_for_it(tmp_path):
    class OlderPlugIn(Flow):
        name = "older"
        lower = load = None

        def snippets(self, setup):
            return {
                "calibrate": Snippet(stage="quantize", code="run(program.module(), calibration)"),
                "call": Snippet(stage="lower", code="only_to_judge()", rung="backend"),
            }

        def saving(self, path):
            return Snippet(stage="serialize", code=f"torch.export.save(program, {path})")

    assert_ruff_accepts(tmp_path, {"build": build_script(OlderPlugIn(), PLAIN, "float_model", "model")})
