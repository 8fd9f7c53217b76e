"""Runs in the worker: watches one child until it ends, and kills it when it passes a limit."""

import json
import os
import re
import selectors
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Protocol

import psutil

from suite.isolation import linux
from suite.isolation.capture import Capture

_POLL_SECONDS = 0.05
# Finding a child's descendants reads all of /proc, so it is done only once in this many polls.
_POLLS_BETWEEN_SEARCHES = 5
# torch's stack printer deadlocks on a corrupt heap. It gets this long after Python's report of the fault.
_STACK_PRINTING_SECONDS = 3.0
# A child is deadlocked when more checks in a row than this, a second apart, find all its threads waiting.
_DEADLOCK_CHECKS = 5
_FAULT_REPORT_BYTES = 64 * 1024
_READ_BYTES = 1 << 20
# How Python's faulthandler names each signal. Its versions spell SIGFPE in two ways.
_SIGNALS_BY_DESCRIPTION = {
    "Segmentation fault": "SIGSEGV",
    "Floating-point exception": "SIGFPE",
    "Floating point exception": "SIGFPE",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
}


@dataclass(frozen=True)
class Limits:
    """The wall time, and the resident memory of all its processes, beyond which a child is killed."""

    seconds: float
    memory_mb: float


class Overseer(Protocol):
    """Follows every child of a launcher, and ends one that outlasts a whole command's time."""

    def check(self) -> None:
        """Raise if the command has no time left. It is called before each child, and after a timeout."""

    def allows(self, fields: Mapping[str, Any]) -> bool:
        """Say whether a child that has sent these fields may go on. This is called many times a second."""


@dataclass(frozen=True)
class Finished:
    """The job's function returned."""


@dataclass(frozen=True)
class ExitedEarly:
    """The process exited, even if with status 0, before the job's function had returned."""

    code: int

    def __str__(self) -> str:
        return f"exited with status {self.code}"


@dataclass(frozen=True)
class Crashed:
    """The process died of a signal, such as "SIGSEGV", and not because it passed a limit."""

    signal: str

    def __str__(self) -> str:
        return f"was killed by {self.signal}"


@dataclass(frozen=True)
class TimedOut:
    """The process was killed at its time limit, or earlier because it was deadlocked."""

    seconds: float
    deadlocked: bool = False

    def __str__(self) -> str:
        return "deadlocked" if self.deadlocked else f"was still running after {self.seconds:g} s"


@dataclass(frozen=True)
class OutOfMemory:
    """The process was killed at its memory limit."""

    limit_mb: float

    def __str__(self) -> str:
        return f"used over {self.limit_mb:.0f} MB"


# How a child ended. The text of any but `Finished` completes the sentence "the process ...".
Ending = Finished | ExitedEarly | Crashed | TimedOut | OutOfMemory


@dataclass(frozen=True)
class ChildReport:
    """All that the worker learned of one child."""

    ending: Ending
    # All that the child sent. A later value replaces an earlier one of the same name.
    fields: dict[str, Any]
    # What the child printed, without the middle if that was very long.
    log: bytes
    # The stacks at a crash: the C++ frames of the faulting thread, and Python's report.
    native_stack: str | None
    python_stack: str | None
    seconds: float
    peak_rss_mb: float


def watch(
    pid: int,
    parent: Connection,
    log: int,
    events: int,
    faults: int,
    limits: Limits,
    overseer: Overseer | None,
) -> ChildReport:
    """Read the child's three pipes and enforce its limits, until the warm parent says that it has ended.

    Raises EOFError or ConnectionError if the warm parent dies first.
    """
    output = _ChildOutput()
    guard = _LimitGuard(pid, limits, overseer)
    with selectors.DefaultSelector() as selector:
        # Each pipe is registered with the function that takes its data.
        selector.register(log, selectors.EVENT_READ, output.capture.feed)
        selector.register(events, selectors.EVENT_READ, output.feed_events)
        selector.register(faults, selectors.EVENT_READ, output.feed_fault_report)
        selector.register(parent.fileno(), selectors.EVENT_READ)

        while True:
            ready = [key for key, _ in selector.select(_POLL_SECONDS)]
            if any(key.fd == parent.fileno() for key in ready):
                break
            _read_once(selector, ready)
            guard.enforce(output)

        exit_code, kernels_peak_mb = parent.recv()
        seconds = time.monotonic() - guard.started_at
        # The pipes may still hold the last things that the child wrote.
        selector.unregister(parent.fileno())
        while ready := [key for key, _ in selector.select(0)]:
            _read_once(selector, ready)

    python_stack = output.python_stack()
    job_returned = output.fields.pop("finished", False)
    ending = Finished() if job_returned and exit_code == 0 else _bad_ending(exit_code, guard, python_stack)
    return ChildReport(
        ending=ending,
        fields=output.fields,
        log=output.capture.log(),
        native_stack=output.capture.native_stack() if isinstance(ending, Crashed) else None,
        python_stack=python_stack or None,
        seconds=seconds,
        peak_rss_mb=max(kernels_peak_mb, guard.memory.peak_mb),
    )


def _read_once(selector: selectors.BaseSelector, ready: list[selectors.SelectorKey]) -> None:
    """Pass on one chunk from each pipe that is ready, and stop watching any pipe that has closed."""
    for key in ready:
        take_data: Callable[[bytes], None] = key.data
        if data := os.read(key.fd, _READ_BYTES):
            take_data(data)
        else:
            selector.unregister(key.fd)


def _bad_ending(exit_code: int, guard: "_LimitGuard", python_stack: str) -> Ending:
    """Say why a child did not finish. A negative `exit_code` is the signal that it died of."""
    # The signal in Python's report is the real fault. The exit code may show a later one, because the stack
    # printer can die of another signal, or hang and be killed.
    reported = re.match(r"Fatal Python error: (.*)", python_stack)
    if reported and reported[1] in _SIGNALS_BY_DESCRIPTION:
        return Crashed(_SIGNALS_BY_DESCRIPTION[reported[1]])
    # A child that ended by itself just before the guard's kill keeps its own ending.
    if guard.killed_for and exit_code == -signal.SIGKILL:
        return guard.killed_for
    if exit_code >= 0:
        return ExitedEarly(exit_code)
    return Crashed(_signal_name(-exit_code))


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        # Most real-time signals have no name.
        return f"SIG{number}"


class _ChildOutput:
    """What has come through a child's three pipes so far."""

    def __init__(self) -> None:
        self.capture = Capture()
        self.fields: dict[str, Any] = {}
        self.fault_report = bytearray()
        self._unfinished_event = bytearray()

    def feed_events(self, data: bytes) -> None:
        """Add each complete line, which is a JSON object, to `fields`."""
        self._unfinished_event += data
        if b"\n" in data:
            *lines, self._unfinished_event = self._unfinished_event.split(b"\n")
            for line in lines:
                self.fields.update(json.loads(line))

    def feed_fault_report(self, data: bytes) -> None:
        room = _FAULT_REPORT_BYTES - len(self.fault_report)
        self.fault_report += data[:room]

    def python_stack(self) -> str:
        """Return Python's report of a fatal signal, without its long list of modules, or "" if none came."""
        report, _, _ = self.fault_report.decode(errors="replace").partition("\nExtension modules:")
        return report.strip()


class _LimitGuard:
    """Kills a child's process group when it passes a limit, deadlocks, or hangs after a fault."""

    def __init__(self, pid: int, limits: Limits, overseer: Overseer | None) -> None:
        self._pid = pid
        self._overseer = overseer
        self._limits = limits
        self.memory = _MemoryGauge(pid)
        self.started_at = time.monotonic()
        # Why the guard killed the child, once it has.
        self.killed_for: Ending | None = None
        self._faulted_at: float | None = None
        # The time that does not count toward the limit, as of the last check.
        self._uncounted_seconds = 0.0
        self._checked_at = self.started_at
        self._deadlock_checked_at = self.started_at
        self._waiting_checks_in_a_row = 0

    def enforce(self, output: _ChildOutput) -> None:
        """Kill the child if it is time to. The caller repeats this at least once in each poll."""
        if self.killed_for:
            return
        self.killed_for = self._reason_to_kill(output, time.monotonic())
        if self.killed_for:
            linux.kill_group(self._pid)

    def _reason_to_kill(self, output: _ChildOutput, now: float) -> Ending | None:
        if output.fault_report:
            # The child is already dying, so no limit applies. It only gets a moment to print its stacks.
            if self._faulted_at is None:
                self._faulted_at = now
            return Crashed("SIGKILL") if now - self._faulted_at > _STACK_PRINTING_SECONDS else None
        # A child asks for more time by sending `extra_seconds`, as the judge does for its own work.
        if self._counted_seconds(output, now) > self._limits.seconds + output.fields.get("extra_seconds", 0):
            return TimedOut(self._limits.seconds)
        if self._overseer and not self._overseer.allows(output.fields):
            return TimedOut(now - self.started_at)
        if self.memory.poll(now) > self._limits.memory_mb:
            return OutOfMemory(self._limits.memory_mb)
        if self._is_deadlocked(now):
            return TimedOut(self._limits.seconds, deadlocked=True)
        return None

    def _counted_seconds(self, output: _ChildOutput, now: float) -> float:
        """Return how long the child has run, without its waits for a device, which keeps its own limits."""
        if output.fields.get("clock_is_stopped"):
            self._uncounted_seconds += now - self._checked_at
        self._checked_at = now
        return now - self.started_at - self._uncounted_seconds

    def _is_deadlocked(self, now: float) -> bool:
        """Look at the child's threads once a second, and say whether they have all waited for too long."""
        if now - self._deadlock_checked_at <= 1:
            return False
        self._deadlock_checked_at = now
        if linux.all_wait_for_each_other(self._pid):
            self._waiting_checks_in_a_row += 1
        else:
            self._waiting_checks_in_a_row = 0
        return self._waiting_checks_in_a_row > _DEADLOCK_CHECKS


class _MemoryGauge:
    """Measures the resident memory of a child and its descendants.

    Memory is polled, and not limited by an rlimit. Under an rlimit QNN cannot start threads, and a
    partitioner then silently leaves the model on the CPU.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.peak_mb = 0.0
        self._polled_at = time.monotonic()
        self._polls = 0
        self._descendants_mb = 0.0

    def poll(self, now: float) -> float:
        """Measure again unless that was just done, and return the peak so far in MB."""
        if now - self._polled_at < _POLL_SECONDS:
            return self.peak_mb
        self._polled_at = now
        self._polls += 1
        with suppress(psutil.Error):
            child = psutil.Process(self._pid)
            if self._polls % _POLLS_BETWEEN_SEARCHES == 0:
                # Only unshared memory counts, since a fork's resident size has the child's pages too.
                descendants = child.children(recursive=True)
                self._descendants_mb = sum(process.memory_full_info().uss for process in descendants) / 2**20
            self.peak_mb = max(self.peak_mb, child.memory_info().rss / 2**20 + self._descendants_mb)
        return self.peak_mb
