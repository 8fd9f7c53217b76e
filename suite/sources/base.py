"""Names a case without building it, and says what every kind of target can do. Imports no torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from suite.records.runs import Settings

if TYPE_CHECKING:
    from suite.sources.subject import Subject

# The location of each built-in suite, by the name that the user types.
SUITES = {"models": "suite.models", "ops": "suite.ops", "opinfo": "opinfo", "onnx": "onnx"}
SUITE_ALIASES = {"operators": "ops"}
# The folder of the `suite` package.
PACKAGE = Path(__file__).resolve().parent.parent


@dataclass(frozen=True, kw_only=True)
class CaseRef:
    """Names a case without building it."""

    name: str
    dtype: str = "float32"
    # The target as the user gave it: a suite's name or a path.
    target: str
    # Where the child finds the case: a module's name, "opinfo", "onnx", or an absolute path.
    location: str
    params: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    memory_mb: int | None = None
    compile_only: bool = False
    tags: Sequence[str] = ()
    source: str | None = None
    # Whether the run has other model files, to which some of the run's --dim options may belong.
    one_of_several: bool = False

    @property
    def origin(self) -> Source:
        """Return the source that can load this case."""
        # `targets` imports every kind of source, and those import this module.
        from suite.sources.targets import source_at

        return source_at(self.location)


@dataclass(frozen=True)
class Source(ABC):
    """A target at one location. The controller reads its attributes, and only a child lists or loads it."""

    location: str

    # The largest file of this kind that is accepted.
    max_bytes = 0
    # The flow that runs when the user names none.
    default_flow = "qnn"
    is_model_file = False
    holds_onnx = False
    # How long a child may take to list the cases.
    listing_seconds = 600.0

    @property
    def file(self) -> Path:
        """Return the first of the files that make up a case's fingerprint. Loading shows the others."""
        return Path(self.location)

    @property
    def preload(self) -> Sequence[str]:
        """Name the slow modules that this source's cases would otherwise import again in every child."""
        return ()

    @abstractmethod
    def cases(self, target: str, settings: Settings) -> Iterator[CaseRef]:
        """Yield the name of each case. `target` is what the user typed."""

    @abstractmethod
    def load(self, ref: CaseRef, settings: Settings) -> Subject:
        """Build one case's model and inputs."""
