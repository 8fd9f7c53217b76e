"""What a child finds when it loads a case and runs its float model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Digests that tell a loaded model and its samples from any other. Empty where it did not load."""

    # A digest of each part of the loaded case, such as its weights, as in `Result.contents`.
    contents: Mapping[str, str] = field(default_factory=dict)
    # A digest of the float model's outputs, which also shows a change in code that no file or weight holds.
    outputs: str = ""
    # A digest of the inputs of each call.
    samples: Sequence[str] = ()
    # The same for the calibration data. None where the pair has none, and is calibrated on its calls.
    calibration_samples: Sequence[str] | None = None
    # Whether a call depends on the state that the calls before it left.
    has_state: bool = False
    # Whether the shapes of the inputs differ between calls.
    has_several_shapes: bool = False
