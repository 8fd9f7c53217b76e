"""The cases of the soak benchmark. Each one's name says how it behaves.

Every child imports its case's file, so the soak makes many copies, each named FIRST-END.py for its numbers.
"""

import ctypes
import errno
import os
import signal
import time
from pathlib import Path

import torch

from suite import Skip, case

FIRST, END = map(int, Path(__file__).stem.split("-"))
# Every tenth case is of one of these kinds, in turn. The others are idle: they skip, which costs a fork and a
# record but no export.
KINDS = ["innocent"] * 4 + ["segfault"] * 2 + ["hang", "flood", "line", "memory"]


def kind_of(number: int) -> str:
    tens, remainder = divmod(number, 10)
    return KINDS[tens % len(KINDS)] if remainder == 0 else "idle"


def grid_of(kind: str) -> dict[str, list[int]]:
    """Return a grid with one point for each of this file's numbers that is of this kind."""
    return {"n": [number for number in range(FIRST, END) if kind_of(number) == kind]}


@case(grid=grid_of("idle"))
def idle() -> None:
    # The soak leaves this file to ask for one full temporary folder.
    request_file = Path(os.environ["SOAK_FULL"])
    if request_file.exists():
        request_file.unlink(missing_ok=True)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    raise Skip("it has nothing to do")


@case(grid=grid_of("innocent"))
def innocent() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    return torch.nn.Tanh(), (torch.randn(4, 8),)


@case(grid=grid_of("segfault"))
def segfault() -> None:
    ctypes.string_at(0)


@case(grid=grid_of("hang"), timeout=0.5)
def hang() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)


@case(grid=grid_of("flood"))
def flood() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    os.write(2, b"noise\n" * 2_000_000)
    return innocent()


@case(grid=grid_of("line"))
def line() -> None:
    """Print one enormous line, and raise an error with another."""
    os.write(2, b"[ERROR] " + b"a/b " * 3_000_000)
    raise RuntimeError("x " * 1_000_000)


@case(grid=grid_of("memory"))
def memory() -> None:
    """Hold 640 MB, which with torch itself is over the soak's limit, until the process is killed."""
    blocks = [b"x" * 2**24 for _ in range(40)]
    time.sleep(len(blocks))
