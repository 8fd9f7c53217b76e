"""Keeps what a child listed of a built-in suite, so that the next command need not start one."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from suite.core.files import write_whole
from suite.flows import PACKAGES
from suite.records.runs import Settings
from suite.sources import PACKAGE, Source
from suite.toolchain import Toolchain


def file_for(suite_name: str, source: Source, toolchain: Toolchain, settings: Settings) -> Path:
    """Return the file that holds the suite's listing, whether or not it exists yet.

    Its name has a digest of all that the listing depends on, so a stale file is never read.
    """
    versions = [toolchain.version(package) for package in PACKAGES]
    digest = hashlib.sha256(f"{versions} {settings.all_samples}".encode())
    code_files = [
        PACKAGE / "core/cases.py",
        *PACKAGE.glob("sources/*.py"),
        *(PACKAGE / suite_name).rglob("*.py"),
    ]
    if source.holds_onnx:
        # The code of the `onnx` suite is not in a folder of that name.
        code_files.append(source.file)
    for file in sorted(code_files):
        digest.update(file.name.encode() + file.read_bytes())
    return platformdirs.user_cache_path("lowercheck") / f"{suite_name}-{digest.hexdigest()[:24]}.json"


def read(file: Path) -> Any:
    """Return the file's data, or None if the file is missing or damaged."""
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    return None


def write(file: Path, data: Any) -> None:
    """Store the data if that is possible. A cache that cannot be written only costs time."""
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, json.dumps(data))
