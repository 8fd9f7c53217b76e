"""Names a pair without building it. Passed from the controller to a worker, and on to the child."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from suite.result import pair_id
from suite.runs import Settings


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
