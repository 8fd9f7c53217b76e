"""The soak's pairs. Each one's name says how it behaves.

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

NUMBERS = range(*map(int, Path(__file__).stem.split("-")))
# Of each 100 pairs. The others skip, which costs a fork and a record but no export.
KINDS = ["innocent"] * 4 + ["segfault"] * 2 + ["hang", "flood", "line", "memory"]


def numbers(kind: str | None) -> dict[str, list[int]]:
    return {"n": [n for n in NUMBERS if (None if n % 10 else KINDS[n // 10 % len(KINDS)]) == kind]}


@case(grid=numbers(None))
def idle() -> None:
    # The soak leaves this file to ask for one full temporary folder.
    if (wish := Path(os.environ["SOAK_FULL"])).exists():
        wish.unlink(missing_ok=True)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    raise Skip("it has nothing to do")


@case(grid=numbers("innocent"))
def innocent() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    return torch.nn.Tanh(), (torch.randn(4, 8),)


@case(grid=numbers("segfault"))
def segfault() -> None:
    ctypes.string_at(0)


@case(grid=numbers("hang"), timeout=0.5)
def hang() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)


@case(grid=numbers("flood"))
def flood() -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    os.write(2, b"noise\n" * 2_000_000)
    return innocent()


@case(grid=numbers("line"))
def line() -> None:
    os.write(2, b"[ERROR] " + b"a/b " * 3_000_000)
    raise RuntimeError("x " * 1_000_000)


@case(grid=numbers("memory"))
def memory() -> None:
    held = [b"x" * 2**24 for _ in range(40)]
    time.sleep(len(held))
