"""A model's exported graph with its shapes and without its weights, as it is stored. Imports no torch."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from suite.core.files import write_whole
from suite.graph.nodes import Graph

_SKETCHES_FILE = "sketches.json"


@dataclass(frozen=True)
class TensorSketch:
    """What is known of one of a graph's tensors without running the model."""

    dtype: str
    shape: Sequence[int]
    # A digest of how the tensor is computed. Two tensors with one digest get their values in the same way.
    origin: str

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, kw_only=True)
class GraphSketch:
    """One exported graph."""

    graph: Graph
    # A value is missing here if it is no tensor, or if its shape depends on the data.
    tensors: Mapping[str, TensorSketch]
    # The parameters, and the outputs of the layers that apply them. A cut gets random values for these.
    drawn: Sequence[str] = ()
    # For each in-place step, by its position: the tensor that it writes to, and any that this is a view of.
    overwrites: Mapping[int, Sequence[str]]


@dataclass(frozen=True)
class SketchedModel:
    """A model's graphs, or else the reason that it gave none."""

    name: str
    graphs: Sequence[GraphSketch] = ()
    problem: str = ""


@dataclass(frozen=True)
class ModelStatus:
    """The part of a `SketchedModel` that is quick to read."""

    name: str
    problem: str = ""


class SketchStore:
    """A folder for each model that has been read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def folder_of(self, name: str) -> Path:
        return self._folder / re.sub(r"[^\w.-]", "--", name)

    def tensors_file(self, name: str, graph_number: int) -> Path:
        """Return the file with a graph's inputs, buffers and constants."""
        return self.folder_of(name) / f"tensors-{graph_number}.pt"

    def save(self, model: SketchedModel) -> None:
        self.folder_of(model.name).mkdir(parents=True, exist_ok=True)
        write_whole(self.folder_of(model.name) / _SKETCHES_FILE, msgspec.json.encode(model).decode())

    def load(self, name: str) -> SketchedModel:
        return msgspec.json.decode((self.folder_of(name) / _SKETCHES_FILE).read_bytes(), type=SketchedModel)

    def problems(self) -> dict[str, str]:
        """Return why each model gave no graph, by its name. The text is empty for a model that gave one."""
        files = sorted(self._folder.glob(f"*/{_SKETCHES_FILE}"))
        statuses = (msgspec.json.decode(file.read_bytes(), type=ModelStatus) for file in files)
        return {status.name: status.problem for status in statuses}

    def models(self) -> Iterator[SketchedModel]:
        """Yield the models one at a time, since together they would take much memory."""
        return map(self.load, self.problems())
