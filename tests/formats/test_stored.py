"""What a release stored opens whole, and can be resumed, merged, compared and gated on.

Each folder in `SAMPLES` holds the real output of one release, with its machine's paths taken out. Never
edit a sample. To cover a new release, add a folder.
"""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from suite.cli import main
from suite.explain.layers import Layer
from suite.records.codec import decode, plain
from suite.records.recipe import Recipe
from suite.records.runs import FORMAT, load_run
from tests.explain.test_commands import save_masked

HERE = Path(__file__).parent
# A folder is named for its format, and then for its release if that only added fields to the format.
SAMPLES = {"6c3fe9e": "1", "917b1d0": "1-917b1d0"}
SECOND_RELEASE = HERE / SAMPLES["917b1d0"]


def copy_of(sample, folder):
    return Path(shutil.copytree(HERE / sample, folder / sample))


@pytest.fixture(params=SAMPLES.values(), ids=SAMPLES)
def stored(request, tmp_path):
    return copy_of(request.param, tmp_path)


def holds(read, written):
    """Tell whether every value that was written was read. What was read may have more fields."""
    if isinstance(written, dict):
        return all(holds(read[key], value) for key, value in written.items())
    if isinstance(written, list):
        return len(read) == len(written) and all(map(holds, read, written))
    return read == written


def statuses_of(run_folder):
    return {result.id: result.status for result in load_run(run_folder).results}


def test_every_format_has_a_sample():
    assert {str(number) for number in range(1, FORMAT + 1)} <= set(SAMPLES.values())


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


def test_an_update_keeps_what_people_wrote_in_a_baseline(tmp_path):
    stored = copy_of(SAMPLES["6c3fe9e"], tmp_path)
    assert main(["baseline", str(stored / "run"), "--out", str(stored / "baseline")]) == 0
    text = (stored / "baseline/SM8650-qnn.toml").read_text()
    assert all(kept in text for kept in ("# A comment.", "The inner dimension is 0.", "flaky = true"))


def test_a_baseline_that_is_up_to_date_is_left_as_it_was(tmp_path):
    stored = copy_of(SAMPLES["917b1d0"], tmp_path)
    assert main(["baseline", str(stored / "run"), "--out", str(stored / "baseline")]) == 0
    for original in (SECOND_RELEASE / "baseline").iterdir():
        assert (stored / "baseline" / original.name).read_text() == original.read_text()


def test_runs_of_two_releases_are_merged_and_compared(tmp_path):
    first, second = (copy_of(sample, tmp_path) / "run" for sample in SAMPLES.values())
    assert main(["report", str(first), str(second), "--out", str(tmp_path / "merged"), "--no-gate"]) == 0
    assert statuses_of(tmp_path / "merged") == statuses_of(first) | statuses_of(second)
    assert main(["diff", str(first), str(second)]) == 0


def test_a_run_is_resumed_with_the_command_that_started_it(lowercheck, stored):
    results = stored / "run/results.jsonl"
    statuses = statuses_of(stored / "run")
    lines = results.read_text().splitlines(keepends=True)
    finished = "".join(line for line in lines if "avgpool_divisor_ort_qnn_float32" not in line)
    results.write_text(finished)
    _, *words = load_run(stored / "run").manifest.command

    done = lowercheck(*words, "--out", stored / "run", "--resume")

    assert done.returncode == 1, done.stderr
    assert results.read_text().startswith(finished)
    assert len(results.read_text().splitlines()) == len(lines)
    assert statuses_of(stored / "run") == statuses


def test_every_field_of_an_explanation_is_read():
    written = json.loads((SECOND_RELEASE / "explained/layers.json").read_text())
    assert len(written) == 5
    assert holds(plain(decode(list[Layer], written)), written)


def test_every_field_of_a_recipe_is_read():
    file = SECOND_RELEASE / "tuned/recipe.toml"
    assert holds(plain(Recipe.load(str(file))), tomllib.loads(file.read_text()))


def test_a_recipe_still_mends_its_model(lowercheck, tmp_path):
    pair = save_masked(tmp_path, addition_name="/head/Add")
    done = lowercheck(*pair, "--recipe", SECOND_RELEASE / "tuned/recipe.toml")
    assert done.returncode == 0, done.stdout + done.stderr
    (result,) = load_run(tmp_path / "reports/latest").results
    assert result.status == "pass" and result.metrics["cosine"] > 0.999
