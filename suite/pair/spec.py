"""Names a pair without building it. Passed from the controller to a worker, and on to the child."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from suite.records.result import pair_id
from suite.records.runs import Settings
from suite.sources import CaseRef

DEFAULT_SECONDS = 300.0
BUILD_SCRIPT = "build.py"


@dataclass(frozen=True)
class Pair:
    case: CaseRef
    flow: str
    # Set where a run has several SoCs.
    soc: str = ""

    @property
    def id(self) -> str:
        return pair_id(self.case.name, self.flow, self.case.dtype)

    @property
    def item(self) -> str:
        """As `Settings.item` gives it."""
        return f"{self.id}@{self.soc}" if self.soc else self.id


@dataclass(frozen=True)
class PairRequest:
    """What the child is sent."""

    pair: Pair
    settings: Settings
    keep_artifacts: bool = False
    verbose: bool = False
    # A file in which the child keeps the name of its stage.
    progress: Path | None = None
    # Judge only the calls at these positions; and the quantizer's simulation, in place of the backend.
    calls: Sequence[int] | None = None
    simulate: bool = False
    # Write a script there that lowers the model, and judge the file that it makes.
    build_in: Path | None = None
    # Watch the lowering. With "values", the graph is also run after each pass.
    inspect: Literal["", "passes", "values"] = ""
    # Calibrate only on the calls at these positions.
    calibration_calls: Sequence[int] | None = None

    @property
    def seconds(self) -> float:
        return self.settings.timeout or self.pair.case.timeout or DEFAULT_SECONDS
