"""Errors that end a command with one message and an exit status, and no traceback."""

import difflib
from collections.abc import Iterable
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


class ToolchainError(Stop):
    """The toolchain cannot lower anything, so no result would mean anything."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a mistyped name, with the nearest right one."""
    by_lower = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    guess = f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
    return UsageError(f"unknown {kind} {name!r}.{guess} Choose from: {', '.join(by_lower.values())}.")
