"""Learns what ONNX Runtime says only at its verbose level: why a node fell back, or a graph failed."""

import faulthandler
import os
import signal
from collections.abc import Callable
from contextlib import suppress

# Every node has been placed by the time that the provider starts on the first graph.
_PLACED = " ComposeGraph]"


def verbose_log(compile_verbosely: Callable[[], object], seconds: float, until_placed: bool) -> str:
    """Compiles in a fork, so that the pair's own log stays short and a crash costs only the reasons."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(round(seconds))
        for stream in (1, 2):
            os.dup2(writing, stream)
        # It would report the fork's death as the pair's.
        faulthandler.disable()
        with suppress(BaseException):
            compile_verbosely()
        os._exit(0)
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
