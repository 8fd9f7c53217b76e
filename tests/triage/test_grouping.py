"""The rules, on results that need no model."""

from dataclasses import replace

import pytest

from suite.flows import flow_named
from suite.probes.reduce import fewest_nodes
from suite.probes.scripts import ScriptRun
from suite.probes.symptom import Trace
from suite.records.faults import STATE
from suite.records.inspection import QnnOp
from suite.records.result import Check, Problem, Region, Stage, Violation
from suite.triage import script
from suite.triage.comparisons import comparisons
from suite.triage.culprit import OnnxCulprit
from suite.triage.evidence import RootEvidence
from suite.triage.finding import listed
from suite.triage.group import group
from suite.triage.pipeline import varied
from suite.triage.qnn_graphs import differences
from suite.triage.rules import attribute
from tests.triage.builders import (
    FINALIZE,
    PACKED,
    altered,
    crash,
    culprit,
    error,
    members,
    misshapen,
    native,
    pair_run,
    traceback,
    wrong,
)

ONE_FAULT = {
    "equal frames": [(crash("a", "qnn", "0x10"), "sum"), (crash("bb", "ort_qnn", "0x10"), "matmul")],
    "two doors": [(crash("a", "qnn", "0x10"), "addmm"), (crash("a", "ort_qnn", "0x20"), "addmm")],
    "names and shapes": [
        (error("a", "KeyError: Node aten_add_1 has [3, 4]"), ""),
        (error("b", "KeyError: Node aten_mul has [2]"), ""),
    ],
    "one QNN cause": [(native("a", "no q::GenPad"), ""), (native("b", "no q::GenPad", "ort_qnn"), "")],
    "two precisions": [(wrong("a"), "pad"), (wrong("a", "qnn_8a8w", sqnr=8.0), "pad")],
    "one wrong answer": [(wrong("a"), "conv"), (wrong("a", "ort_qnn"), "conv")],
    "one cause in two of QNN's steps": [
        (native("a", "bad scale. (QNN error 1002)"), ""),
        (native("b", "bad scale. (QNN error 6007)"), ""),
    ],
    "two rungs": [
        (wrong("a"), "ge"),
        (altered(wrong("a", "qnn_8a8w"), stage=Stage.QUANTIZE, rung="prepared graph"), "ge"),
    ],
    "lost state": [(wrong("a"), STATE), (wrong("b", "qnn_8a8w", dtype="int32"), STATE)],
    "packed integers": [(wrong("a", **PACKED), "topk"), (wrong("b", **PACKED), "sort")],
}
TWO_FAULTS = {
    "frames and ops": [(crash("a", "qnn", "0x10"), "sum"), (crash("b", "qnn", "0x20"), "max")],
    "signals": [(crash("a", "qnn", "0x10"), "max"), (crash("a", "ort_qnn", "0x20", signal="SIGSEGV"), "max")],
    "raising frames": [(error("a", "IndexError: x"), ""), (error("b", "IndexError: x", "call"), "")],
    "a bare 1002": [(native("a", FINALIZE, "ort_qnn"), "pad"), (native("b", FINALIZE, "ort_qnn"), "sum")],
    "no culprit": [(wrong("a"), ""), (wrong("b"), "")],
    "culprits": [(wrong("a"), "pad"), (wrong("b"), "pad(replicate)")],
    "problems": [(wrong("a"), "pool"), (wrong("b", problem=Problem.SHAPE), "pool")],
    "a rank and a size": [
        (misshapen("a", 2), "pool"),
        (misshapen("b", 3), "pool"),
    ],
    "only when quantized": [(wrong("a"), "pad"), (wrong("b", "qnn_8a8w"), "pad")],
    "two wrong answers": [(wrong("a"), "resize"), (wrong("a", "ort_qnn", sqnr=-9.0), "resize")],
    "truncated integers": [(wrong("a", **PACKED), "topk"), (wrong("b", **PACKED | {"sqnr": 0.0}), "add")],
}


@pytest.mark.parametrize("name", ONE_FAULT)
def test_one_fault_is_one_finding(name):
    assert len(group(members(*ONE_FAULT[name]))) == 1


@pytest.mark.parametrize("name", TWO_FAULTS)
def test_two_faults_are_not_merged(name):
    assert len(group(members(*TWO_FAULTS[name]))) == 2


@pytest.mark.parametrize(
    ("torch_op", "onnx_op", "findings"),
    [("select_scatter", "Scatter", 1), ("select_scatter", "Where", 2), ("scatter(reduce)", "Scatter", 2)],
)
def test_unlike_ops_are_one_finding_where_one_onnx_op_is_wrong(torch_op, onnx_op, findings):
    first, second = members((wrong("a", "ort_qnn"), "scatter"), (wrong("b", "ort_qnn"), torch_op))
    first.onnx_culprit = OnnxCulprit(culprit("Scatter"), 2, "float", "float")
    second.onnx_culprit = OnnxCulprit(culprit(onnx_op), 2, "float", "float")
    assert len(group([first, second])) == findings


def test_a_case_without_a_custom_op_leads_its_finding():
    custom = altered(error("a", "IndexError: x"), graph_ops={"mine.split.default": 1})
    plain = altered(error("b", "IndexError: x"), graph_ops={"aten.split.Tensor": 1, "aten.relu.default": 1})
    assert listed(members((custom, ""), (plain, "")), "").lead.failure.result.case == "b"


def test_a_near_miss_is_not_a_bug():
    assert "precision may explain" in listed(members((wrong("a", sqnr=37.0), "exp")), "pending").note
    assert listed(members((wrong("a", sqnr=12.0), "exp")), "pending").note == "pending"


@pytest.mark.parametrize(
    ("least", "band_db", "whole_db", "is_drafted"),
    [(0.001, 7.5, 73.5, False), (0.001, -3.0, 73.5, True), (0.001, 7.5, 45.0, True), (0.0, 7.5, 73.5, True)],
)
def test_rounding_in_one_band_of_small_values_is_not_a_bug(least, band_db, whole_db, is_drafted):
    violation = Violation(
        kind=Check.SQNR, measured=band_db, bound=20.0, region=Region(least=least, most=0.004)
    )
    (output,) = wrong("a", sqnr=whole_db).result.outputs
    run = altered(wrong("a"), outputs=[replace(output, violation=violation)])
    assert (listed(members((run, "grid_sampler")), "pending").note == "pending") == is_drafted


def test_the_first_few_findings_span_the_kinds():
    missing = [(native(op, f"kernel 'aten::{op}.out' not found."), "") for op in ("a", "b", "c")]
    failures = members(*missing, (wrong("d"), "pad"), (wrong("e"), "sum"), (crash("f", "qnn", "0x10"), "max"))
    order = varied([listed(alike) for alike in group(failures)])
    assert [finding.status for finding in order] == [
        "crash",
        "mismatch",
        "error",
        "mismatch",
        "error",
        "error",
    ]


@pytest.mark.parametrize(
    ("failure", "others", "owner"),
    [
        (crash("a", "qnn", "0x10"), {}, "qairt"),
        (crash("a", "ort_qnn", "0x10", "libonnxruntime_providers_qnn.so"), {}, "onnxruntime-qnn"),
        (crash("a", "qnn", "0x10", "libffi.so"), {}, "unknown"),
        (error("a", "IndexError: x"), {}, "executorch"),
        (wrong("a"), {"other": wrong("a", "ort_qnn")}, "qairt"),
        (wrong("a"), {"other": wrong("a", "ort_qnn", sqnr=-20.0)}, "unknown"),
        (wrong("a", "ort_qnn"), {"other": pair_run("a", "qnn", "pass")}, "onnxruntime-qnn"),
        (wrong("a", "ort_qnn"), {"other": pair_run("a", "qnn", "fallback")}, "unknown"),
        (wrong("a", "ort_qnn"), {"control": wrong("a", "ort_cpu")}, "onnxruntime"),
        # A control that barely misses 80 dB does not share a fault of 3 dB.
        (wrong("a", "ort_qnn"), {"control": wrong("a", "ort_cpu", sqnr=78.0)}, "unknown"),
    ],
)
def test_owners(failure, others, owner):
    assert attribute(RootEvidence(failing_run=failure, comparisons=others)).owner.name == owner


def test_one_wrong_answer_in_both_frameworks_outweighs_the_reduced_models_pass():
    evidence = RootEvidence(
        failing_run=wrong("a"),
        comparisons={"other": pair_run("a", "ort_qnn", "pass")},
        case_fails_in_both=True,
    )
    assert attribute(evidence).owner.name == "qairt"


def test_the_flows_own_frames_are_not_the_frameworks():
    stack = traceback("/x/suite/flows/executorch/quantize.py", "quantize", "")
    stack += '  File "/x/site-packages/torch/_ops.py", line 3, in __call__\nRuntimeError: no\n[INFO] done\n'
    trace = Trace.last_in(stack)
    assert (trace.site(flow_named("qnn").framework), trace.exception) == (
        "torch/_ops.py:__call__",
        "RuntimeError: no",
    )


def test_witnesses_of_a_quantized_flow():
    roles = {"control": "portable", "float": "qnn", "other": "ort_qnn_8a8w"}
    assert comparisons(flow_named("qnn_8a8w"), onnx=False) == roles
    assert comparisons(flow_named("ort_qnn"), onnx=True) == {
        "control": "ort_cpu",
        "precision": "ort_qnn_16a8w",
    }


def test_a_script_may_call_an_input_by_its_own_name():
    raised, own = (
        error("a", f"AssertionError: Expect {name} to be stored") for name in ("inputs_1", "weight")
    )
    ran = ScriptRun(1, own.result.python_stack)
    assert script.shows_the_fault(ran, raised, inputs=["x", "weight"])
    assert not script.shows_the_fault(ran, raised, inputs=["weight", "x"])


def test_only_the_same_failure_verifies_a_script():
    raised = error("a", "IndexError: tuple index out of range")
    assert script.shows_the_fault(ScriptRun(1, raised.result.python_stack), raised)
    assert not script.shows_the_fault(
        ScriptRun(1, error("a", raised.result.message, "f").result.python_stack), raised
    )
    assert script.shows_the_fault(
        ScriptRun(1, traceback("repro.py", "<module>", "AssertionError: SQNR is 3.1 dB")), wrong("a")
    )
    assert script.shows_the_fault(ScriptRun(-8, ""), crash("a", "qnn", "0x10"))
    assert not script.shows_the_fault(
        ScriptRun(1, traceback("repro.py", "<module>", "AssertionError: SQNR is -inf dB")), wrong("a")
    )
    unrelated = [
        ScriptRun(0, ""),
        ScriptRun(None, ""),
        ScriptRun(-11, ""),
        ScriptRun(1, traceback("repro.py", "<module>", "ModuleNotFoundError: No module named 'executorch'")),
        ScriptRun(1, traceback("/site-packages/torch/export.py", "export", "AssertionError: not exportable")),
    ]
    for failure in (raised, wrong("a"), crash("a", "qnn", "0x10")):
        assert not any(script.shows_the_fault(ran, failure) for ran in unrelated)


@pytest.mark.parametrize("needed", [{0}, {999}, {499, 500}, {3, 700, 998}, set(range(240, 260))])
def test_the_search_finds_exactly_the_nodes_that_matter(needed):
    probes = set()

    def fails(nodes):
        probes.add(nodes)
        return needed <= set(nodes)

    assert set(fewest_nodes(tuple(range(1000)), fails)) == needed
    assert len(probes) < 45 * len(needed)


def test_the_search_prefers_the_first_of_two_faults():
    assert fewest_nodes(tuple(range(64)), lambda nodes: bool({20, 50} & set(nodes))) == (20,)


def test_a_parameter_that_is_left_out_has_qnns_default():
    plain = [QnnOp(type="TopK", params={"k": "3"})]
    assert differences(plain, [QnnOp(type="TopK", params={"k": "3", "largest": "1"})]) == {}
    assert differences(plain, [QnnOp(type="TopK", params={"k": "3", "largest": "0"})]) == {
        "largest": ("1", "0")
    }
