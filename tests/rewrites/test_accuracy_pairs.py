"""The rewrites for quantization in whole pairs: each gains accuracy, and build.py makes the same model."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from suite.core.errors import UsageError
from suite.flows import BUILT_IN
from suite.pair.building import build_script
from suite.pair.spec import Pair, PairRequest
from suite.records.recipe import AppliedRecipe, AppliedRewrite
from suite.records.result import Status
from suite.records.runs import Settings
from suite.rewrites.for_accuracy import FOR_QUANTIZATION
from suite.sources import CaseRef
from tests.flows.test_generated_scripts import PLAIN, assert_ruff_accepts

CASES = Path(__file__).parent.parent / "fixtures/hard_to_quantize.py"
full = pytest.mark.full


def entries(*names):
    return "".join(f'[[rewrites]]\nname = "{name}"\n' for name in names)


@pytest.fixture
def run(executor, tmp_path):
    """Runs a case with a recipe. A name that ends in .onnx runs that case's ONNX file."""

    def run_pair(name, flow, recipe="", **request):
        location, settings = CASES, {}
        if name.endswith(".onnx"):
            location, name = tmp_path / name, name.removesuffix(".onnx")
            settings["inputs"] = str(tmp_path / "inputs.npz")
            if not location.exists():
                save_as_onnx(name, location, settings["inputs"])
        (tmp_path / "recipe.toml").write_text(recipe)
        case = CaseRef(name=name, target=str(location), location=str(location))
        pair_settings = Settings(recipe=str(tmp_path / "recipe.toml"), timeout=1200, **settings)
        return executor.attempt(PairRequest(Pair(case, flow), pair_settings, **request)).result

    return run_pair


def save_as_onnx(name, model_file, inputs_file):
    torch.manual_seed(0)
    model, inputs = runpy.run_path(str(CASES))[name]()
    names = ["x", "mask"][: len(inputs)]
    torch.onnx.export(model.eval(), inputs, model_file, input_names=names, external_data=False, verbose=False)
    np.savez(inputs_file, **{name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)})


@pytest.mark.parametrize(
    ("rewrite", "name", "flow", "least_gain"),
    [
        ("shrink_mask_fill", "masked_attention", "qnn_16a8w", 15),
        pytest.param("shrink_mask_fill", "masked_attention", "ort_qnn_16a8w", 15, marks=full),
        pytest.param("shrink_mask_fill", "masked_attention.onnx", "ort_qnn_16a8w", 15, marks=full),
        ("widen_bias_range", "large_bias", "qnn_16a8w", 30),
        pytest.param("equalize_layers", "uneven_weights", "qnn_8a8w", 10, marks=full),
        pytest.param("equalize_layers", "uneven_weights.onnx", "ort_qnn_16a8w", 10, marks=full),
        pytest.param("smooth_outliers", "outlier_channel", "qnn_8a8w", 10, marks=full),
        pytest.param("smooth_outliers", "outlier_channel.onnx", "ort_qnn_8a8w", 10, marks=full),
        pytest.param("correct_biases", "offset_input", "qnn_16a8w", 10, marks=full),
        ("correct_biases", "offset_input", "ort_qnn_16a8w", 10),
        pytest.param("correct_biases", "offset_input.onnx", "ort_qnn_16a8w", 10, marks=full),
        ("trim_unused_ranges", "negative_branch", "ort_qnn_8a8w", 10),
        pytest.param("trim_unused_ranges", "negative_branch.onnx", "ort_qnn_8a8w", 10, marks=full),
        pytest.param("trim_unused_ranges", "negative_branch", "qnn_8a8w", 10, marks=full),
        pytest.param("trim_unused_ranges", "negative_branch_in_place", "qnn_8a8w", 10, marks=full),
        ("trim_unused_ranges", "negative_and_moved_before_gelu", "ort_qnn_8a8w", 10),
        pytest.param("trim_unused_ranges", "negative_and_moved_before_gelu", "qnn_8a8w", 10, marks=full),
        pytest.param("trim_unused_ranges", "negative_before_gelu.onnx", "ort_qnn_8a8w", 10, marks=full),
        pytest.param("trim_unused_ranges", "negative_before_gelu", "qnn_8a8w", 10, marks=full),
        pytest.param("round_by_gptq", "correlated_pixels", "qnn_16a8w", 8, marks=full),
        ("round_by_gptq", "correlated_tokens", "ort_qnn_16a8w", 8),
        pytest.param("round_by_gptq", "correlated_tokens", "qnn_16a4w", 8, marks=full),
        pytest.param("round_by_gptq", "correlated_pixels.onnx", "ort_qnn_16a8w", 8, marks=full),
    ],
)
def test_a_rewrite_gains_accuracy_on_htp(run, rewrite, name, flow, least_gain):
    plain, rewritten = run(name, flow), run(name, flow, entries(rewrite))
    assert (rewritten.status, rewritten.partitions) == (Status.PASS, 1), rewritten.message
    assert rewritten.metrics["sqnr"] >= plain.metrics["sqnr"] + least_gain
    assert any(rewrite in warning and "changed nothing" not in warning for warning in rewritten.warnings)


@full
@pytest.mark.parametrize("name", ["negative_before_relu", "negative_before_relu6"])
def test_trimming_before_a_relu_brings_the_simulation_near_what_htp_computes(run, name):
    plain, trimmed = run(name, "qnn_8a8w"), run(name, "qnn_8a8w", entries("trim_unused_ranges"))
    assert trimmed.status is Status.PASS, trimmed.message
    assert trimmed.simulated["sqnr"] >= plain.simulated["sqnr"] + 10
    assert trimmed.metrics["sqnr"] == pytest.approx(plain.metrics["sqnr"], abs=0.5)
    # The simulation still rounds twice, before and after the ReLU, where HTP fuses the two ops.
    assert trimmed.metrics["sqnr"] == pytest.approx(trimmed.simulated["sqnr"], abs=3.0)


@full
@pytest.mark.parametrize("flow", ["qnn_8a8w", "ort_qnn_8a8w"])
@pytest.mark.parametrize(
    "use",
    [
        "no_relu",
        "leaky",
        "returned",
        "read_twice",
        "subtracted",
        "made_up_for",
        "doubled",
        "moved_and_returned",
        "moved_and_added",
    ],
)
def test_trimming_keeps_the_values_that_reach_an_output(run, use, flow):
    plain, trimmed = (
        run(f"needs_negatives_{use}", flow, recipe, simulate=True)
        for recipe in ("", entries("trim_unused_ranges"))
    )
    assert plain.metrics["sqnr"] > 10
    assert trimmed.metrics["sqnr"] >= plain.metrics["sqnr"] - 0.5


@full
@pytest.mark.parametrize("flow", ["qnn_8a8w", "ort_qnn_8a8w"])
@pytest.mark.parametrize("precision", ["16", "float"])
@pytest.mark.parametrize("op", ["conv2d", "add"])
def test_trimmed_ranges_lower_beside_other_precisions(run, op, precision, flow):
    layers = f'[[layers]]\nprecision = "{precision}"\nops = ["{op}"]\n'
    plain = run("negative_branch", flow, layers, simulate=True)
    trimmed = run("negative_branch", flow, layers + entries("trim_unused_ranges"))
    assert (trimmed.status, trimmed.partitions) == (Status.PASS, 1), trimmed.message
    assert trimmed.metrics["sqnr"] >= plain.metrics["sqnr"] - 1


@full
@pytest.mark.parametrize("flow", ["qnn_8a8w", "ort_qnn_8a8w"])
@pytest.mark.parametrize(("op", "outcome"), [("conv2d", "changed the"), ("relu", "changed nothing")])
def test_only_the_named_nodes_are_trimmed(run, op, outcome, flow):
    result = run("negative_branch", flow, entries("trim_unused_ranges") + f'ops = ["{op}"]', simulate=True)
    (warning,) = [text for text in result.warnings if "trim_unused_ranges" in text]
    assert outcome in warning
    assert "more" not in warning


@full
@pytest.mark.parametrize(
    ("name", "flow"), [("negative_branch", "qnn_8a8w"), ("negative_branch.onnx", "ort_qnn_8a8w")]
)
def test_build_py_trims_the_same_ranges(run, tmp_path, name, flow):
    (folder := tmp_path / "built").mkdir()
    direct = run(name, flow, entries("trim_unused_ranges"))
    built = run(name, flow, entries("trim_unused_ranges"), build_in=folder)
    assert (built.status, built.metrics) == (Status.PASS, direct.metrics), built.message


@full
@pytest.mark.parametrize("flow", ["qnn_16a8w", "ort_qnn_16a8w"])
@pytest.mark.parametrize(
    "name",
    ["correlated_wide_tokens", "correlated_pixels", "correlated_groups", "correlated_part", "bare_norm"],
)
def test_gptq_gains_with_per_channel_weights_too(run, name, flow):
    plain, rounded = (
        run(name, flow, f"per_channel = true\n{more}", simulate=True)
        for more in ("", entries("round_by_gptq"))
    )
    assert rounded.metrics["sqnr"] >= plain.metrics["sqnr"] + 8


@full
@pytest.mark.parametrize(
    ("name", "flow", "layers"),
    [
        ("shared_layer", "ort_qnn_16a8w", ""),
        ("offset_input", "qnn_16a4w_block", ""),
        ("offset_input", "qnn_16a8w", '[[layers]]\nprecision = "float"\nops = ["linear"]\n'),
        ("offset_input", "ort_qnn_16a8w", '[[layers]]\nprecision = "float"\nops = ["linear"]\n'),
    ],
)
def test_gptq_leaves_alone_weights_that_are_in_blocks_or_in_float_or_shared(run, name, flow, layers):
    plain, rounded = (
        run(name, flow, layers + more, simulate=True) for more in ("", entries("round_by_gptq"))
    )
    assert any("round_by_gptq changed nothing" in warning for warning in rounded.warnings), rounded.message
    assert rounded.metrics == plain.metrics


@full
@pytest.mark.parametrize(
    ("name", "flow"),
    [("every_loss", "qnn_16a8w"), ("every_loss.onnx", "ort_qnn_16a8w")],
)
def test_build_py_holds_every_rewrite_and_makes_the_same_model(run, tmp_path, name, flow):
    recipe = "per_channel = true\n" + entries(*(rewrite.name for rewrite in FOR_QUANTIZATION))
    recipe += 'ops = ["MatMul"]' if name.endswith(".onnx") else 'ops = ["linear"]'
    direct = run(name, flow, recipe)
    assert any("round_by_gptq changed the quantized model" in warning for warning in direct.warnings)
    assert any("correct_biases changed the quantized model" in warning for warning in direct.warnings)
    (folder := tmp_path / "built").mkdir()
    built = run(name, flow, recipe, build_in=folder)
    assert built.status is Status.PASS, built.message
    assert built.metrics == direct.metrics


def test_build_py_defines_all_that_the_rewrites_need_once(tmp_path):
    scripts = {}
    for flow, is_onnx in (("qnn_16a8w", False), ("ort_qnn_16a8w", False), ("ort_qnn_16a8w", True)):
        for rows in (FOR_QUANTIZATION, [row for row in FOR_QUANTIZATION if row.needs_quantizer]):
            recipe = AppliedRecipe(
                per_channel=True, rewrites=[AppliedRewrite(row.name, ["x"]) for row in rows]
            )
            setup = replace(PLAIN, recipe=recipe, from_onnx=is_onnx, calibration="calibration")
            scripts[f"script_{len(scripts)}"] = build_script(BUILT_IN[flow], setup, "float_model", "model")
    assert_ruff_accepts(tmp_path, scripts)
    assert all("correct_biases_in_" in script and "suite" not in script for script in scripts.values())


@full
@pytest.mark.parametrize("flow", ["qnn_16a8w", "ort_qnn_16a8w"])
def test_only_the_named_layers_are_corrected(run, flow):
    recipe = (
        entries("shrink_mask_fill", "widen_bias_range", "correct_biases") + 'modules = ["feed_forward.2"]'
    )
    (warning,) = [
        text for text in run("every_loss", flow, recipe, simulate=True).warnings if "correct" in text
    ]
    assert "changed the quantized model" in warning
    assert "more" not in warning


@full
@pytest.mark.parametrize("flow", ["qnn", "qnn_16a8w", "ort_qnn_16a8w"])
def test_a_rewrite_of_the_quantized_model_says_when_it_changes_nothing(run, flow):
    result = run("offset_input", flow, entries("widen_bias_range"))
    assert result.status is Status.PASS, result.message
    assert any("widen_bias_range changed nothing" in warning for warning in result.warnings)


@full
@pytest.mark.parametrize("flow", ["ort_qnn_8a8w", "ort_qnn_16a8w"])
def test_per_channel_weights_leave_a_layer_norm_on_htp(run, flow):
    result = run("large_bias", flow, "per_channel = true")
    assert (result.status, result.fallback_ops) == (Status.PASS, {}), result.message


@full
def test_a_model_without_a_mask_is_refused(run):
    with pytest.raises(UsageError, match=r"shrink_mask_fill .* fits no node"):
        run("large_bias", "qnn_16a8w", entries("shrink_mask_fill"))


@full
@pytest.mark.parametrize(
    ("name", "flow"),
    [
        ("long_convolution", "qnn_8a8w"),
        ("long_convolution", "ort_qnn_8a8w"),
        ("long_convolution.onnx", "ort_qnn_8a8w"),
    ],
)
def test_a_convolution_in_rows_is_faster_and_gains_as_much_from_the_rewrites_for_accuracy(run, name, flow):
    for_accuracy = "per_channel = true\n" + entries("trim_unused_ranges", "round_by_gptq")
    plain = run(name, flow, for_accuracy, estimate=True)
    in_rows = run(name, flow, for_accuracy + entries("conv1d_in_rows"), estimate=True)
    assert (in_rows.status, in_rows.partitions, in_rows.fallback_ops) == (Status.PASS, 1, {}), in_rows.message
    assert in_rows.metrics["sqnr"] == pytest.approx(plain.metrics["sqnr"], abs=1.0)
    assert in_rows.cost.cycles < plain.cost.cycles
