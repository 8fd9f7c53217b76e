"""nightly.mk and the workflows. `report` is the real one; `run` and `triage` replay prepared folders."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.report.builders import command, result, write_run
from tests.report.tools import program

ROOT = Path(__file__).parents[2]
REPLAY = """
import json, pathlib, shutil, sys
from tests.report.builders import command, result, write_findings

here, (name, *arguments) = pathlib.Path(__file__).parent, sys.argv[1:]
with (here / "calls").open("a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
if name in ("run", "fuzz"):
    shutil.copytree(here / "prepared" / pathlib.Path(arguments[-1]).name, arguments[-1])
    sys.exit(1)
if name == "triage":
    sys.exit(write_findings(pathlib.Path(arguments[0]), result("b")))
sys.exit(command(name, *arguments))
"""


@pytest.fixture
def make(tmp_path):
    (tmp_path / "replay.py").write_text(REPLAY)
    known = write_run(tmp_path / "known", [result("a", "crash"), result("b")])
    command("baseline", known, "--out", tmp_path / "base")

    def make(*arguments):
        variables = {
            "PYTHON": shlex.quote(sys.executable),
            "PYTHON3": shlex.quote(sys.executable),
            "LOWERCHECK": shlex.join([sys.executable, str(tmp_path / "replay.py")]),
            "NIGHTLY_OUT": tmp_path / "out",
            "BASELINE": tmp_path / "base",
        }
        words = [
            "make",
            "-s",
            "-f",
            "nightly.mk",
            "--eval=setup:",
            *(f"{k}={v}" for k, v in variables.items()),
        ]
        environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}
        return subprocess.run([*words, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)

    return make


def test_green_with_ungated_failures_then_red_for_a_new_fault(tmp_path, make):
    prepared, summary = tmp_path / "prepared", tmp_path / "out" / "summary.md"
    gated = write_run(prepared / "ops-qnn-1of1", [result("a", "crash"), result("b")])
    write_run(
        prepared / "other-models-qnn-1of1", [result("net", "crash", target="models")], targets=["models"]
    )
    pattern = "^test_(a|b)'s $(x)$"
    narrowed = ("nightly", "FLOWS=qnn", "SUITES=ops other-models", f"FILTER={pattern}")

    assert make(*narrowed).returncode == 0
    assert summary.read_text().startswith("## ✅ Nothing new in 2 pairs (1 known failure)")
    assert "Not gated: 2 failures in 3 pairs" in summary.read_text()
    calls = list(map(json.loads, (tmp_path / "calls").read_text().splitlines()))
    assert [call[0] for call in calls] == ["run", "run", "report", "report"]
    assert f"--filter={pattern}" in calls[0]

    (gated / "results.jsonl").write_text("".join(result(name, "crash").to_json() + "\n" for name in "ab"))
    assert "Error 1" in make(*narrowed).stderr
    for text in ("❌ 1 unexpected result", result("b").id, "Findings (1)", "Broke (1)"):
        assert text in summary.read_text()


def test_the_fuzzer_reports_what_is_new_and_stays_green(tmp_path, make):
    (folder := tmp_path / "prepared/fuzz/triage").mkdir(parents=True)
    finding = {"signature": "new", "title": "`new`", "owner": "qairt", "verified": True}
    old, noise = finding | {"title": "old", "known_as": "old"}, finding | {"title": "noise", "is_bug": False}
    (folder / "findings.json").write_text(json.dumps([finding, old, noise]))
    assert make("nightly", "FLOWS=qnn", "SUITES=fuzz", "MINUTES=2").returncode == 0
    (words,) = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    assert re.match(r"fuzz --flow qnn --minutes 2 --seed 20\d{6} --known reports/findings", " ".join(words))
    summary = (tmp_path / "out/summary.md").read_text()
    assert summary.startswith("## New findings of the fuzzer: 1") and summary.endswith(
        "`new` (qairt, verified)\n"
    )


def test_each_gate_has_a_baseline():
    for suite in runpy.run_path(ROOT / ".ci/nightly.py")["SUITES"].values():
        for flow in suite.gated_flows:
            baseline = tomllib.loads((ROOT / f"baselines/SM8650-{flow}.toml").read_text())
            assert baseline["pass"][suite.selection[0]]


def test_a_gated_part_that_never_arrived_is_red(tmp_path, make):
    assert "Error 3" in make("nightly-report", "FLOWS=qnn", "SUITES=smoke-models").stderr
    assert "`smoke-models-qnn-1of1` is missing" in (tmp_path / "out" / "summary.md").read_text()


def test_the_plan_fits_a_github_matrix(make):
    parts = json.loads(make("nightly-plan").stdout)
    assert {"ops-qnn-1of2", "onnx-ort_cpu-1of1", "fuzz"} <= {*parts}
    assert "onnx-qnn-1of1" not in parts and "ops-ort_cpu-1of2" not in parts
    assert len(set(parts)) == len(parts) <= 256
    assert "unknown suite" in make("nightly-plan", "SUITES=op").stderr


def test_the_nightly_workflow_runs_the_full_test_suite():
    assert "- run: make test-full\n" in (ROOT / ".github/workflows/nightly.yml").read_text()


def test_the_workflows_pass_actionlint():
    workflows = sorted((ROOT / ".github" / "workflows").glob("*.yml"))
    linted = subprocess.run([program("actionlint"), *workflows], cwd=ROOT, capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")
