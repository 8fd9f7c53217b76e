"""Figures are shown as soon as they exist, and stay in the result of a pair that dies later."""

import time

from suite.pair.job import Clock
from suite.plugin import display
from suite.plugin.plan import stage_file
from suite.records.result import Stage
from suite.report.simulated import lines_without_backend


def test_a_crash_keeps_the_figures_of_the_simulation(attempt):
    result = attempt("interrupted.py", "crashes_when_loaded", "ort_qnn_8a8w").result
    assert (result.status, result.stage, result.metrics) == ("crash", "load", {})
    assert 30 < result.simulated["sqnr"] < 60
    (line,) = lines_without_backend([result])
    assert f"the quantized model on the CPU has SQNR {result.simulated['sqnr']:.1f} dB, cosine 0.99" in line


def test_a_judge_that_runs_out_of_time_loses_no_output_and_no_figure(attempt):
    record = attempt("interrupted.py", "is_judged_for_ever", "ort_qnn_8a8w", keep_artifacts=True)
    result = record.result
    assert (result.status, result.stage) == ("timeout", "compare")
    (row,) = result.accuracy
    assert 30 < result.metrics["sqnr"] == row.backend["sqnr"] < 60
    assert row.simulation == result.simulated
    assert "its accuracy was measured" in result.hint
    assert any("output" in name for name in record.artifacts)


def test_the_terminal_shows_the_simulation_once_while_the_pair_runs(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(display, "_QUICK_PAIR_SECONDS", 0)
    clock = Clock(lambda **_: None, stage_file(tmp_path, "pair"))
    clock.show_simulated({"sqnr": 31.24, "cosine": 0.9996, "agreement": 0.95})
    clock.announce(Stage.LOWER)
    terminal = display.Display(live=True)
    terminal.started("pair")
    with terminal.heartbeat(tmp_path):
        deadline = time.monotonic() + 30
        while not (shown := capsys.readouterr().out) and time.monotonic() < deadline:
            time.sleep(0.1)
        time.sleep(1.2)
    shown += capsys.readouterr().out
    line = "pair: the quantized model on the CPU has SQNR 31.2 dB, cosine 0.99960, agreement 95.0%\n"
    assert shown.count(line) == 1
