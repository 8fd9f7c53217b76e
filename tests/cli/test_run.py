"""Whole runs, through the command line and through pytest."""

import json
import re
import shlex
import socket
import subprocess
import sys

import pytest

from suite.records.runs import load_run
from tests.conftest import ROOT, Command

QUICK = ROOT / "tests/fixtures/quick.py"
CONTRACT = """id case flow dtype soc seed status stage signal message seconds peak_rss_mb delegated_ops
fallback_ops outputs partitions quantized flow_options warnings attempts native_stack python_stack log"""
FEW = ["--flow", "ort_cpu", "--filter", r"n[0-5]_", "-n1"]


def outcomes(path):
    return {
        result.id: (result.status, result.stage, result.sqnr_db, result.delegated_ops)
        for result in load_run(path).results
    }


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A run with one crash, from an awkwardly named folder and case file."""
    folder = tmp_path_factory.mktemp("run") / "mes modèles 模型"
    (folder / "tmp é").mkdir(parents=True)
    (folder / "my cases.py").write_bytes(b"\xef\xbb\xbf" + QUICK.read_bytes().replace(b"\n", b"\r\n"))
    # A user's file must not stand in for a package.
    (folder / "torch.py").write_text("raise SystemExit('shadowed')")
    command = Command(folder)
    done = command("my cases.py", *FEW, "-r", "out.csv", env={"CRASH": "3", "TMPDIR": str(folder / "tmp é")})
    return command, done, (folder / "reports/latest").resolve()


def test_a_run_records_the_contracts_fields_as_strict_json(first):
    _, done, run = first
    assert done.returncode == 1, done.stderr
    lines = [json.loads(line, parse_constant=pytest.fail) for line in (run / "results.jsonl").open()]
    assert len(lines) == 6
    for line in lines:
        assert set(CONTRACT.split()) <= set(line) and (run / line["log"]).is_file()
    manifest = json.loads((run / "run.json").read_text())
    assert manifest["format"] == 1 and manifest["ids"] == sorted(line["id"] for line in lines)
    assert manifest["environment"]["qairt"].startswith("2.") and manifest["environment"]["packages"]["torch"]
    assert all((run / name).is_file() for name in ("index.html", "summary.md", "junit.xml", "../../out.csv"))


def test_piped_output_is_plain_and_holds_no_backend_noise(first):
    _, done, _ = first
    assert done.stderr == "" and "\x1b" not in done.stdout and "onnxruntime:" not in done.stdout
    assert "crash at build test_quick_n3_ort_cpu_float32: killed by SIGABRT" in done.stdout
    assert re.search(r"quick_n3 +crash SIGABRT", done.stdout) and "5 pass, 1 crash" in done.stdout


def test_the_printed_commands_select_the_failure(first):
    command, done, run = first
    rerun = shlex.split(re.search(r"rerun: +lowercheck (.*)", done.stdout)[1])
    for words in (rerun, ["--rerun-failed", run]):
        assert command("list", *words).stdout == "test_quick_n3_ort_cpu_float32\n"


def test_a_baseline_lets_known_failures_by_and_reruns_a_new_one_fresh(first):
    command, _, run = first
    assert command("baseline", run, "--out", "known").returncode == 0
    env = {"CRASH": "3", "CRASH_ONCE": "1"}
    done = command("my cases.py", *FEW, "--baseline", "known", "--out", "again", env=env)
    assert done.returncode == 1 and "1 unexpected" in done.stdout
    results = {result.case: result for result in load_run(command.folder / "again").results}
    assert len(results["quick_n3"].attempts) == 1
    assert results["quick_n1"].status == "crash"
    assert [(attempt.status, attempt.isolation) for attempt in results["quick_n1"].attempts] == [
        ("crash", "fork"),
        ("pass", "fresh"),
    ]
    assert len({attempt.log for attempt in results["quick_n1"].attempts}) == 2


@pytest.mark.full
def test_shards_run_at_once_and_merge_to_the_same_results(first):
    command, _, run = first
    shards = [
        command.start("my cases.py", *FEW, "--shard", f"{k}/3", "--out", f"shard{k}", env={"CRASH": "3"})
        for k in (1, 2, 3)
    ]
    for shard in shards:
        shard.communicate()
    assert command("report", "shard1", "shard2", "shard3", "--out", "merged").returncode == 1
    assert outcomes(command.folder / "merged") == outcomes(run)
    assert command("report", "shard1", "shard3", "--out", "holed").returncode == 3


@pytest.mark.full
def test_max_fail_stops_and_repeat_keeps_the_worst(lowercheck, tmp_path):
    done = lowercheck(QUICK, *FEW, "--repeat", 2, "--max-fail", 1, "--out", "run", env={"CRASH_ONCE": "1 2"})
    assert done.returncode == 1 and "--max-fail" in done.stderr
    attempts = [
        [attempt.status for attempt in result.attempts] for result in load_run(tmp_path / "run").results
    ]
    assert attempts == [["pass", "pass"], ["crash", "pass"]]


@pytest.mark.full
def test_pytest_runs_the_same_matrix(lowercheck, tmp_path):
    words = [
        ROOT / "suite/ops",
        "-n",
        "2",
        "--flow",
        "ort_cpu",
        "-k",
        "kf_amax or kf_replicate",
        "--out",
        "run",
    ]
    done = lowercheck(*words, "-p", "no:cacheprovider", module="pytest")
    assert done.returncode == 1 and "1 failed, 1 passed" in done.stdout, done.stdout + done.stderr
    run = load_run(tmp_path / "run")
    assert not run.missing
    assert {result.id: result.status for result in run.results} == {
        "test_kf_amax_all_dims_ort_cpu_float32": "error",
        "test_kf_replicate_pad_ort_cpu_float32": "pass",
    }


@pytest.mark.full
def test_a_socket_worker_sends_results_and_logs_back(lowercheck, tmp_path):
    remote = tmp_path / "remote"
    remote.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serve = (
            "import socket, execnet; from execnet.script import socketserver;"
            f"socketserver.execmodel = execnet.gateway_base.get_execmodel('main_thread_only');"
            f"socketserver.startserver(socket.socket(fileno={listener.fileno()}))"
        )
        worker = subprocess.Popen([sys.executable, "-c", serve], cwd=remote, pass_fds=[listener.fileno()])
        try:
            spec = f"socket=127.0.0.1:{listener.getsockname()[1]}"
            done = lowercheck(
                "ops", "-l", "ort_cpu", "-f", "kf_amax|kf_replicate", "--tx", spec, "--out", "run"
            )
        finally:
            worker.kill()
            worker.wait()
    assert done.returncode == 1, done.stdout + done.stderr
    results = {result.case: result for result in load_run(tmp_path / "run").results}
    assert results["kf_replicate_pad"].status == "pass"
    assert "aten_amax" in (tmp_path / "run" / results["kf_amax_all_dims"].log).read_text()
    assert not list(remote.rglob("*.log"))


def test_the_flow_that_the_docs_show_runs_through_its_entry_point(lowercheck, tmp_path):
    page = (ROOT / "docs/reference/flows.md").read_text()
    (tmp_path / "my_flows.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    group, entry = re.search(r'\[project.entry-points."(.*)"\]\n(.*)', page).groups()
    (metadata := tmp_path / "my_flows-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: my-flows\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n" + entry.replace('"', ""))
    words = [QUICK, "--flow", "core_aten", "-f", "n1_", "--out", "run"]
    done = lowercheck(*words, env={"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 0, done.stdout + done.stderr
    (result,) = load_run(tmp_path / "run").results
    assert (result.id, result.status) == ("test_quick_n1_core_aten_float32", "pass")
    assert "aten.addmm.default" in result.delegated_ops
