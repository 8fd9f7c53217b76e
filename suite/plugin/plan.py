"""What the controller tells each worker."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from suite.baseline import Baseline
from suite.pair.spec import Pair
from suite.records.runs import Settings


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that a worker needs to run any pair of the run. It is pickled, and may go to another machine."""

    # The pairs that have no result yet, in the order to run them in.
    pairs: Sequence[Pair]
    # The flows and the slow modules that the worker's warm parent should import.
    flows: Sequence[str]
    preload: Sequence[str]
    settings: Settings
    repeat: int
    keep_artifacts: bool
    # These two decide which results are unexpected.
    baseline: Baseline | None
    fail_on: Sequence[str]
    # The controller's versions, which a remote worker must have too.
    toolchain: Mapping[str, str]
    # One job's share of the memory. Pairs that are expected to need more run one at a time.
    share_mb: float
    # The run's temporary folder. None on a remote worker, which shares no disk.
    scratch: Path | None
    # "passes" also records which of the framework's passes changed each graph.
    inspect: Literal["", "passes"] = ""

    @property
    def is_remote(self) -> bool:
        """Whether this copy of the plan is for a worker on another machine."""
        return self.scratch is None


def stage_file(scratch: Path, item: str) -> Path:
    """Return the file in which a running pair's child keeps its progress. xdist has no channel for that."""
    return scratch / f"stage-{hashlib.sha256(item.encode()).hexdigest()[:16]}"
