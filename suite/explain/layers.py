"""What `explain` finds. Imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from suite.pair.spec import PairRequest


class Cause(StrEnum):
    MASK = "mask"
    OUTLIER = "outlier"
    OVERFLOW = "overflow"
    WEIGHTS = "weights"
    CALIBRATION = "calibration"
    BACKEND = "backend"
    ROUNDING = "rounding"


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One entry of layers.json. docs/explain.md describes each field."""

    name: str
    op: str
    module: str = ""
    source: str = ""
    placement: str = "unknown"
    partition: int | None = None
    fallback_reason: str = ""
    range: Sequence[float] | None = None
    simulation_db: float | None = None
    backend_db: float | None = None
    own_simulation_db: float | None = None
    own_backend_db: float | None = None
    effect_db: float | None = None
    blame: int | None = None
    cause: Cause | None = None
    # The nodes that it reads.
    reads: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Culprit:
    """One cause of error. The first node is where it starts, and the others are where it does its harm."""

    cause: Cause
    nodes: Sequence[str]
    # The outputs' SQNR if nothing else were wrong.
    effect_db: float | None = None
    # What is wrong, as a clause.
    detail: str
    # Those nodes, and the ones that read what they make: what a recipe must raise to be rid of it.
    reach: Sequence[str] = ()
    # Whether a cut of these nodes fails as the model does, with nothing tapped.
    reproduced: bool = False


@dataclass(frozen=True)
class Analysis:
    layers: Sequence[Layer]
    # The worst first.
    culprits: Sequence[Culprit] = ()


@dataclass(frozen=True)
class Tapping:
    """What a child is asked to tap."""

    request: PairRequest
    call: int
    on_backend: bool
    # Where the values are kept, from one child to the next.
    folder: str
    # For finding each node's effect on the outputs. The likeliest nodes come first.
    seconds: float
