"""Reduction and scripts, on the real toolchain."""

import math
from contextlib import closing
from dataclasses import replace

import numpy as np
import onnx
import pytest

from suite.graph.nodes import Cut
from suite.isolation.watch import Limits
from suite.probes.outcome import ProbeResult
from suite.probes.reduce import Reduction
from suite.probes.scripts import ScriptRunner
from suite.records.result import Check, Problem, Region, Stage, Status, Violation
from suite.triage import script
from suite.triage.culprit import CulpritOps
from suite.triage.locate import Locator
from suite.triage.member import members_of

full = pytest.mark.full


@pytest.fixture(scope="module")
def three_kinds(pair):
    """One run of a model with a float output, an integer one and one of zeros."""
    return pair("shapes.py", "three_kinds", "ort_cpu")


def narrowed(prober, failure, budget=600):
    reduction = Reduction(failure, prober.graph(failure), budget, print)
    reduction.narrow(prober)
    return reduction


@pytest.mark.parametrize(
    ("status", "flow", "op"),
    [
        ("mismatch", "qnn", "rsub"),
        pytest.param("crash", "ort_qnn", "matmul", marks=full),
        pytest.param("error", "qnn", "conv", marks=full),
    ],
)
def test_a_buried_fault_reduces_to_its_layer(prober, pair, status, flow, op):
    failure = pair("buried.py", status, flow)
    assert failure.result.status == status
    reduction = narrowed(prober, failure)
    assert len(reduction.graph.nodes) >= 30
    assert reduction.proven and len(reduction.cut.nodes) <= 3
    (step,) = [reduction.graph.steps[n] for n in reduction.cut.nodes if reduction.graph.steps[n].family == op]
    assert step.module == "6"
    assert step.line.startswith("buried.py:")
    assert reduction._to_probe.settings.compile_only is (status == "error")


def test_shapes_shrink_and_a_users_values_go(prober, pair):
    failure = pair("buried.py", "mismatch", "qnn")
    reduction = narrowed(prober, failure)
    reduction.polish(prober)
    reduced = prober.reduced(failure, reduction.cut)
    assert math.prod(reduced.tensors[0][2]) < 4 * 8 * 8
    assert not reduced.real_values
    assert "alpha=3" in reduced.source


def test_a_spent_budget_keeps_the_whole_graph(prober, pair):
    reduction = narrowed(prober, pair("buried.py", "mismatch", "ort_qnn", seed=1), budget=1e-9)
    assert reduction.out_of_time
    assert reduction.cut == Cut(reduction.graph.nodes)


@pytest.mark.parametrize("name", ["stateful", "dynamic", "branches", "calibrated"])
def test_a_graph_written_as_source_is_the_same_model(prober, pair, name):
    failure = pair("shapes.py", name, "portable")
    again = prober.probe(failure, Cut(prober.graph(failure).nodes)).result
    assert again.status is failure.result.status is Status.PASS
    assert again.delegated_ops == failure.result.delegated_ops
    assert [output.shape for output in again.outputs] == [output.shape for output in failure.result.outputs]


def test_a_function_that_drops_a_result_is_no_spelling_of_its_op(prober, pair):
    (step,) = prober.graph(pair("shapes.py", "first_of_two_results", "ort_cpu")).steps
    assert step.function == "torch.adaptive_max_pool1d" and len(step.results) == 2


def test_a_step_knows_what_its_required_arguments_choose(prober, pair):
    steps = prober.graph(pair("shapes.py", "chooses", "ort_cpu")).steps
    assert [list(step.choices) for step in steps] == [
        ["no running_mean", "no running_var", "training"],
        ["int32"],
    ]


def test_a_cut_edge_carries_the_real_value(prober, pair):
    failure = pair("shapes.py", "calibrated", "portable")
    reduced = prober.reduced(failure, Cut((2,)))
    assert reduced.lines == ["return F.linear(x, self.weight, bias=self.bias)"]
    assert reduced.calibration == 3
    # It is the ReLU's output.
    numbers = reduced.source.partition("x = torch.tensor([")[2].partition("]")[0]
    assert " 0.0," in numbers and " -" not in numbers


@pytest.mark.parametrize(
    ("name", "flow", "options", "index"),
    [
        # The first call's buffer, then an output and a mutated input of the second call.
        ("stateful", "portable", {}, 3),
        pytest.param("stateful", "portable", {}, 5, marks=full),
        pytest.param("stateful", "portable", {}, 6, marks=full),
        pytest.param("stateful", "ort_cpu", {}, 3, marks=full),
        pytest.param("calibrated", "qnn_8a8w", {"per_channel_linear": "1"}, 0, marks=full),
        pytest.param("calibrated", "ort_qnn_8a8w", {"vtcm_mb": "4"}, 0, marks=full),
        pytest.param("pointwise", "qnn_16a4w_block", {}, 0, marks=full),
        pytest.param("dynamic", "xnnpack", {}, 1, marks=full),
    ],
)
def test_a_script_exits_0_where_the_backend_is_right(prober, pair, name, flow, options, index):
    """As it will once a fault is mended. One output stands in for the wrong one."""
    failure = pair("shapes.py", name, flow, flow_options=options)
    cut = Cut(prober.graph(failure).nodes)
    result, reduced = prober.probe(failure, cut).result, prober.reduced(failure, cut)
    assert not result.status.fails
    outputs = list(result.outputs)
    call, output = divmod(index, sum(1 for row in outputs if not row.name.startswith("call ")))
    violation = Violation(call=call, output=output, kind=Check.SQNR, bound=outputs[index].required_db)
    outputs[index] = replace(outputs[index], problem=Problem.VALUES, violation=violation)
    result = replace(result, status=Status.MISMATCH, stage=Stage.RUN, rung="backend", outputs=outputs)
    text = script.write(ProbeResult(result, ""), reduced, onnx=False, summary='A """summary\\')
    ran = prober.run_script(failure, cut, reduced, text, 0)
    assert ran.code == 0, ran.output
    assert "assert sqnr >=" in text and "actual:" in ran.output


@pytest.mark.full
def test_a_script_shows_state_that_the_delegate_loses(prober, pair):
    """It would pass if the script's model returned its buffer."""
    failure = pair("../../fixtures/plain.py", "state_in_the_delegate", "qnn")
    assert failure.result.status is Status.MISMATCH
    reduction = narrowed(prober, failure)
    assert CulpritOps.of(reduction) == CulpritOps(needs_state=True)
    cut = reduction.cut
    run, reduced = prober.probe(failure, cut), prober.reduced(failure, cut)
    ran = prober.run_script(
        failure, cut, reduced, script.write(run, reduced, onnx=False, summary="A summary."), 0, new_heap=True
    )
    assert script.shows_the_fault(ran, run), ran.output


def test_a_wrong_answer_is_traced_to_its_onnx_op(prober, pair):
    (member,) = members_of([pair("buried.py", "truth_of_integers", "ort_qnn")], [])
    Locator(600, print).locate(prober, [member])
    assert (member.culprit, member.onnx_culprit.name) == ("logical_not", "Cast, rank-2 int to bool")


def test_a_users_onnx_graph_is_reduced(prober, pair, tmp_path):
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
    reduction = narrowed(prober, failure)
    reduced = prober.reduced(failure, reduction.cut)
    assert reduced.lines == ["Pad"]
    text = script.write(reduction.failing_run, reduced, onnx=True, summary="A summary.")
    ran = prober.run_script(failure, reduction.cut, reduced, text, 0)
    assert script.shows_the_fault(ran, reduction.failing_run), ran.output


@pytest.mark.full
def test_a_script_checks_the_tensor_that_failed_past_a_hidden_buffer(prober, pair):
    """The buffer is no output of the result, so call 2's output is not where a count would put it."""
    failure = pair("../../fixtures/misjudged.py", "cache_of_zeros", "qnn")
    cut = Cut(prober.graph(failure).nodes)
    run, reduced = prober.probe(failure, cut), prober.reduced(failure, cut)
    second = replace(run.result, outputs=run.result.outputs[1:])
    text = script.write(ProbeResult(second, run.log), reduced, onnx=False, summary="A summary.")
    assert "mallopt" in text and "run(model, calls)[1][0]" in text
    assert script.shows_the_fault(
        prober.run_script(failure, cut, reduced, text, 0, new_heap=True), ProbeResult(second, run.log)
    )


def test_a_script_checks_the_region_that_failed(prober, pair):
    failure = pair("../../fixtures/misjudged.py", "scores_beside_boxes", "ort_qnn")
    cut = Cut(prober.graph(failure).nodes)
    run, reduced = prober.probe(failure, cut), prober.reduced(failure, cut)
    text = script.write(run, reduced, onnx=False, summary="A summary.")
    assert "actual[:, [*range(4, 7)]]" in text
    assert script.shows_the_fault(prober.run_script(failure, cut, reduced, text, 0), run)


@pytest.mark.parametrize(
    ("kind", "output", "fields"),
    [
        *((kind, 0, {}) for kind in ("count", "shape", "dtype")),
        ("nonfinite", 0, {"region": Region(element=[1, 2])}),
        ("element", 0, {"region": Region(element=[1, 2]), "bound": 0.01}),
        ("sqnr", 0, {"region": Region(axis=1, ranges=[[0, 1], [3, 6]]), "bound": 40}),
        ("sqnr", 0, {"region": Region(least=0.25, most=1.0), "bound": 40}),
        ("gain", 0, {"bound": 0.05}),
        ("variation", 0, {"bound": 0.2}),
        ("shift", 0, {"region": Region(axis=1, ranges=[[0, 8]]), "bound": 0.1}),
        ("exact", 1, {"region": Region(element=[1, 2])}),
        ("one value", 1, {"region": Region(element=[1, 2])}),
        ("zeros", 2, {"bound": 0.01}),
    ],
)
def test_each_check_passes_a_right_answer_and_fails_a_wrong_one(prober, three_kinds, kind, output, fields):
    failure = three_kinds
    reduced = prober.reduced(failure, Cut(prober.graph(failure).nodes))
    violation = Violation(output=output, kind=Check("exact" if kind == "one value" else kind), **fields)
    result = replace(
        failure.result,
        flow="qnn_8a8w" if kind == "one value" else "ort_cpu",
        status=Status.MISMATCH,
        stage=Stage.EXPORT,
        rung="exported graph",
        outputs=[
            replace(failure.result.outputs[output], problem=violation.kind.problem, violation=violation)
        ],
    )
    text, scope = script.write(ProbeResult(result, ""), reduced, onnx=False, summary="A summary."), {}
    exec(text, scope)
    right = scope["model"](*scope["inputs"])
    spoiled = {"count": right[:1], "shape": right[0][0], "dtype": right[0].half(), "nonfinite": right[0] / 0}
    scope.update(
        expected=right if kind == "count" else right[output], actual=spoiled.get(kind, 1 - right[output])
    )
    with pytest.raises(AssertionError):
        exec(text.partition("\nactual = ")[2].partition("\n")[2], scope)


def test_a_script_ends_alike_with_shared_imports_and_without(prober, tmp_path):
    runner, limits = ScriptRunner(prober.executor.warm), Limits(60, 4000)
    endings = {"print(__name__)": 0, "assert not os.sep, 'no'": 1, "os.abort()": -6}
    with closing(runner):
        for code, status in endings.items():
            (file := tmp_path / "repro.py").write_text(f"import os\n{code}\n")
            alone, shared = (runner.run(file, limits, new_heap=new_heap) for new_heap in (True, False))
            assert alone.code == shared.code == status
            assert status < 0 or alone.output == shared.output
