"""Tells one model from another of the same name, by the content of the files that it is built from."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

_DIGITS = 16


def file_digest(path: Path) -> str:
    """Empty where the file cannot be read."""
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
    """Of the files' content alone, so that a model keeps it when it is moved."""
    return hashlib.sha256(" ".join(sorted(files.values())).encode()).hexdigest()[:_DIGITS] if files else ""


def differing_file(one: Mapping[str, str], other: Mapping[str, str]) -> str | None:
    """The first of each is the target itself. A pair that died early has only some of the others."""
    if one and other and next(iter(one.values())) != next(iter(other.values())):
        return next(iter(other))
    return next((name for name, digest in other.items() if one.get(name, digest) != digest), None)
