"""Checks that a toolchain holds, and would import, the very versions that it is named after."""

import base64
import csv
import hashlib
import json
import subprocess
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import InvalidVersion

from suite.bisection import origins
from suite.core.errors import ToolchainError
from suite.toolchain import Toolchain


def is_version(installed: str | None, wanted: str) -> bool:
    """Compare as pip does for `==`, where 2.5 is 2.5.0 and 2.5.0+cpu, and is not 2.5.0rc1."""
    try:
        return installed is not None and Specifier(f"=={wanted}").contains(installed, prereleases=True)
    except (InvalidSpecifier, InvalidVersion):
        return installed == wanted


def wrong_version(folder: Path, versions: Mapping[str, str]) -> str | None:
    """Say what a folder of packages holds in place of one of these versions, if anything."""
    for name, wanted in versions.items():
        installed = [distribution.version for distribution in _distributions(folder, name)]
        if len(installed) != 1 or not is_version(installed[0], wanted):
            return f"holds {name} {' and '.join(map(str, installed))}" if installed else f"holds no {name}"
    return None


def damage(folder: Path, names: Iterable[str]) -> str | None:
    """Say which file of these packages is not as its wheel had it, if any."""
    for name in names:
        for distribution in _distributions(folder, name):
            if file := _damaged_file(folder, distribution):
                return f"has lost or changed {file}"
    return None


def _distributions(folder: Path, name: str) -> Iterable[metadata.Distribution]:
    # Python keeps each folder's listing, and this folder may just have been replaced.
    metadata.MetadataPathFinder().invalidate_caches()
    return metadata.distributions(name=name, path=[str(folder)])


def _damaged_file(folder: Path, distribution: metadata.Distribution) -> str | None:
    # Not `distribution.files`, which from Python 3.12 leaves out the files that are missing.
    if not (record := distribution.read_text("RECORD")):
        return f"the RECORD of {distribution.name}"
    for name, recorded, *_ in (row for row in csv.reader(record.splitlines()) if len(row) > 1):
        # Scripts are not imported, and an installer may move and rewrite them.
        if recorded and not name.startswith(("..", "bin/")) and not _has_hash(folder / name, recorded):
            return name
    return None


def _has_hash(file: Path, recorded: str) -> bool:
    algorithm, _, expected = recorded.partition("=")
    try:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, algorithm).digest()
    except (OSError, ValueError):
        return False
    return base64.urlsafe_b64encode(digest).decode().rstrip("=") == expected.rstrip("=")


def require_versions(toolchain: Toolchain, versions: Mapping[str, str]) -> None:
    """Raise ToolchainError unless the toolchain's interpreter would import exactly these versions."""
    command = [toolchain.python, "-P", origins.__file__, *versions]
    try:
        answers = json.loads(subprocess.check_output(command, env=toolchain.variables()))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise ToolchainError(
            f"Python does not start with {', '.join(versions)} in place ({error})."
        ) from None
    for name, wanted in versions.items():
        version, shadow = answers[name]["version"], answers[name]["shadow"]
        if shadow or not is_version(version, wanted):
            other = shadow or (f"{name} {version}" if version else f"no {name}")
            raise ToolchainError(
                f"Python finds {other} in place of {name} {wanted}. Take that off PYTHONPATH or uninstall "
                "it, or give --python PATH..."
            )
