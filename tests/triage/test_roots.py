"""Real faults of the pinned toolchain, whose roots were read in its source."""

import pytest

from suite.graph.nodes import Cut
from suite.sources import SUITES
from suite.triage import nearest
from suite.triage.confirm import confirm
from suite.triage.finding import listed
from suite.triage.group import group
from suite.triage.investigate import investigated
from suite.triage.locate import Locator
from suite.triage.member import members_of
from suite.triage.merge import merged, split
from suite.triage.titles import title

LOCATOR = Locator(300, print)


@pytest.fixture(autouse=True)
def variations_only_in_full_tests(request, monkeypatch):
    """Each variation is one more lowering, and no quick test here needs the nearest pass."""
    if not request.node.get_closest_marker("full"):
        monkeypatch.setattr(nearest, "_MOST_RUNS", 0)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def findings_of(prober, *failures):
    members = members_of(failures, [failure.result for failure in failures])
    for member in list(members):
        members += LOCATOR.locate(prober, [member])
    findings = [investigated(prober, LOCATOR, listed(alike)) for alike in group(members)]
    parts = [part for finding in findings for part in split(prober, finding, 300)]
    findings += [investigated(prober, LOCATOR, finding) for finding in parts]
    return merged(findings)


@pytest.mark.parametrize(
    ("case", "flow", "owner", "root"),
    [
        ("logic.any_cancelling_values", "qnn", "executorch", "FuseConsecutiveCast"),
        slow("graph_patterns.conv_returned_before_bn", "qnn_8a8w", "torchao", "_fuse_conv_bn_"),
        ("resampling.resize_nearest_down", "qnn", "executorch", "half_pixel_centers"),
        slow("pooling.avg_pool2d_ceil_mode", "ort_qnn", "qairt", "PoolAvg2d"),
        ("shapes.shape_squeeze_no_op", "ort_qnn", "onnxscript", "squeeze"),
        slow("indexing.index_runtime_negative int32", "ort_qnn", "onnxscript", "index"),
        slow("extremes.ints_past_int32 int64", "qnn", "executorch", "I64toI32"),
        ("mutation.kv_cache_index_copy", "qnn", "executorch", "buffer"),
        slow("found.found_softmax_cat_5b00ba", "qnn_8a8w", "executorch", "`ConcatObserver`"),
        slow("found.found_col2im_clone_ec194c", "qnn", "executorch", "`DecomposeColIm`"),
        slow("layout_patterns.conv_channels_last_input", "qnn", "executorch", "order of a tensor in memory"),
    ],
)
def test_the_owner_and_the_root(prober, pair, case, flow, owner, root):
    name, *dtype = case.split()
    module, _, name = name.partition(".")
    (finding,) = findings_of(prober, pair(f"suite.ops.{module}", name, flow, *dtype))
    assert finding.owner.name == owner and root in finding.root_text, finding.owner.reason


@pytest.mark.parametrize(
    ("case", "owner", "words"),
    [
        slow("scatter_elements_with_negative_indices", "onnxruntime-qnn", "negative index"),
        slow("isnan", "qairt", "NaN"),
        slow("averagepool_2d_pads", "qairt", "pads=[2, 2, 2, 2]"),
        slow("resize_downsample_scales_linear", "onnxruntime-qnn", "scales=[1.0, 1.0, 0.6, 0.6]"),
    ],
)
def test_variations_tell_the_owner_where_there_is_no_second_framework(prober, pair, case, owner, words):
    (finding,) = findings_of(prober, pair(SUITES["onnx"], f"onnx_{case}", "ort_qnn"))
    assert finding.owner.name == owner and words in title(finding), finding.owner.reason


@pytest.mark.full
def test_a_case_that_the_other_framework_gets_right_names_the_parameter(prober, pair):
    names = ("resize_nearest_by_1p7", "resize_nearest_to_size")
    findings = findings_of(prober, *(pair("suite.ops.resampling", name, "qnn") for name in names))
    roots = {finding.lead.failure.result.case: finding.root_text for finding in findings}
    assert "half_pixel_centers" in roots["resize_nearest_to_size"]
    # The same builder has a second fault, which only a model with a scale can have.
    assert "scale_factors" in roots["resize_nearest_by_1p7"]


def test_what_fp16_loses_on_the_cpu_too_is_no_bug(prober, pair):
    (finding,) = findings_of(prober, pair("suite.ops.extremes", "small_expm1", "qnn"))
    assert not finding.is_bug and "as wrong in fp16" in finding.note


def test_one_model_with_two_faults_is_two_findings(prober, pair):
    findings = findings_of(prober, pair("buried.py", "two_faults", "ort_qnn"))
    assert sorted(step.family for finding in findings for step in finding.steps) == ["amax", "avg_pool"]


@pytest.mark.full
def test_a_workaround_is_one_that_was_seen_to_work(prober, pair):
    (finding,) = findings_of(prober, pair("suite.ops.mutation", "kv_cache_index_copy", "qnn"))
    confirm(prober, LOCATOR, finding)
    assert finding.verified and "skip_mutable_buffer=1" in finding.workaround.text
    assert "index_copy" not in title(finding)


@pytest.mark.full
def test_a_reduced_lstm_is_one_that_somebody_could_write(prober, pair):
    (finding,) = findings_of(prober, pair("suite.ops.recurrent", "lstm_initial_state", "qnn_8a8w"))
    confirm(prober, LOCATOR, finding)
    reduced = finding.reduced
    hidden = reduced.tensors[1][2][-1]
    assert {shape[0] for _, _, shape in reduced.tensors[reduced.inputs :]} == {4 * hidden}


@pytest.mark.full
def test_a_pass_of_one_framework_does_not_explain_the_other(prober, pair):
    failures = [pair("suite.ops.creation", "cast_round_trip_int32", flow) for flow in ("qnn", "ort_qnn")]
    by_flow = {
        finding.lead.failure.flow: (len(finding.members), "FuseConsecutiveCast" in finding.root_text)
        for finding in findings_of(prober, *failures)
    }
    assert by_flow == {"qnn": (1, True), "ort_qnn": (1, False)}


@pytest.mark.full
def test_two_spellings_of_one_qnn_graph_are_one_finding(prober, pair):
    names = ("onnx_resize_downsample_sizes_nearest_not_larger", "onnx_resize_downsample_sizes_nearest")
    assert len(findings_of(prober, *(pair(SUITES["onnx"], name, "ort_qnn") for name in names))) == 1


@pytest.mark.full
def test_no_pass_is_blamed_for_what_the_cpu_makes_of_channels_last(prober, pair):
    (finding,) = findings_of(prober, pair("buried.py", "batch_norm_eps", "qnn"))
    assert "op_batch_norm.py" in finding.root_text and not finding.evidence.inspection.changes
    assert finding.root.arguments == ("eps",) and "with `eps=" in title(finding)


@pytest.mark.full
def test_a_fold_that_has_the_wrong_shape_is_traced_to_its_pass(prober, pair):
    (finding,) = findings_of(prober, pair("buried.py", "fold_with_a_spare_row", "qnn"))
    assert "`DecomposeColIm`" in finding.root_text and "right before this pass" in finding.root.evidence


@pytest.mark.full
def test_wrong_answers_of_one_op_with_two_triggers_are_two_findings(prober, pair):
    names = ("onnx_logsoftmax_single_class", "onnx_logsoftmax_small_log_probability_float32_axis_0")
    findings = findings_of(prober, *(pair(SUITES["onnx"], name, "ort_qnn") for name in names))
    assert len({finding.folder for finding in findings}) == 2
    assert any("a length of 1 along axis 1" in title(finding) for finding in findings)


def test_a_cut_that_reads_unwritten_memory_is_no_model(prober, pair):
    failure = pair("suite.ops.creation", "create_empty_filled", "portable")
    graph = prober.graph(failure)
    unfilled = tuple(index for index in graph.nodes if "fill" not in graph.steps[index].op)
    assert prober.reduced(failure, Cut(graph.nodes)) and prober.reduced(failure, Cut(unfilled)) is None


def test_a_complex_tensor_at_the_edge_of_an_onnx_model_is_no_fault(prober, pair):
    failure = pair("suite.ops.linear", "stft_no_center", "ort_cpu")
    steps = prober.graph(failure).steps
    last = next(index for index, step in enumerate(steps) if step.family == "view_as_real")
    for nodes in ((last,), (last - 1,)):
        result = prober.probe(failure, Cut(nodes)).result
        assert result.status == "skip" and "complex" in result.message
