"""How a task's answers on the backend compare with the float model's. The fields are a stored format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# The name of the share of answers that are the float model's, in `metrics` and in --require.
AGREEMENT = "agreement"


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
    # The fixed size of the inputs, by its names in --dim, and how many judged samples were padded to it.
    sizes: Mapping[str, int] = field(default_factory=dict)
    padded_samples: int = 0

    # `metrics.agreement` is a share of this many answers. `unit` says what they are, as in "samples".
    compared: int = 0
    unit: str = "samples"
    # The agreement of the quantizer's simulation on the CPU. None in a float flow.
    simulated_agreement: float | None = None
    disagreements: Sequence[Disagreement] = ()
