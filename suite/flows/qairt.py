"""Loads QAIRT. Runs in the child only, after every import: torch and torchao segfault if they come later."""

import ctypes
from functools import cache

from suite import toolchain


@cache
def load() -> str:
    """Load the libraries, so that one that cannot load says why. Returns the path of the HTP one."""
    folder = toolchain.qairt_libraries()
    assert folder is not None, "the warm parent always sets QNN_SDK_ROOT"
    for name in ("libQnnSystem.so", "libQnnHtp.so"):
        ctypes.CDLL(str(folder.resolve() / name))
    return str(folder.resolve() / "libQnnHtp.so")
