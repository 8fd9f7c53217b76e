"""Tells whether any code that a result depends on has changed. Loads none of that code.

A version is not enough: a backend's maintainer edits a source checkout, and its version stays the same.
"""

import os
import site
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from suite.core.fingerprints import digest_of, file_digest
from suite.flows import FRAMEWORKS, PACKAGES, flow_named
from suite.flows.htp import qairt
from suite.toolchain import HERE

_OWN_CODE = Path(__file__).parent.parent
# These packages only choose which runs to make, so a change in them changes no run.
_CHOOSING_PACKAGES = ("cli", "tune")
_UNREAD_FOLDERS = ("__pycache__", "include")
# The frameworks and the dynamic loader read the environment variables whose names start with these.
_VARIABLE_PREFIXES = (
    "QNN",
    "QAIRT",
    "ORT_",
    "ONNX",
    "TORCH",
    "PYTORCH",
    "ET_",
    "LD_",
    *map(str.upper, FRAMEWORKS),
)


@dataclass(frozen=True)
class CodeStamp:
    """The state of lowercheck's own code, of the toolchain and of the flows' plug-ins."""

    digest: str
    # When the last of their files changed, in seconds since the epoch.
    changed_at: float


def code_stamp(flow: str) -> CodeStamp:
    """Return the stamp of all that one flow runs. It reads our own files, and only the status of the rest."""
    skipped = [_OWN_CODE / package for package in _CHOOSING_PACKAGES]
    own_files = dict(_files_under([_OWN_CODE], skipped))
    other_files = dict(_files_under(_toolchain_folders(flow)))
    variables = HERE.variables()
    parts = [
        HERE.environment(),
        _installed_releases(),
        {name: value for name, value in variables.items() if name.startswith(_VARIABLE_PREFIXES)},
        {os.path.relpath(path, _OWN_CODE): file_digest(Path(path)) for path in own_files},
        {path: (status.st_size, status.st_mtime_ns) for path, status in other_files.items()},
    ]
    last_change = max(status.st_ctime for status in (*own_files.values(), *other_files.values()))
    return CodeStamp(digest_of(parts), last_change)


def _toolchain_folders(flow: str) -> list[Path]:
    """Return the folders of the frameworks, of QAIRT, and of the package that defines this flow."""
    modules = {name.replace("-", "_") for name in PACKAGES}
    modules.add(type(flow_named(flow)).__module__.partition(".")[0])
    folders = [qairt.libraries(None)]
    for spec in filter(None, map(find_spec, sorted(modules - {_OWN_CODE.name}))):
        folders += map(Path, spec.submodule_search_locations or [spec.origin or os.devnull])
    return [folder for folder in folders if folder]


def _installed_releases() -> list[str]:
    """Return the name and the version of every installed package, as their folders of metadata give them."""
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    return sorted(entry.name for folder in folders for entry in Path(folder).glob("*.dist-info"))


def _files_under(roots: Iterable[Path], skipped: Iterable[Path] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each file in these folders with its status. A source checkout may link its subfolders in."""
    # There are tens of thousands, and making a Path of each would take longer than all the rest.
    waiting: list[Path | os.DirEntry[str]] = list(roots)
    visited = {os.path.realpath(folder) for folder in skipped}
    while waiting:
        path = waiting.pop()
        # A link may be broken, and a file may be removed meanwhile.
        with suppress(OSError):
            status = path.stat()
            if not stat.S_ISDIR(status.st_mode):
                yield os.fspath(path), status
            elif (real_path := os.path.realpath(path)) not in visited:
                visited.add(real_path)
                entries = (entry for entry in os.scandir(path) if not entry.name.startswith("."))
                waiting += [entry for entry in entries if entry.name not in _UNREAD_FOLDERS]
