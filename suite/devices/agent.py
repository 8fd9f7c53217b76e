"""Runs on the device: starts one process for one pair, watches it, and leaves nothing behind.

execnet sends this file's source, so it imports only the standard library. It must work on Windows, and on a
Python that is too old for the framework, so that such a device can still say what is wrong with it.

Every message is a tuple that starts with its kind. The host sends:

    start  options      take the device's turn, make a folder, and start the process
    write  name, data   add to a file in that folder
    read   name         send a file back as `data` messages, and remove it
    call   request      pass a request to the process
    ping                the host is still there
    stop                clean up

The agent answers `start`, `read`, `call` and `stop` with `done`, or with `ended` if the process died. In
between it sends `log` with the process's output, and `alive` every second.
"""

from __future__ import annotations

import errno
import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from multiprocessing.connection import Listener
from pathlib import Path
from typing import Any

CHUNK_BYTES = 2**20
# Either side gives the other up after this long without a message.
SILENCE_SECONDS = 60
_POLL_SECONDS = 0.05
_EXIT_SECONDS = 5
# Of what a dead process printed and the host has not yet got, only this much of the end is sent.
_LAST_LOG_BYTES = 8 * CHUNK_BYTES
_PAIR_PREFIX = "lowercheck-pair-"
# A process that only describes the device takes no turn. Its folder has another name, so that a pair does not
# remove it as abandoned.
_QUESTION_PREFIX = "lowercheck-question-"
# An agent has the device's turn while it listens at this address, which only one process can do. The address
# is no file, and the system frees it when its holder dies.
_LOCK_ADDRESS = r"\\.\pipe\lowercheck-device" if sys.platform == "win32" else "\0lowercheck-device"
# Windows ends a process with one of these statuses where Linux would send the signal.
_WINDOWS_FAULTS = {
    0xC0000005: "SIGSEGV",
    0xC00000FD: "SIGSEGV",
    0xC0000006: "SIGBUS",
    0xC000001D: "SIGILL",
    0xC0000094: "SIGFPE",
    0xC0000095: "SIGFPE",
    0xC0000374: "SIGABRT",
    0xC0000409: "SIGABRT",
}


class _HostIsDone(Exception):
    """The host said to stop, or closed the connection."""


class _HostIsSilent(Exception):
    """The host has sent nothing for `SILENCE_SECONDS`."""


class Agent:
    """Serves one connection."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        # The host's messages and the process's replies arrive in one queue, since Windows has no `select`
        # for pipes.
        self._events: queue.Queue[tuple[Any, ...]] = queue.Queue()
        self._cleanup = ExitStack()
        self._heard_at = self._spoke_at = time.monotonic()
        self._output_has_closed = False
        channel.setcallback(self._events.put, endmarker=("stop",))

    def serve(self) -> None:
        """Handle the host's messages until it is done, and then remove all that was made for it."""
        handlers: dict[str, Any] = {
            "start": self._start,
            "write": self._write,
            "read": self._read,
            "call": self._call,
        }
        try:
            with self._cleanup:
                while True:
                    kind, *arguments = self._next_event()
                    if kind in handlers:
                        handlers[kind](*arguments)
        except _HostIsDone:
            with suppress(OSError):
                self._channel.send(("done", None))
        except _HostIsSilent:
            # No `done` is sent, since a host that comes back would take it for the answer to its call.
            return

    def _next_event(self) -> tuple[Any, ...]:
        """Wait a moment for a message or a reply, and return it, or else an event of the kind "none"."""
        now = time.monotonic()
        if now - self._spoke_at > 1:
            self._spoke_at = now
            self._channel.send(("alive",))
        try:
            event = self._events.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            if now - self._heard_at > SILENCE_SECONDS:
                raise _HostIsSilent from None
            return ("none",)
        self._heard_at = now
        if event[0] == "stop":
            raise _HostIsDone
        if event[0] == "closed":
            self._output_has_closed = True
        return event

    def _start(self, options: dict[str, Any]) -> None:
        if options["takes_turn"]:
            self._take_turn()
        prefix = _PAIR_PREFIX if options["takes_turn"] else _QUESTION_PREFIX
        self._folder = Path(tempfile.mkdtemp(prefix=prefix))
        self._cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
        for name, source in options["sources"].items():
            (self._folder / name).write_text(source, encoding="utf-8")
        self._memory_limit_mb = options["memory_mb"] or 0.8 * _megabytes_in("/proc/meminfo", "MemTotal")
        self._start_process()
        self._channel.send(("done", None))

    def _take_turn(self) -> None:
        """Wait until no other pair is on this device, from this host or any other."""
        while True:
            try:
                self._cleanup.enter_context(Listener(_LOCK_ADDRESS))
                break
            except OSError as error:
                # Windows denies access to a pipe that exists, and Linux says that the address is in use.
                if error.errno != (errno.EACCES if sys.platform == "win32" else errno.EADDRINUSE):
                    raise
            self._next_event()
        # No other agent has a pair now. So such a folder is from one that was killed, or lost its power.
        for abandoned in Path(tempfile.gettempdir()).glob(f"{_PAIR_PREFIX}*"):
            shutil.rmtree(abandoned, ignore_errors=True)

    def _start_process(self) -> None:
        folder = str(self._folder)
        variables = {
            **os.environ,
            **dict.fromkeys(["TMPDIR", "TEMP", "TMP"], folder),
            # As on the host: malloc does not fill a block that comes from its per-thread cache.
            "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
            "PYTHONUTF8": "1",
        }
        log_file = self._folder / "log.txt"
        with log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-B", "-u", "harness.py"],
                cwd=folder,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._is_busy = False
        self._log = self._cleanup.enter_context(log_file.open("rb"))
        self._cleanup.callback(self._end_process)
        threading.Thread(target=self._queue_replies, daemon=True).start()

    def _queue_replies(self) -> None:
        for line in self._process.stdout or ():
            # A site's own start-up code may print before the harness has taken over the output.
            if line.startswith(b"{") and line.endswith(b"\n"):
                self._events.put(("reply", json.loads(line)))
        self._events.put(("closed",))

    def _end_process(self) -> None:
        """Let an idle process release the NPU in good order, and kill any other."""
        assert self._process.stdin
        if self._is_busy:
            self._process.kill()
        with suppress(OSError):
            self._process.stdin.close()
        if self._exit_status() is None:
            self._process.kill()
            self._exit_status()

    def _exit_status(self) -> int | None:
        """Wait a while for the process to end. One that is stuck in a driver may outlive even a kill."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(_EXIT_SECONDS)
        return None

    def _write(self, name: str, data: bytes) -> None:
        file = self._folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as stream:
            stream.write(data)

    def _read(self, name: str) -> None:
        file = self._folder / name
        with file.open("rb") as stream:
            for data in iter(lambda: stream.read(CHUNK_BYTES), b""):
                self._channel.send(("data", data))
        file.unlink()
        self._channel.send(("done", None))

    def _call(self, request: dict[str, Any]) -> None:
        """Have the process make one call. Send its reply and the time that it took, or else how it ended."""
        assert self._process.stdin
        self._is_busy = True
        started_at = time.monotonic()
        with suppress(OSError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        while True:
            kind, *arguments = self._next_event()
            seconds = time.monotonic() - started_at
            ending = None if kind == "reply" else self._ending(is_late=seconds > request["seconds"])
            if ending:
                self._log.seek(max(self._log.tell(), self._log_size() - _LAST_LOG_BYTES))
                self._send_log(_LAST_LOG_BYTES)
                self._channel.send(("ended", ending))
                return
            if kind == "reply":
                self._is_busy = False
                self._send_log(self._log_size() - self._log.tell())
                self._channel.send(("done", {**arguments[0], "seconds": seconds}))
                return
            # A process may print faster than its output can be sent, and its limits must still be checked.
            self._send_log(CHUNK_BYTES)

    def _log_size(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def _send_log(self, most_bytes: int) -> None:
        """Send the next part of the process's output."""
        while most_bytes > 0 and (data := self._log.read(min(most_bytes, CHUNK_BYTES))):
            self._channel.send(("log", data))
            most_bytes -= len(data)

    def _ending(self, *, is_late: bool) -> dict[str, Any] | None:
        """Say how the process has ended, after killing it if it is past a limit. None means that it runs."""
        if self._output_has_closed:
            status = self._exit_status() or 0
            fault_file = self._folder / "fault.txt"
            fault = fault_file.read_text("utf-8", errors="replace") if fault_file.exists() else ""
            return {"status": status, "signal": signal_of(status), "python_stack": fault}
        if is_late:
            self._process.kill()
            return {"timed_out": True}
        if _megabytes_in(f"/proc/{self._process.pid}/status", "VmRSS") > self._memory_limit_mb:
            self._process.kill()
            return {"memory_limit_mb": self._memory_limit_mb}
        return None


def signal_of(status: int) -> str:
    """Name the signal that a process with this exit status died of, or return "" if it only exited."""
    if status >= 0:
        return _WINDOWS_FAULTS.get(status, "")
    try:
        return signal.Signals(-status).name
    except ValueError:
        return f"SIG{-status}"


def _megabytes_in(file: str, field: str) -> float:
    """Read a size from one of Linux's files. It is 0 on any other system, which then has no memory limit."""
    try:
        kilobytes = re.search(rf"^{field}:\s+(\d+)", Path(file).read_text(), re.MULTILINE)
    except OSError:
        return 0
    return int(kilobytes[1]) / 1024 if kilobytes else 0


def _main(channel: Any) -> None:
    # A device that shuts down sends these, and an exception then runs the clean-up.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    Agent(channel).serve()


if __name__ == "__channelexec__":
    _main(globals()["channel"])
