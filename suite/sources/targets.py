"""Turns a target that the user typed into its sources, or says what is wrong with it. Imports no torch."""

from __future__ import annotations

import mmap
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from suite.core.errors import UsageError, unknown
from suite.flows import file_formats
from suite.flows.htp.contexts import is_context_file
from suite.records.hub_names import PREFIX, is_pretrained
from suite.records.runs import Settings
from suite.sources.base import PACKAGE, SUITE_ALIASES, SUITES, Source
from suite.sources.case_sources import BuiltInSuite, CaseFile, NodeTestSuite, OpInfoSuite
from suite.sources.file_sources import ContextFile, ModelFile, OnnxFile, Pt2File, PteFile
from suite.sources.hub_source import CONFIG_FILE, HubModel
from suite.sources.module_file import ModuleFile

if TYPE_CHECKING:
    from suite.sources.subject import Subject

_KIND_BY_SUFFIX: Mapping[str, type[Source]] = {
    ".py": CaseFile,
    ".pt2": Pt2File,
    ".onnx": OnnxFile,
    ".pte": PteFile,
    ".bin": ContextFile,
    ".lowercheck": ModuleFile,
}
_KIND_BY_LOCATION: Mapping[str, type[Source]] = {SUITES["opinfo"]: OpInfoSuite, SUITES["onnx"]: NodeTestSuite}
_MAX_FILES_SUGGESTED = 20
# Protobuf gives the length of a shorter string than this in a single byte.
_ONE_BYTE_LENGTH = 128


def source_at(location: str) -> Source:
    """Return the source for a case's `location`, which was checked when the case was listed."""
    if Path(location).name == CONFIG_FILE:
        return HubModel(location)
    kind = _KIND_BY_LOCATION.get(location) or _kind_of_file(Path(location)) or BuiltInSuite
    return kind(location)


def locate(target: str, directory: Path | None = None) -> Source:
    """Return the source for a suite's name or a file's path. Refuse at once what a child could not load."""
    if target in SUITES:
        return source_at(SUITES[target])
    path = Path(directory or "", target).absolute()
    kind = _kind_of_file(path)
    if kind is None:
        if not path.exists():
            raise UsageError(
                f"{unknown('target', target, [*SUITES, *SUITE_ALIASES])} Or give a file's path, or hf:NAME."
            )
        raise _not_a_target(target, path)
    if not path.is_file():
        raise _no_such_file(target, path)
    if kind is ContextFile and not is_context_file(path):
        raise _not_a_target(target, path)
    if path.stat().st_size > kind.max_bytes:
        raise UsageError(
            f"{target} is over {kind.max_bytes >> 20} MiB, the limit for a {path.suffix} file. Split it."
        )
    folder = path.resolve().parent
    if kind is CaseFile and folder in (PACKAGE / "ops", PACKAGE / "models"):
        return BuiltInSuite(f"suite.{folder.name}.{path.stem}")
    return kind(str(path))


def is_suite(target: str, directory: Path | None = None) -> bool:
    """Say whether a target names a built-in suite.

    Model repositories keep their files in a folder named onnx, and there "onnx" means that folder.
    """
    if target == "onnx" and _models_in(Path(directory or "", target)):
        return False
    return target in SUITES


def expand(target: str, directory: Path | None = None) -> list[Source]:
    """Return a target's sources. A folder has one for each model file in it, at any depth."""
    if is_pretrained(target):
        return [HubModel.named(target, directory)]
    folder = Path(directory or "", target).absolute()
    if is_suite(target, directory) or not folder.is_dir():
        return [locate(target, directory)]
    models = _models_in(folder)
    if not models and (folder / CONFIG_FILE).is_file():
        raise UsageError(
            f"{target} looks like the folder of a pretrained model. Give it as {PREFIX}{target}."
        )
    if not models:
        raise UsageError(
            f"{target} is a folder with no .pt2, .onnx or .pte file or context binary in it. "
            "Name a .py file by itself."
        )
    return [locate(str(path)) for path in models]


def reference_subject(settings: Settings) -> Subject:
    """Load the float model that --reference names. Only a child may call this."""
    source = locate(settings.reference or "")
    if not isinstance(source, ModelFile) or source.is_compiled():
        raise UsageError(
            f"--reference {settings.reference} holds no float model. Give a .pt2 or a plain .onnx file."
        )
    # A reference is the float model, whatever .encodings file lies beside it.
    no_encodings = import_module("suite.sources.encodings").NONE
    return source.read(replace(settings, encodings=no_encodings))


def _kind_of_file(path: Path) -> type[Source] | None:
    return _KIND_BY_SUFFIX.get(path.suffix.lower())


def _no_such_file(target: str, path: Path) -> UsageError:
    """Return the error for a missing file, which offers the files of the same suffix in its folder."""
    similar = [str(Path(target).with_name(file.name)) for file in path.parent.glob(f"*{path.suffix}")]
    if similar:
        return unknown("file", target, similar[:_MAX_FILES_SUGGESTED])
    return UsageError(f"{target} does not exist. Check the path.")


def _not_a_target(target: str, path: Path) -> UsageError:
    """Return the error for a file of another kind, which says what the file is if that is known."""
    if description := file_formats.description(path):
        return UsageError(f"{target} is {description}")
    return UsageError(
        f"{target} is not a .py, .pt2, .onnx or .pte file, nor a context binary (.bin). Give one of those."
    )


def _models_in(folder: Path) -> list[Path]:
    """Return the model files under a folder in sorted order, leaving out hidden files and folders."""
    models = []
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        paths = [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
        models += [path for path in paths if _is_model(path, paths)]
    return models


def _is_model(path: Path, neighbours: Sequence[Path]) -> bool:
    """Say whether a file in a folder is a model of its own, which an ONNX file's context is not."""
    kind = _kind_of_file(path)
    if kind is not ContextFile:
        return kind is not None and kind.is_model_file
    if not (path.is_file() and is_context_file(path)):
        return False
    onnx_files = [neighbour for neighbour in neighbours if _kind_of_file(neighbour) is OnnxFile]
    return not any(_mentions_file(onnx_file, path.name) for onnx_file in onnx_files)


def _mentions_file(onnx_file: Path, name: str) -> bool:
    """Look for the name as a whole protobuf string, since the controller cannot parse an ONNX file."""
    if not onnx_file.is_file() or not onnx_file.stat().st_size:
        return False
    spellings = [os.fsencode(name), os.fsencode(f"./{name}")]
    with_lengths = [bytes([len(text)]) + text for text in spellings if len(text) < _ONE_BYTE_LENGTH]
    with onnx_file.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(string) >= 0 for string in with_lengths)
