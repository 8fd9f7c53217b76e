"""Runs in the warm parent: imports what it is told to, and forks one child for each job. Never loads QNN.

The worker sends `(command, "module:function", payload)` over a socket, and the replies are these:

- "warm": this process calls the function itself, and replies with None or with a traceback.
- "fork": four pipes follow on the same socket, and a child calls the function. This process replies with
  the child's id at once, and with its exit code and peak memory when it has ended.
"""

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
# The log, the events, the faults and the lifeline, which `child.main` explains.
_PIPES_OF_A_CHILD = 4


def main() -> None:
    """Serve the worker until it closes the socket or the lifeline, and then clean up and exit."""
    socket_fd = int(sys.argv[1])
    lifeline = int(sys.argv[2])
    scratch = Path(sys.argv[3])
    # A user's case file may parse the command line when it is imported.
    del sys.argv[1:]

    def clean_up_and_exit(*_: object) -> NoReturn:
        _end_descendants()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    # The lifeline sends a signal that can be handled, because after the worker's death only this process is
    # left to clean up. The handler comes first, since the lifeline may have closed already.
    signal.signal(signal.SIGIO, clean_up_and_exit)
    linux.signal_when_closed(lifeline, os.getpid(), signal.SIGIO)
    linux.adopt_orphans()
    # Children inherit this. Their crashes are expected, and each would otherwise dump a large core file.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Collections during the imports find little, and each one walks everything imported so far.
    gc.disable()

    # Two views of one socket: the first carries Python objects, and the second file descriptors.
    worker = Connection(socket_fd)
    descriptor_socket = socket.socket(fileno=os.dup(socket_fd))
    with suppress(EOFError, ConnectionError):
        _serve(worker, descriptor_socket, lifeline)
    clean_up_and_exit()


def _serve(worker: Connection, descriptor_socket: socket.socket, lifeline: int) -> NoReturn:
    """Obey the worker's commands, one at a time. Raises EOFError or ConnectionError when it has gone."""
    jobs = 0
    while True:
        command, function, payload = worker.recv()
        if command == "warm":
            worker.send(_warm(function, payload))
            continue
        _, pipes, _, _ = socket.recv_fds(descriptor_socket, 1, _PIPES_OF_A_CHILD)
        jobs += 1
        if jobs == _JOBS_BEFORE_HUGE_PAGES:
            linux.use_huge_pages()
        # The child's collector then leaves the inherited objects alone, and so does not copy their pages.
        gc.freeze()
        pid = os.fork()
        if pid == 0:
            # If the child kept the socket open, the worker would not notice this process's death.
            for inherited in (worker.fileno(), descriptor_socket.fileno(), lifeline):
                os.close(inherited)
            child.main(function, payload, *pipes)
        for pipe in pipes:
            os.close(pipe)
        worker.send(pid)
        worker.send(_wait_for_child(pid))


def _warm(function: str, payload: object) -> str | None:
    """Call a function in this process, and return its traceback if it raises.

    The worker is told of the error, because children must not silently run without their warm-up.
    """
    try:
        pkgutil.resolve_name(function)(payload)
    except Exception:
        return traceback.format_exc()
    return None


def _wait_for_child(pid: int) -> tuple[int, float]:
    """Wait for a child, kill whatever it left running, and return its exit code and its peak memory in MB.

    The code of a child that a signal killed is the negative of the signal's number.
    """
    _, status, usage = os.wait4(pid, 0)
    linux.kill_group(pid)
    _end_descendants()
    return os.waitstatus_to_exitcode(status), usage.ru_maxrss / 1024


def _end_descendants() -> None:
    """Kill and reap every descendant of this process.

    That includes any which left the child's group, because as orphans they became this process's children.
    """
    # `waitpid` raises ChildProcessError when no child is left, which ends the loop.
    with suppress(ChildProcessError):
        while True:
            reaped_pid, _ = os.waitpid(-1, os.WNOHANG)
            if reaped_pid:
                continue
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            os.waitpid(-1, 0)
