"""The agent, with a toy program in place of a framework's, over execnet's local pipes."""

import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from suite.devices import agent, connection
from suite.devices.connection import DeviceProcess, DeviceTrouble, ProcessEnded

PROGRAM = """
import os, shutil, time

def pid():
    return os.getpid()

def copy(source, target):
    shutil.copy(source, target)

def die(code):
    print("last words")
    exec(code)
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "there").mkdir()
    monkeypatch.setattr(connection, "DEVICE_PROGRAM", tmp_path / "program.py")

    def start_process(**options):
        process = DeviceProcess(f"popen//python={sys.executable}//env:TMPDIR={tmp_path}/there")
        process.start(takes_turn=True, **options)
        return closing(process)

    yield start_process
    assert list((tmp_path / "there").iterdir()) == []


@pytest.mark.parametrize("size", [0, 2 * agent.CHUNK_BYTES + 1])
def test_a_file_of_any_size_goes_there_and_back(start, tmp_path, size):
    content = (bytes(range(251)) * (size // 251 + 1))[:size]
    (tmp_path / "sent").write_bytes(content)
    with start() as process:
        process.upload(tmp_path / "sent", "a folder/file")
        process.call("copy", {"source": "a folder/file", "target": "copy"}, 60)
        process.download("copy", tmp_path / "returned")
    assert (tmp_path / "returned").read_bytes() == content


@pytest.mark.parametrize(
    ("code", "seconds", "ending"),
    [
        ("os.abort()", 60, {"signal": "SIGABRT"}),
        ("os._exit(0)", 60, {"status": 0, "signal": ""}),
        ("time.sleep(600)", 0.3, {"timed_out": True}),
        ("held = b'x' * 2**27; time.sleep(600)", 60, {"memory_limit_mb": 100}),
    ],
)
def test_each_ending_is_reported_and_leaves_no_process(start, capfd, code, seconds, ending):
    with start(memory_mb=100) as process:
        pid, _ = process.call("pid", {}, 60)
        with pytest.raises(ProcessEnded) as ended:
            process.call("die", {"code": code}, seconds)
    assert ending.items() <= vars(ended.value.ending).items()
    assert not psutil.pid_exists(pid)
    assert seconds < 1 or "last words" in capfd.readouterr().err


def test_a_models_error_keeps_its_name_and_a_full_disk_is_the_devices(start):
    with start() as process:
        with pytest.raises(RuntimeError, match="division by zero") as raised:
            process.call("die", {"code": "1 / 0"}, 60)
        assert type(raised.value).__name__ == "ZeroDivisionError"
        with pytest.raises(DeviceTrouble, match="No space left"):
            process.call("die", {"code": "open('/dev/full', 'wb', 0).write(b'x')"}, 60)


def test_an_agent_that_cannot_write_says_why(start, tmp_path):
    with start() as process:
        process.upload(tmp_path / "program.py", "program.py/below")
        with pytest.raises(DeviceTrouble, match="FileExistsError"):
            process.call("pid", {}, 60)


def test_a_second_pair_waits_until_the_first_has_left(start, tmp_path):
    with start():
        (first_folder,) = (tmp_path / "there").iterdir()
        second = DeviceProcess(f"popen//python={sys.executable}//env:TMPDIR={tmp_path}/there")
        channel = second._group.makegateway(second._spec).remote_exec(agent)
        channel.send(("start", {"takes_turn": True, "memory_mb": None, "sources": {"harness.py": ""}}))
        assert channel.receive(60) == ("alive",)
        assert list((tmp_path / "there").iterdir()) == [first_folder]
    while (message := channel.receive(60)) == ("alive",):
        channel.send(("ping",))
    assert message == ("done", None)
    second._group.terminate(60)


def test_the_folder_of_an_agent_that_was_killed_is_removed_by_the_next(start, tmp_path):
    (tmp_path / "there/lowercheck-pair-old/model").mkdir(parents=True)
    with start():
        assert not (tmp_path / "there/lowercheck-pair-old").exists()


def test_an_agent_that_falls_silent_is_given_up(start, monkeypatch):
    with start() as process:
        frozen = psutil.Process(process.call("pid", {}, 60)[0]).parent()
        frozen.suspend()
        monkeypatch.setattr(agent, "SILENCE_SECONDS", 1)
        with pytest.raises(DeviceTrouble, match="no answer"):
            process.call("pid", {}, 60)
    # As when the device shuts down.
    frozen.terminate()
    frozen.resume()
    process._group.terminate(60)


@pytest.mark.parametrize(
    ("status", "name"), [(-11, "SIGSEGV"), (0xC0000005, "SIGSEGV"), (0xC0000094, "SIGFPE"), (1, ""), (0, "")]
)
def test_a_crash_has_the_same_name_on_windows(status, name):
    assert agent.signal_of(status) == name


def test_an_error_that_cannot_be_logged_is_the_devices(start):
    with start() as process, pytest.raises(DeviceTrouble, match="No space left"):
        process.call("die", {"code": "os.dup2(os.open('/dev/full', os.O_WRONLY), 2); 1 / 0"}, 60)


def test_an_agent_that_gives_up_on_its_host_sends_no_answer(monkeypatch):
    sent = []
    monkeypatch.setattr(agent, "SILENCE_SECONDS", -1)
    agent.Agent(SimpleNamespace(send=sent.append, setcallback=lambda *_, **__: None)).serve()
    assert ("done", None) not in sent


def test_a_hang_that_prints_faster_than_its_log_is_sent_times_out(tmp_path, monkeypatch):
    sent = []

    def send(message):
        sent.append(message)
        assert len(sent) < 1000
        with (tmp_path / "log").open("ab") as log:
            log.write(b"x" * 64)

    monkeypatch.setattr(agent, "CHUNK_BYTES", 8)
    monkeypatch.setattr(agent, "_LAST_LOG_BYTES", 16)
    serving = agent.Agent(SimpleNamespace(send=send, setcallback=lambda *_, **__: None))
    (tmp_path / "log").write_bytes(b"x")
    with (tmp_path / "log").open("rb") as serving._log, (tmp_path / "requests").open("wb") as requests:
        serving._process = SimpleNamespace(stdin=requests, kill=lambda: None, pid=0)
        serving._memory_limit_mb = 1
        serving._call({"seconds": 0.2})
    assert sent[-1] == ("ended", {"timed_out": True})
