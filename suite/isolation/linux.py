"""The Linux calls that tie one process's life to another's, and make a fork cheap."""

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
# As /proc gives the system calls of x86-64.
_WAIT4, _FUTEX = "61", "202"


def signal_when_closed(lifeline: int, owner: int, number: int) -> None:
    """Have the kernel signal `owner` (negative: a group) when the pipe's other end closes.

    It works whatever the process is doing, and reaches grandchildren, which PR_SET_PDEATHSIG does not.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, owner)
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, number)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        os.kill(owner, number)


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def use_huge_pages() -> None:
    """For the present heap, so that a fork has few pages to map and to unmap. Linux before 6.1 declines."""
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    for span, access, _, _, inode, *_ in map(bytes.split, Path("/proc/self/maps").read_bytes().splitlines()):
        if (access, inode) == (b"rw-p", b"0"):
            start, end = (int(each, 16) for each in span.split(b"-"))
            madvise(start, end - start, _MADV_COLLAPSE)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def all_wait_for_each_other(pid: int) -> bool:
    """Whether every thread of a process and of its descendants waits, with no timeout, for a lock or a
    child."""

    def waits(process: psutil.Process) -> bool:
        calls = [file.read_text().split() for file in Path(f"/proc/{process.pid}/task").glob("*/syscall")]
        return bool(calls) and all(each[0] == _WAIT4 or each[:5:4] == [_FUTEX, "0x0"] for each in calls)

    with suppress(OSError, psutil.Error):
        return waits(root := psutil.Process(pid)) and all(map(waits, root.children(recursive=True)))
    return False
