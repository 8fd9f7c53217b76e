"""The commands with --device, through a real sshd."""

import time

import pytest

from suite.cli import main
from suite.records.runs import load_run
from tests.devices import models
from tests.devices.conftest import PRETEND_ARM, PRETEND_NPU, start_python_with

pytestmark = pytest.mark.full

# Holds up the process of the second pair, once, until the test has seen it.
HOLD_SECOND_PAIR = """
import pathlib, time
if "lowercheck-pair-" in os.getcwd():
    with pathlib.Path({log!r}).open("a") as log:
        log.write("x")
    if pathlib.Path({log!r}).read_text() == "xx":
        time.sleep(600)
"""


def wait_until(condition):
    deadline = time.monotonic() + 400
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start_run_and_kill_server(lowercheck, board, tmp_path):
    """Start a run of three right models, and kill the server while the second is on the device."""
    for name in "abc":
        models.save(tmp_path / "nets", name, models.GRAPHS["right"])
    started = tmp_path / "started"
    started.touch()
    start_python_with(board, HOLD_SECOND_PAIR.format(log=str(started)))
    words = ["nets", "--device", board.spec, "--no-estimate", "-n1", "--out", "run"]
    process = lowercheck.start(*words)
    wait_until(lambda: started.read_text() == "xx" or process.poll() is not None)
    assert len(board.leftovers()) == 1, process.communicate()
    board.kill()
    wait_until(lambda: not board.leftovers())
    return process, words


def statuses(tmp_path):
    return [(result.status, len(result.attempts)) for result in load_run(tmp_path / "run").results]


def test_a_server_that_is_killed_loses_no_result_and_blames_no_model(lowercheck, board, tmp_path):
    process, words = start_run_and_kill_server(lowercheck, board, tmp_path)
    _, errors = process.communicate(timeout=400)
    assert process.returncode == 3 and "Connection refused" in errors and "--resume" in errors, errors
    assert statuses(tmp_path) == [("pass", 1)]
    first_line = (tmp_path / "run/results.jsonl").read_text()

    board.start()
    # The device may come back under another name.
    done = lowercheck(*(word.replace("ssh=board", "ssh=renamed") for word in words), "--resume")
    assert done.returncode == 0, done.stderr
    assert statuses(tmp_path) == [("pass", 1)] * 3 and board.leftovers() == []
    assert (tmp_path / "run/results.jsonl").read_text().startswith(first_line)


def test_a_server_that_comes_back_lets_the_run_go_on(lowercheck, board, tmp_path):
    process, _ = start_run_and_kill_server(lowercheck, board, tmp_path)
    board.start()
    _, errors = process.communicate(timeout=400)
    assert process.returncode == 0 and "Trying again" in errors, errors
    assert statuses(tmp_path) == [("pass", 1)] * 3


def test_doctor_runs_a_model_on_the_device(board, capsys):
    assert main(["doctor", "--device", board.spec]) == 0
    output = capsys.readouterr().out
    assert "only simulates HTP" in output and "ran it on the device's HTP simulator" in output


def test_doctor_names_the_fix_and_a_run_is_refused_before_it_begins(board, capsys, tmp_path):
    def refusal(spec, *options):
        assert main(["doctor", "--device", spec, *options]) == 3
        (failure,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("FAIL")]
        status = main(
            ["ops", "--flow", "ort_qnn", "--device", spec, *options, "--out", str(tmp_path / "run")]
        )
        assert failure.endswith(capsys.readouterr().err.removeprefix("lowercheck: ").strip())
        assert not (tmp_path / "run").exists()
        return status, failure

    status, line = refusal(board.spec.replace("bin/python", "bin/pyton"))
    assert status == 3 and "python=PATH must be the device's Python" in line
    start_python_with(board, PRETEND_ARM)
    status, line = refusal(board.spec)
    assert status == 3 and "/dev/fastrpc-cdsp" in line
    start_python_with(board, PRETEND_ARM + PRETEND_NPU)
    status, line = refusal(board.spec, "--soc", "SM8750")
    assert status == 2 and "give --soc SM8350" in line
    start_python_with(board, "")
    for link in board.site_packages.glob("onnxruntime_qnn*"):
        link.unlink()
    status, line = refusal(board.spec)
    assert status == 3 and f"{board.python} -m pip install numpy onnxruntime==" in line
    (board.folder / "known_hosts").write_text("")
    status, line = refusal(board.spec)
    assert status == 3 and "accept the device's key" in line
    assert board.leftovers() == []


def test_check_takes_a_device_and_compiles_for_its_soc(board, tmp_path):
    import lowercheck

    start_python_with(board, PRETEND_ARM + PRETEND_NPU)
    result = lowercheck.check(models.save(tmp_path, "right"), flow="ort_qnn_8a8w", device=board.spec)
    assert result.ok, result.message
    assert (result.soc, result.device, result.ran_on) == ("SM8350", "linux-aarch64", "device")
    assert result.cost.measured_ms > 0 and result.cost.cycles > 0
    assert "measured" in repr(result)


def test_tune_searches_on_the_device(board, tmp_path):
    import lowercheck

    graph = (
        models.GRAPHS["wrong"]
        .replace("(x, pads)", "(bent, pads)")
        .replace("y = Pad", "bent = Tanh(x) y = Pad")
    )
    started = tmp_path / "started"
    start_python_with(board, f"open({str(started)!r}, 'a').write('x')")
    result = lowercheck.tune(models.save(tmp_path, "wrong", graph), device=board.spec, budget=3000)
    assert result.ok, result.message
    assert (result.device, result.ran_on) == ("linux-x86_64", "simulator")
    # The question, the first run with its two repeats and the tiny model, and then the search's own runs.
    assert len(started.read_text()) > 6 and board.leftovers() == []
