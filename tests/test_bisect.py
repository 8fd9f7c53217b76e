"""`bisect`, and `run --git-bisect`."""

import json
import shlex
import sys

import pytest

from suite.bisection.history import History
from suite.bisection.toolchains import Candidate
from suite.cli import main
from suite.pair.spec import Pair
from suite.sources import CaseRef
from suite.triage.recheck import versions
from tests.report.builders import result

CASE = """
import os, torch
from suite import case

@case
def moody():
    if os.environ.get("RELEASE") == "bad":
        os.abort()
    return torch.nn.Tanh(), (torch.randn(4, 8),)
"""


def history(*statuses):
    runs = {
        Candidate(str(n)): [result("a", status) for status in text.split()] for n, text in enumerate(statuses)
    }
    return History(Pair(CaseRef(name="a", target="ops", location="suite.ops.unary"), "qnn"), runs)


def test_it_finds_the_interpreter_that_changed_and_passes_over_a_broken_one(lowercheck, tmp_path):
    (tmp_path / "cases.py").write_text(CASE)
    for name in ("good", "broken", "bad"):
        start = "exit 1" if name == "broken" else f'RELEASE={name} exec {shlex.quote(sys.executable)} "$@"'
        (tmp_path / name).write_text(f"#!/bin/sh\n{start}\n")
        (tmp_path / name).chmod(0o755)
    pythons = ["./good", "./broken", "./absent", "./bad"]
    done = lowercheck("bisect", "cases.py", "--flow", "ort_cpu", "--python", *pythons, "--out", "out")
    assert done.returncode == 0, done.stderr
    (entry,) = json.loads((tmp_path / "out/bisect.json").read_text())
    assert (entry["before"], entry["after"], entry["skipped"]) == ("./good", "./bad", pythons[1:3])
    assert entry["outcomes"]["./bad"]["status"] == "crash"


def test_every_change_is_reported():
    entry = history("pass", "error", "error", "pass").entry()
    assert [(change["before"], change["after"]) for change in entry["changes"]] == [("0", "1"), ("2", "3")]
    assert history("pass", "pass").entry()["before"] is None


def test_an_intermittent_pair_is_repeated_and_counts_as_failing():
    wavering = history("pass pass", "pass crash", "crash crash")
    assert wavering.runs_wanted(Candidate("0"), 1) == 10
    assert [(change["before"], change["after"]) for change in wavering.entry()["changes"]] == [("0", "1")]


@pytest.mark.parametrize(
    ("fails", "message"),
    [
        ([False, True, True], "affected since p 1"),
        ([True, True, False], "affected since p 0 or earlier; fixed in p 2"),
        ([True, True], "affects p 0, 1"),
    ],
)
def test_a_findings_versions(fails, message):
    assert versions({Candidate(str(n), "p"): failed for n, failed in enumerate(fails)}) == message


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "two toolchains or more"),
        (["--package", "torch"], "go together"),
        (["--package", "torch", "--versions", "2.0", "latest"], "not a version"),
        (["--package", "a b", "--versions", "1", "2"], "not a package"),
        (["--package", "torch", "--python", "a", "b"], "drop --package"),
    ],
)
def test_bad_usage(words, message, capsys):
    assert main(["bisect", "ops", *words]) == 2
    assert message in capsys.readouterr().err


def test_git_skips_an_unusable_toolchain_and_stops_at_a_mistake(lowercheck, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('half built')")
    (tmp_path / "cases.py").write_text(CASE)
    words = ["cases.py", "--git-bisect", "-n", 1, "--flow"]
    assert lowercheck(*words, "ort_cpu", env={"PYTHONPATH": str(tmp_path)}).returncode == 125
    assert lowercheck(*words, "ort_cpuu").returncode == 128


@pytest.mark.full
def test_the_release_that_mended_the_l2_norm(lowercheck, tmp_path):
    releases = ["2.3.0", "2.4.0", "2.5.0", "2.6.0", "2.7.0"]
    pair = ["ops", "--flow", "ort_qnn", "--filter", "kf_l2_norm_large_values"]
    lowercheck("bisect", *pair, "--package", "onnxruntime-qnn", "--versions", *releases, "--out", "out")
    (entry,) = json.loads((tmp_path / "out/bisect.json").read_text())
    assert (entry["before"], entry["after"], entry["skipped"]) == ("2.5.0", "2.6.0", ["2.3.0"])
