"""Errors that end a command with one message and an exit status, and no traceback."""

import difflib
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum


class Exit(IntEnum):
    """The exit status of a command."""

    OK = 0
    # Some pair failed, and no baseline expects that.
    FAILURES = 1
    # The command or its input is wrong, or nothing was checked.
    USAGE = 2
    # Some selected pairs have no result, or the toolchain cannot be used.
    INCOMPLETE = 3
    INTERRUPTED = 130


class Stop(Exception):
    """Ends the command with the status in `exit`. The message names the cause and the fix."""

    exit = Exit.INCOMPLETE


class UsageError(Stop):
    """The usage or the input is bad, or the run would check nothing."""

    exit = Exit.USAGE


class Refusal(UsageError):
    """The input is bad in a way that only a pair's own process can see.

    A refusal stops the run, and is not recorded as the pair's result.
    """


class CannotLoad(UsageError):
    """A target raises or dies when it is loaded, which may be its own fault or the toolchain's."""


class ToolchainError(Stop):
    """The toolchain cannot lower anything, so no result would mean anything."""


class OutOfTime(Exception):
    """A budget ended before a step did, so that step's outcome is unknown. The budget's owner catches it."""


def print_error(message: object) -> None:
    """Print an error or a warning on standard error, after the program's name."""
    print(f"lowercheck: {message}", file=sys.stderr)


def nearest(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the known name that is most like `name`, or "" if none is like it."""
    by_lower_case = {choice.lower(): choice for choice in known}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Return the error for a mistyped name, which offers the nearest right one and lists them all."""
    choices = list(dict.fromkeys(known))
    return UsageError(f"unknown {kind} {name!r}.{nearest(name, choices)} Choose from: {', '.join(choices)}.")


def disk_full() -> Stop:
    """Return the error for a full temporary folder.

    A pair that fails for want of room says nothing of its model, so the run stops without recording it.
    """
    return Stop(
        f"the temporary folder {os.environ.get('TMPDIR', '/tmp')} is full. The results so far are kept. "
        "Free some space or set TMPDIR, then continue with --resume."
    )


@contextmanager
def interruptible() -> Iterator[None]:
    """Make SIGTERM and SIGINT raise KeyboardInterrupt until the block ends.

    SIGINT needs this too, because a shell starts a background job with that signal ignored.
    """
    with ExitStack() as restore:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handler = signal.signal(signal_number, signal.default_int_handler)
            restore.callback(signal.signal, signal_number, previous_handler)
        yield
