"""Bad input gets one clear message and exit 2, and a broken toolchain one message and exit 3."""

import math
import subprocess
import sys

import pytest

from suite import cli
from suite.flows import FRAMEWORKS
from suite.flows.htp import qairt
from suite.planning import selection
from suite.plugin import display
from suite.sources import OnnxFile
from suite.toolchain import HERE
from tests.conftest import ROOT

QUICK = ROOT / "tests/fixtures/quick.py"


@pytest.fixture
def refused(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # On a busy machine, listing a suite can take long enough for a line of progress to be printed.
    monkeypatch.setattr(display, "_PROGRESS_LINE_SECONDS", math.inf)

    def run(*words, status=2):
        assert cli.main([str(word) for word in words]) == status
        out, err = capsys.readouterr()
        assert out == "" and len(err.splitlines()) == 1
        assert not (tmp_path / "reports").exists()
        return err

    return run


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ops --flow qnn_8a8", "Did you mean 'qnn_8a8w'?"),
        ("ops --backend qualcom", "Did you mean 'qualcomm'?"),
        ("ops --soc 8650", "Did you mean 'SM8650'?"),
        ("modles", "Did you mean 'models'?"),
        ("ops --tag smok", "Did you mean 'smoke'?"),
        ("ops --flow-option use_fp61=1", "Did you mean 'use_fp16'?"),
        ("ops --flow-option vtcm_mb=4", "unknown option"),
        ("ops --flow-option use_fp16=maybe", "must match 0|1"),
        ("ops --flow-option use_fp16", "needs a name, an = and a value"),
        ("ops --flow portable --flow-option a=1", "take no options"),
        ("ops --filter (", "not a regular expression"),
        ("ops --filter no_such_case", "no id matches"),
        ("ops --shard 0/2", "K from 1 to N"),
        ("ops --shard 3/2", "K from 1 to N"),
        ("ops --timeout 0", "more than 0"),
        ("ops --timeout nan", "more than 0"),
        ("ops --seed -1", "whole number"),
        ("ops --strict", "needs --baseline"),
        ("ops --dim batch=1", "is for a model file"),
        ("ops --rerun-failed nowhere", "is not a run"),
        ("--flow qnn", "no target"),
        ("missing.onnx", "does not exist"),
        (".", "a folder with no .pt2"),
        ("ops --require cosin=0.9", "Did you mean 'cosine'?"),
        ("ops --require top1=98", "from 0 to 1"),
        ("ops --require sqnr=nan", "from -300 to 300"),
        ("ops --require sqnr=30 --compile-only", "needs outputs"),
        ("ops --postprocess gone.py", "is not a file"),
        ("ops --device-outputs .", "of one pair"),
        ("ops --soc SM8650,SM875", "Did you mean 'SM8750'?"),
        ("ops --soc SM7750", "is not known to this toolchain. It compiles for"),
    ],
)
def test_bad_usage(refused, words, message):
    assert message in refused(*words.split())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import os\nimport no_such_package", "line 2: ModuleNotFoundError"),
        pytest.param("import os\nos.abort()", "killed by SIGABRT", marks=pytest.mark.full),
        pytest.param("x = 1", "has no cases", marks=pytest.mark.full),
    ],
)
def test_a_case_file_that_gives_no_cases(refused, tmp_path, source, message):
    (tmp_path / "cases.py").write_text(source)
    assert message in refused("cases.py")


def test_limits_refuse_at_once(refused, tmp_path, monkeypatch):
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(OnnxFile.max_bytes + 1)
    assert "the limit" in refused("huge.onnx")
    monkeypatch.setattr(selection, "MAX_PAIRS", 100)
    assert "the limit is 100" in refused("ops")


def test_a_checkpoint_is_not_a_target(refused, tmp_path):
    (tmp_path / "weights.pth").touch()
    assert "torch.export.save" in refused("weights.pth")


@pytest.mark.parametrize("name", ["run.json", "index.html"])
def test_an_out_folder_is_never_overwritten(refused, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "another --out" in refused("ops", "--out", tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_an_out_folder_that_cannot_be_made(refused, tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write" in refused("ops", "--out", tmp_path / "file/run")


def test_an_sdk_without_libraries_stops_the_run(refused, tmp_path, monkeypatch):
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    assert "QNN_SDK_ROOT" in refused("ops", status=3)


def test_an_unsupported_platform_stops_the_run(refused, monkeypatch):
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.31"))
    assert "glibc 2.35" in refused("ops", status=3)


def test_a_missing_package_is_named():
    assert "no-such-package is not installed" in HERE.package_problem("no-such-package")


def test_a_mismatched_qairt_is_named_with_its_fix():
    advice = [framework.version_advice(HERE.environment()) for framework in FRAMEWORKS.values()]
    assert advice == [None, None]
    older = HERE.environment() | {"qairt": "2.49.40.1"}
    assert "onnxruntime-qnn==2.7.0" in FRAMEWORKS["executorch"].version_advice(older)
    assert "QNN_SDK_ROOT has 2.49.40.1" in FRAMEWORKS["onnxruntime"].version_advice(older)


def test_a_broken_qairt_stops_the_run_once(lowercheck, tmp_path):
    libraries = tmp_path / "sdk" / qairt.SDK_LIBRARIES
    libraries.mkdir(parents=True)
    for name in ("libQnnHtp.so", "libQnnSystem.so"):
        (libraries / name).write_text("not a library")
    done = lowercheck(
        QUICK, "-l", "ort_qnn", "-n1", "--out", "run", env={"QNN_SDK_ROOT": str(tmp_path / "sdk")}
    )
    assert done.returncode == 3
    assert done.stderr.count("cannot lower and run a tiny model") == 1
    assert (tmp_path / "run/results.jsonl").read_text() == ""


def test_list_prints_ids_and_nothing_else(capsys):
    assert cli.main(["list", "models", "--flow", "qnn", "--filter", "test_maxvit_t_qnn_float32$"]) == 0
    assert capsys.readouterr().out == "test_maxvit_t_qnn_float32\n"
    assert cli.main(["list", "operators", "-l", "qnn_int8", "-b", "qualcomm", "-f", "kf_amax"]) == 0
    flows = ["qnn_8a8w", "qnn", "qnn_16a8w", "qnn_16a16w", "qnn_16a4w", "qnn_16a4w_block"]
    assert capsys.readouterr().out.split() == [f"test_kf_amax_all_dims_{flow}_float32" for flow in flows]


@pytest.mark.parametrize("command", ["", *cli.COMMANDS])
def test_help_imports_nothing_heavy(command):
    script = (
        "import sys, atexit; from suite.cli import main;"
        "atexit.register(lambda: print('heavy', {'torch', 'pytest', 'numpy', 'jinja2'} & set(sys.modules)));"
        f"main({command.split()} + ['--help'])"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("usage: lowercheck")
    assert done.stdout.endswith("heavy set()\n")
