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
from suite.isolation.watch import ChildReport, Limits, Overseer, TimedOut, watch
from suite.toolchain import HERE, INSTALL, Toolchain

# One job is given up on when this many warm parents have died over it.
_MOST_PARENT_DEATHS = 4
_WARM_UP_SECONDS = 600
# The warm parent's program. Another toolchain's interpreter need not have lowercheck installed, so the last
# argument is the folder that holds `suite`. That folder is on the path only while `suite` is imported,
# because it may be a site-packages whose other packages would shadow the toolchain's own.
_BOOT = (
    "import sys; sys.path.insert(0, sys.argv.pop()); import suite; del sys.path[0]; "
    "from suite.isolation.server import main; main()"
)


class ParentKeepsDying(Exception):
    """The warm parent died each time it ran this job, so the job is what kills it."""


class _WarmParent:
    """The worker's handle on one warm parent. `server` is the other side, and describes the messages."""

    def __init__(self, scratch: Path | None, toolchain: Toolchain) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="lowercheck-", dir=scratch))
        self._socket, parents_socket = socket.socketpair()
        parents_lifeline, self._lifeline = os.pipe()
        passed_fds = (parents_socket.fileno(), parents_lifeline)
        import_root = Path(suite.__file__).parent.parent
        arguments = [str(argument) for argument in (*passed_fds, self.folder, import_root)]
        with parents_socket, (self.folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                # -P keeps the working folder off the path, where a user's file could shadow a package.
                [toolchain.python, "-P", "-c", _BOOT, *arguments],
                env=toolchain.child_environment(self.folder),
                pass_fds=passed_fds,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # The terminal's Ctrl-C then reaches only the worker, which ends the parent in good order.
                start_new_session=True,
            )
        os.close(parents_lifeline)
        self._connection = Connection(os.dup(self._socket.fileno()))
        self.warm_ups_sent = 0
        self._warm_ups_done = 0

    def send_warm_up(self, function: str, argument: Any) -> None:
        self._connection.send(("warm", function, argument))
        self.warm_ups_sent += 1

    def await_warm_ups(self) -> None:
        """Wait for every warm-up that was sent. Raises ToolchainError if one fails or takes too long."""
        while self._warm_ups_done < self.warm_ups_sent:
            if not self._connection.poll(_WARM_UP_SECONDS):
                raise ToolchainError(f"importing the toolchain took over {_WARM_UP_SECONDS} s. {INSTALL}")
            if error_traceback := self._connection.recv():
                cause = error_traceback.strip().splitlines()[-1]
                raise ToolchainError(f"the toolchain does not import: {cause}. {INSTALL}")
            self._warm_ups_done += 1

    def run_child(
        self, function: str, payload: bytes, limits: Limits, overseer: Overseer | None
    ) -> ChildReport:
        """Have the parent fork a child, and watch that child until it ends."""
        # Closing the lifeline kills the child's group, however this block or this process ends.
        with ExitStack() as workers_ends:
            # A pipe shows its end of file only once this process, too, has closed the child's end.
            with ExitStack() as childs_ends:
                log, childs_log = os.pipe()
                events, childs_events = os.pipe()
                faults, childs_faults = os.pipe()
                childs_lifeline, lifeline = os.pipe()
                childs_pipes = [childs_log, childs_events, childs_faults, childs_lifeline]
                for pipe in (log, events, faults, lifeline):
                    workers_ends.callback(os.close, pipe)
                for pipe in childs_pipes:
                    childs_ends.callback(os.close, pipe)
                self._connection.send(("fork", function, payload))
                # File descriptors can travel only with at least one byte of data.
                socket.send_fds(self._socket, [b"."], childs_pipes)
            pid = self._connection.recv()
            return watch(pid, self._connection, log, events, faults, limits, overseer)

    def last_output(self) -> str:
        with suppress(OSError):
            return (self.folder / "log").read_text(errors="replace").strip()[-600:]
        return ""

    def close(self) -> None:
        """End the parent with its descendants, and remove its folder."""
        os.close(self._lifeline)
        self._connection.close()
        self._socket.close()
        # The parent now ends its descendants and exits by itself, unless it is deep in an import.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)
        if self._process.returncode is None:
            linux.kill_group(self._process.pid)
            self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


class Launcher:
    """Runs jobs one at a time. A job is a function `f(argument, send)`, named as "module:function"."""

    def __init__(self, scratch: Path | None = None, toolchain: Toolchain = HERE) -> None:
        """No process starts until the first `warm` or `run`. Temporary folders are made in `scratch`."""
        self.toolchain = toolchain
        self.overseer: Overseer | None = None
        self._scratch = scratch
        # Every warm-up so far, so that a new parent can be brought to the state of one that died.
        self._warm_ups: list[tuple[str, Any]] = []
        self._parent: _WarmParent | None = None

    def __enter__(self) -> "Launcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the warm parent. A later job starts a new one."""
        parent = self._parent
        # Forgotten first, so that an interrupted close is not repeated on descriptors that are closed.
        self._parent = None
        if parent:
            parent.close()

    def warm(self, function: str, argument: Any) -> None:
        """Have the warm parent, and any that replaces it, call a function. Does not wait for the call."""
        self._warm_ups.append((function, argument))
        # If the parent has died, the next `run` replaces it.
        with suppress(ConnectionError):
            self._started_parent()

    @contextmanager
    def run(self, function: str, argument: Any, limits: Limits) -> Iterator[tuple[ChildReport, Path]]:
        """Run a job in a child, and give its report and its temporary folder, which lasts for the block."""
        if self.overseer:
            self.overseer.check()
        report, folder = self._run_replacing_dead_parents(function, argument, limits)
        try:
            if self.overseer and isinstance(report.ending, TimedOut):
                # A child that the overseer stopped has not timed out, and its report must not say so.
                self.overseer.check()
            yield report, folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _run_replacing_dead_parents(
        self, function: str, argument: Any, limits: Limits
    ) -> tuple[ChildReport, Path]:
        """Run a job, and start it again under a new warm parent whenever the parent dies.

        One death is not held against the job, since the kernel may have killed the parent for memory.
        """
        for _ in range(_MOST_PARENT_DEATHS):
            was_warm = False
            try:
                parent = self._started_parent()
                parent.await_warm_ups()
                was_warm = True
                # Inside the warm parent's folder, which the parent removes if this process is killed.
                folder = tempfile.mkdtemp(dir=parent.folder)
                payload = pickle.dumps((folder, argument))
                return parent.run_child(function, payload, limits, self.overseer), Path(folder)
            except (EOFError, ConnectionError):
                last_output = self._parent.last_output() if self._parent else ""
                self.close()
            except BaseException:
                # The parent may be in the middle of a reply, so it cannot be given another job.
                self.close()
                raise
        if was_warm:
            raise ParentKeepsDying
        raise ToolchainError(
            f"the process that imports the toolchain died {_MOST_PARENT_DEATHS} times. Check that there is "
            f"enough memory, and run `lowercheck doctor`. Its last output: {last_output or 'none'}"
        )

    def _started_parent(self) -> _WarmParent:
        """Return the warm parent, after starting it if need be and sending it the warm-ups that it lacks."""
        if self._parent is None:
            self._parent = _WarmParent(self._scratch, self.toolchain)
        parent = self._parent
        for function, argument in self._warm_ups[parent.warm_ups_sent :]:
            parent.send_warm_up(function, argument)
        return parent
