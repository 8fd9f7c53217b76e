"""A plug-in that supplies a framework's parts gets what the built-in flows get."""

import json
import re
import shutil

import pytest

from tests.conftest import ROOT

CASE = """
import torch
from suite import case

class Net(torch.nn.Module):
    def forward(self, x):
        return (x * 2).sin().tanh()

@case
def net():
    return Net(), (torch.randn(4, 8),)
"""


@pytest.fixture
def installed(tmp_path):
    shutil.copy(ROOT / "tests/fixtures/plugged.py", tmp_path)
    (metadata := tmp_path / "plugged-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[lowercheck.flows]\ntoy = plugged:ToyNpu\ntoy_cpu = plugged:ToyCpu"
    )
    (tmp_path / "net.py").write_text(CASE)
    return {"PYTHONPATH": str(tmp_path)}


def test_it_gets_the_health_check(lowercheck, installed):
    done = lowercheck("net.py", "-l", "toy", "-n1", env=installed | {"TOY_BREAKS": "no_such_op"})
    assert done.returncode == 3 and "toy cannot lower and run a tiny model" in done.stderr


@pytest.mark.full
def test_it_gets_a_control_an_owner_and_a_verified_script(lowercheck, installed, tmp_path):
    assert lowercheck("net.py", "-l", "toy", "-n1", "--out", "run", env=installed).returncode == 1
    done = lowercheck("triage", "run", "-n1", env=installed)
    (finding,) = json.loads((tmp_path / "run/triage/findings.json").read_text())
    assert (finding["owner"], finding["verified"], finding["nodes_after"]) == ("toy", True, 1), done.stderr
    draft = (tmp_path / "run/triage" / finding["dir"] / "issue.md").read_text()
    assert "# [Toy] " in draft and "github.com/example/toy/issues" in draft
    assert re.search(r"`toy_cpu` \|.*\| pass ", draft)
