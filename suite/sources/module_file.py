"""The file in which `lowercheck.check` hands a module and its inputs to a child. Imports no torch.

The file is one line of JSON, which is a `ModuleHeader`, and then a `saved_module.SavedModule` as `torch.save`
writes it. It is no stored format: only the environment that wrote it need be able to read it.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import IO, TYPE_CHECKING

from suite.records.codec import decode, plain
from suite.records.runs import Settings
from suite.sources.file_sources import ModelFile

if TYPE_CHECKING:
    from suite.sources.subject import Subject

SUFFIX = ".lowercheck"
_MODULE_LOADING = "suite.sources.module_loading"
_LONGEST_HEADER_BYTES = 2**20


@dataclass(frozen=True, kw_only=True)
class ModuleHeader:
    """What must be imported before the rest of the file can be unpickled."""

    # The `sys.path` of the process that had the module.
    search_path: Sequence[str] = ()
    # The modules of well-known libraries that the model is made from, which a warm parent may import.
    library_modules: Sequence[str] = ()
    # The user's modules that define custom ops, which exist only once those modules are imported.
    op_modules: Sequence[str] = ()

    def write(self, file: IO[bytes]) -> None:
        file.write(json.dumps(plain(self)).encode() + b"\n")

    @classmethod
    def read(cls, file: IO[bytes]) -> ModuleHeader:
        """Read the first line of an open file. Raises ValueError if it is no header."""
        return decode(cls, json.loads(file.readline(_LONGEST_HEADER_BYTES)))


class ModuleFile(ModelFile):
    """A module that was saved from a running Python program, with the inputs of its calls."""

    max_bytes = 8 * 2**30

    @property
    def preload(self) -> Sequence[str]:
        try:
            with self.file.open("rb") as file:
                return [_MODULE_LOADING, *ModuleHeader.read(file).library_modules]
        except (OSError, ValueError):
            # The child that loads the file says what is wrong with it.
            return [_MODULE_LOADING]

    def read(self, settings: Settings, *, any_dims: bool = False) -> Subject:
        return import_module(_MODULE_LOADING).load(self.file, settings, any_dims=any_dims)
