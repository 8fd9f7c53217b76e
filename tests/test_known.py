"""A user's model that hits a stored finding is told so."""

import json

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
    found = {each.case: each.finding for each in load_run(tmp_path / "run").results if each.finding}
    assert list(found) == ["net_replicate"], done.stdout
    finding = found["net_replicate"]
    assert "replicate" in finding.title and finding.workaround and (ROOT / finding.link).is_file()
    assert finding.link in done.stdout


def test_the_stored_index_lists_each_draft():
    folder = ROOT / "reports/findings"
    listed = [each["dir"] for each in json.loads((folder / "findings.json").read_bytes())]
    assert sorted(listed) == sorted(each.stem for each in folder.glob("*-*.md"))
