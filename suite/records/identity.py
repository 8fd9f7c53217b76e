"""What a child finds when it loads a case and runs its float model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Digests that tell a loaded model and its samples from any other. Empty where it did not load."""

    # As in a result.
    contents: Mapping[str, str] = field(default_factory=dict)
    # The float model's outputs, which also show a change in code that no file or weight holds.
    outputs: str = ""
    # One digest a call.
    samples: Sequence[str] = ()
    # None where the pair has no calibration data of its own, and is calibrated on its calls.
    calibration_samples: Sequence[str] | None = None
    # Whether a call depends on the state that the calls before it left.
    has_state: bool = False
    has_several_shapes: bool = False
