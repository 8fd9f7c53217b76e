"""The kinds of target. Each is one class, which lists, loads and fingerprints its cases.

This module imports no torch: the controller asks it what a target is, and only a child lists or loads one.
"""

from __future__ import annotations

import mmap
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from suite.core.cases import Case, cases_in
from suite.core.errors import UsageError, unknown
from suite.flows import file_formats
from suite.flows.htp.contexts import is_context_file
from suite.records.runs import Settings

if TYPE_CHECKING:
    from suite.sources.subject import Subject

SUITES = {"models": "suite.models", "ops": "suite.ops", "opinfo": "opinfo", "onnx": "onnx"}
SUITE_ALIASES = {"operators": "ops"}
PACKAGE = Path(__file__).resolve().parent.parent
_MAX_CASES = 200_000


@dataclass(frozen=True, kw_only=True)
class CaseRef:
    """Names a case without building it."""

    name: str
    dtype: str = "float32"
    # As the user gave it: a suite's name or a path.
    target: str
    # Where the child finds it: a module's name, "opinfo", or an absolute path.
    location: str
    params: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    memory_mb: int | None = None
    compile_only: bool = False
    tags: Sequence[str] = ()
    source: str | None = None
    # Whether the run has other model files, to which some of its --dim may belong.
    one_of_several: bool = False

    @property
    def origin(self) -> Source:
        return source_at(self.location)


@dataclass(frozen=True)
class Source(ABC):
    location: str

    max_bytes = 0
    default_flow = "qnn"
    is_model_file = holds_onnx = False

    @property
    def file(self) -> Path:
        """The first of the files that make up a case's fingerprint. Loading it shows the others."""
        return Path(self.location)

    @property
    def preload(self) -> Sequence[str]:
        """The slow imports that its cases would otherwise repeat in every child."""
        return ()

    @abstractmethod
    def cases(self, target: str, settings: Settings) -> Iterator[CaseRef]: ...

    @abstractmethod
    def load(self, ref: CaseRef, settings: Settings) -> Subject: ...


class CaseFile(Source):
    """A user's file of `@case` functions."""

    max_bytes = 16 * 2**20

    def declared(self, settings: Settings) -> Iterator[tuple[str, Sequence[Case]]]:
        """Each module's location, and its cases."""
        yield self.location, cases_in(_python().import_file(self.file))

    def find(self, ref: CaseRef, settings: Settings) -> Case:
        for case in (case for _, cases in self.declared(settings) for case in cases):
            if (case.name, case.dtype) == (ref.name, ref.dtype):
                return case
        raise UsageError(f"{ref.target} no longer has the case {ref.name}. Was it edited during the run?")

    def cases(self, target: str, settings: Settings) -> Iterator[CaseRef]:
        for home, cases in self.declared(settings):
            if len(cases) > _MAX_CASES:
                raise UsageError(
                    f"{target} has {len(cases)} cases; the limit is {_MAX_CASES}. Split the file."
                )
            for case in cases:
                alike = ("name", "dtype", "timeout", "memory_mb", "compile_only", "tags", "source")
                params = {key: _shown(value) for key, value in case.params.items()}
                yield CaseRef(
                    target=target, location=home, params=params, **{e: getattr(case, e) for e in alike}
                )

    def load(self, ref: CaseRef, settings: Settings) -> Subject:
        return _python().build_case(self.find(ref, settings), settings.seed)


class BuiltInSuite(CaseFile):
    """A package of case modules, or one of its modules."""

    @property
    def file(self) -> Path:
        return PACKAGE.parent.joinpath(*self.location.split(".")).with_suffix(".py")

    @property
    def preload(self) -> Sequence[str]:
        return ["torchvision" if self.location.startswith(SUITES["models"]) else self.location]

    def declared(self, settings: Settings) -> Iterator[tuple[str, Sequence[Case]]]:
        return _python().cases_in_package(self.location)


class OpInfoSuite(CaseFile):
    file = PACKAGE / "opinfo/catalogue.py"
    preload = ("suite.opinfo.database",)

    def declared(self, settings: Settings) -> Iterator[tuple[str, Sequence[Case]]]:
        yield self.location, import_module("suite.opinfo").cases(settings.all_samples)

    def find(self, ref: CaseRef, settings: Settings) -> Case:
        return import_module("suite.opinfo").find(ref.name, ref.dtype)


class NodeTestSuite(Source):
    file = PACKAGE / "node_tests/__init__.py"
    preload = ("suite.sources.node_test",)
    default_flow = "ort_qnn"
    holds_onnx = True

    def cases(self, target: str, settings: Settings) -> Iterator[CaseRef]:
        return import_module(self.preload[0]).cases(target, self.location)

    def load(self, ref: CaseRef, settings: Settings) -> Subject:
        return import_module(self.preload[0]).load(ref.name)


class ModelFile(Source):
    """One model."""

    is_model_file = True
    # A user's model may be of any size, and the simulator is slow. A lowering holds many copies of the
    # weights.
    _SECONDS, _BASE_MB, _COPIES = 3600.0, 1000, 15

    def is_compiled(self) -> bool:
        return False

    def input_dtypes(self) -> set[str]:
        """Quickly."""
        return set()

    def read(self, settings: Settings, any_dims: bool = False) -> Subject:
        """The model in a file that is not compiled."""
        return import_module(self.preload[0]).load(self.file, settings, any_dims)

    def ref(self, target: str, dtypes: Collection[str] = ()) -> CaseRef:
        return CaseRef(
            name=re.sub(r"\W+", "_", self.file.stem),
            dtype="float16" if "float16" in dtypes and "float32" not in dtypes else "float32",
            target=target,
            location=self.location,
            timeout=self._SECONDS,
            memory_mb=self._BASE_MB + self._COPIES * self.file.stat().st_size // 2**20,
        )

    def cases(self, target: str, settings: Settings) -> Iterator[CaseRef]:
        calls = self.load(self.ref(target), settings).calls
        yield self.ref(
            target, {str(each.dtype).removeprefix("torch.") for call in calls[:1] for each in call}
        )

    def load(self, ref: CaseRef, settings: Settings) -> Subject:
        if not self.is_compiled():
            if settings.method:
                raise UsageError(
                    f"--method is for a compiled file, and {self.file.name} is not compiled. Drop it."
                )
            return self.read(settings, ref.one_of_several)
        ignored = import_module("suite.sources.encodings").not_applied(self.file, settings, "is compiled")
        subject = (
            reference_subject(settings)
            if settings.reference
            else import_module("suite.sources.subject").NoModel()
        )
        subject.compiled, subject.warnings = self.file, [*subject.warnings, *ignored]
        return subject


class Pt2File(ModelFile):
    max_bytes = 8 * 2**30
    preload = ("suite.sources.pt2_model", "suite.sources.model_files", "torchvision")

    def input_dtypes(self) -> set[str]:
        return _model_files().pt2_input_dtypes(self.file)


class OnnxFile(ModelFile):
    # It is one protobuf, which cannot pass 2 GiB.
    max_bytes = 2 * 2**30
    preload = ("suite.sources.onnx_model",)
    default_flow = "ort_qnn"
    holds_onnx = True

    def is_compiled(self) -> bool:
        return _model_files().holds_context(self.file)

    def input_dtypes(self) -> set[str]:
        return _model_files().onnx_input_dtypes(self.file)


class PteFile(ModelFile):
    max_bytes = 8 * 2**30

    def is_compiled(self) -> bool:
        return True

    def load(self, ref: CaseRef, settings: Settings) -> Subject:
        if any(self.file.parent.glob("*.ptd")):
            # Finding them opens them, which makes them a part of the fingerprint.
            file_formats.weight_files(self.file)
        return super().load(ref, settings)


class ContextFile(ModelFile):
    """A bare QNN context binary. Many other files have the same suffix."""

    max_bytes = 8 * 2**30
    default_flow = "ort_qnn"

    def is_compiled(self) -> bool:
        return True


FILES: Mapping[str, type[Source]] = {
    ".py": CaseFile,
    ".pt2": Pt2File,
    ".onnx": OnnxFile,
    ".pte": PteFile,
    ".bin": ContextFile,
}


def reference_subject(settings: Settings) -> Subject:
    source = locate(settings.reference or "")
    if not isinstance(source, ModelFile) or source.is_compiled():
        raise UsageError(
            f"--reference {settings.reference} holds no float model. Give a .pt2 or a plain .onnx file."
        )
    # A reference is the float model, whatever .encodings file lies beside it.
    return source.read(replace(settings, encodings=import_module("suite.sources.encodings").NONE))


def is_suite(target: str, directory: Path | None = None) -> bool:
    """Model repositories keep their files in a folder named onnx, and there the name means that folder."""
    return target in SUITES and not (target == "onnx" and _models_in(Path(directory or "", target)))


def expand(target: str, directory: Path | None = None) -> list[Source]:
    """A folder is the model files in it, at any depth."""
    folder = Path(directory or "", target).absolute()
    if is_suite(target, directory) or not folder.is_dir():
        return [locate(target, directory)]
    if not (found := _models_in(folder)):
        raise UsageError(
            f"{target} is a folder with no .pt2, .onnx or .pte file or context binary in it. "
            "Name a .py file by itself."
        )
    return [locate(str(path)) for path in found]


def _models_in(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        paths = [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
        found += [path for path in paths if _is_model(path, paths)]
    return found


def _is_model(path: Path, neighbours: Sequence[Path]) -> bool:
    """Say whether a file in a folder is a model of its own, which an ONNX file's context is not."""
    kind = FILES.get(path.suffix.lower(), CaseFile)
    if kind is not ContextFile:
        return kind.is_model_file
    if not (path.is_file() and is_context_file(path)):
        return False
    onnx_files = [other for other in neighbours if FILES.get(other.suffix.lower()) is OnnxFile]
    return not any(_names_file(other, path.name) for other in onnx_files)


def _names_file(onnx_file: Path, name: str) -> bool:
    """Look for the name as a whole protobuf string, since the controller cannot parse an ONNX file."""
    if not onnx_file.is_file() or not onnx_file.stat().st_size:
        return False
    spellings = [os.fsencode(name), os.fsencode(f"./{name}")]
    with onnx_file.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(bytes([len(text)]) + text) >= 0 for text in spellings if len(text) < 128)


def source_at(location: str) -> Source:
    named: dict[str, type[Source]] = {SUITES["opinfo"]: OpInfoSuite, SUITES["onnx"]: NodeTestSuite}
    return (named.get(location) or FILES.get(Path(location).suffix.lower(), BuiltInSuite))(location)


def locate(target: str, directory: Path | None = None) -> Source:
    """Refuses at once what a child could not load."""
    if target in SUITES:
        return source_at(SUITES[target])
    path = Path(directory or "", target).absolute()
    if not (kind := FILES.get(path.suffix.lower())):
        if not path.exists():
            raise UsageError(f"{unknown('target', target, [*SUITES, *SUITE_ALIASES])} Or give a file's path.")
        raise _not_a_target(target, path)
    if not path.is_file():
        near = [str(Path(target).with_name(each.name)) for each in path.parent.glob(f"*{path.suffix}")]
        raise (
            unknown("file", target, near[:20])
            if near
            else UsageError(f"{target} does not exist. Check the path.")
        )
    if kind is ContextFile and not is_context_file(path):
        raise _not_a_target(target, path)
    if path.stat().st_size > kind.max_bytes:
        raise UsageError(
            f"{target} is over {kind.max_bytes >> 20} MiB, the limit for a {path.suffix} file. Split it."
        )
    if kind is CaseFile and path.resolve().parent in (PACKAGE / "ops", PACKAGE / "models"):
        return BuiltInSuite(f"suite.{path.resolve().parent.name}.{path.stem}")
    return kind(str(path))


def _not_a_target(target: str, path: Path) -> UsageError:
    if description := file_formats.description(path):
        return UsageError(f"{target} is {description}")
    return UsageError(
        f"{target} is not a .py, .pt2, .onnx or .pte file, nor a context binary (.bin). Give one of those."
    )


def _python() -> ModuleType:
    return import_module("suite.sources.python_cases")


def _model_files() -> ModuleType:
    return import_module("suite.sources.model_files")


def _shown(value: object) -> str:
    """Without addresses, which differ from run to run."""
    return re.sub(r" at 0x[0-9a-f]+", "", str(getattr(value, "__name__", value)))[:200]
