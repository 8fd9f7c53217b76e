"""The Linux calls that tie one process's life to another's, make a fork cheap, and show a deadlock."""

import ctypes
import fcntl
import os
import select
import signal
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_MADV_COLLAPSE = 25
# The numbers of two system calls on x86-64, as /proc spells them.
_WAIT4 = "61"
_FUTEX = "202"


def signal_when_closed(lifeline: int, owner: int, signal_number: int) -> None:
    """Have the kernel signal `owner` when the other end of the pipe `lifeline` closes.

    `owner` is a process id, or the negative of a process group's. This works whatever the process is doing,
    and reaches grandchildren, which PR_SET_PDEATHSIG does not.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, owner)
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal_number)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)
    # The kernel sends nothing for a pipe that closed before now. Nobody writes to a lifeline, so it is
    # readable only if it has closed.
    readable, _, _ = select.select([lifeline], [], [], 0)
    if readable:
        os.kill(owner, signal_number)


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent dies."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def adopt_orphans() -> None:
    """Make this process, in place of init, the new parent of any descendant whose own parent dies."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def use_huge_pages() -> None:
    """Move the present heap into huge pages, so that a fork has few pages to map and to unmap.

    Linux before 6.1 declines, which does no harm.
    """
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    for mapping in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _offset, _device, inode, *_path = mapping.split()
        # The heap is the memory that is writable, private, and backed by no file.
        if permissions == b"rw-p" and inode == b"0":
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            madvise(start, end - start, _MADV_COLLAPSE)


def kill_group(leader: int) -> None:
    """Kill every process in the group that `leader` leads, if any is left."""
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def all_wait_for_each_other(pid: int) -> bool:
    """Say whether every thread of a process, and of all its descendants, is waiting for another."""
    with suppress(OSError, psutil.Error):
        root = psutil.Process(pid)
        return _all_threads_wait(root) and all(map(_all_threads_wait, root.children(recursive=True)))
    return False


def _all_threads_wait(process: psutil.Process) -> bool:
    """Say whether each thread of one process is waiting for a child, or for a lock with no timeout."""
    files = Path(f"/proc/{process.pid}/task").glob("*/syscall")
    system_calls = [file.read_text().split() for file in files]
    return bool(system_calls) and all(map(_is_endless_wait, system_calls))


def _is_endless_wait(system_call: list[str]) -> bool:
    """Read the words of a thread's `syscall` file: "running", or a call's number and its arguments."""
    number, *arguments = system_call
    if number == _FUTEX:
        timeout_pointer = arguments[3]
        return timeout_pointer == "0x0"
    return number == _WAIT4
