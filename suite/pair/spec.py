"""Names a pair without building it. Passed from the controller to a worker, and on to the child."""

from dataclasses import dataclass

from suite.records.result import pair_id
from suite.records.runs import Settings
from suite.sources import CaseRef

DEFAULT_SECONDS = 300.0


@dataclass(frozen=True)
class Pair:
    case: CaseRef
    flow: str

    @property
    def id(self) -> str:
        return pair_id(self.case.name, self.flow, self.case.dtype)


@dataclass(frozen=True)
class PairRequest:
    """What the child is sent."""

    pair: Pair
    settings: Settings
    keep_artifacts: bool = False
    verbose: bool = False

    @property
    def seconds(self) -> float:
        return self.settings.timeout or self.pair.case.timeout or DEFAULT_SECONDS
