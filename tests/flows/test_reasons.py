"""Every fallback has a reason and a place, and an error names its cause."""

import pytest

from suite.baseline.outcome import Outcome
from suite.flows.htp import decode_dtypes
from suite.sources import SUITES
from tests.conftest import ROOT

FLOWS = ["qnn", "ort_qnn"]


@pytest.mark.parametrize("flow", [*FLOWS, pytest.param("qnn_8a8w", marks=pytest.mark.full), "ort_qnn_8a8w"])
def test_a_fallback_has_its_reason_place_and_remedy(attempt, flow):
    result = attempt("plain.py", "rank_six", flow).result
    assert result.status == "fallback" and result.fallback_reasons.keys() == result.fallback_ops.keys()
    (node,) = [node for node in result.fallback_nodes if "add" in node.op.lower()]
    assert (node.module, node.source.split(": ")[1]) == ("1", "return (y + y).flatten()")
    assert "rank 6" in node.reason and "Rank 6" in node.reason and "reshape" in node.remedy


def test_onnx_runtime_says_why_it_has_no_builder(attempt):
    result = attempt("suite.ops.activations", "act_celu", "ort_qnn").result
    assert result.fallback_reasons == {"Celu": "Operators of type `Celu` are not supported by QNN EP."}


@pytest.mark.parametrize(("flow", "status"), [("qnn", "error"), ("ort_qnn", "fallback")])
def test_a_dynamic_size_is_named(attempt, flow, status):
    result = attempt("plain.py", "any_width", flow).result
    explanation = " ".join([result.message, *result.fallback_reasons.values()])
    assert result.status == status and "width (axis 2 of input[0])" in explanation, explanation


@pytest.mark.parametrize("flow", FLOWS)
def test_a_tcm_overflow_is_named_and_no_hint_denies_it(attempt, flow):
    result = attempt("plain.py", "longer_than_tcm", flow, compile_only=True).result
    assert result.status == "error" and "fit in TCM" in result.message and "on-chip memory" in result.hint
    # A baseline knows the error by what the framework raised.
    assert ("TCM" in Outcome.of(result).signature) == (flow == "qnn")


@pytest.mark.parametrize(
    ("logged", "decoded"),
    [
        ("Input[0] has incorrect Datatype 0x232.", "Input[0] has incorrect Datatype float32."),
        (
            "Unsupported data type 1046, expected 1032",
            "Unsupported data type unsigned fixed-point 16, expected unsigned fixed-point 8",
        ),
        (
            "tensor datatype 612 not supported (QNN error 1032)",
            "tensor datatype float64 not supported (QNN error 1032)",
        ),
        (
            "Tensor 0 and 100 have mismatching datatypes. 0x232 != 0x408.",
            "Tensor 0 and 100 have mismatching datatypes. float32 != unsigned fixed-point 8.",
        ),
    ],
)
def test_qnns_dtype_numbers_are_decoded(logged, decoded):
    assert decode_dtypes(logged) == decoded


@pytest.mark.parametrize(
    "text",
    [
        "A tensor has incorrect Value 50, expected 100",
        "fixup_axis_const_node, invalid node 50 dtype 22 len 100 (QNN error 1002)",
        "Unhandled dtype Float for bitwise_or.Tensor_out; KernelCall failed at instruction 0:50: 0x32",
        "Expected dtype int64 for index of shape (50, 100), got size 1032 at line 264",
        "ParseData type mismatch for tensor: axes. Expected:50 Actual:100",
        "Unsupported FP64 data type in graph IO. Node 100",
        "Wrong data type. 100 nodes have it",
    ],
)
def test_other_numbers_beside_a_dtype_are_left(text):
    assert decode_dtypes(text) == text


def test_no_stored_message_is_changed():
    files = [*ROOT.glob("baselines/*.toml"), *ROOT.glob("reports/findings/*.md")]
    lines = {line for file in files for line in file.read_text().splitlines() if "type" in line.lower()}
    assert len(lines) > 100 and [line for line in lines if decode_dtypes(line) != line] == []


@pytest.mark.parametrize(
    ("where", "name", "dtype"),
    [("suite.ops.indexing", "embedding_bag", "int64"), (SUITES["onnx"], "onnx_sce_mean", "float32")],
)
def test_a_context_that_cannot_be_written_is_an_error_only_if_it_was_asked_for(attempt, where, name, dtype):
    record = attempt(where, name, "ort_qnn", dtype, keep_artifacts=True)
    assert record.result.status == "fallback" and record.result.partitions, record.result.message
    assert any("context_enable=0" in warning for warning in record.result.warnings)
    assert [file for file in record.artifacts if file.endswith(".onnx")] == ["model.onnx"]
    result = attempt(where, name, "ort_qnn", dtype, flow_options={"context_enable": "1"}).result
    assert (result.status, result.stage) == ("error", "lower") and "context_enable=1" in result.hint


def test_a_model_that_is_compiled_as_it_loads_is_judged_on_htp(attempt):
    options = {"context_enable": "0"}
    result = attempt("suite.ops.known_faults", "kf_replicate_pad", "ort_qnn", flow_options=options).result
    assert (result.status, result.stage) == ("mismatch", "run")
