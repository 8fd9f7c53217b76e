"""How a task's answers on the backend compare with the float model's. The fields are a stored format."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

# The name of the share of answers that are the float model's, in `metrics` and in --require.
AGREEMENT = "agreement"
# The bars of --require that count answers, where the others measure the size of the error.
COUNTING_BARS = (AGREEMENT, "top1")
# Fewer samples than this say too little of how often a near tie comes.
_MANY_SAMPLES = 50


def has_many_samples(samples: int, bars: Mapping[str, float]) -> bool:
    """Tell whether the samples are many, and enough for each bar that counts answers to allow a miss."""
    counts_answers = not bars.keys().isdisjoint(COUNTING_BARS)
    return counts_answers and samples >= _MANY_SAMPLES and allows_a_miss(samples, bars)


def allows_a_miss(answers: float, bars: Mapping[str, float]) -> bool:
    """Tell whether each bar that counts answers is still met if one of this many answers is wrong."""
    return all((answers - 1) / answers >= least for name, least in bars.items() if name in COUNTING_BARS)


def no_agreement(obstacle: str) -> str:
    """Return the message that refuses `--require agreement`, where the obstacle leaves nothing to measure."""
    return f"--require {AGREEMENT} cannot be met: {obstacle}. Give other --data, or require cosine instead."


def commonest_share(answers: Sequence[Hashable]) -> float:
    """Return the share of these answers that the commonest one has, or 1 if there are none."""
    return max(Counter(answers).values()) / len(answers) if answers else 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Disagreement:
    """A sample on which the backend's answer is not the float model's. All three fields are for people."""

    sample: str
    float: str
    backend: str


@dataclass(frozen=True, slots=True, kw_only=True)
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


@dataclass(frozen=True, slots=True, kw_only=True)
class Tally:
    """How many answers were compared with the float model's, and how many agree. It is not stored."""

    agreeing: int = 0
    compared: int = 0
    disagreements: Sequence[Disagreement] = ()
    # What keeps the figure from showing all that it seems to. With nothing compared, the first says why.
    warnings: Sequence[str] = ()

    @property
    def share(self) -> float | None:
        """The agreement, or None if nothing was compared."""
        return self.agreeing / self.compared if self.compared else None
