"""What the pinned toolchain does with each known fault. A cell that is not listed passes, fully delegated."""

from functools import cache

import pytest

FLOWS = ["qnn", "qnn_8a8w", "ort_qnn", "ort_qnn_8a8w"]
RIGHT = ("pass", None, None)
FALLBACK = ("fallback", None, None)
SIGFPE = ("crash", "lower", "SIGFPE")
WRONG = ("mismatch", "run", None)
NO_LOWERING = ("error", "lower", None)
NO_EXPORT = ("error", "export", None)
WRONG_EXPORT = ("mismatch", "export", None)
UNSURE = ("inconclusive", "compare", None)
TABLE = {
    "kf_addmm_empty_inner": [SIGFPE, NO_LOWERING, SIGFPE, SIGFPE],
    "kf_index_put_negative": [WRONG, WRONG, RIGHT, RIGHT],
    "kf_scalar_base_power": [RIGHT, WRONG, RIGHT, WRONG],
    "kf_replicate_pad": [RIGHT, RIGHT, WRONG, RIGHT],
    "kf_negative_pad": [NO_LOWERING, WRONG, RIGHT, RIGHT],
    "kf_minus_inf_mask": [RIGHT, RIGHT, RIGHT, NO_LOWERING],
    "kf_amax_all_dims": [RIGHT, RIGHT, NO_EXPORT, NO_EXPORT],
    "kf_avgpool_divisor": [FALLBACK, FALLBACK, WRONG_EXPORT, WRONG_EXPORT],
    "kf_l2_norm_large_values": [WRONG, RIGHT, RIGHT, WRONG],
    "kf_tiny_weights_large_bias": [RIGHT, UNSURE, RIGHT, RIGHT],
}
# A cell where the toolchain is right shows no fault, so only the full tests run it.
CELLS = [
    pytest.param(name, flow, marks=[pytest.mark.full] if expected == RIGHT else [])
    for name, row in TABLE.items()
    for flow, expected in zip(FLOWS, row, strict=True)
]


@pytest.fixture(scope="module")
def result_of(attempt):
    """Runs a pair of a module in suite.ops once, however many tests ask for its result."""
    return cache(lambda module, name, flow: attempt(f"suite.ops.{module}", name, flow).result)


@pytest.mark.parametrize(("name", "flow"), CELLS)
def test_known_fault(result_of, name, flow):
    result = result_of("known_faults", name, flow)
    assert (result.status, result.stage, result.signal) == TABLE[name][FLOWS.index(flow)], result.message


def test_a_compiler_crash_has_its_native_frames(result_of):
    result = result_of("known_faults", "kf_addmm_empty_inner", "qnn")
    assert "GraphPrepare::run_optimize_passes" in result.native_stack and "libQnnHtp.so" in result.message


def test_a_cause_comes_from_the_native_log(result_of):
    result = result_of("known_faults", "kf_negative_pad", "qnn")
    assert "no properties registered for q::GenPad" in result.message and "1002" in result.hint


def test_a_coarse_check_says_so(result_of):
    result = result_of("known_faults", "kf_minus_inf_mask", "qnn_8a8w")
    assert result.sqnr_db == pytest.approx(17.3, abs=0.5) == result.outputs[0].simulation_db
    assert any("dB only" in warning for warning in result.warnings)


def test_a_six_output_custom_op_runs_on_htp(result_of):
    result = result_of("multi_output", "custom_six_outputs", "qnn")
    assert result.status == "pass" and result.delegated_ops["lowercheck.split6.default"] == 1
    assert result_of("multi_output", "custom_six_outputs", "ort_qnn").status == "pass"


@pytest.mark.parametrize("flow", ["portable", "qnn_8a8w"])
def test_a_flow_that_cannot_lower_a_custom_op_skips(result_of, flow):
    result = result_of("multi_output", "custom_six_outputs", flow)
    assert result.status == "skip" and "lowercheck.split6" in result.message


@pytest.mark.parametrize(
    "name",
    [
        "custom_six_outputs",
        pytest.param("split_outputs_out_of_order", marks=pytest.mark.full),
        "topk_outputs_values_only",
    ],
)
def test_the_multi_output_cases_catch_executorch_22011(attempt, result_of, name):
    assert result_of("multi_output", name, "qnn").status == "pass"
    result = attempt("executorch_22011.py", f"again_{name}", "qnn").result
    assert (result.status, result.stage) == ("error", "lower")
    assert "graph I/O does not match" in result.message
