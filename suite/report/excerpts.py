"""Finds the part of a pair's log that says why the pair failed."""

import re

from suite.flows import causes, log_reader
from suite.report.text import clean

_TAIL_CHARS = 3000
_ERROR_LINES = 8
_ERROR_LINE_CHARS = 400
_FRAMES = 12
_FUNCTION_CHARS = 120
# torch prints this line when a signal arrives, and then the stack of every thread.
_START_OF_STACKS = re.compile(r"SIG[A-Z]{2,8}\(\d+\), PID")


def log_excerpt(log: bytes, native_stack: str | None = None) -> str:
    """Return the end of a log without its harmless lines. For a crash, the faulting frames follow."""
    text = log.decode(errors="replace")
    if stacks := _START_OF_STACKS.search(text):
        text = text[: stacks.start()]
    lines = [line for line in text.splitlines() if line.strip() and not log_reader().is_harmless(line)]
    excerpt = _shortened("\n".join(lines))
    if frames := faulting_frames(native_stack):
        excerpt += f"\n\nThe faulting thread, from the faulting frame:\n{frames}"
    return clean(excerpt).strip()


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
        function = signature.partition("(")[0][:_FUNCTION_CHARS]
        lines.append(f"{library}  {function} + {offset}")
    return "\n".join(lines)
