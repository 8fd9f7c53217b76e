"""Errors that end a command with one message and an exit status, and no traceback."""

import difflib
import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FAILURES = 1
    USAGE = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


class Stop(Exception):
    """The message names the cause and the fix."""

    exit = Exit.INCOMPLETE


class UsageError(Stop):
    """Bad usage or input, or a run that would check nothing."""

    exit = Exit.USAGE


class Refusal(UsageError):
    """Bad input that only a pair's own process can see. It stops the run, and is no result of the pair."""


class CannotLoad(UsageError):
    """A target raises or dies when it is loaded, which may be its own fault or the toolchain's."""


class ToolchainError(Stop):
    """The toolchain cannot lower anything, so no result would mean anything."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest right name, if there is one."""
    by_lower = {choice.lower(): choice for choice in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a mistyped name."""
    choices = list(dict.fromkeys(known))
    return UsageError(f"unknown {kind} {name!r}.{nearest(name, choices)} Choose from: {', '.join(choices)}.")


def disk_full() -> Stop:
    """What failed for want of room says nothing of the model, so it is not recorded."""
    return Stop(
        f"the temporary folder {os.environ.get('TMPDIR', '/tmp')} is full. The results so far are kept. "
        "Free some space or set TMPDIR, then continue with --resume."
    )


@contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM acts as Ctrl-C does. So does SIGINT in a shell's background job, which would ignore it."""
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM):
            restore.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield
