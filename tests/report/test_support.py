"""The support matrix follows a node that fell back to the op of the model that it came from."""

import pytest

from suite.flows.base import PlacedNode
from suite.records.origins import op_placement
from suite.records.result import FallbackNode
from suite.report.support import support_matrix
from tests.report.builders import result

CAT, ADD, LINEAR = "aten.cat.default", "aten.add.Tensor", "aten.linear.default"
OPS = {CAT: 1, ADD: 1, LINEAR: 1}


def cells(*results):
    return {op: cell.support.split()[0] for (op, _), cell in support_matrix(results).items()}


def fell_back(flow, name, origin=None, count=1, ops=OPS):
    nodes = [] if origin is None else [FallbackNode(name, origin)] * min(count, 200)
    return result("net", "fallback", flow, graph_ops=ops, fallback_ops={name: count}, fallback_nodes=nodes)


@pytest.mark.parametrize(
    ("fallback", "on_cpu"),
    [
        (fell_back("ort_qnn", "Concat", "cat_3"), CAT),
        # A part of linear has the name of another op of the model.
        (fell_back("ort_qnn", "Add", "linear"), LINEAR),
        (fell_back("qnn", ADD, "linear"), LINEAR),
        (fell_back("qnn", ADD, "linear", count=300), LINEAR),
        # The first release stored no nodes.
        (fell_back("ort_qnn", "Concat"), None),
        (fell_back("ort_qnn", "Add"), None),
        (fell_back("qnn", CAT), CAT),
    ],
)
def test_a_stored_run_claims_no_op_for_htp_that_may_have_fallen_back(fallback, on_cpu):
    passing = result("other", flow=fallback.flow, graph_ops=OPS)
    assert cells(passing, fallback) == {op: "falls" if op == on_cpu else "unclear" for op in OPS}


def test_an_onnx_files_ops_have_the_frameworks_names():
    fallback = fell_back("ort_qnn", "Concat", "/head/n0", ops={"Concat": 1, "Relu": 1})
    assert cells(fallback) == {"Concat": "falls", "Relu": "unclear"}


def on_cpu(op, origin):
    return PlacedNode(op=op, origin=origin)


def on_htp(op, origin):
    return PlacedNode(op=op, origin=origin, partition=0)


REST = [on_htp("Add", "add"), on_htp("MatMul", "linear")]


@pytest.mark.parametrize(
    ("nodes", "fallback_ops", "expected"),
    [
        ([on_cpu("Concat", "cat"), *REST], {"Concat": 1}, {CAT: "cpu", ADD: "htp", LINEAR: "htp"}),
        # It was decomposed, and cat was folded or fused.
        ([on_cpu("Add", "linear"), *REST], {"Add": 1}, {ADD: "htp", LINEAR: "cpu"}),
        # A node without an origin may be a part of any op.
        ([on_cpu("Reshape", ""), *REST], {"Reshape": 1}, {}),
        (
            [*[on_cpu("Add", "linear")] * 300, on_cpu("Add", "add"), on_cpu("QuantizeLinear", "cat")],
            {"Add": 301},
            {ADD: "cpu", LINEAR: "cpu"},
        ),
        # A plug-in flow may list no nodes.
        ([], {"Concat": 1}, {}),
    ],
)
def test_each_op_is_placed_by_its_nodes_origins(nodes, fallback_ops, expected):
    model_nodes = {"cat": (CAT, ""), "add": (ADD, ""), "linear": (LINEAR, "")}
    assert op_placement(nodes, fallback_ops, model_nodes, OPS) == expected
