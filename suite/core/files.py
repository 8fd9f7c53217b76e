"""Replaces a file atomically, and locks a folder for one command."""

import fcntl
import os
from pathlib import Path

from suite.core.errors import UsageError


def write_whole(file: Path, text: str) -> None:
    """Replace `file` atomically, so that a kill leaves the old content or the new, and never a part."""
    draft = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    draft.write_text(text, encoding="utf-8", errors="replace")
    draft.replace(file)


def lock_folder(folder: Path, descriptor: int, holder: str) -> None:
    """Lock an open file of `folder` until it is closed, or refuse because another `holder` has locked it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UsageError(f"another {holder} is writing to {folder}. Wait, or give another --out.") from None
