"""Fills what malloc hands out, so that unwritten memory cannot look like zeros. Runs in the child."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_M_PERTURB = -6
# glibc fills with the complement of its setting. 0xFEFE is NaN in fp16, and 0xFEFEFEFE is -1.7e38 in fp32.
POISON, ZEROS = 0x01, 0xFF


@contextmanager
def filled(setting: int) -> Iterator[None]:
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_PERTURB, setting)
    try:
        yield
    finally:
        libc.mallopt(_M_PERTURB, 0)
