"""What a release stored opens whole. Each numbered folder holds real output of one format: never edit it."""

import json
import shutil
from pathlib import Path

import pytest

from suite.cli import main
from suite.records.codec import plain
from suite.records.runs import FORMAT, load_run


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name(str(request.param)), tmp_path / "stored"))


def holds(read, written):
    if isinstance(written, dict):
        return all(holds(read[key], value) for key, value in written.items())
    if isinstance(written, list):
        return len(read) == len(written) and all(map(holds, read, written))
    return read == written


def test_every_field_of_a_run_is_read(stored):
    run = load_run(stored / "run")
    lines = (run.path / "results.jsonl").read_text().splitlines()
    assert len(lines) == 9 and not run.missing
    assert holds(plain(run.results), list(map(json.loads, lines)))
    assert holds(plain(run.manifest), json.loads((run.path / "run.json").read_text()))


def test_a_run_still_matches_its_baseline_and_shows_its_findings(stored):
    run, baseline = str(stored / "run"), str(stored / "baseline")
    assert main(["report", run]) == 1
    assert "divisor_override=3" in (stored / "run/summary.md").read_text()
    assert main(["report", run, "--baseline", baseline, "--strict"]) == 0
    assert main(["diff", run, run]) == 0


def test_an_update_keeps_what_people_wrote_in_a_baseline(stored):
    assert main(["baseline", str(stored / "run"), "--out", str(stored / "baseline")]) == 0
    text = (stored / "baseline/SM8650-qnn.toml").read_text()
    assert all(each in text for each in ("# A comment.", "The inner dimension is 0.", "flaky = true"))
