"""What a framework did while it lowered one pair: its passes, and the graph that it gave QNN."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from suite.records.result import Stage

INSPECTION_FILE = "inspection.json"
# Ends the text of a QNN op's constant input whose values the framework does not show.
UNSEEN = " = ?"


@dataclass(frozen=True)
class Root:
    """The part of a toolchain that is at fault."""

    # The part in words, with its file where it has one. Empty if no part is known.
    text: str = ""
    # The project that the part belongs to, such as "pytorch" or "onnxscript".
    owner: str = ""
    # Whether all failures in this part count as one fault, however differently they show.
    whole: bool = False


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

    def __str__(self) -> str:
        arguments = [*self.inputs, *(f"{name}={value}" for name, value in self.params.items())]
        return f"{self.type}({', '.join(arguments)}) -> {', '.join(self.outputs)}"


@dataclass(kw_only=True)
class Inspection:
    """What a child saw inside one lowering. It is filled in, and saved, as the lowering goes on."""

    # Every pass that ran, and whether it changed the graph.
    passes: dict[str, bool] = field(default_factory=dict)
    # Every op that the framework has a QNN builder for, whether or not this model uses it.
    builders: Sequence[str] = ()
    # The passes that changed the graph's answer.
    changes: list[PassChange] = field(default_factory=list)
    # The pass that was at work when the lowering raised or died.
    unfinished: Root | None = None
    # The graph that QNN was given.
    qnn: list[QnnOp] = field(default_factory=list)
    # The SQNR of that graph when it runs on the CPU in fp16.
    half_db: float | None = None
