"""Tells one model from another of the same name, by the content of the files that it is built from."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

_DIGITS = 16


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
    return {f"--{name.replace('_', '-')}": _path_digest(Path(path)) for name, path in paths.items()}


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
