"""Fills what malloc hands out, so that unwritten memory cannot look like zeros. Runs in the child."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

# The number of `mallopt`'s setting for the byte that fills memory, from glibc's malloc.h.
_M_PERTURB = -6
# glibc fills with the complement of its setting. 0xFEFE is NaN in fp16, and 0xFEFEFEFE is -1.7e38 in fp32.
POISON = 0x01
ZEROS = 0xFF
UNFILLED = 0


@contextmanager
def filled(setting: int) -> Iterator[None]:
    """Have malloc fill what it hands out in the block. `setting` is `POISON`, `ZEROS` or `UNFILLED`."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_PERTURB, setting)
    try:
        yield
    finally:
        libc.mallopt(_M_PERTURB, UNFILLED)
