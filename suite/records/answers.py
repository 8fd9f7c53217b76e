"""How a task's answers on the backend compare with the float model's. The fields are a stored format."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    """A sample on which the backend's answer is not the float model's. All three fields are for people."""

    sample: str
    float: str
    backend: str


@dataclass(frozen=True, kw_only=True)
class TaskRecord:
    """The task of a pretrained model, and the samples that it was checked on."""

    name: str
    # The hub's commit that the model was loaded from. It is empty for a local folder.
    revision: str = ""
    # How many samples the quantizer was calibrated on, and how many others were judged.
    calibration_samples: int = 0
    judged_samples: int = 0
    disagreements: Sequence[Disagreement] = ()
