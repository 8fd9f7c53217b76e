"""The records that `explain` passes between its child and its parent. This module imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from suite.pair.spec import PairRequest

# A node whose SQNR on the backend is this far below its simulation's has an error of the backend's own.
# Its `effect_db` is then that of the backend's error, and not of the simulation's.
BACKENDS_OWN_DB = 10.0
# Tapping changes fusion. The blamed nodes explain the untapped result if they give its loss this nearly.
AGREES_DB = 10.0


class Cause(StrEnum):
    """Why a node loses accuracy. docs/reference/explain.md says how each cause is recognised."""

    MASK = "mask"
    OUTLIER = "outlier"
    OVERFLOW = "overflow"
    WEIGHTS = "weights"
    CALIBRATION = "calibration"
    BACKEND = "backend"
    ROUNDING = "rounding"


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One entry of layers.json. docs/reference/explain.md describes each field."""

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
    cost_share: float | None = None
    blame: int | None = None
    cause: Cause | None = None
    # The names of the nodes whose results this one reads.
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
    # `nodes`, with the nodes that are fused into them and those that read their results. A recipe must raise
    # all of these to be rid of the error.
    reach: Sequence[str] = ()
    # Whether a cut of these nodes fails as the model does, with nothing tapped.
    reproduced: bool = False
    # Whether the cause lies among the ops that the first node decomposes into, as an attention's mask does.
    is_inside: bool = False


@dataclass(frozen=True)
class Analysis:
    """The figures of every node of a model, and the causes of its error."""

    layers: Sequence[Layer]
    # The worst culprit comes first.
    culprits: Sequence[Culprit] = ()
    # How many nodes have an error whose effect on the outputs was not measured.
    effects_left_out: int = 0


@dataclass(frozen=True)
class Tapping:
    """Asks a child to tap a model, which is to make an output of every float value inside it."""

    request: PairRequest
    # The position of the call to explain.
    call: int
    # Whether to run the tapped model on the backend, and not only in the quantizer's simulation.
    on_backend: bool
    # The child that taps the model leaves the values here, for the child that analyses them.
    folder: str
    # The time for finding each node's effect on the outputs. The likeliest nodes come first.
    seconds: float
