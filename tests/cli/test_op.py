"""`--op`."""

import pytest

from suite.cli import main
from suite.planning.discovery import Discovery
from suite.records.op_names import is_named
from suite.sources import CaseRef

CASES = """
import os, torch
from torch import nn
from suite import case

X = torch.randn(1, 2, 4, 4)

@case(grid={"layer": {"conv": nn.Conv2d(2, 2, 1), "silu": nn.SiLU(), "norm": nn.BatchNorm2d(2)}})
def one(layer):
    return layer, (X,)

@case
def dies():
    os.abort()

@case
def other():
    return nn.Tanh(), (X,)
"""


@pytest.mark.parametrize(
    ("op", "name", "meant"),
    [
        ("aten.add.Tensor", "add", True),
        ("aten.add_.Tensor", "aten::add.Tensor", True),
        ("aten.add.Tensor", "add.Tensor", True),
        ("aten.addmm.default", "add", False),
        ("aten.conv2d.default", "Conv", True),
        ("aten.conv1d.default", "conv2d", False),
        ("aten.view.default", "exir_ops.edge.aten.view_copy.default", True),
        ("aten.batch_norm.default", "aten._native_batch_norm_legit_no_training.default", True),
        ("torchvision.nms.default", "torchvision::nms", True),
        ("LpPool", "LpPool", True),
    ],
)
def test_the_spellings_of_an_op(op, name, meant):
    assert is_named(op, name) is meant


def test_it_takes_what_uses_or_decomposes_into_an_op_and_what_cannot_be_read(lowercheck, tmp_path):
    (tmp_path / "cases.py").write_text(CASES)
    done = lowercheck("list", "cases.py", "--op", "aten.convolution.default", "sigmoid")
    assert done.stdout.split() == [f"test_{case}_qnn_float32" for case in ("one_conv", "one_silu", "dies")]


def test_a_mistyped_op_is_refused_with_the_nearest_used_one(monkeypatch, capsys):
    case = CaseRef(name="other", target="ops", location="suite.ops")
    monkeypatch.setattr(Discovery, "cases", lambda *_: [case])
    monkeypatch.setattr(Discovery, "ops", lambda *_: [["aten.tanh.default"]])
    assert main(["list", "ops", "--filter", "other", "--op", "tnah"]) == 2
    assert "tanh" in capsys.readouterr().err
