"""Reduction and scripts, on the real toolchain."""

import math
from dataclasses import replace

import numpy as np
import onnx
import pytest

from suite.result import Check, Problem, Stage, Status, Violation
from suite.triage import script
from suite.triage.bench import Seen
from suite.triage.graph import Cut
from suite.triage.group import STATE, culprit_of, members_of
from suite.triage.investigate import Investigator
from suite.triage.reduce import Reduction

full = pytest.mark.full


def reduced(bench, failure, budget=600):
    reduction = Reduction(failure, bench.graph(failure), budget, print)
    reduction.narrow(bench)
    return reduction


@pytest.mark.parametrize(
    ("status", "flow", "op"),
    [("crash", "ort_qnn", "matmul"), ("error", "qnn", "conv"), ("mismatch", "qnn", "rsub")],
)
def test_a_buried_fault_reduces_to_its_layer(bench, pair, status, flow, op):
    failure = pair("buried.py", status, flow)
    assert failure.result.status == status
    reduction = reduced(bench, failure)
    assert len(reduction.graph.nodes) >= 30
    assert reduction.proven and len(reduction.cut.nodes) <= 3
    (step,) = [reduction.graph.steps[n] for n in reduction.cut.nodes if reduction.graph.steps[n].family == op]
    assert step.module == "6"
    assert step.line.startswith("buried.py:")


def test_shapes_shrink_and_a_users_values_go(bench, pair):
    failure = pair("buried.py", "mismatch", "qnn")
    reduction = reduced(bench, failure)
    reduction.polish(bench)
    specimen = bench.specimen(failure, reduction.cut)
    assert math.prod(specimen.tensors[0][2]) < 4 * 8 * 8
    assert not specimen.real_values
    assert "alpha=3" in specimen.source


def test_a_spent_budget_keeps_the_whole_graph(bench, pair):
    reduction = reduced(bench, pair("buried.py", "mismatch", "ort_qnn", seed=1), budget=1e-9)
    assert reduction.out_of_time
    assert reduction.cut == Cut(reduction.graph.nodes)


@pytest.mark.parametrize("name", ["stateful", "dynamic", "branches", "calibrated"])
def test_a_graph_written_as_source_is_the_same_model(bench, pair, name):
    failure = pair("shapes.py", name, "portable")
    again = bench.probe(failure, Cut(bench.graph(failure).nodes)).result
    assert again.status is failure.result.status is Status.PASS
    assert again.delegated_ops == failure.result.delegated_ops
    assert [each.shape for each in again.outputs] == [each.shape for each in failure.result.outputs]


def test_a_step_knows_what_its_required_arguments_choose(bench, pair):
    steps = bench.graph(pair("shapes.py", "chooses", "ort_cpu")).steps
    assert [list(step.choices) for step in steps] == [
        ["no running_mean", "no running_var", "training"],
        ["int32"],
    ]


def test_a_cut_edge_carries_the_real_value(bench, pair):
    failure = pair("shapes.py", "calibrated", "portable")
    specimen = bench.specimen(failure, Cut((2,)))
    assert specimen.lines == ["return F.linear(x, self.weight, bias=self.bias)"]
    assert specimen.calibration == 3
    # It is the ReLU's output.
    numbers = specimen.source.partition("x = torch.tensor([")[2].partition("]")[0]
    assert " 0.0," in numbers and " -" not in numbers


@pytest.mark.parametrize(
    ("name", "flow", "options", "index"),
    [
        # The first call's buffer, then an output and a mutated input of the second call.
        ("stateful", "portable", {}, 3),
        pytest.param("stateful", "portable", {}, 5, marks=full),
        pytest.param("stateful", "portable", {}, 6, marks=full),
        pytest.param("stateful", "ort_cpu", {}, 3, marks=full),
        ("calibrated", "qnn_8a8w", {"per_channel_linear": "1"}, 0),
        pytest.param("calibrated", "ort_qnn_8a8w", {"vtcm_mb": "4"}, 0, marks=full),
        pytest.param("pointwise", "qnn_16a4w_block", {}, 0, marks=full),
        pytest.param("dynamic", "xnnpack", {}, 1, marks=full),
    ],
)
def test_a_script_exits_0_where_the_backend_is_right(bench, pair, name, flow, options, index):
    """As it will once a fault is mended. One output stands in for the wrong one."""
    failure = pair("shapes.py", name, flow, flow_options=options)
    cut = Cut(bench.graph(failure).nodes)
    result, specimen = bench.probe(failure, cut).result, bench.specimen(failure, cut)
    assert not result.status.fails
    outputs = list(result.outputs)
    call, output = divmod(index, sum(not each.name.startswith("call ") for each in outputs))
    found = Violation(call=call, output=output, kind=Check.SQNR, bound=outputs[index].required_db)
    outputs[index] = replace(outputs[index], problem=Problem.VALUES, violation=found)
    result = replace(result, status=Status.MISMATCH, stage=Stage.RUN, rung="backend", outputs=outputs)
    text = script.write(Seen(result, ""), specimen, False, 'A """summary\\')
    ran = bench.run_script(failure, cut, specimen, text, 0)
    assert ran.code == 0, ran.output
    assert "assert sqnr >=" in text and "actual:" in ran.output


def test_a_script_shows_state_that_the_delegate_loses(bench, pair):
    """It would pass if the script's model returned its buffer."""
    failure = pair("../../fixtures/plain.py", "state_in_the_delegate", "qnn")
    assert failure.result.status is Status.MISMATCH
    reduction = reduced(bench, failure)
    assert culprit_of(reduction) == STATE
    cut = reduction.cut
    seen, specimen = bench.probe(failure, cut), bench.specimen(failure, cut)
    ran = bench.run_script(failure, cut, specimen, script.write(seen, specimen, False, "A summary."), 0)
    assert script.shows_the_fault(ran, seen), ran.output


def test_a_wrong_answer_is_traced_to_its_onnx_op(bench, pair):
    (member,) = members_of([pair("buried.py", "truth_of_integers", "ort_qnn")], [])
    Investigator(600, print).locate(bench, [member])
    assert (member.culprit, member.lowered) == ("logical_not", "Cast, rank-2 int to bool")


def test_a_users_onnx_graph_is_reduced(bench, pair, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        net (float[1, 3, 3] x) => (float[1, 3, 6] y) <int64[6] pads = {0, 0, 1, 0, 0, 2}, float two = {2}> {
            a = Mul(x, two)
            b = Tanh(a)
            c = Pad<mode = "edge">(b, pads)
            d = Add(c, two)
            y = Neg(d)
        }""")
    onnx.save(model, tmp_path / "net.onnx")
    np.savez(tmp_path / "x.npz", x=np.linspace(-1, 1, 9).reshape(1, 3, 3))
    failure = pair(tmp_path / "net.onnx", "net", "ort_qnn", inputs=str(tmp_path / "x.npz"))
    assert failure.result.status is Status.MISMATCH
    reduction = reduced(bench, failure)
    specimen = bench.specimen(failure, reduction.cut)
    assert specimen.lines == ["Pad"]
    text = script.write(reduction.seen, specimen, True, "A summary.")
    ran = bench.run_script(failure, reduction.cut, specimen, text, 0)
    assert script.shows_the_fault(ran, reduction.seen), ran.output


def test_a_script_checks_the_tensor_that_failed_past_a_hidden_buffer(bench, pair):
    """The buffer is no output of the result, so call 2's output is not where a count would put it."""
    failure = pair("../../fixtures/misjudged.py", "cache_of_zeros", "qnn")
    cut = Cut(bench.graph(failure).nodes)
    seen, specimen = bench.probe(failure, cut), bench.specimen(failure, cut)
    second = replace(seen.result, outputs=seen.result.outputs[1:])
    text = script.write(Seen(second, seen.log), specimen, False, "A summary.")
    assert "mallopt" in text and "run(model, calls)[1][0]" in text
    assert script.shows_the_fault(bench.run_script(failure, cut, specimen, text, 0), Seen(second, seen.log))


def test_a_script_checks_the_region_that_failed(bench, pair):
    failure = pair("../../fixtures/misjudged.py", "scores_beside_boxes", "ort_qnn")
    cut = Cut(bench.graph(failure).nodes)
    seen, specimen = bench.probe(failure, cut), bench.specimen(failure, cut)
    text = script.write(seen, specimen, False, "A summary.")
    assert "actual[:, [*range(4, 7)]]" in text
    assert script.shows_the_fault(bench.run_script(failure, cut, specimen, text, 0), seen)
