"""Runs in the warm parent: imports what it is told to, and forks one child a job. It never loads QNN."""

import gc
import os
import pkgutil
import resource
import shutil
import signal
import socket
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import psutil

from suite.isolation import child, linux

# Moving the heap can take a second or two, which a short run would not earn back.
_JOBS_BEFORE_HUGE_PAGES = 25


def main() -> None:
    socket_fd, lifeline, scratch = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    del sys.argv[1:]

    def leave(*_: object) -> NoReturn:
        _end_descendants()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    signal.signal(signal.SIGIO, leave)
    linux.signal_when_closed(lifeline, os.getpid(), signal.SIGIO)
    linux.adopt_orphans()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Collections during the imports find little, and each one walks everything imported so far.
    gc.disable()

    worker = Connection(socket_fd)
    descriptors = socket.socket(fileno=os.dup(socket_fd))
    with suppress(EOFError, ConnectionError):
        jobs = 0
        while True:
            command, function, payload = worker.recv()
            if command == "warm":
                worker.send(_warm(function, payload))
                continue
            pipes = socket.recv_fds(descriptors, 1, 4)[1]
            if (jobs := jobs + 1) == _JOBS_BEFORE_HUGE_PAGES:
                linux.use_huge_pages()
            gc.freeze()
            pid = os.fork()
            if pid == 0:
                for inherited in (socket_fd, descriptors.fileno(), lifeline):
                    os.close(inherited)
                child.main(function, payload, *pipes)
            for pipe in pipes:
                os.close(pipe)
            worker.send(pid)
            _, status, usage = os.wait4(pid, 0)
            linux.kill_group(pid)
            _end_descendants()
            worker.send((os.waitstatus_to_exitcode(status), usage.ru_maxrss / 1024))
    leave()


def _warm(function: str, payload: object) -> str | None:
    """The error, if there is one: children must not silently run cold."""
    try:
        pkgutil.resolve_name(function)(payload)
    except Exception:
        return traceback.format_exc()
    return None


def _end_descendants() -> None:
    """Those that left the child's group too: as orphans they became this process's children."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            os.waitpid(-1, 0)
