"""Finds the parts of a pair's log and stacks that say why the pair failed."""

import re

from suite.flows import causes, log_reader
from suite.report.text import clean, head, tail

_TAIL_CHARS = 3000
_ERROR_LINES = 8
_ERROR_LINE_CHARS = 400
_FRAMES = 12
_FUNCTION_CHARS = 120
# torch prints this line when a signal arrives, and then the stack of every thread.
_START_OF_STACKS = re.compile(r"SIG[A-Z]{2,8}\(\d+\), PID")
# Python's report of a fatal signal has this line, and then the frames of the thread that got the signal.
_CRASHED_THREAD = re.compile(r"^Current thread .*\(most recent call first\):$", re.MULTILINE)


def log_excerpt(log: bytes) -> str:
    """Return the end of a log, without its harmless lines and without the stacks of a crash."""
    text = log.decode(errors="replace")
    if stacks := _START_OF_STACKS.search(text):
        text = text[: stacks.start()]
    lines = [line for line in text.splitlines() if line.strip() and not log_reader().is_harmless(line)]
    return clean(_shortened("\n".join(lines))).strip()


def _shortened(text: str) -> str:
    """Cut a long log down to its end, and the last ERROR lines that come before that end."""
    if len(text) <= _TAIL_CHARS:
        return text
    end = text[-_TAIL_CHARS:]
    # The cut is at the start of a line, since half a path would get past the scrubber.
    end = end.partition("\n")[2] or end
    earlier_lines = text[: -len(end)].splitlines()
    errors = [line[:_ERROR_LINE_CHARS] for line in earlier_lines if "ERROR" in line]
    return "\n".join([*errors[-_ERROR_LINES:], "[...]", end])


def faulting_frames(native_stack: str | None) -> str:
    """Return the top frames of a crash, one a line, each with its library and without its arguments."""
    lines = []
    for signature, offset, library in causes.native_frames(native_stack)[:_FRAMES]:
        function = signature.replace("(anonymous namespace)::", "").partition("(")[0][:_FUNCTION_CHARS]
        lines.append(f"{library}  {function} + {offset}")
    return "\n".join(lines)


def is_innermost_first(python_stack: str | None) -> bool:
    """Tell Python's report of a crash, which starts at the innermost frame, from a traceback."""
    return "(most recent call first)" in (python_stack or "")


def python_excerpt(python_stack: str | None, limit: int = 5000) -> str:
    """Return a Python stack, cut so that its innermost frames stay. Of a crash, that is its own thread."""
    if not python_stack or not is_innermost_first(python_stack):
        return tail(python_stack, limit)
    crashed_thread = _CRASHED_THREAD.search(python_stack)
    if crashed_thread is None:
        return head(python_stack, limit)
    # The other threads are only waiting, and Python lists them first.
    return head(python_stack[crashed_thread.start() :], limit)
