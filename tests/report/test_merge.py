import json
import shutil
import subprocess
import sys

import pytest

from suite.core.errors import UsageError
from suite.records.result import Result
from suite.records.runs import Settings, load_run
from suite.report.sweep import open_sweep
from tests.report.builders import command, result, write_findings, write_run

RESULTS = [result(name, status) for name, status in zip("abc", ["pass", "fallback", "pass"], strict=True)]


@pytest.fixture
def shards(tmp_path):
    return [write_run(tmp_path / f"shard{k}", [only], shard=[k, 3]) for k, only in enumerate(RESULTS, 1)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_three_shards_give_the_results_of_one_run(shards, out):
    assert command("report", *shards, shards[0], "--out", out) == 0
    assert list(map(Result.to_json, load_run(out).results)) == list(map(Result.to_json, RESULTS))
    assert command("report", out) == 0


def test_a_missing_shard_stays_missing_until_it_is_merged_in(shards, out, tmp_path):
    assert command("report", *shards[:2], "--out", out) == 3
    assert "shard 3/3" in (out / "summary.md").read_text()
    assert command("report", out) == 3
    assert command("report", out, shards[2], "--out", tmp_path / "whole") == 0


@pytest.mark.parametrize("other", [{"selection": "other"}, {"settings": Settings(seed=1)}, {"torch": "1"}])
def test_a_shard_of_another_run_fills_no_gap(shards, out, tmp_path, other):
    stranger = write_run(tmp_path / "stranger", [RESULTS[2]], shard=[3, 3], **other)
    assert command("report", *shards[:2], stranger, "--out", out) == 3


def test_a_result_on_another_soc_fills_no_gap(tmp_path, out):
    torn = write_run(tmp_path / "torn", [], ids=[result().id])
    assert command("report", torn, write_run(tmp_path / "other", [result(soc="SM8750")]), "--out", out) == 3
    assert command("report", out) == 3


def test_a_line_lost_from_a_merged_run_is_noticed(tmp_path, out):
    runs = [write_run(tmp_path / soc, [result(soc=soc)]) for soc in ("SM8650", "SM8750")]
    assert command("report", *runs, "--out", out) == 0
    (out / "results.jsonl").write_text(result().to_json() + "\n")
    assert command("report", out) == 3


def test_an_expected_run_that_never_arrived_is_missing(shards, out, tmp_path):
    assert command("report", "--expect", *shards, tmp_path / "lost", "--out", out) == 3
    assert command("report", out) == 3
    assert command("report", "--expect", tmp_path / "lost", "--out", tmp_path / "none") == 3
    with pytest.raises(UsageError, match="not a run"):
        command("report", tmp_path / "lost")
    assert command("report", out, write_run(tmp_path / "lost", [result()]), "--out", tmp_path / "whole") == 0


def test_a_merge_from_an_earlier_release_still_waits_for_its_absent_run(shards, out, tmp_path):
    command("report", "--expect", *shards, tmp_path / "lost", "--out", out)
    record = json.loads((out / "merged.json").read_text())
    assert record["absent"] == ["the run lost"]
    del record["absences"]
    (out / "merged.json").write_text(json.dumps(record))
    assert open_sweep([out]).gaps == ["the run lost is missing"]
    assert open_sweep([out, write_run(tmp_path / "lost", [result()])]).gaps == []


def test_a_later_pass_never_erases_a_crash_but_history_only_draws_the_trend(tmp_path, out):
    old = write_run(tmp_path / "old", [result(status="crash")])
    new = write_run(tmp_path / "new", [result()], started="2030-01-02T00:00:00+00:00")
    assert command("report", new, old, "--out", out) == 1
    (merged,) = load_run(out).results
    assert (merged.status, [attempt.status for attempt in merged.attempts]) == ("crash", ["crash", "pass"])
    assert command("report", new, "--history", old, "--out", tmp_path / "last") == 0
    for folder in (out, tmp_path / "last"):
        assert [point.counts for point in open_sweep([folder]).trend] == [{"crash": 1}, {"pass": 1}]


def test_a_merged_run_holds_each_runs_own_logs_and_findings(tmp_path, out):
    runs = []
    for soc in ("SM8650", "SM8750"):
        runs.append(write_run(tmp_path / soc, [result(status="crash", soc=soc, log="logs/same.log")]))
        (runs[-1] / "logs" / "same.log").write_text(soc)
    write_findings(runs[0], result())
    command("report", *runs, "--out", out)
    for run in runs:
        shutil.rmtree(run)
    assert [(out / crash.log).read_text() for crash in load_run(out).results] == ["SM8650", "SM8750"]
    (finding,) = open_sweep([out]).findings
    assert (out / finding.files[0]).read_text() == "the draft"


def test_a_log_outside_its_run_is_not_copied(tmp_path, out):
    (tmp_path / "private").write_text("private")
    logs = ["../private", str(tmp_path / "private"), "logs/link", "logs/absent"]
    run = write_run(tmp_path / "run", [result(f"c{n}", "error", log=log) for n, log in enumerate(logs)])
    (run / "logs" / "link").symlink_to(tmp_path / "private")
    assert command("report", run, "--out", out) == 1
    assert not list((out / "logs").iterdir())


def test_out_never_loses_a_run(shards, out):
    before = (shards[2] / "results.jsonl").read_text()
    for runs in (shards, shards[:2]):
        with pytest.raises(UsageError, match="would be lost"):
            command("report", *runs, "--out", shards[2])
    assert (shards[2] / "results.jsonl").read_text() == before
    assert command("report", *shards[:2], "--out", out) == 3
    assert command("report", *shards, "--out", out) == 0
    with pytest.raises(UsageError, match="would be lost"):
        command("report", *shards[:2], "--out", out)


def test_the_gate(tmp_path):
    base = tmp_path / "base"
    known = write_run(tmp_path / "known", [result("a", "crash"), result("b")])
    fixed = write_run(tmp_path / "fixed", [result("a"), result("b")])
    broken = write_run(tmp_path / "broken", [result("a", "crash"), result("b", "mismatch")])
    command("baseline", known, "--out", base)
    assert command("report", known) == 1
    assert command("report", known, "--no-gate") == 0
    assert command("report", known, "--baseline", base, "--strict") == 0
    assert command("report", fixed, "--baseline", base) == 0
    assert command("report", fixed, "--baseline", base, "--strict") == 1
    assert command("report", broken, "--baseline", base) == 1
    assert (
        command("report", write_run(tmp_path / "cpu", [result("a", "fallback")], fail_on=["fallback"])) == 1
    )
    assert command("report", write_run(tmp_path / "skipped", [result("a", "skip")])) == 2


def test_a_merged_run_still_shows_what_is_stale(shards, out, tmp_path, capsys):
    command("baseline", write_run(tmp_path / "first", [*RESULTS, result("gone")]), "--out", tmp_path / "base")
    command("report", *shards, "--out", out)
    assert command("report", out, "--baseline", tmp_path / "base", "--strict") == 1
    assert result("gone").id in capsys.readouterr().out


def test_damaged_findings_are_named(shards):
    (shards[0] / "triage").mkdir()
    (shards[0] / "triage" / "findings.json").write_text(json.dumps([{"title": "only"}]))
    with pytest.raises(UsageError, match=r"findings\.json"):
        command("report", shards[0])


def test_no_command_imports_torch(shards, out):
    script = f"""
import sys
from tests.report.builders import command
command("report", {str(shards[0])!r})
command("diff", *[{str(shards[0])!r}] * 2)
command("baseline", {str(shards[0])!r}, "--out", {str(out)!r})
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
