"""Names a pair without building it. Passed from the controller to a worker, and on to the child."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from suite.result import pair_id
from suite.runs import Settings

DEFAULT_SECONDS = 300.0


@dataclass(frozen=True, kw_only=True)
class CaseRef:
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

    @property
    def is_model_file(self) -> bool:
        return self.location.endswith((".pt2", ".onnx"))

    @property
    def file(self) -> Path:
        """The file that declares or holds it."""
        if Path(self.location).is_absolute():
            return Path(self.location)
        module = {"opinfo": "suite.opinfo.catalogue", "canary": "suite.pair.loading"}.get(
            self.location, self.location
        )
        return Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py")


@dataclass(frozen=True)
class Pair:
    case: CaseRef
    flow: str

    @property
    def id(self) -> str:
        return pair_id(self.case.name, self.flow, self.case.dtype)


@dataclass(frozen=True)
class Order:
    """What the child is sent."""

    pair: Pair
    settings: Settings
    keep_artifacts: bool = False
    verbose: bool = False

    @property
    def seconds(self) -> float:
        return self.settings.timeout or self.pair.case.timeout or DEFAULT_SECONDS
