"""Runs in the worker: keeps a warm parent, replaces it when it dies, and has it fork each job."""

import os
import pickle
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import suite
from suite.core.errors import ToolchainError
from suite.isolation import linux
from suite.isolation.watch import ChildReport, Limits, watch
from suite.toolchain import HERE, INSTALL, Toolchain

_PARENT_DEATHS = 4
_WARM_SECONDS = 600
# -P keeps the working folder off the path, where a user's file could shadow a package.
_BOOT = (
    "import sys; sys.path.insert(0, sys.argv.pop()); import suite; del sys.path[0]; "
    "from suite.isolation.server import main; main()"
)


class ParentKeepsDying(Exception):
    """The warm parent died each time it ran this job, so the job is what kills it."""


class _Parent:
    def __init__(self, scratch: Path | None, toolchain: Toolchain) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="lowercheck-", dir=scratch))
        self.socket, theirs = socket.socketpair()
        watched, self._lifeline = os.pipe()
        passed = (theirs.fileno(), watched)
        root = Path(suite.__file__).parent.parent
        with theirs, (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [toolchain.python, "-P", "-c", _BOOT, *map(str, (*passed, self.folder, root))],
                env=toolchain.child_environment(self.folder),
                pass_fds=passed,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        os.close(watched)
        self.connection = Connection(os.dup(self.socket.fileno()))
        self.warm_ups_sent = 0
        self.warm_ups_done = 0

    def last_words(self) -> str:
        with suppress(OSError):
            return (self.folder / "log").read_text(errors="replace").strip()[-600:]
        return ""

    def close(self) -> None:
        os.close(self._lifeline)
        self.connection.close()
        self.socket.close()
        # It ends its descendants by itself, unless it is deep in an import.
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(0.5)
        if self.process.returncode is None:
            linux.kill_group(self.process.pid)
            self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


class Launcher:
    """Runs jobs one at a time. A job is a function `f(argument, send)`, named as "module:function"."""

    def __init__(self, scratch: Path | None = None, toolchain: Toolchain = HERE) -> None:
        self._scratch, self.toolchain = scratch, toolchain
        self._warm_ups: list[tuple[str, Any]] = []
        self._parent: _Parent | None = None

    def __enter__(self) -> "Launcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        parent, self._parent = self._parent, None
        if parent:
            parent.close()

    def warm(self, function: str, argument: Any) -> None:
        """Have the warm parent, and any that replaces it, call a function. Does not wait for it."""
        self._warm_ups.append((function, argument))
        with suppress(ConnectionError):
            self._start()

    @contextmanager
    def run(self, function: str, argument: Any, limits: Limits) -> Iterator[tuple[ChildReport, Path]]:
        """The job's outcome, and its temporary folder, which lasts until the block ends."""
        for deaths in range(1, _PARENT_DEATHS + 1):
            warmed = False
            try:
                parent = self._start()
                _await_warm_ups(parent)
                warmed = True
                # Inside the warm parent's folder, which the parent removes if this process is killed.
                folder = tempfile.mkdtemp(dir=parent.folder)
                outcome = _fork(parent, function, pickle.dumps((folder, argument)), limits)
            except (EOFError, ConnectionError):
                said = self._parent.last_words() if self._parent else ""
                self.close()
                if deaths < _PARENT_DEATHS:
                    continue
                if warmed:
                    raise ParentKeepsDying from None
                raise ToolchainError(
                    f"the process that imports the toolchain died {deaths} times. Check that there is "
                    f"enough memory, and run `lowercheck doctor`. Its last output: {said or 'none'}"
                ) from None
            except BaseException:
                self.close()
                raise
            try:
                yield outcome, Path(folder)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
            return

    def _start(self) -> _Parent:
        parent = self._parent = self._parent or _Parent(self._scratch, self.toolchain)
        for function, argument in self._warm_ups[parent.warm_ups_sent :]:
            parent.connection.send(("warm", function, argument))
            parent.warm_ups_sent += 1
        return parent


def _await_warm_ups(parent: _Parent) -> None:
    while parent.warm_ups_done < parent.warm_ups_sent:
        if not parent.connection.poll(_WARM_SECONDS):
            raise ToolchainError(f"importing the toolchain took over {_WARM_SECONDS} s. {INSTALL}")
        if error := parent.connection.recv():
            cause = error.strip().splitlines()[-1]
            raise ToolchainError(f"the toolchain does not import: {cause}. {INSTALL}")
        parent.warm_ups_done += 1


def _fork(parent: _Parent, function: str, payload: bytes, limits: Limits) -> ChildReport:
    # Closing the lifeline kills the child's group, however this block or this process ends.
    with ExitStack() as ours:
        with ExitStack() as theirs:
            (log, log_end), (events, events_end), (faults, faults_end), (watched, lifeline) = (
                os.pipe() for _ in range(4)
            )
            passed = [log_end, events_end, faults_end, watched]
            for pipe in (log, events, faults, lifeline):
                ours.callback(os.close, pipe)
            for pipe in passed:
                theirs.callback(os.close, pipe)
            parent.connection.send(("fork", function, payload))
            socket.send_fds(parent.socket, [b"."], passed)
        return watch(parent.connection.recv(), parent.connection, log, events, faults, limits)
