"""The soak's pairs. A third of them misbehave, and each one's name says how."""

import ctypes
import os
import signal
import time

import torch

from suite import case

COUNT = int(os.environ.get("SOAK_PAIRS", "2000"))
FAULTS = ("segfault", "hang", "flood", "memory")


def numbers(fault: str | None) -> dict[str, list[int]]:
    return {"n": [n for n in range(COUNT) if (None if n % 3 else FAULTS[n // 3 % len(FAULTS)]) == fault]}


@case(grid=numbers(None))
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


@case(grid=numbers("memory"))
def memory() -> None:
    held = [b"x" * 2**24 for _ in range(40)]
    time.sleep(len(held))
