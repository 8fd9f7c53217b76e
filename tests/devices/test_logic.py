"""What is decided about a device without reaching one."""

import re
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from suite.baseline import Baseline, assess
from suite.baseline.diff import diff
from suite.baseline.update import update
from suite.cli import main
from suite.core.errors import Stop, ToolchainError, UsageError
from suite.devices import asking, fit, spec, turns
from suite.flows import flow_named
from suite.flows.lowering import Setup
from suite.flows.onnxruntime import session_settings
from suite.isolation import watch
from suite.pair.execute import CANARY, Executor, Record
from suite.pair.spec import Pair, PairRequest
from suite.records.cost import Cost
from suite.records.devices import DeviceFacts
from suite.records.ran_on import RanOn
from suite.records.recipe import Recipe, RecipeEntry
from suite.records.result import Output, Result, Stage, Status
from suite.records.runs import Manifest, Settings, rerun_command
from suite.report import speed
from suite.report.support import support_matrix

HOST = {
    "packages": {"onnxruntime": "1.32.0", "onnxruntime-qnn": "2.7.0"},
    "qairt": "2.51.0.260929",
    "qairt_from": "onnxruntime-qnn",
}
LAPTOP = DeviceFacts(
    system="Windows",
    machine="ARM64",
    interpreter="python",
    packages={"numpy": "2.0.0", **HOST["packages"]},
    qairt="2.51.0.260929",
    has_npu=True,
    soc_number=60,
    architecture=73,
)
ON_LAPTOP = Settings(soc="SC8380XP", device="ssh=laptop", device_facts=LAPTOP)


def result_of(name="a", status=Status.PASS, sqnr_db=60.0, **fields):
    fields = {"seed": 0, "outputs": [Output("output", sqnr_db=sqnr_db)], **fields}
    return Result(
        id=name, case=name, flow="ort_qnn", dtype="float32", soc="SC8380XP", status=status, **fields
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("board", "Did you mean ssh=board?"),
        ("ssh=board//pyton=x", "Did you mean 'python'?"),
        ("ssh=", "ssh needs a value"),
        ("", "unknown key"),
        ("python=x", "must name one machine"),
        ("ssh=a//popen", "must name one machine"),
        ("ssh=a//ssh=b", "duplicate key"),
        ("socket=board:8888", "unknown key 'socket'"),
        ("ssh=a//nice=low", "nice needs a value"),
    ],
)
def test_a_bad_specification_is_refused(text, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        spec.parse(text)


def test_the_users_own_ssh_options_come_first():
    words = spec.parse("ssh=-o ConnectTimeout=99 me@board//python=C:/env/python.exe").ssh.split()
    assert words[:3] == ["-o", "ConnectTimeout=99", "me@board"] and "BatchMode=yes" in words


@pytest.mark.parametrize(
    ("words", "refusal"),
    [
        (["ops", "--flow", "qnn", "ort_qnn"], "--device cannot run qnn. Give --flow"),
        (["ops", "--flow", "ort_qnn", "--device-outputs", "x"], "Drop one of them"),
        (["bisect", "ops", "--flow", "ort_qnn"], "Drop --device"),
        (["fuzz", "--flow", "ort_qnn", "--pairs", "1"], "drop --device"),
    ],
)
def test_what_cannot_use_a_device_is_refused(capsys, words, refusal):
    assert main([*words, "--device", "popen"]) == 2
    assert refusal in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "socs", "problem", "warning"),
    [
        ({}, [], "", ""),
        ({}, ["SC8380XP"], "", ""),
        ({}, ["SM8550"], "give --soc SC8380XP", ""),
        ({}, ["SC8380XP", "SM8650"], "compile for SM8650", ""),
        ({"soc_number": 66}, [], "nearest of: QCS9100, SA8255, SC8380XP", ""),
        ({"soc_number": 66}, ["SM8650"], "nearest of", ""),
        ({"soc_number": 66}, ["SM8550"], "", "compiled for SM8550"),
        ({"soc_number": 200, "architecture": 99}, ["SM8650"], "lists that HTP", ""),
        ({"soc_number": 0, "architecture": 0}, [], "does not say which SoC", ""),
        ({"has_npu": False}, [], "Device Manager", ""),
        ({"machine": "AMD64", "soc_number": 0}, ["SM8650"], "", "only simulates"),
        ({"qairt": "2.9.0.1"}, [], "pip install numpy onnxruntime==1.32.0 onnxruntime-qnn==2.7.0", ""),
        ({"qairt": "2.100.0.1"}, [], "", "compiled here with the older"),
        ({"packages": {"onnxruntime": "1.24.2"}}, [], "older than this machine's 1.32.0", ""),
        ({"packages": {"numpy": None}, "load_error": "ImportError"}, [], "lacks numpy", ""),
    ],
)
def test_a_device_that_does_not_fit_is_told_the_fix(changes, socs, problem, warning):
    parts = list(fit.parts_of(replace(LAPTOP, **changes), HOST, socs))
    problems = " ".join(str(part.problem) for part in parts if part.problem)
    warnings = " ".join(part.warning for part in parts if part.warning)
    assert problem in problems and bool(problem) == bool(problems)
    assert warning in warnings and bool(warning) == bool(warnings)


class ScriptedLauncher:
    """Gives the reports of children that sent these fields, one after another."""

    def __init__(self, *sent):
        self.sent = list(sent)

    @contextmanager
    def run(self, *_):
        yield watch.ChildReport(watch.ExitedEarly(0), self.sent.pop(0), b"", None, None, 1, 1), Path()


def ending_after(monkeypatch, *sent, answer=LAPTOP):
    monkeypatch.setattr(turns.time, "sleep", lambda _: None)
    monkeypatch.setattr(asking, "ask", lambda _: answer)
    with turns.run_job(ScriptedLauncher(*sent), "", None, watch.Limits(7, 1), ON_LAPTOP, "a") as (report, _):
        return report.ending


def test_a_lost_device_is_tried_again_and_then_stops_the_run(monkeypatch):
    lost, hung = {"device_trouble": "the connection was closed"}, {"device_ending": {"timed_out": True}}
    assert ending_after(monkeypatch, lost, lost, lost, hung) == watch.TimedOut(7)
    with pytest.raises(Stop, match="lost the device during a: the connection was closed") as stopped:
        ending_after(monkeypatch, lost, lost, lost, lost)
    assert stopped.value.exit == 3
    with pytest.raises(Stop, match="another kind of machine"):
        ending_after(monkeypatch, lost, hung, answer=replace(LAPTOP, soc_number=88))


def test_a_kill_from_outside_is_held_against_a_model_only_if_it_happens_twice(monkeypatch):
    killed, crashed = ({"device_ending": {"signal": name}} for name in ("SIGKILL", "SIGFPE"))
    assert ending_after(monkeypatch, crashed) == watch.Crashed("SIGFPE")
    assert ending_after(monkeypatch, killed, crashed) == watch.Crashed("SIGFPE")
    assert ending_after(monkeypatch, killed, killed) == watch.Crashed("SIGKILL")


def test_the_wait_for_a_device_does_not_count_toward_the_time_limit():
    guard, output = watch._LimitGuard(0, watch.Limits(10, 1), None), watch._ChildOutput()
    counted = []
    for seconds, is_stopped in [(4, False), (500, True), (503, False)]:
        output.fields["clock_is_stopped"] = is_stopped
        counted.append(guard._counted_seconds(output, guard.started_at + seconds))
    assert counted == pytest.approx([4, 4, 7])


def test_a_device_has_a_baseline_of_its_own(tmp_path):
    simulated = result_of(status=Status.CRASH, stage=Stage.RUN, signal="SIGSEGV")
    on_laptop = result_of(device="windows-arm64")
    manifests = [Manifest(flows=["ort_qnn"], settings=run) for run in (ON_LAPTOP, ON_LAPTOP.without_device())]
    update(tmp_path, [simulated, on_laptop], manifests)
    assert "device qairt" in (tmp_path / "SC8380XP-ort_qnn-windows-arm64.toml").read_text()
    assert "device" not in (tmp_path / "SC8380XP-ort_qnn.toml").read_text()
    baseline = Baseline.load(tmp_path)
    assert not assess(simulated, baseline).unexpected
    assert assess(replace(simulated, device="windows-arm64"), baseline).unexpected


def test_a_measured_time_alone_is_no_lost_estimate(tmp_path):
    update(tmp_path, [result_of(cost=Cost(cycles=1000))], [])
    measured = result_of(cost=Cost(measured_ms=1.5, was_estimated=False))
    assert not assess(measured, Baseline.load(tmp_path)).unexpected


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
def test_diff_shows_where_a_device_and_the_simulator_disagree(seeds):
    on_device = {
        "same": {},
        "wrong": {"status": Status.MISMATCH, "stage": Stage.RUN},
        "coarser": {"sqnr_db": 50.0},
        "finer": {"sqnr_db": 70.0},
    }
    old = [result_of(name, seed=seed) for name in on_device for seed in seeds]
    new = [replace(result_of(name, **on_device[name]), seed=seed) for name in on_device for seed in seeds]
    comparison = diff(old, [replace(result, device="windows-arm64") for result in new])
    changes = {difference.result.id: difference.change for difference in comparison.differences}
    assert changes == {"wrong": "broke", "coarser": "lost accuracy", "finer": "more accurate"}
    assert (comparison.compared, comparison.settings) == (len(old), ["device none -> windows-arm64"])
    assert "finer" not in [difference.result.id for difference in diff(old, new).differences]


def test_reports_keep_a_device_apart_from_the_simulator():
    fields = {"graph_ops": {"Tanh": 1}, "delegated_ops": {"Tanh": 1}, "partitions": 1}
    simulated = result_of(cost=Cost(cycles=9, latency_ms=0.5, complete=True), **fields)
    measured = replace(simulated, device="windows-arm64", on_device=True, ran_on=RanOn.DEVICE)
    measured = replace(measured, cost=replace(simulated.cost, measured_ms=0.75))
    cells = support_matrix([simulated, measured]).values()
    assert [cell.support for cell in cells] == ["runs on the HTP simulator", "runs on a device"]
    assert "measured" not in speed.header([simulated])
    rows, (legend,) = speed.speed_table([simulated, measured])
    assert [row[speed.header([measured]).index("measured")] for row in rows] == ["-", "0.75 ms"]
    assert "No device was measured" not in legend
    assert rerun_command(measured, ON_LAPTOP).endswith("--device ssh=laptop")


@pytest.mark.parametrize(
    ("fields", "needs_hardware"),
    [
        ({"stage": Stage.LOWER}, False),
        ({"stage": Stage.LOAD}, True),
        ({"stage": Stage.RUN, "ran_on": RanOn.DEVICE}, True),
        ({"stage": Stage.RUN, "ran_on": RanOn.SIMULATOR}, False),
    ],
)
def test_triage_can_repeat_only_what_hardware_had_no_part_in(fields, needs_hardware):
    assert result_of(status=Status.CRASH, device="linux-aarch64", **fields).needs_hardware == needs_hardware


@pytest.mark.parametrize("context", ["0", "1"])
def test_a_device_opens_a_model_with_the_settings_that_this_machine_does(context):
    options = {
        "vtcm_mb": "4",
        "device_id": "1",
        "session.disable_cpu_ep_fallback": "1",
        "context_enable": context,
    }
    recipe = Recipe(layers=[RecipeEntry(precision="float", nodes=["a"])]).applied_to({"a": ("Add", [])})
    setup = Setup(soc="SM8650", options=options, recipe=recipe)
    snippets = flow_named("ort_qnn_8a8w").snippets(setup)
    settings = session_settings.for_htp(setup, on_hardware=False)
    assert settings.provider == dict(re.findall(r'"(\w+)": "(.*)",', snippets["provider"].code))
    assert settings.config == dict(re.findall(r'config_entry\("(.*)", "(.*)"\)', snippets["load"].code))
    assert session_settings.for_htp(setup, on_hardware=True).provider == {
        **settings.provider,
        "device_id": "1",
    }


@pytest.mark.parametrize("on_simulator", [Status.PASS, Status.MISMATCH])
def test_a_device_without_fp16_is_blamed_for_a_wrong_answer_that_the_simulator_gets_right(on_simulator):
    class WrongOnTheDevice(Executor):
        def attempt(self, request):
            if request.pair.flow == "ort_qnn":
                return Record(result_of(status=Status.SKIP if request.settings.device else Status.PASS), b"")
            status = Status.MISMATCH if request.settings.device else on_simulator
            return Record(result_of(status=status, stage=Stage.RUN, quantized=True, device="arm"), b"")

    executor = WrongOnTheDevice([], launcher=ScriptedLauncher())
    request = PairRequest(Pair(CANARY, "ort_qnn_8a8w"), ON_LAPTOP)
    for run in (executor.run, executor.attempt_and_check_device):
        if on_simulator is Status.PASS:
            with pytest.raises(ToolchainError, match="Restart the device"):
                run(request)
        else:
            assert run(request).result.status is Status.MISMATCH
