"""A user's model that hits a stored finding is told so."""

import pytest

from suite.pair import known
from suite.records.runs import load_run
from tests.conftest import ROOT
from tests.generation.tiny_generators import case_of, loaded, saved
from tests.report.builders import result

CASES = """
import torch
from torch import nn
from suite import case

@case(grid={"mode": ["replicate", "zeros"]})
def net(mode):
    conv = nn.Conv2d(2, 4, 3, padding=1, padding_mode=mode)
    return nn.Sequential(conv, nn.ReLU()), (torch.randn(1, 2, 6, 6),)

@case
def raises():
    raise ValueError("no model")
"""


def test_a_failing_model_links_to_its_finding_and_no_other_does(lowercheck, tmp_path):
    (tmp_path / "mine.py").write_text(CASES)
    done = lowercheck("mine.py", "--flow", "ort_qnn", "-n", 1, "--out", "run")
    linked = {result.case: result.finding for result in load_run(tmp_path / "run").results if result.finding}
    assert list(linked) == ["net_replicate"], done.stdout
    finding = linked["net_replicate"]
    assert "replicate" in finding.title and finding.workaround and (ROOT / finding.link).is_file()
    assert finding.link in done.stdout


@pytest.fixture(scope="module")
def suspects_in_llama(tmp_path_factory):
    folder = saved(tmp_path_factory.mktemp("models"), "Llama")
    subject = loaded(folder)
    subject.reference(keeps_state=False)
    subject.export()
    return known.suspects(case_of(folder), subject.uses)


def test_a_cast_from_integers_is_not_taken_for_a_cast_to_them(suspects_in_llama):
    assert "mismatch-to-b20806" not in suspects_in_llama


def test_a_llama_that_does_not_compile_links_to_its_normalization(suspects_in_llama):
    raised = (
        "EPFail: Failed to finalize QNN graph. Error: "
        "QNN_COMMON_ERROR_MEM_ALLOC: Memory allocation related error., Code: 1002"
    )
    failure = result(status="error", flow="ort_qnn", framework="onnxruntime", target="models", raised=raised)
    finding = known.linked(failure, suspects_in_llama).finding
    assert finding.link == "reports/findings/error-pow-mean-5208cf.md"
    assert "square_by_multiplying" in finding.workaround
    assert known.linked(failure, {}).finding is None


def test_a_form_of_a_merged_finding_links_to_that_finding():
    lead = next(finding for finding in known.findings() if finding.dir == "error-matmul-a4505b")
    form = next(form for form in lead.merged if form.dir == "error-hardswish-aea029")
    failure = result(
        status="error", flow="qnn", framework="executorch", target="models", raised=form.symptoms[0].cause
    )
    assert known.linked(failure, {}).finding.link == "reports/findings/error-matmul-a4505b.md"


def test_a_model_without_rank_five_is_not_suspected_of_that_fault(suspects_in_llama):
    lead = next(finding for finding in known.findings() if finding.dir == "error-sign-d2d0e2")
    assert [form.dir for form in lead.forms if form.dir in suspects_in_llama] == []
