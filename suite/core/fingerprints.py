"""Tells one model from another of the same name, by the content of the files that it is built from."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

_DIGITS = 16
# What Windows and macOS leave in a folder, apart from names that start with a dot.
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def file_digest(path: Path) -> str:
    """Return a digest of the file's content, or "" if the file cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]
    except OSError:
        return ""


def digest_of(data: object) -> str:
    """Digest JSON data. Unlike `fingerprint`, it keeps which name each value has."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:_DIGITS]


def option_digests(paths: Mapping[str, str]) -> dict[str, str]:
    """Digest the file or folder of each setting in `paths`, under the name of its option."""
    return {
        f"--{name.replace('_', '-')}": (_data_digest if name == "data" else _path_digest)(Path(path))
        for name, path in paths.items()
    }


def named_file_digests(values: Iterable[str]) -> dict[str, str]:
    """Digest each file that one of these values names, be it whole or as an item between commas or colons."""
    names = {name for value in values for name in (value, *re.split("[,:]", value))}
    # Unlike `Path.is_file`, this does not raise for a value that is too long to be a path.
    return {name: file_digest(Path(name)) for name in sorted(filter(os.path.isfile, names))}


def visible_files(folder: Path) -> dict[str, Path]:
    """Return the files under a folder by their paths in it, sorted, and without what a system hides there."""
    files = {}
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = filter(_is_visible, subfolders)
        for file in (Path(parent, name) for name in names if _is_visible(name)):
            if file.is_file():
                files[file.relative_to(folder).as_posix()] = file
    return dict(sorted(files.items()))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def _data_digest(path: Path) -> str:
    """Digest --data. A folder may be huge, and a result's `files` has the content of the samples in use."""
    if path.is_dir():
        return digest_of({name: file.stat().st_size for name, file in visible_files(path).items()})
    return file_digest(path)


def _path_digest(path: Path) -> str:
    if path.is_dir():
        return digest_of({file.name: file_digest(file) for file in path.iterdir()})
    return file_digest(path)


def fingerprint(files: Mapping[str, str]) -> str:
    """Combine the digests of a model's files into one, or return "" if there are none.

    The files' names are left out, so that a model keeps its fingerprint when it is moved or renamed.
    """
    if not files:
        return ""
    return hashlib.sha256(" ".join(sorted(files.values())).encode()).hexdigest()[:_DIGITS]


def differing_file(before: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    """Compare two mappings from file name to digest, and return the first name in `now` that differs.

    The first entry of each is the target's own file, which is compared even if its name has changed.
    A file that only one of them has is no difference, because a pair that died early read only some.
    """
    if not (before and now):
        return None
    old_target, new_target = next(iter(before)), next(iter(now))
    if before[old_target] != now[new_target]:
        return new_target
    return next((name for name, digest in now.items() if name in before and before[name] != digest), None)
