"""Runs in the worker: watches one child until it ends, and ends it when it passes a limit."""

import json
import os
import re
import selectors
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import psutil

from suite.isolation import linux
from suite.isolation.capture import Capture

_POLL_SECONDS = 0.05
# Finding a child's descendants reads all of /proc, so it is done on every fifth poll.
_POLLS_A_CENSUS = 5
# torch's stack printer deadlocks on a corrupt heap. This long after Python's report, it is given up on.
_STACK_SECONDS = 3.0
_DEADLOCK_SECONDS = 5
_FAULT_BYTES = 64 * 1024
_FAULTS = {
    "Segmentation fault": "SIGSEGV",
    "Floating-point exception": "SIGFPE",
    "Floating point exception": "SIGFPE",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
}


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_mb: float


@dataclass(frozen=True)
class Finished:
    pass


@dataclass(frozen=True)
class ExitedEarly:
    code: int

    def __str__(self) -> str:
        return f"exited with status {self.code}"


@dataclass(frozen=True)
class Crashed:
    signal: str

    def __str__(self) -> str:
        return f"was killed by {self.signal}"


@dataclass(frozen=True)
class TimedOut:
    seconds: float
    deadlocked: bool = False

    def __str__(self) -> str:
        return "deadlocked" if self.deadlocked else f"was still running after {self.seconds:g} s"


@dataclass(frozen=True)
class OutOfMemory:
    limit_mb: float

    def __str__(self) -> str:
        return f"used over {self.limit_mb:.0f} MB"


Ending = Finished | ExitedEarly | Crashed | TimedOut | OutOfMemory


@dataclass(frozen=True)
class ChildReport:
    ending: Ending
    # All that the child sent; a later value replaces an earlier one.
    fields: dict[str, Any]
    log: bytes
    native_stack: str | None
    python_stack: str | None
    seconds: float
    peak_rss_mb: float


def watch(pid: int, parent: Connection, log: int, events: int, faults: int, limits: Limits) -> ChildReport:
    """Raises EOFError or ConnectionError if the warm parent dies first."""
    capture, sent, fault = Capture(), _Sent(), bytearray()
    sinks: dict[int, Callable[[bytes], None]] = {
        log: capture.feed,
        events: sent.feed,
        faults: lambda data: fault.extend(data[: _FAULT_BYTES - len(fault)]),
    }
    memory = _Memory(pid)
    started = checked_at = time.monotonic()
    stuck = 0
    faulted_at: float | None = None
    stopped: Ending | None = None
    with selectors.DefaultSelector() as selector:
        for source in (*sinks, parent.fileno()):
            selector.register(source, selectors.EVENT_READ)

        def drain(ready: list[int]) -> None:
            for pipe in ready:
                if data := os.read(pipe, 1 << 20):
                    sinks[pipe](data)
                else:
                    selector.unregister(pipe)

        while parent.fileno() not in (ready := [key.fd for key, _ in selector.select(_POLL_SECONDS)]):
            drain(ready)
            now = time.monotonic()
            if stopped:
                continue
            if fault:
                faulted_at = faulted_at or now
                if now - faulted_at > _STACK_SECONDS:
                    stopped = Crashed("SIGKILL")
            elif now - started > limits.seconds + sent.fields.get("extra_seconds", 0):
                stopped = TimedOut(limits.seconds)
            elif memory.poll(now) > limits.memory_mb:
                stopped = OutOfMemory(limits.memory_mb)
            elif now - checked_at > 1:
                checked_at, stuck = now, (stuck + 1) * linux.all_wait_for_each_other(pid)
                stopped = TimedOut(limits.seconds, deadlocked=True) if stuck > _DEADLOCK_SECONDS else None
            if stopped:
                linux.kill_group(pid)

        code, peak_mb = parent.recv()
        seconds = time.monotonic() - started
        selector.unregister(parent.fileno())
        while ready := [key.fd for key, _ in selector.select(0)]:
            drain(ready)

    fields = sent.fields
    python_stack = fault.decode(errors="replace").partition("\nExtension modules:")[0].strip()
    ending = _ending(code, fields.pop("finished", False), stopped, python_stack)
    native_stack = capture.native_stack() if isinstance(ending, Crashed) else None
    peak_mb = max(peak_mb, memory.peak_mb)
    return ChildReport(ending, fields, capture.log(), native_stack, python_stack or None, seconds, peak_mb)


def _ending(code: int, finished: bool, stopped: Ending | None, python_stack: str) -> Ending:
    if finished and code == 0:
        return Finished()
    # The first signal is the fault. A stack printer may die of another, or be killed.
    reported = re.match(r"Fatal Python error: (.*)", python_stack)
    if reported and reported[1] in _FAULTS:
        return Crashed(_FAULTS[reported[1]])
    if stopped and code == -signal.SIGKILL:
        return stopped
    if code >= 0:
        return ExitedEarly(code)
    return Crashed(signal.Signals(-code).name if -code in list(signal.Signals) else f"SIG{-code}")


class _Sent:
    """What the child has sent so far. Its `extra_seconds` are added to the time limit."""

    def __init__(self) -> None:
        self.fields: dict[str, Any] = {}
        self._line = bytearray()

    def feed(self, data: bytes) -> None:
        self._line += data
        if b"\n" in data:
            *lines, self._line = self._line.split(b"\n")
            for line in lines:
                self.fields.update(json.loads(line))


class _Memory:
    """Polled, because under an rlimit QNN cannot start threads, and a partitioner silently falls back."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.peak_mb = 0.0
        self._polled_at = time.monotonic()
        self._polls = 0
        self._descendants_mb = 0.0

    def poll(self, now: float) -> float:
        if now - self._polled_at >= _POLL_SECONDS:
            self._polled_at = now
            self._polls += 1
            with suppress(psutil.Error):
                child = psutil.Process(self.pid)
                if self._polls % _POLLS_A_CENSUS == 0:
                    # Their unique memory: a fork's resident size counts the child's pages again.
                    others = child.children(recursive=True)
                    self._descendants_mb = sum(each.memory_full_info().uss for each in others) / 2**20
                self.peak_mb = max(self.peak_mb, child.memory_info().rss / 2**20 + self._descendants_mb)
        return self.peak_mb
