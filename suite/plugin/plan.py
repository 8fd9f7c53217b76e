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
    pairs: Sequence[Pair]
    flows: Sequence[str]
    preload: Sequence[str]
    settings: Settings
    repeat: int
    keep_artifacts: bool
    baseline: Baseline | None
    fail_on: Sequence[str]
    toolchain: Mapping[str, str]
    # A pair expected to need more than this runs beside no other such pair.
    share_mb: float
    # The run's temporary folder. None on a remote worker, which shares no disk.
    scratch: Path | None
    inspect: Literal["", "passes"] = ""


def stage_file(scratch: Path, item: str) -> Path:
    """Where a running pair's child keeps its stage. xdist has no channel for that."""
    return scratch / f"stage-{hashlib.sha256(item.encode()).hexdigest()[:16]}"
