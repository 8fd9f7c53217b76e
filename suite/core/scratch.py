"""A command's temporary folder."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX, _LOCK = "lowercheck-", "lowercheck.lock"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A killed process cannot remove its own, so each new one first removes those whose lock is free."""
    for left in list(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*")):
        with suppress(OSError), (left / _LOCK).open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with (unnamed := folder / "lock").open("w") as lock:
            # It gets the name that others look for only once it is held.
            fcntl.flock(lock, fcntl.LOCK_EX)
            unnamed.rename(folder / _LOCK)
            yield folder
