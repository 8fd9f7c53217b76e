"""The targets that are one model each, compiled or not. Imports no torch.

The modules that read these files do need torch or ONNX. They are imported by name, so that `lint-imports`
can prove that the controller never reaches them.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from suite.core.errors import UsageError
from suite.flows import file_formats
from suite.records.runs import Settings
from suite.sources.base import CaseRef, Source

if TYPE_CHECKING:
    from suite.sources.subject import Subject

_PT2_MODEL = "suite.sources.pt2_model"
_PT2_ARCHIVE = "suite.sources.pt2_archive"
_ONNX_MODEL = "suite.sources.onnx_model"
_ONNX_FILES = "suite.sources.onnx_files"
_COMPILED_MODEL = "suite.sources.compiled_model"

# A user's model may be of any size, and the simulator is slow.
TIMEOUT_SECONDS = 3600.0
# A pair is expected to need this much memory, and this many copies of the weights while it lowers them.
_BASE_MEMORY_MB = 1000
_COPIES_OF_WEIGHTS = 15


def memory_for(weights_mb: float) -> int:
    """Return the megabytes that a pair is expected to need, for a model with weights of this size."""
    return _BASE_MEMORY_MB + int(_COPIES_OF_WEIGHTS * weights_mb)


class ModelFile(Source):
    """A file that holds one model, and so has one case."""

    is_model_file = True

    def is_compiled(self) -> bool:
        """Say whether the file is lowered already, so that it can only be loaded and run."""
        return False

    def input_dtypes(self) -> set[str]:
        """Name the dtypes of the model's inputs, where they can be told without loading the model."""
        return set()

    def read(self, settings: Settings, *, any_dims: bool = False) -> Subject:
        """Load the model of a file that is not compiled. `any_dims` allows a --dim that the model lacks."""
        raise NotImplementedError(f"{self.file.name} is compiled, and holds no model to read")

    def ref(self, target: str, dtypes: Collection[str] = ()) -> CaseRef:
        """Name the file's one case, whose inputs have these dtypes."""
        is_half = "float16" in dtypes and "float32" not in dtypes
        return CaseRef(
            name=re.sub(r"\W+", "_", self.file.stem),
            dtype="float16" if is_half else "float32",
            target=target,
            location=self.location,
            timeout=TIMEOUT_SECONDS,
            memory_mb=memory_for(self.file.stat().st_size / 2**20),
        )

    def cases(self, target: str, settings: Settings) -> Iterator[CaseRef]:
        calls = self.load(self.ref(target), settings).calls
        first_inputs = calls[0] if calls else ()
        yield self.ref(target, {str(tensor.dtype).removeprefix("torch.") for tensor in first_inputs})

    def load(self, ref: CaseRef, settings: Settings) -> Subject:
        if self.is_compiled():
            return import_module(_COMPILED_MODEL).load(self.file, settings)
        if settings.method:
            raise UsageError(
                f"--method is for a compiled file, and {self.file.name} is not compiled. Drop it."
            )
        return self.read(settings, any_dims=ref.one_of_several)


class Pt2File(ModelFile):
    """An archive that `torch.export.save` wrote."""

    max_bytes = 8 * 2**30
    preload = (_PT2_MODEL, "torchvision")

    def input_dtypes(self) -> set[str]:
        return import_module(_PT2_ARCHIVE).input_dtypes(self.file)

    def read(self, settings: Settings, *, any_dims: bool = False) -> Subject:
        return import_module(_PT2_MODEL).load(self.file, settings, any_dims=any_dims)


class OnnxFile(ModelFile):
    """An ONNX model. It counts as compiled if it holds a QNN context."""

    # The file is one protobuf, which cannot pass 2 GiB.
    max_bytes = 2 * 2**30
    preload = (_ONNX_MODEL,)
    default_flow = "ort_qnn"
    holds_onnx = True

    def is_compiled(self) -> bool:
        return import_module(_ONNX_FILES).holds_context(self.file)

    def input_dtypes(self) -> set[str]:
        return import_module(_ONNX_FILES).input_dtypes(self.file)

    def read(self, settings: Settings, *, any_dims: bool = False) -> Subject:
        return import_module(_ONNX_MODEL).load(self.file, settings, any_dims=any_dims)


class PteFile(ModelFile):
    """A compiled program in a .pte file. Its weights may be in .ptd files beside it."""

    max_bytes = 8 * 2**30

    def is_compiled(self) -> bool:
        return True

    def load(self, ref: CaseRef, settings: Settings) -> Subject:
        if any(self.file.parent.glob("*.ptd")):
            # Finding the weight files opens them, which makes them a part of the fingerprint.
            file_formats.weight_files(self.file)
        return super().load(ref, settings)


class ContextFile(ModelFile):
    """A bare QNN context binary. Many other files have the same suffix."""

    max_bytes = 8 * 2**30
    default_flow = "ort_qnn"

    def is_compiled(self) -> bool:
        return True
