"""The part of a pair's log that says why it failed."""

import re

from suite.flows import causes, log_reader
from suite.report.text import clean

_TAIL_CHARS = 3000
_ERROR_LINES, _FRAMES = 8, 12
_STACKS = re.compile(r"SIG[A-Z]{2,8}\(\d+\), PID")


def log_excerpt(data: bytes, native_stack: str | None = None) -> str:
    """The log's end, after the last ERROR lines before it. A crash's ends at the faulting frames."""
    text = data.decode(errors="replace")
    if found := _STACKS.search(text):
        text = text[: found.start()]
    lines = [line for line in text.splitlines() if line.strip() and not log_reader().is_harmless(line)]
    end = (text := "\n".join(lines))[-_TAIL_CHARS:]
    if end != text:
        # At a line's start, since half a path would get past the scrubber.
        end = end.partition("\n")[2] or end
        errors = [line[:400] for line in text[: -len(end)].splitlines() if "ERROR" in line]
        end = "\n".join([*errors[-_ERROR_LINES:], "[...]", end])
    if frames := faulting_frames(native_stack):
        end += f"\n\nThe faulting thread, from the faulting frame:\n{frames}"
    return clean(end).strip()


def faulting_frames(native_stack: str | None) -> str:
    frames = causes.native_frames(native_stack)[:_FRAMES]
    return "\n".join(f"{home}  {name.partition('(')[0][:120]} + {offset}" for name, offset, home in frames)
