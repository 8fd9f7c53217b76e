"""Notes each of the user's files that building a case imports or reads. Runs in the child."""

import os
import site
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from suite.core.fingerprints import file_digest
from suite.flows import PACKAGES

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")


@contextmanager
def recorded(target: Path, send: Callable[..., None]) -> Iterator[None]:
    """Sends each one's path from the target's folder, with its digest. The target is first."""
    files = {target.name: file_digest(target)}
    send(files=files)
    read: set[str] = set()
    written: set[str] = set()
    listening = True

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if listening and event == "open" and not isinstance(arguments[0], int):
            (written if arguments[2] & os.O_ACCMODE else read).add(os.fsdecode(arguments[0]))

    imported = set(sys.modules)
    sys.addaudithook(on_event)
    try:
        yield
    finally:
        listening = False
        # A module that has bytecode is imported without its source being opened.
        read.update(vars(sys.modules[name]).get("__file__") or "" for name in _modules_since(imported))
        for path in sorted(_users_own(read - written)):
            if (name := os.path.relpath(path, target.parent)) not in files:
                files[name] = file_digest(path)
        send(files=files)


def _modules_since(imported: set[str]) -> Iterator[str]:
    return (name for name in set(sys.modules) - imported if hasattr(sys.modules[name], "__dict__"))


def _users_own(names: set[str]) -> Iterator[Path]:
    """Not the toolchain's, whose versions a run records, even where that is a source checkout."""
    libraries: list[Any] = [*site.getsitepackages(), site.getusersitepackages(), Path(os.__file__).parent]
    for package in ("suite", *PACKAGES):
        libraries += getattr(sys.modules.get(package), "__path__", ())
    skipped = [Path(each) for each in (*_SYSTEM, *libraries, tempfile.gettempdir())]
    for path in {Path(os.path.normpath(Path(name).absolute())) for name in names}:
        is_metadata = path.suffix == ".pyc" or path.parent.suffix == ".egg-info"
        if not is_metadata and not any(map(path.is_relative_to, skipped)) and path.is_file():
            yield path
