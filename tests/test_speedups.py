import re

import pytest

from suite.flows import BUILT_IN
from suite.flows.speedups import FOR_EVERY_EXPORT
from suite.toolchain import HERE

FLOWS = ["qnn", "ort_qnn"]
SPEEDUPS = [
    *FOR_EVERY_EXPORT,
    *(speedup for flow in ("qnn_8a8w", "ort_qnn") for speedup in BUILT_IN[flow].speedups),
]


def test_each_speedup_is_on_for_the_pinned_toolchain():
    assert [speedup.applies() for speedup in SPEEDUPS] == [True] * 8


@pytest.mark.parametrize("other", ["2.16.0", "2.150.0", "2.15.0.dev20261101", "2.15.0a0+git1234", None])
def test_a_speedup_is_off_on_a_version_it_was_not_written_for(other):
    left = [
        speedup
        for speedup in SPEEDUPS
        if speedup.applies(lambda name: other if name == "torch" else HERE.version(name))
    ]
    assert [set(speedup.written_for) for speedup in left] == [{"executorch"}, {"torchao"}]


@pytest.mark.parametrize("flow", FLOWS)
def test_a_case_may_register_a_composite_op(attempt, flow):
    result = attempt("plain.py", "registers_a_composite_op", flow).result
    assert result.status == "pass" and result.graph_ops == {"late.double.default": 1}, result.message


def test_a_case_may_register_an_onnx_translation(attempt):
    result = attempt("speed.py", "registers_a_translation", "ort_cpu").result
    assert (result.status, result.delegated_ops) == ("pass", {"Neg": 1}), result.message


def test_a_fresh_process_has_no_speedups_and_the_same_result(attempt):
    forked, fresh = (
        attempt("speed.py", "reports_patches", "ort_qnn", isolation=isolation)
        for isolation in ("fork", "fresh")
    )
    assert re.search(rb"patched (\w+)", forked.log)[1] == b"True"
    assert re.search(rb"patched (\w+)", fresh.log)[1] == b"False"
    assert forked.result.status == fresh.result.status == "pass"
    assert (forked.result.outputs, forked.result.delegated_ops) == (
        fresh.result.outputs,
        fresh.result.delegated_ops,
    )


def test_decompositions_and_their_tables_are_as_in_a_fresh_process(attempt):
    forked, fresh = (
        attempt("speed.py", "looks_at_decompositions", "portable", isolation=isolation)
        for isolation in ("fork", "fresh")
    )
    assert forked.result.status == fresh.result.status == "pass", forked.result.message
    facts = re.findall(rb"fact: (.*)", fresh.log)
    assert re.findall(rb"fact: (.*)", forked.log) == facts
    assert facts[0].endswith(b"True)") and b"aten.sub" in facts[3] and facts[-2:] == [b"False 0", b"True 1"]


def test_a_graph_that_is_edited_and_not_recompiled_runs_its_old_code(attempt):
    result = attempt("speed.py", "edits_a_graph_without_recompiling", "portable").result
    assert (result.status, list(result.graph_ops)) == ("pass", ["aten.relu.default"])


@pytest.mark.full
def test_a_lone_batch_norm_is_quantized_as_in_a_fresh_process(attempt):
    forked, fresh = (
        attempt("suite.ops.normalization", "batch_norm3d", "qnn_8a8w", isolation=isolation).result
        for isolation in ("fork", "fresh")
    )
    assert forked.outputs and (forked.outputs, forked.delegated_ops) == (fresh.outputs, fresh.delegated_ops)
