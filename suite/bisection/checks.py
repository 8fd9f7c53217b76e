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
    if installed is None:
        return False
    try:
        return Specifier(f"=={wanted}").contains(installed, prereleases=True)
    except (InvalidSpecifier, InvalidVersion):
        return installed == wanted


def wrong_version(folder: Path, versions: Mapping[str, str]) -> str | None:
    """Say what a folder of packages holds in place of one of these versions, if anything."""
    for name, wanted in versions.items():
        installed = [distribution.version for distribution in _distributions(folder, name)]
        if not installed:
            return f"holds no {name}"
        if len(installed) > 1 or not is_version(installed[0], wanted):
            return f"holds {name} {' and '.join(map(str, installed))}"
    return None


def damage(folder: Path, names: Iterable[str]) -> str | None:
    """Say which file of these packages is not as its wheel had it, if any."""
    for name in names:
        for distribution in _distributions(folder, name):
            if file := _damaged_file(folder, distribution):
                return f"has lost or changed {file}"
    return None


def _distributions(folder: Path, name: str) -> Iterable[metadata.Distribution]:
    """Return every install of one package in a folder."""
    # Python keeps each folder's listing, and this folder may just have been replaced.
    metadata.MetadataPathFinder().invalidate_caches()
    return metadata.distributions(name=name, path=[str(folder)])


def _damaged_file(folder: Path, distribution: metadata.Distribution) -> str | None:
    """Return the first file that does not have the hash which the package's RECORD gives for it."""
    # `distribution.files` will not do: from Python 3.12 it leaves out the files that are missing.
    record = distribution.read_text("RECORD")
    if not record:
        return f"the RECORD of {distribution.name}"
    for row in csv.reader(record.splitlines()):
        if len(row) < 2:
            continue
        name, recorded_hash = row[:2]
        # Scripts are not imported, and an installer may move and rewrite them.
        is_script = name.startswith(("..", "bin/"))
        if recorded_hash and not is_script and not _has_hash(folder / name, recorded_hash):
            return name
    return None


def _has_hash(file: Path, recorded_hash: str) -> bool:
    """Tell whether a file has a hash that is written as in a RECORD, such as "sha256=<base64>"."""
    algorithm, _, expected = recorded_hash.partition("=")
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
        origin_of = json.loads(subprocess.check_output(command, env=toolchain.variables()))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise ToolchainError(
            f"Python does not start with {', '.join(versions)} in place ({error})."
        ) from None
    for name, wanted in versions.items():
        if substitute := _substitute(name, wanted, origin_of[name]):
            raise ToolchainError(
                f"Python finds {substitute} in place of {name} {wanted}. Take that off PYTHONPATH or "
                "uninstall it, or give --python PATH..."
            )


def _substitute(name: str, wanted: str, origin: Mapping[str, str | None]) -> str | None:
    """Say what Python imports in place of the wanted version, if anything. `origin` is from origins.py."""
    if origin["shadow"]:
        return origin["shadow"]
    if not origin["version"]:
        return f"no {name}"
    if not is_version(origin["version"], wanted):
        return f"{name} {origin['version']}"
    return None
