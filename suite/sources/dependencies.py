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

_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")


@contextmanager
def recorded(target: Path, send: Callable[..., None]) -> Iterator[None]:
    """Send the digest of each file that the block reads, by its path from the target's folder.

    The target comes first, and is also sent before the block starts, in case the child dies in there.
    """
    digests = {target.name: file_digest(target)}
    send(files=digests)
    read_paths: set[str] = set()
    written_paths: set[str] = set()
    # An audit hook can never be removed, so it is switched off instead.
    is_listening = True

    def note_opened_file(event: str, arguments: tuple[Any, ...]) -> None:
        if not is_listening or event != "open":
            return
        file, _mode, flags = arguments
        if isinstance(file, int):
            return
        if flags & os.O_ACCMODE == os.O_RDONLY:
            read_paths.add(os.fsdecode(file))
        else:
            written_paths.add(os.fsdecode(file))

    earlier_modules = set(sys.modules)
    sys.addaudithook(note_opened_file)
    try:
        yield
    finally:
        is_listening = False
        # A module that has bytecode is imported without its source being opened.
        read_paths.update(_source_files_of(set(sys.modules) - earlier_modules))
        for path in sorted(_users_files_among(read_paths - written_paths)):
            name = os.path.relpath(path, target.parent)
            if name not in digests:
                digests[name] = file_digest(path)
        send(files=digests)


def _source_files_of(module_names: set[str]) -> Iterator[str]:
    for name in module_names:
        # Asking a lazy module for `__file__` could run its code, so the module's own dict is read.
        if file := getattr(sys.modules[name], "__dict__", {}).get("__file__"):
            yield file


def _users_files_among(names: set[str]) -> Iterator[Path]:
    """Yield the files that are not the system's, the toolchain's, temporary or Python's own metadata."""
    skipped_folders = [
        Path(folder) for folder in (*_SYSTEM_FOLDERS, *_library_folders(), tempfile.gettempdir())
    ]
    for path in {Path(os.path.normpath(Path(name).absolute())) for name in names}:
        is_metadata = path.suffix == ".pyc" or path.parent.suffix == ".egg-info"
        is_skipped = any(path.is_relative_to(folder) for folder in skipped_folders)
        if not is_metadata and not is_skipped and path.is_file():
            yield path


def _library_folders() -> list[str | Path]:
    """Return the toolchain's folders. A run records its versions, even where it is a source checkout."""
    folders: list[str | Path] = [
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(os.__file__).parent,
    ]
    for package in ("suite", *PACKAGES):
        folders += getattr(sys.modules.get(package), "__path__", ())
    return folders
