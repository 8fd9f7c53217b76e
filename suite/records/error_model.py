"""What a flow tells the judge about its backend's own approximations. Imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class ErrorModel:
    """How a right backend's fp16 departs from plain rounding. Ops are named as ATen names them."""

    # These ops have a gate from 0 to 1, which is no more exact near 0 than near 0.5.
    gates: Sequence[str] = ()
    # After a product, these ops may be looked up in a coarse table. Each has its function's centre, and the
    # largest RMS of its error.
    tables: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # A table is off by this share of a value's distance from the function's centre.
    table_share: float = 0.0
    # These ops are computed through a value near 1, as in exp(x) - 1. So they are no more exact near 0 than
    # near 1.
    offset_inside: Sequence[str] = ()


@dataclass(frozen=True)
class ErrorCurve:
    """An activation's error at evenly spaced inputs from `-reach` to `reach`. It is 0 beyond them."""

    reach: float
    ten_thousandths: Sequence[int]

    @property
    def errors(self) -> list[float]:
        return [error / 10_000 for error in self.ten_thousandths]

    @property
    def spacing(self) -> float:
        """Return the distance between two neighbouring inputs."""
        return 2 * self.reach / (len(self.ten_thousandths) - 1)


@dataclass(frozen=True)
class FusingErrorModel(ErrorModel):
    """The errors of a backend that fuses activations into the product before them, as coarse tables."""

    fused: Mapping[str, ErrorCurve] = field(default_factory=dict)
