"""Names a pair without building it. Passed from the controller to a worker, and on to the child."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from suite.flows.base import Flow
from suite.records.devices import DeviceFacts
from suite.records.result import GENERATED, is_own_target, pair_id
from suite.records.runs import Settings
from suite.sources import CaseRef

DEFAULT_SECONDS = 300.0
BUILD_SCRIPT = "build.py"
# The child leaves files for the worker in a folder of this name, inside its own temporary folder.
ARTIFACTS_FOLDER = "artifacts"
# All that follows this in a pair's log is of the estimate's compile, and says nothing of the pair's status.
ESTIMATE_MARK = "\n[lowercheck] estimating the cost\n"


@dataclass(frozen=True)
class Pair:
    """One case in one flow."""

    case: CaseRef
    flow: str
    # Set where a run has several SoCs.
    soc: str = ""

    @property
    def id(self) -> str:
        return pair_id(self.case.name, self.flow, self.case.dtype)

    @property
    def item(self) -> str:
        """Return the id, with the SoC after it where a run has several. `Settings.item` gives the same."""
        return f"{self.id}@{self.soc}" if self.soc else self.id


@dataclass(frozen=True)
class PairRequest:
    """A pair, with all that the child needs to know of how to run it."""

    pair: Pair
    settings: Settings
    keep_artifacts: bool = False
    verbose: bool = False
    # A file in which the child keeps the name of its stage.
    progress: Path | None = None
    # Judge only the calls at these positions. For all graphs of a model that generates, they count prompts.
    calls: Sequence[int] | None = None
    # Judge the quantizer's simulation in place of the backend, and compile nothing.
    simulate: bool = False
    # Write a script that lowers the model into this folder, and judge the file that the script makes.
    build_in: Path | None = None
    # Watch the lowering. With "values", the graph is also run after each pass.
    inspect: Literal["", "passes", "values"] = ""
    # Calibrate only on the calls at these positions.
    calibration_calls: Sequence[int] | None = None
    # Estimate the lowered model's cost on HTP. `wants_estimate` says when a run does.
    estimate: bool = False
    # Keep the artifacts in a subfolder of this name, as each graph of a model that generates does.
    artifacts_subfolder: str = ""
    # Send the exported model's identity, under which other commands can find this run.
    identifies: bool = False
    # Run a wrong model once more, to learn whether it reads memory that nobody wrote.
    checks_memory: bool = True

    @property
    def seconds(self) -> float:
        """Return the pair's time limit: that of --timeout, or else the case's own, or else the default."""
        return self.settings.timeout or self.pair.case.timeout or DEFAULT_SECONDS


def wants_estimate(case: CaseRef, settings: Settings) -> bool:
    """Say whether a run estimates this case. Unless an option decides, it does so for a user's own model."""
    is_users_model = is_own_target(case.target, case.tags) and GENERATED not in case.tags
    return settings.asks_for_estimate or (is_users_model and settings.estimate is None)


def options_for(flow: Flow, settings: Settings) -> dict[str, str]:
    """Return those of a run's --flow-option values that this flow knows."""
    return {name: value for name, value in settings.flow_options.items() if name in flow.options}


def device_for(flow: Flow, settings: Settings) -> DeviceFacts | None:
    """Return the device that runs this flow's models, or None if this machine does.

    A run's own flows all take its device. Another flow that `explain` tries for comparison may not.
    """
    return settings.device_facts if flow.runs_on_devices else None


def artifacts_folder(subfolder: str = "") -> Path:
    """Return the folder whose files the worker collects, and make it if need be. Only a child calls this."""
    folder = Path(tempfile.gettempdir(), ARTIFACTS_FOLDER, subfolder)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
