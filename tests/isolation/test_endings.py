import os
import re
import signal
from contextlib import closing

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suite.isolation.capture import HEAD_BYTES, TAIL_BYTES, Capture
from suite.pair.execute import Executor
from suite.pair.spec import Pair, PairRequest
from suite.records.runs import Settings
from suite.sources import CaseRef
from tests.conftest import ROOT

ENDINGS = {
    "segfault": ("crash", "reference", "SIGSEGV"),
    "dies_of_SIGFPE": ("crash", "reference", "SIGFPE"),
    "dies_of_SIGBUS": ("crash", "reference", "SIGBUS"),
    "dies_of_SIGILL": ("crash", "reference", "SIGILL"),
    "dies_of_SIGKILL": ("crash", "reference", "SIGKILL"),
    "dies_of_SIGTERM": ("crash", "reference", "SIGTERM"),
    "aborts": ("crash", "reference", "SIGABRT"),
    "stack_printer_hangs": ("crash", "reference", "SIGSEGV"),
    "exits_quietly": ("error", "reference", None),
    "calls_sys_exit": ("error", "reference", None),
    "raises_when_built": ("invalid", "build", None),
    "returns_no_inputs": ("invalid", "build", None),
    "raises_in_eager": ("invalid", "reference", None),
    "leaks_a_thread": ("pass", None, None),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_each_ending_gets_its_status(attempt, name):
    result = attempt("hostile.py", name, "ort_cpu").result
    assert (result.status, result.stage, result.signal) == ENDINGS[name], result.message


@pytest.mark.parametrize("name", ["segfault", "floods_then_segfaults"])
def test_a_crash_has_both_stacks(attempt, name):
    result = attempt("hostile.py", name, "ort_cpu").result
    assert "string_at" in result.python_stack and "hostile.py" in result.python_stack
    assert "frame #0" in result.native_stack and "ctypes" in result.native_stack


def test_the_native_stack_is_the_faulting_threads(attempt):
    assert "ctypes" in attempt("hostile.py", "segfault_in_a_thread", "ort_cpu").result.native_stack


def test_an_abort_gives_its_last_words(attempt):
    assert "the heap is corrupt" in attempt("hostile.py", "aborts", "ort_cpu").result.message


def test_a_crash_in_calibration_has_that_stage(attempt):
    result = attempt("hostile.py", "crashes_in_calibration", "qnn_8a8w").result
    assert (result.status, result.stage, result.signal) == ("crash", "quantize", "SIGSEGV")


def test_a_deadlock_is_noticed_without_waiting_for_the_limit(attempt):
    result = attempt("hostile.py", "deadlocks", "ort_cpu", timeout=120).result
    assert result.status == "timeout" and "deadlocked" in result.message
    assert result.circumstance == "deadlock"


def test_a_hang_that_ignores_sigterm_times_out(attempt):
    result = attempt("hostile.py", "hangs", "ort_cpu", timeout=2).result
    assert (result.status, result.stage, result.signal) == ("timeout", "reference", None)


def test_runaway_memory_is_oom(attempt):
    result = attempt("hostile.py", "eats_memory", "ort_cpu", memory_limit=1500).result
    assert (result.status, result.signal) == ("oom", None)
    assert result.peak_rss_mb > 1500


def test_a_flood_keeps_head_and_tail(attempt):
    record = attempt("hostile.py", "floods", "ort_cpu")
    assert record.result.status == "pass"
    assert len(record.log) < HEAD_BYTES + TAIL_BYTES + 100
    assert all(part in record.log for part in (b"FIRST", b"bytes left out", b"LAST"))


def test_no_grandchild_outlives_its_pair(attempt):
    record = attempt("hostile.py", "leaks_grandchildren", "ort_cpu")
    pids = [int(pid) for pid in re.findall(rb"grandchild (\d+)", record.log)]
    assert record.result.status == "pass"
    assert len(pids) == 2 and not any(map(psutil.pid_exists, pids))


@pytest.mark.full
def test_a_dead_warm_parent_is_replaced_and_no_pair_is_blamed(tmp_path):
    location = str(ROOT / "tests/fixtures/hostile.py")
    case = CaseRef(name="kills_its_parent_once", target="hostile.py", location=location)
    before = set(psutil.Process().children())
    with closing(Executor(["ort_cpu"], scratch=tmp_path)) as executor:
        result = executor.run(PairRequest(Pair(case, "ort_cpu"), Settings())).result
        (parent,) = set(psutil.Process().children()) - before
        assert not any("libQnn" in mapping.path for mapping in parent.memory_maps())
    assert result.status == "pass"
    assert [path.name for path in tmp_path.iterdir()] == ["killed-0"]
    with pytest.raises(ProcessLookupError):
        os.kill(parent.pid, signal.SIGCONT)


def test_the_warm_parent_never_loads_qnn(attempt):
    assert attempt("suite.ops.known_faults", "kf_amax_all_dims", "qnn").result.status == "pass"
    parents = [
        child for child in psutil.Process().children() if "isolation.server" in " ".join(child.cmdline())
    ]
    assert parents
    assert not any("libQnnHtp" in mapping.path for parent in parents for mapping in parent.memory_maps())


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(0, 150_000), max_size=8))
def test_a_log_is_its_head_and_tail_however_it_arrives(sizes):
    chunks = [bytes([65 + number]) * size for number, size in enumerate(sizes)]
    capture, whole = Capture(), b"".join(chunks)
    for chunk in chunks:
        capture.feed(chunk)
    if len(whole) <= HEAD_BYTES + TAIL_BYTES:
        assert capture.log() == whole
    else:
        assert capture.log().startswith(whole[:HEAD_BYTES]) and capture.log().endswith(whole[-TAIL_BYTES:])
