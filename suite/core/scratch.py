"""A command's temporary folder."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "lowercheck-"
_LOCK = "lowercheck.lock"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a temporary folder, hold a lock in it until the block ends, and then remove it."""
    _remove_abandoned_folders()
    owner = os.getpid()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        lock_file = folder / "lock"
        with lock_file.open("w") as lock:
            # The file is locked before it gets the name that other commands look for. Otherwise one of
            # them could find it free, and remove this folder.
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock_file.rename(folder / _LOCK)
            yield folder
    finally:
        # A program that calls lowercheck may fork, and the copy's exit must leave the folder alone.
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned_folders() -> None:
    """Remove the folders of commands that were killed. The kernel freed their locks when they died."""
    for folder in list(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*")):
        with suppress(OSError), (folder / _LOCK).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
