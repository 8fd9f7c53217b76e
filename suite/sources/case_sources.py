"""The targets that declare many cases: a user's .py file, and the built-in suites. Imports no torch.

The modules that do need torch are imported by name, so that `lint-imports` can prove that the controller
never reaches them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from suite.core.cases import Case, cases_in
from suite.core.errors import UsageError
from suite.records.runs import Settings
from suite.sources.base import PACKAGE, SUITES, CaseRef, Source

if TYPE_CHECKING:
    from suite.sources.subject import Subject

_PYTHON_CASES = "suite.sources.python_cases"
_NODE_TEST = "suite.sources.node_test"
_OPINFO = "suite.opinfo"
_MAX_CASES = 200_000
_MAX_PARAMETER_CHARS = 200


class CaseFile(Source):
    """A user's file of `@case` functions."""

    max_bytes = 16 * 2**20

    def declared(self, settings: Settings) -> Iterator[tuple[str, Sequence[Case]]]:
        """Yield the location of each module, with the cases that the module declares."""
        yield self.location, cases_in(import_module(_PYTHON_CASES).import_file(self.file))

    def find(self, ref: CaseRef, settings: Settings) -> Case:
        """Return the declared case that has this name and dtype."""
        for _, cases in self.declared(settings):
            for case in cases:
                if (case.name, case.dtype) == (ref.name, ref.dtype):
                    return case
        raise UsageError(f"{ref.target} no longer has the case {ref.name}. Was it edited during the run?")

    def cases(self, target: str, settings: Settings) -> Iterator[CaseRef]:
        for location, cases in self.declared(settings):
            if len(cases) > _MAX_CASES:
                raise UsageError(
                    f"{target} has {len(cases)} cases; the limit is {_MAX_CASES}. Split the file."
                )
            for case in cases:
                yield _ref_to(case, target, location)

    def load(self, ref: CaseRef, settings: Settings) -> Subject:
        return import_module(_PYTHON_CASES).build_case(self.find(ref, settings), settings.seed)


class BuiltInSuite(CaseFile):
    """One of lowercheck's own packages of case modules, or one module of such a package."""

    @property
    def file(self) -> Path:
        return PACKAGE.parent.joinpath(*self.location.split(".")).with_suffix(".py")

    @property
    def preload(self) -> Sequence[str]:
        return ["torchvision" if self.location.startswith(SUITES["models"]) else self.location]

    def declared(self, settings: Settings) -> Iterator[tuple[str, Sequence[Case]]]:
        return import_module(_PYTHON_CASES).cases_in_package(self.location)


class OpInfoSuite(CaseFile):
    """The samples in PyTorch's own database of ops."""

    file = PACKAGE / "opinfo/catalogue.py"
    preload = ("suite.opinfo.database",)

    def declared(self, settings: Settings) -> Iterator[tuple[str, Sequence[Case]]]:
        yield self.location, import_module(_OPINFO).cases(all_samples=settings.all_samples)

    def find(self, ref: CaseRef, settings: Settings) -> Case:
        return import_module(_OPINFO).find(ref.name, ref.dtype)


class NodeTestSuite(Source):
    """ONNX's own tests of its operators."""

    file = PACKAGE / "node_tests/__init__.py"
    preload = (_NODE_TEST,)
    default_flow = "ort_qnn"
    holds_onnx = True

    def cases(self, target: str, settings: Settings) -> Iterator[CaseRef]:
        return import_module(_NODE_TEST).cases(target, self.location)

    def load(self, ref: CaseRef, settings: Settings) -> Subject:
        return import_module(_NODE_TEST).load(ref.name)


def _ref_to(case: Case, target: str, location: str) -> CaseRef:
    return CaseRef(
        name=case.name,
        dtype=case.dtype,
        target=target,
        location=location,
        params={name: _parameter_text(value) for name, value in case.params.items()},
        timeout=case.timeout,
        memory_mb=case.memory_mb,
        compile_only=case.compile_only,
        tags=case.tags,
        source=case.source,
    )


def _parameter_text(value: object) -> str:
    """Describe a parameter's value without any memory address, which would differ from run to run."""
    text = str(getattr(value, "__name__", value))
    return re.sub(r" at 0x[0-9a-f]+", "", text)[:_MAX_PARAMETER_CHARS]
