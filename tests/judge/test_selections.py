"""Rows whose scores nearly tie may change places, and a wrong row is still wrong."""

import numpy as np
import pytest
import torch

from suite.core.cases import cases_in
from suite.flows.htp import ERROR_MODEL
from suite.pair.evidence import Evidence
from suite.pair.postprocess import Postprocess
from suite.records.runs import Settings
from suite.sources import onnx_model
from suite.sources.python_cases import build_case
from suite.sources.torch_subject import TorchSubject
from tests.conftest import ROOT
from tests.fixtures import selecting
from tests.judge.builders import Fn

CASES = {case.name: case for case in cases_in(selecting)}
ROW_AXES = {"one_table": 1, "three_outputs": 1, "rows_last": 2, "indices": 1, "suppressed": 0}


def evidence_of(subject, **more):
    reference = subject.reference(keeps_state=True)
    subject.export()
    return Evidence(subject, reference, "fp16", ERROR_MODEL, **more)


def in_fp16(subject):
    """A right answer in fp16 that is none of the judge's own runs."""
    return subject.run_rounded(half=True, errors=ERROR_MODEL, trial=40)[0]


def faults(outputs, axis):
    def reordered(order, only=None):
        return [
            output.index_select(axis, torch.tensor(order)) if only in (None, index) else output
            for index, output in enumerate(outputs)
        ]

    rows = list(range(outputs[0].shape[axis]))
    yield "two far rows swapped", reordered([rows[30], *rows[1:30], rows[0], *rows[31:]])
    yield "the best row twice", reordered([0, 0, *rows[2:]])
    yield "the best row lost", reordered(rows[1:])
    yield "the last output out of step", reordered([*rows[1:], 0], only=len(outputs) - 1)
    for row in (3, rows[-1]):
        wrong = outputs[0].clone()
        coordinates = wrong.select(axis, row)
        coordinates[(0,) * coordinates.ndim] += 40
        yield f"a wrong value in row {row}", [wrong, *outputs[1:]]


def check(subject, axis):
    evidence, right = evidence_of(subject), in_fp16(subject)
    verdict = evidence.judge([right])
    assert verdict.status == "pass", verdict.message
    assert "changed places" in verdict.warnings[-1]
    assert all(row.backend["sqnr"] > 45 for row in evidence.accuracy([right]))
    statuses = {name: evidence.judge([wrong]).status for name, wrong in faults(right, axis)}
    assert statuses == dict.fromkeys(statuses, "mismatch")


@pytest.mark.parametrize("name", ROW_AXES)
def test_near_ties_pass_and_wrong_rows_do_not(name):
    check(build_case(CASES[name], 0), ROW_AXES[name])


@pytest.mark.parametrize("name", [pytest.param("three_outputs", marks=pytest.mark.full), "suppressed"])
def test_the_same_in_an_onnx_file(name, tmp_path):
    model = build_case(CASES[name], 0)
    torch.onnx.export(model.flat.eval(), tuple(model.calls[0]), tmp_path / "model.onnx", verbose=False)
    np.savez(tmp_path / "inputs.npz", model.calls[0][0].numpy())
    settings = Settings(inputs=str(tmp_path / "inputs.npz"))
    check(onnx_model.load(tmp_path / "model.onnx", settings, any_dims=False), ROW_AXES[name])


def test_an_nms_in_the_postprocess():
    subject = build_case(CASES["unselected"], 0)
    postprocess = Postprocess(str(ROOT / "tests/fixtures/suppressing_postprocess.py"))
    evidence, (boxes, scores) = evidence_of(subject, postprocess=postprocess), in_fp16(subject)
    verdict = evidence.judge([[boxes, scores]])
    assert verdict.status == "pass" and "changed places" in verdict.warnings[-1]
    lost_best = scores.where(scores < scores.max(), 0.0)
    assert evidence.judge([[boxes, lost_best]]).status == "mismatch"


@pytest.mark.parametrize(
    ("kept", "status"),
    [([0, 1], "pass"), ([0, 1, 2], "pass"), ([0, 2], "mismatch"), ([0, 1, 3], "mismatch"), ([], "mismatch")],
)
def test_only_a_box_at_the_threshold_may_cross_it(kept, status):
    boxes, scores = torch.rand(4, 4) * 100, torch.tensor([0.9, 0.7, 0.29999, 0.2])
    subject = TorchSubject(Fn(lambda boxes, scores: boxes[scores > 0.3]), (boxes, scores))
    assert evidence_of(subject).judge([[boxes[kept]]]).status == status


def test_a_stable_sort_of_exact_values_has_one_right_order():
    values = torch.tensor([1.0, 2.0, 2.0, 3.0, 3.001953125])
    evidence = evidence_of(TorchSubject(Fn(lambda x: x.argsort(stable=True)), (values,)))
    orders = [[0, 1, 2, 3, 4], [0, 2, 1, 3, 4], [0, 1, 2, 4, 3]]
    assert [evidence.judge([[torch.tensor(order)]]).status for order in orders] == [
        "pass",
        "mismatch",
        "mismatch",
    ]


def test_a_selection_that_the_precision_cannot_make_is_no_pass():
    rows, scores = torch.randn(24, 4), 1 + torch.arange(24) * 1e-6
    evidence = evidence_of(TorchSubject(Fn(lambda rows, scores: rows[scores.topk(8)[1]]), (rows, scores)))
    verdict = evidence.judge([[rows[:8]]])
    assert verdict.status == "inconclusive" and "cannot tell which rows" in verdict.message


def test_a_lost_column_is_named_and_does_not_scramble_the_rows():
    subject = build_case(CASES["one_table"], 0)
    evidence, (rows,) = evidence_of(subject), in_fp16(subject)
    verdict = evidence.judge([[rows * torch.tensor([1, 1, 1, 1, 0])]])
    assert verdict.status == "mismatch" and "axis 2 at 4" in verdict.message


def test_on_the_simulator(attempt):
    result = attempt("selecting.py", "one_table", "ort_qnn").result
    assert result.status == "pass" and result.metrics["sqnr"] > 55, result.message


def test_a_backend_that_gathers_by_wrong_indices_is_caught(attempt):
    """ExecuTorch hands topk's int32 indices to the CPU as int64."""
    result = attempt("selecting.py", "one_table", "qnn").result
    assert (result.status, result.stage) == ("mismatch", "run")
