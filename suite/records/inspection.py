"""What a framework did while it lowered one pair: its passes, and the graph that it gave QNN."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from itertools import zip_longest

from suite.records.result import Stage

INSPECTION_FILE = "inspection.json"
# Ends the text of a QNN op's constant input whose values the framework does not show.
UNSEEN = " = ?"
# The flow option by which a probe names the part to leave out. No flow offers it to users.
LEAVE_OUT = "leave_out"
_SPOILT_BELOW_DB = 40.0


@dataclass(frozen=True)
class Root:
    """The part of a toolchain that is at fault."""

    # The part in words, with its file where it has one. Empty if no part is known.
    text: str = ""
    # The project that the part belongs to, such as "pytorch" or "onnxscript".
    owner: str = ""
    # Whether all failures in this part count as one fault, however differently they show.
    whole: bool = False


class PartKind(StrEnum):
    """The kinds of part that a lowering can do without. The narrowest comes first."""

    OBSERVER = auto()
    ANNOTATOR = auto()
    PASS = auto()
    # Any other step, which the framework names from a failure's message.
    STEP = auto()


@dataclass(frozen=True)
class OptionalPart:
    """A part that can be left out of a lowering, to see whether a fault goes with it."""

    # The name that `Job.leave_out` takes.
    name: str
    kind: PartKind
    root: Root
    # Whether it is a pass after which the graph gave the same answer on the CPU.
    kept_answer: bool = False
    # The flow's own options that leave the part out, where `LEAVE_OUT` is not needed.
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class PassChange:
    """A pass after which the graph gave another answer on the CPU."""

    # The pass itself.
    root: Root
    stage: Stage
    # How the answer changed: a `Problem`, or "raises" if the graph no longer runs.
    kind: str
    # The SQNR of the answer after the pass, against the answer before it.
    sqnr_db: float = 0.0
    # The first line of the exception, if the graph no longer runs.
    raised: str = ""

    @property
    def spoils_the_graph(self) -> bool:
        """Tell whether the graph no longer runs or gives other numbers, and not just another dtype."""
        return self.sqnr_db < _SPOILT_BELOW_DB


@dataclass(frozen=True, kw_only=True)
class QnnOp:
    """One op of the graph that the framework gave QNN."""

    type: str
    params: Mapping[str, str] = field(default_factory=dict)
    # Each tensor is given as its dtype and shape. A constant also has its values, their digest, or UNSEEN.
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    # The framework's source file that built the op, where that is known.
    builder: str = ""
    # Each tensor's scale and zero point in words, or nothing where it has none. They follow from the
    # calibration data, so two ops that differ only in these are equal.
    input_scales: Sequence[str] = field(default=(), compare=False)
    output_scales: Sequence[str] = field(default=(), compare=False)

    def __str__(self) -> str:
        inputs = _with_scales(self.inputs, self.input_scales)
        arguments = [*inputs, *(f"{name}={value}" for name, value in self.params.items())]
        outputs = _with_scales(self.outputs, self.output_scales)
        return f"{self.type}({', '.join(arguments)}) -> {', '.join(outputs)}"


def _with_scales(tensors: Sequence[str], scales: Sequence[str]) -> list[str]:
    return [f"{tensor} <{scale}>" if scale else tensor for tensor, scale in zip_longest(tensors, scales)]


@dataclass(kw_only=True)
class Inspection:
    """What a child saw inside one lowering. It is filled in, and saved, as the lowering goes on."""

    # Every pass that ran, and whether it changed the graph.
    passes: dict[str, bool] = field(default_factory=dict)
    # Every op that the framework has a QNN builder for, whether or not this model uses it.
    builders: Sequence[str] = ()
    # The passes that changed the graph's answer.
    changes: list[PassChange] = field(default_factory=list)
    # The parts that changed the graph or chose its quantization, and that can be left out, by name.
    optional_parts: dict[str, OptionalPart] = field(default_factory=dict)
    # The pass that was at work when the lowering raised or died.
    unfinished: Root | None = None
    # The graph that QNN was given.
    qnn: list[QnnOp] = field(default_factory=list)
    # The SQNR of that graph when it runs on the CPU in fp16.
    half_db: float | None = None
