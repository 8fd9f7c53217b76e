"""The host's end of a connection to a device. `agent` is the other end, and describes the messages.

This uses SIGALRM and leaves a broken connection's ssh running. So it belongs in the main thread of a process
that leads its own group and is about to end: a pair's child, or the process of `asking`.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import execnet

from suite.devices import agent, spec
from suite.flows import DEVICE_PROGRAM
from suite.records.codec import decode

if TYPE_CHECKING:
    from suite.isolation.child import Send

_HARNESS = Path(__file__).with_name("harness.py")
_CLOSING_SECONDS = 2


@dataclass(frozen=True, kw_only=True)
class DeviceEnding:
    """How the process on a device ended before its work was done."""

    # Either it was killed at one of its limits,
    timed_out: bool = False
    memory_limit_mb: float = 0.0
    # or it ended by itself with this exit status, which may stand for a signal such as "SIGSEGV".
    status: int = 0
    signal: str = ""
    # Python's report of that signal.
    python_stack: str = ""


class DeviceTrouble(BaseException):
    """The connection or the device failed, which says nothing of a model. No flow's `except` catches this."""


class ProcessEnded(BaseException):
    """The process on the device has died. No flow's `except` catches this."""

    def __init__(self, ending: DeviceEnding) -> None:
        self.ending = ending


class DeviceProcess:
    """A process on a device, with a folder of its own. Both last from `start` until `close`."""

    def __init__(self, spec_text: str, send: "Send" = lambda **_: None) -> None:
        """`send` is how a pair's child reports to the worker that watches it.

        Through it, the worker is told to stop the child's clock whenever the child waits for the device.
        """
        self._spec = spec.parse(spec_text)
        self._tell_worker = send
        self._group = execnet.Group()
        self._is_connected = False
        self._sent_at = 0.0

    def start(self, *, takes_turn: bool, memory_mb: float | None = None) -> None:
        """Connect and start the process. With `takes_turn`, first wait until no other pair is running."""
        sources = {"harness.py": _HARNESS.read_text("utf-8"), "program.py": DEVICE_PROGRAM.read_text("utf-8")}
        with self._waiting():
            self._channel = self._group.makegateway(self._spec).remote_exec(agent)
            self._send("start", {"takes_turn": takes_turn, "memory_mb": memory_mb, "sources": sources})
            self._await_answer()
        self._is_connected = True

    def close(self) -> None:
        """End the process, and wait until its files are gone. A device that was lost cleans up by itself."""
        if self._is_connected:
            with suppress(DeviceTrouble), self._waiting():
                self._send("stop")
                self._await_answer()
                self._group.terminate(_CLOSING_SECONDS)
        self._is_connected = False

    def upload(self, file: Path, name: str) -> None:
        """Copy a file into the process's folder. `name` is a relative path that is not yet in use."""
        with file.open("rb") as stream, self._waiting():
            # Even an empty file must be made.
            self._send("write", name, stream.read(agent.CHUNK_BYTES))
            while data := stream.read(agent.CHUNK_BYTES):
                self._send("write", name, data)

    def download(self, name: str, file: Path) -> None:
        """Move a file from the process's folder to this machine."""
        with file.open("wb") as stream, self._waiting():
            self._send("read", name)
            self._await_answer(stream)

    def call(
        self, function: str, arguments: dict[str, Any], seconds: float, heap_fill: int = 0
    ) -> tuple[Any, float]:
        """Call a function of the device program. Return its value, and the seconds that it took there.

        What the function raises is raised here under the same name. After `seconds`, the process is killed.
        """
        request = {"function": function, "arguments": arguments, "seconds": seconds, "heap_fill": heap_fill}
        with self._waiting():
            self._send("call", request)
            reply = self._await_answer()
        if "error" not in reply:
            return reply["value"], reply["seconds"]
        if reply["is_devices_fault"]:
            raise DeviceTrouble(f"it raised {reply['error_type']}: {reply['error']}")
        # A message starts with its exception's name, and must read as it would on this machine.
        raise type(reply["error_type"], (RuntimeError,), {})(reply["error"])

    def _send(self, *message: Any) -> None:
        self._channel.send(message)
        self._sent_at = time.monotonic()
        if message[0] != "ping":
            signal.alarm(agent.SILENCE_SECONDS)

    def _await_answer(self, data_stream: BinaryIO | None = None) -> Any:
        """Take the agent's messages until it has answered, and return the answer."""
        while True:
            kind, *contents = self._channel.receive()
            signal.alarm(agent.SILENCE_SECONDS)
            if kind == "done":
                return contents[0]
            if kind == "ended":
                raise ProcessEnded(decode(DeviceEnding, contents[0]))
            if kind == "log":
                os.write(2, contents[0])
            elif kind == "data" and data_stream:
                data_stream.write(contents[0])
            if time.monotonic() - self._sent_at > 1:
                # If the agent has closed the channel, its last messages say why.
                with suppress(OSError):
                    self._send("ping")

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Raise DeviceTrouble from the block if the connection fails in any way, or falls silent."""
        previous_handler = signal.signal(signal.SIGALRM, _give_up)
        signal.alarm(agent.SILENCE_SECONDS)
        self._tell_worker(clock_is_stopped=True)
        try:
            yield
        except (Exception, DeviceTrouble) as error:
            self._is_connected = False
            raise DeviceTrouble(self._cause_of(error)) from None
        finally:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, previous_handler)
            self._tell_worker(clock_is_stopped=False)

    def _cause_of(self, error: BaseException) -> str:
        """Say as a clause what went wrong. execnet has many ways to say that a connection is gone."""
        if isinstance(error, DeviceTrouble):
            return str(error)
        if isinstance(error, AssertionError):
            # execnet's bootstrap asserts that the device's first byte is the "1" that its own code prints.
            return "its shell prints something at a login that is not interactive"
        if isinstance(error, FileNotFoundError):
            return f"{error.filename} is not installed on this machine"
        if isinstance(error, OSError) and not isinstance(error, ConnectionError):
            # A message cannot be sent once the agent has raised, and only receiving gives its exception.
            error = self._agents_error() or error
        if isinstance(error, execnet.RemoteError):
            return f"it raised {str(error).strip().splitlines()[-1]}"
        return "the connection was closed"

    def _agents_error(self) -> Exception | None:
        try:
            self._channel.waitclose(_CLOSING_SECONDS)
        except Exception as error:
            return error
        return None


def _give_up(*_: object) -> None:
    raise DeviceTrouble(f"it gave no answer for {agent.SILENCE_SECONDS} s")
