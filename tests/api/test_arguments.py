"""The keywords, the inputs and the result of `import lowercheck`. No pair runs here."""

import pickle
import subprocess
import sys
import threading
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import lowercheck as api
import suite
from suite.api import commands
from suite.api.handover import hand_over
from suite.api.keywords import Keywords
from suite.api.wording import shown_check
from suite.planning.flags import GROUPS
from suite.planning.options import request_from
from suite.records.result import Result, Status
from suite.records.runs import Manifest, Run, Settings
from tests.conftest import ROOT

X = torch.zeros(2, 4)


class Add(nn.Module):
    def forward(self, x, y, scale=1):
        return x + y * scale


def settings_of(**options):
    args = Keywords("check").parse("ops", options)
    return request_from(args, args.targets, args.command).settings


def result_of(status, fail_on=(), **more):
    record = Result(
        id="id", case="Net", flow="qnn", dtype="float32", soc="SM8650", seed=0, status=status, **more
    )
    shown = shown_check(Run(Path("run"), Manifest(), [record]), record, Path("run"), [])
    return api.CheckResult(record, Path("run"), shown, fail_on=fail_on)


def test_the_public_names():
    assert set(api.__all__) == {*suite.__all__, "CheckResult", "check", "explain", "tune"}
    assert all(getattr(api, name) is getattr(suite, name) for name in suite.__all__)
    attributes = {name for name in dir(result_of(Status.PASS)) if not name.startswith("_")}
    assert attributes == {"ok", "folder", "layers", *(field.name for field in fields(Result))}


def test_the_import_brings_nothing_slow_and_sets_no_variable():
    code = (
        "import os, sys; before = {*os.environ}; import lowercheck; "
        "print({'torch', 'numpy', 'pytest', 'rich'} & {*sys.modules}, {*os.environ} - before)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=ROOT, env={"PYTHONDONTWRITEBYTECODE": "1"}, text=True
    )
    assert printed == "set() set()\n"


def test_the_package_runs_the_command(lowercheck):
    assert "usage: lowercheck" in lowercheck("--help", module="lowercheck").stdout


def test_keywords_give_the_commands_settings():
    assert settings_of(
        require={"cosine": np.float64(0.99), "top1": "98%"},
        dim={"batch": 2},
        flow_option={"skip_mutable_buffer": True},
        estimate=False,
        compile_only=False,
        data=Path("-odd name.txt"),
        generate=4,
        seed=None,
    ) == Settings(
        require={"cosine": 0.99, "top1": 0.98},
        dims={"batch": 2},
        flow_options={"skip_mutable_buffer": "1"},
        estimate=False,
        data="-odd name.txt",
        generate=4,
    )


def test_every_option_of_a_run_is_a_keyword():
    names = [flags[-1].removeprefix("--").replace("-", "_") for table in GROUPS.values() for flags in table]
    assert settings_of(**dict.fromkeys(names)) == Settings()


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"flwo": "qnn"}, TypeError, "no keyword 'flwo'. Did you mean 'flow'"),
        ({"help": True}, TypeError, "no keyword 'help'"),
        ({"compile_only": "no"}, TypeError, "True or False"),
        ({"seed": [1]}, TypeError, "one string, path or number"),
        ({"flow": "qnm"}, ValueError, "Did you mean 'qnn'"),
        ({"timeout": -1}, ValueError, "`timeout`: -1 must be more than 0"),
        ({"require": {"cosine": 3}}, ValueError, "can never be met"),
        ({"require": {"latency": 3}, "estimate": False}, ValueError, "Drop `estimate=False`"),
        ({"resume": True, "out": "run"}, ValueError, "that are files"),
    ],
)
def test_a_bad_option_raises(options, kind, message):
    with pytest.raises(kind, match=message):
        api.check(nn.ReLU(), X, **options)


@pytest.mark.parametrize(
    ("model", "inputs", "kind", "message"),
    [
        (torch.relu, X, TypeError, "the model is a torch.nn.Module"),
        ("missing.onnx", None, ValueError, "does not exist"),
        (nn.ReLU(), None, TypeError, "needs inputs"),
        (nn.ReLU(), [], ValueError, "empty list"),
        (nn.ReLU(), iter([X]), TypeError, "a call in inputs"),
        (nn.ReLU(), (object(),), TypeError, "holds a value of type object"),
        (Add(), [X, X], TypeError, "A tuple holds the arguments of one call"),
        (nn.ReLU(), [X, X[:1]], ValueError, r"inputs\[1\] has float32 \[1, 4\]"),
        (Add(), [(X, X + 1, 2), (X, X + 1, 3)], ValueError, "has 3 where the first call has 2"),
        (Add(), [(X, X), (X, X + 1)], ValueError, "one tensor twice"),
        (nn.ReLU(), X.to("meta"), ValueError, "on meta"),
        (nn.Linear(4, 4, device="meta"), X, ValueError, "weight is on meta"),
    ],
)
def test_a_bad_model_or_input_raises(model, inputs, kind, message):
    with pytest.raises(kind, match=message):
        api.check(model, inputs)


def test_a_model_that_cannot_be_pickled_raises():
    model = nn.ReLU()
    model.lock = threading.Lock()
    with pytest.raises(ValueError, match=r"cannot be pickled.*_thread.lock"):
        api.check(model, X)


def test_a_files_calls_are_saved_by_position_or_by_name(tmp_path):
    ones = np.ones((2, 4))
    data = {
        "inputs": [(X, ones), (ones.astype("f4"), ones)],
        "calibration": [{"b": X, "a": 1}, {"a": 2, "b": X}],
    }
    _, files = hand_over("model.onnx", data, tmp_path)
    with np.load(files["inputs"]) as inputs, np.load(files["calibration"]) as calibration:
        assert {name: array.sum() for name, array in inputs.items()} == {
            "input_0": 0, "input_1": 8, "input_0_call2": 8, "input_1_call2": 8,
        }  # fmt: skip
        assert calibration["a"].tolist() == [1, 2] and calibration["b"].shape == (2, 2, 4)


def test_a_slice_is_saved_without_its_data_set(tmp_path):
    target, _ = hand_over(nn.ReLU(), {"inputs": torch.zeros(1000, 1000)[:1]}, tmp_path)
    assert Path(target).stat().st_size < 100_000


@pytest.mark.parametrize("status", Status)
def test_only_a_right_result_is_ok_and_true(status):
    result = pickle.loads(pickle.dumps(result_of(status)))
    assert result.ok is bool(result) is (status in ("pass", "fallback"))
    assert repr(result).startswith(status)


def test_fail_on_makes_a_fallback_not_ok():
    assert not result_of(Status.FALLBACK, fail_on=["fallback"]).ok


def test_a_users_text_stays_text():
    text = "<script>[bold]{code}\x1b[2J"
    result = result_of(Status.ERROR, message=text, warnings=[text])
    assert repr(result).count("<script>[bold]{code} [2J") == 2
    assert result._repr_html_().count("&lt;script&gt;[bold]{code} [2J") == 2


def test_a_flow_option_is_checked_against_the_default_flow_of_the_file(tmp_path):
    (file := tmp_path / "model.onnx").touch()
    options = {"flow_option": {"vtcm_mb": 4}, "out": tmp_path / "out"}
    with commands._invoked("check", file, options) as invocation:
        assert invocation.args.flow_option == [("vtcm_mb", "4")]
