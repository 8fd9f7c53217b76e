"""`lowercheck fuzz`, as a user runs it."""

import json
import shutil

import pytest

from suite.cli import main
from suite.records.runs import load_run
from tests.conftest import Command

WORDS = ("fuzz", "--flow", "ort_cpu", "--seed", 7, "--max-findings", 0, "-n", 1, "--pairs", 4)


def ids(run):
    return sorted(result.id for result in load_run(run).results)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    done = Command(folder)(*WORDS, "--out", "run")
    assert done.returncode in (0, 1) and "Covered " in done.stdout, done.stderr
    return folder / "run"


def test_it_is_an_ordinary_run_of_saved_cases(whole, attempt):
    run = load_run(whole)
    assert len(run.results) == 4 and not run.missing
    assert (whole / "index.html").exists() and (whole / "triage/findings.json").exists()
    assert json.loads((whole / "coverage.json").read_text())["ops"]
    for result in run.results:
        again = attempt(whole.parent / result.target, result.case, "ort_cpu", seed=7).result
        assert again.status is result.status != "invalid" and again.outputs == result.outputs


@pytest.mark.full
def test_a_resumed_run_neither_loses_nor_repeats(whole, lowercheck, tmp_path):
    results = shutil.copytree(whole, tmp_path / "run") / "results.jsonl"
    results.write_text(results.read_text().partition("\n")[0] + "\n")
    lowercheck(*WORDS, "--out", "run", "--resume")
    assert ids(tmp_path / "run") == ids(whole) and results.read_text().count("\n") == 4


@pytest.mark.full
def test_shards_take_different_graphs_and_merge(whole, lowercheck, tmp_path):
    for k in (1, 2):
        lowercheck(*WORDS, "--shard", f"{k}/2", "--out", k)
    assert lowercheck("report", 1, 2, "--out", "merged").returncode in (0, 1)
    assert len(ids(tmp_path / "1")) == 2 and ids(tmp_path / "merged") == ids(whole)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "--pairs N or --minutes M"),
        (["--pairs", "0"], "more than 0"),
        (["--pairs", "9999999"], "the limit is"),
        (["--pairs", "1", "--tag", "smoke"], "--tag means nothing"),
        (["--pairs", "1", "--known", "nowhere"], "no findings.json"),
    ],
)
def test_bad_usage_starts_nothing(words, complaint, capsys, tmp_path):
    assert main(["fuzz", *words, "--out", str(tmp_path / "run")]) == 2
    assert complaint in capsys.readouterr().err and not (tmp_path / "run").exists()
