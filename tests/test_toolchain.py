"""A toolchain is an interpreter, which reports its own versions."""

import site
import sys
import venv
from contextlib import closing

import pytest

from suite.core.errors import ToolchainError
from suite.pair.execute import Executor
from suite.pair.spec import Pair, PairRequest
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.toolchain import HERE, Toolchain

CASE = """
import sys, torch
from suite import case

@case
def where():
    print("running in", sys.prefix)
    return torch.nn.ReLU(), (torch.randn(8),)
"""


def test_a_pair_runs_in_another_interpreter(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    (packages,) = (tmp_path / "other").glob("lib/*/site-packages")
    (packages / "ours.pth").write_text(site.getsitepackages()[0])
    (packages / "onnx-9.9.dist-info").mkdir()
    (packages / "onnx-9.9.dist-info/METADATA").write_text("Name: onnx\nVersion: 9.9\n")
    (tmp_path / "cases.py").write_text(CASE)

    other = Toolchain(str(tmp_path / "other/bin/python"))
    assert other.environment()["packages"] == HERE.environment()["packages"] | {"onnx": "9.9"}
    case = CaseRef(name="where", target="cases.py", location=str(tmp_path / "cases.py"))
    with closing(Executor(["ort_qnn"], toolchain=other)) as executor:
        record = executor.attempt(PairRequest(Pair(case, "ort_qnn"), Settings(isolation="fresh")))
    assert record.result.status == "pass" and f"running in {tmp_path / 'other'}" in record.log.decode()
    assert sys.prefix != str(tmp_path / "other")


def test_a_path_that_is_no_python_is_named():
    with pytest.raises(ToolchainError, match="/no/python is not a working Python"):
        Toolchain("/no/python").environment()
