"""Verdicts on what HTP really returns for outputs like a real model's."""

import pytest

full = pytest.mark.full


def test_a_known_fault_is_a_mismatch_beside_larger_values(attempt):
    result = attempt("misjudged.py", "scores_beside_boxes", "ort_qnn").result
    assert result.status == "mismatch" and result.sqnr_db > 40 and result.message.endswith("in axis 1 at 4:7")
    assert attempt("misjudged.py", "scores_beside_boxes", "qnn").result.status == "pass"


@pytest.mark.parametrize("flow", [pytest.param("qnn_8a8w", marks=full), "ort_qnn_8a8w"])
def test_scores_that_8_bits_wipe_out_are_inconclusive(attempt, flow):
    result = attempt("delicate.py", "detector", flow).result
    assert (result.status, result.message) == (
        "inconclusive",
        "output: quantization wipes out axis 1 at 4:84",
    )


def test_a_cache_that_nobody_wrote_fails_with_its_cause_and_remedy(attempt):
    result = attempt("misjudged.py", "cache_of_zeros", "qnn").result
    assert result.status == "mismatch" and result.unwritten_memory and "skip_mutable_buffer=1" in result.hint
    mended = attempt(
        "misjudged.py", "cache_of_zeros", "qnn", flow_options={"skip_mutable_buffer": "1"}
    ).result
    assert not mended.status.fails and mended.sqnr_db > 50


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("came_quantized_right", "pass"),
        ("came_quantized_wrong", "mismatch"),
        pytest.param("trained_quantized", "pass", marks=full),
    ],
)
def test_a_model_that_came_quantized_is_judged(attempt, name, expected):
    result = attempt("misjudged.py", name, "qnn_8a8w").result
    assert result.status == expected, result.message


QUICK = ["sin_near_zero", "wide_softplus", "wide_softmax", "offset", "detector", "quiet_channel"]
FULL = ["wide_elu", "wide_glu", "wide_mish", "wide_atan", "wide_log1p", "wide_exp", "ramp_tanh"]
FULL += ["masked_scores", "classifier", "blurred", "resized_bilinear_size256"]


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=full) for name in FULL)])
def test_htps_own_ways_with_small_values_are_no_mismatch(attempt, name):
    result = attempt("delicate.py", name, "ort_qnn").result
    assert result.status == "pass", result.message


def test_a_chain_of_additions_that_drifts_by_a_step_is_no_mismatch(attempt):
    result = attempt("suite.ops.resampling", "resize_area_down", "ort_qnn_8a8w").result
    assert result.status == "fallback" and result.sqnr_db < result.outputs[0].simulation_db - 6


def test_a_16_bit_table_is_no_mismatch(attempt):
    assert attempt("delicate.py", "wide_gelu", "ort_qnn_16a8w").result.status == "pass"


def test_a_constant_that_saturates_is_no_mismatch(attempt):
    assert attempt("delicate.py", "overflowing_scaled", "ort_qnn").result.status == "inconclusive"


def test_a_smooth_image_shows_a_resize_that_reads_the_wrong_pixel(attempt):
    result = attempt("delicate.py", "resized_nearest_size200", "qnn").result
    assert result.sqnr_db > 40 and result.outputs[0].violation.kind == "shift"
