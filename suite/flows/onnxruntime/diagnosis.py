"""Learns what ONNX Runtime says only at its verbose level: why a node fell back, or a graph failed."""

import faulthandler
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

# Every node has been placed by the time that the provider starts on the first graph.
_PLACED = " ComposeGraph]"


def verbose_log(compile_verbosely: Callable[[], object], seconds: float, *, until_placed: bool) -> str:
    """Compile in a fork, and return its log. With `until_placed`, stop once every node has its provider.

    The fork keeps the pair's own log short, and if it crashes, only the reasons are lost.
    """
    reading, writing = os.pipe()
    pid = os.fork()
    if pid == 0:
        _run_in_fork(compile_verbosely, seconds, writing)
    os.close(writing)
    lines = []
    with os.fdopen(reading, errors="replace") as log:
        for line in log:
            if until_placed and _PLACED in line:
                break
            lines.append(line)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return "".join(lines)


def _run_in_fork(compile_verbosely: Callable[[], object], seconds: float, log_descriptor: int) -> NoReturn:
    """Compile with all output sent to `log_descriptor`, and end this process within `seconds`."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(round(seconds))
    for stream in (1, 2):
        os.dup2(log_descriptor, stream)
    # The fault handler would report the fork's death as the pair's.
    faulthandler.disable()
    with suppress(BaseException):
        compile_verbosely()
    os._exit(0)
