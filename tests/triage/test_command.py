"""`lowercheck triage`, as a user runs it."""

import ast
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from suite.cli import main
from suite.records.findings import read_finding_records
from suite.records.result import Status
from suite.records.runs import load_run
from suite.triage.stored_scripts import scripts_in
from tests.triage.builders import ruff_complaints

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}


def command(folder, *words):
    words = [sys.executable, "-m", "runner", *map(str, words)]
    return subprocess.run(words, cwd=folder, env=ENVIRONMENT, text=True, capture_output=True, check=False)


def findings_of(run):
    return json.loads((run / "triage/findings.json").read_text())


def listed_ids(findings):
    return sorted(pair for finding in findings for pair in finding["ids"])


def failing_ids(run):
    return sorted(result.id for result in load_run(run).results if result.status.fails)


@pytest.fixture(scope="module")
def triaged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder")
    shutil.copy(Path(__file__).with_name("cases") / "mixed.py", folder)
    assert command(folder, "mixed.py", "--flow", "ort_qnn", "-n", 1, "--out", "run").returncode == 1
    done = command(folder, "triage", "run", "-n", 1, "--export", "drafts")
    assert done.returncode == 0, done.stderr
    return folder / "run"


@pytest.fixture
def run(triaged, tmp_path):
    """A copy, with its cache."""
    return Path(shutil.copytree(triaged, tmp_path / "run"))


def test_each_failure_is_in_one_finding(triaged):
    pooled, broken = findings_of(triaged)
    assert sorted(pooled["ids"] + broken["ids"]) == failing_ids(triaged)
    assert (len(pooled["ids"]), pooled["owner"], pooled["verified"]) == (2, "onnxscript", True)
    assert "aten_avg_pool2d" in pooled["root"] and pooled["evidence"] and pooled["kind"] == "bug"
    assert "the default `divisor_override`" in pooled["nearest_pass"]
    assert (pooled["nodes_before"], pooled["nodes_after"]) == (2, 1)
    assert (pooled["reproduced"], pooled["attempts"]) == (2, 2)
    assert (broken["status"], broken["verified"], broken["dir"]) == ("invalid", False, "")
    assert "divisor_override=3" in (triaged / "summary.md").read_text()


def test_the_draft_stands_alone(triaged):
    folder = triaged / "triage" / findings_of(triaged)[0]["dir"]
    script, issue = (folder / "repro.py").read_text(), (folder / "issue.md").read_text()
    imports = [node for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Import | ast.ImportFrom)]
    packages = {(getattr(node, "module", None) or node.names[0].name).split(".")[0] for node in imports}
    assert packages - sys.stdlib_module_names == {"torch", "onnxruntime"}
    for part in (
        script,
        "**Expected:**",
        "**Observed:**",
        "`ort_cpu`",
        "2 of 2",
        "onnxscript:",
        "```py\n# x: ",
    ):
        assert part in issue
    assert not any(str(path) in issue for path in (triaged.parent, ROOT, sys.prefix, "lowercheck mixed.py"))
    assert "| Evidence |" in issue and "| Nearest pass |" in issue and "recipe" not in issue
    assert (triaged.parent / "drafts" / f"{folder.name}.md").read_text() == issue


def test_ruff_accepts_the_script_and_the_case(triaged):
    assert ruff_complaints(triaged / "triage" / findings_of(triaged)[0]["dir"]) == ""


def test_text_from_a_case_stays_text(triaged):
    row = (triaged / "triage/README.md").read_text().splitlines()[-1]
    assert row.startswith("| `broken` fails to build: ```` ValueError: ``` ````")


def test_a_second_triage_runs_nothing_and_imports_no_torch(run):
    before, cache = findings_of(run), sorted((run / "triage/.cache").iterdir())
    code = (
        f"import sys, suite.cli; suite.cli.main(['triage', {str(run)!r}]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, check=True, capture_output=True)
    assert findings_of(run) == before
    assert sorted((run / "triage/.cache").iterdir()) == cache


def test_failures_that_cannot_be_run_here_are_still_listed(run):
    results = [replace(result, target="gone.py") for result in load_run(run).results]
    results[-1] = replace(results[-1], status=Status.TIMEOUT)
    (run / "results.jsonl").write_text("".join(result.to_json() + "\n" for result in results))
    assert main(["triage", str(run)]) == 0
    findings = findings_of(run)
    assert listed_ids(findings) == failing_ids(run)
    assert not any(finding["verified"] for finding in findings)
    assert "gone.py" in findings[0]["note"]


def test_a_baseline_leaves_out_what_it_expects(run, tmp_path):
    assert main(["baseline", str(run), "--out", str(tmp_path / "baseline")]) == 0
    assert main(["triage", str(run), "--baseline", str(tmp_path / "baseline")]) == 0
    assert findings_of(run) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--filter", "("], "not a regular expression"),
        (["--filter", "sound"], "none of the 3 failing ids"),
        (["--budget", "0"], "must be more than 0"),
        (["--export", "."], "would be lost"),
    ],
)
def test_bad_usage_changes_nothing(run, capsys, monkeypatch, words, message):
    monkeypatch.chdir(run.parent)
    Path("README.md").write_text("mine")
    before = findings_of(run)
    assert main(["triage", str(run), *words]) == 2
    assert message in capsys.readouterr().err
    assert (findings_of(run), Path("README.md").read_text()) == (before, "mine")


@pytest.mark.full
def test_the_known_faults_after_an_interrupt(tmp_path):
    flows = ["qnn", "qnn_8a8w", "ort_qnn", "ort_qnn_8a8w"]
    command(tmp_path, "ops", "--tag", "known_fault", "--flow", *flows, "--out", "run")
    run = tmp_path / "run"
    with subprocess.Popen(
        [sys.executable, "-m", "runner", "triage", run],
        env=ENVIRONMENT,
        text=True,
        stderr=subprocess.PIPE,
        # A shell's background job ignores SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:
        next(line for line in first.stderr if line.startswith("[2/"))
        first.send_signal(signal.SIGINT)
        assert first.wait() == 130
    assert listed_ids(findings_of(run)) == failing_ids(run)

    assert command(tmp_path, "triage", run).returncode == 0
    findings = findings_of(run)
    assert listed_ids(findings) == failing_ids(run)
    # This sum of squares overflows fp16 on the CPU too, so it is no bug and gets no script.
    (overflow,) = [finding for finding in findings if not finding["verified"]]
    assert (overflow["ids"], overflow["is_bug"]) == (["test_kf_l2_norm_large_values_qnn_float32"], False)
    (crash,) = [finding for finding in findings if finding["status"] == "crash"]
    assert (crash["owner"], len(crash["ids"]), crash["reproduced"]) == ("qairt", 3, 5)
    (pool,) = [finding for finding in findings if "kf_avgpool_divisor" in finding["ids"][0]]
    assert pool["owner"] == "onnxscript"


@pytest.mark.full
def test_a_translation_that_lacks_a_default_argument_is_blamed(tmp_path):
    command(tmp_path, "ops", "--filter", "kf_amax_all_dims", "--flow", "ort_qnn", "-n", 1, "--out", "run")
    command(tmp_path, "triage", "run", "-n", 1)
    (finding,) = findings_of(tmp_path / "run")
    assert finding["owner"] == "onnxscript" and "`aten_amax`" in finding["root"]


def test_a_case_that_was_edited_since_the_run_is_not_blamed(run, triaged, tmp_path):
    (tmp_path / "mixed.py").write_text((triaged.parent / "mixed.py").read_text() + "# Edited.\n")
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"directory": str(tmp_path)}))
    assert main(["triage", str(run)]) == 0
    assert not any(finding["verified"] for finding in findings_of(run))
    assert "mixed.py has changed since the run" in findings_of(run)[0]["note"]


def test_sigterm_leaves_an_index_and_exits_130(run):
    shutil.rmtree(run / "triage")
    words = [sys.executable, "-m", "runner", "triage", run]
    with subprocess.Popen(words, env=ENVIRONMENT, text=True, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith("Finding the culprit"))
        process.terminate()
        assert process.wait() == 130
    assert listed_ids(findings_of(run)) == failing_ids(run)


def test_a_finding_becomes_a_case_that_fails_alike(triaged, tmp_path, attempt, capsys):
    folder, file = triaged / "triage" / findings_of(triaged)[0]["dir"], tmp_path / "found.py"
    assert [main(["adopt", str(folder), "--to", str(file)]) for _ in range(2)] == [0, 0]
    added, again = capsys.readouterr().out.splitlines()
    assert again == "1 already there."
    result = attempt(file, added.split()[1], "ort_cpu").result
    assert (result.status, result.stage) == ("mismatch", "export")
    assert main(["adopt", str(triaged), "--to", str(file)]) == 2


def test_a_known_finding_gets_no_second_draft(run, triaged):
    assert main(["triage", str(run), "--known", str(triaged.parent / "drafts")]) == 0
    pooled = findings_of(run)[0]
    assert (pooled["known_as"], pooled["dir"]) == (findings_of(triaged)[0]["title"], "")


@pytest.mark.full
def test_a_recheck_lists_the_scripts_that_no_longer_fail(triaged, tmp_path, capsys):
    (draft,) = (triaged.parent / "drafts").glob("mismatch-*.md")
    shutil.copy(draft, tmp_path)
    (tmp_path / "mismatch-mended.md").write_text(draft.read_text().replace(", divisor_override=3", ""))
    assert main(["triage", str(tmp_path), "--recheck"]) == 0
    mended, total = capsys.readouterr().out.splitlines()
    assert "mismatch-mended.md" in mended and total == "1 of 2 scripts no longer fail."


def test_the_index_says_how_a_verified_script_fails(drafts):
    (script,) = scripts_in(drafts)
    assert script.faults == [read_finding_records(drafts / "findings.json")[0].script.fault]
    assert script.faults[0].sqnr_db is not None


@pytest.mark.full
def test_a_script_that_fails_in_another_way_is_neither_fixed_nor_still_there(drafts, capsys):
    (draft,) = drafts.glob("mismatch-*.md")
    draft.write_text(draft.read_text().replace("model = Model()", "model = Renamed()"))
    assert main(["triage", str(drafts), "--recheck"]) == 0
    other, total = capsys.readouterr().out.splitlines()
    assert other.startswith("fails in another way: ")
    assert total.startswith("0 of 1 script no longer fail; 1 failed in another way")


@pytest.fixture
def drafts(triaged, tmp_path):
    return Path(shutil.copytree(triaged.parent / "drafts", tmp_path / "drafts"))


def mend(run):
    results = [replace(result, status=Status.PASS) for result in load_run(run).results]
    (run / "results.jsonl").write_text("".join(result.to_json() + "\n" for result in results))


def test_drafts_of_what_no_longer_fails_are_removed(run, drafts):
    name = findings_of(run)[0]["dir"]
    (drafts / "my-notes.md").write_text("mine")
    mend(run)
    assert main(["triage", str(run), "--export", str(drafts)]) == 0
    assert sorted(file.name for file in drafts.glob("*.md")) == ["README.md", "my-notes.md"]
    assert not (run / "triage" / name).exists()


def test_what_the_user_edited_is_kept(run, drafts, capsys):
    name = findings_of(run)[0]["dir"]
    edited = [drafts / f"{name}.md", run / "triage" / name / "issue.md", drafts / "README.md"]
    for file in edited:
        file.write_text(file.read_text() + "My note.")
    mend(run)
    assert main(["triage", str(run), "--export", str(drafts)]) == 0
    assert all(file.read_text().endswith("My note.") for file in [*edited[:2], drafts / "README.md.edited-1"])
    assert capsys.readouterr().err.count("may hold your edits") == 2


@pytest.mark.parametrize("words", [["--known", "drafts"], ["--max-findings", "0"]])
def test_a_finding_that_gets_no_new_draft_keeps_its_old_one(run, drafts, monkeypatch, words):
    monkeypatch.chdir(drafts.parent)
    name = findings_of(run)[0]["dir"]
    assert main(["triage", str(run), "--export", "drafts", *words]) == 0
    assert [record.dir for record in read_finding_records(drafts / "findings.json")] == [name]
    assert f"({name}.md)" in (drafts / "README.md").read_text()
    assert (drafts / f"{name}.md").exists() and (run / "triage" / name / "issue.md").exists()
