"""Tells one model from another of the same name, by the content of the files that it is built from."""

import hashlib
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


def fingerprint(files: Mapping[str, str]) -> str:
    """Of the files' content alone, so that a model keeps it when it is moved."""
    return hashlib.sha256(" ".join(sorted(files.values())).encode()).hexdigest()[:_DIGITS] if files else ""


def differing_file(one: Mapping[str, str], other: Mapping[str, str]) -> str | None:
    """The first of each is the target itself. A pair that died early has only some of the others."""
    if one and other and next(iter(one.values())) != next(iter(other.values())):
        return next(iter(other))
    return next((name for name, digest in other.items() if one.get(name, digest) != digest), None)
