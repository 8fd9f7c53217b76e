"""A user's model that hits a stored finding is told so."""

from suite.records.findings import read_finding_records
from suite.records.runs import load_run
from tests.conftest import ROOT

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


def test_the_stored_index_lists_each_draft():
    folder = ROOT / "reports/findings"
    listed = [record.dir for record in read_finding_records(folder / "findings.json")]
    assert sorted(listed) == sorted(draft.stem for draft in folder.glob("*-*.md"))
