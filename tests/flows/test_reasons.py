"""Every fallback has a reason and a place, and an error names its cause."""

import pytest

from suite.baseline.outcome import Outcome
from suite.flows import flow_named
from suite.flows.htp import decode_dtypes
from suite.sources import SUITES

FLOWS = ["qnn", "ort_qnn"]


@pytest.mark.parametrize("flow", [*FLOWS, "qnn_8a8w", "ort_qnn_8a8w"])
def test_a_fallback_has_its_reason_place_and_remedy(attempt, flow):
    result = attempt("plain.py", "rank_six", flow).result
    assert result.status == "fallback" and result.fallback_reasons.keys() == result.fallback_ops.keys()
    (node,) = [each for each in result.fallback_nodes if "add" in each.op.lower()]
    assert (node.module, node.source.split(": ")[1]) == ("1", "return (y + y).flatten()")
    assert "rank 6" in node.reason and "Rank 6" in node.reason and "reshape" in node.remedy


def test_onnx_runtime_says_why_it_has_no_builder(attempt):
    result = attempt("suite.ops.activations", "act_celu", "ort_qnn").result
    assert result.fallback_reasons == {"Celu": "Operators of type `Celu` are not supported by QNN EP."}


@pytest.mark.parametrize(("flow", "status"), [("qnn", "error"), ("ort_qnn", "fallback")])
def test_a_dynamic_size_is_named(attempt, flow, status):
    result = attempt("plain.py", "any_width", flow).result
    said = " ".join([result.message, *result.fallback_reasons.values()])
    assert result.status == status and "width (axis 2 of input[0])" in said, said


@pytest.mark.parametrize("flow", FLOWS)
def test_a_tcm_overflow_is_named_and_no_hint_denies_it(attempt, flow):
    result = attempt("plain.py", "longer_than_tcm", flow, compile_only=True).result
    assert result.status == "error" and "fit in TCM" in result.message and "on-chip memory" in result.hint
    # A baseline knows the error by what the framework raised.
    assert ("TCM" in Outcome.of(result).signature) == (flow == "qnn")


@pytest.mark.parametrize(
    ("logged", "said"),
    [
        ("Input[0] has incorrect Datatype 0x232.", "Input[0] has incorrect Datatype float32."),
        (
            "Unsupported data type 1046, expected 1032",
            "Unsupported data type unsigned fixed-point 16, expected unsigned fixed-point 8",
        ),
        ("A tensor has incorrect Value 50, expected 100", "A tensor has incorrect Value 50, expected 100"),
    ],
)
def test_qnns_dtype_numbers_are_decoded(logged, said):
    assert decode_dtypes(logged) == said


@pytest.mark.parametrize(
    ("where", "name", "dtype"),
    [("suite.ops.indexing", "embedding_bag", "int64"), (SUITES["onnx"], "onnx_sce_mean", "float32")],
)
def test_a_context_that_cannot_be_written_names_the_way_round(attempt, where, name, dtype):
    result = attempt(where, name, "ort_qnn", dtype).result
    assert (result.status, result.stage) == ("error", "lower") and "context_enable=0" in result.hint
    assert {"context_enable": "0"} in flow_named("ort_qnn").framework.remedies(result)
    result = attempt(where, name, "ort_qnn", dtype, flow_options={"context_enable": "0"}).result
    assert result.status == "fallback" and result.partitions, result.message


def test_a_model_that_is_compiled_as_it_loads_is_judged_on_htp(attempt):
    options = {"context_enable": "0"}
    result = attempt("suite.ops.known_faults", "kf_replicate_pad", "ort_qnn", flow_options=options).result
    assert (result.status, result.stage) == ("mismatch", "run")
