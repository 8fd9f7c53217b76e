"""What a framework did while it lowered one pair: its passes, and the graph that it gave QNN."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from suite.records.result import Stage

INSPECTION_FILE = "inspection.json"


@dataclass(frozen=True)
class Root:
    """The part of a toolchain that is at fault, in words, with its file where it has one."""

    text: str = ""
    owner: str = ""
    # Whether one such part is one fault, however its failures show.
    whole: bool = False


@dataclass(frozen=True, kw_only=True)
class PassChange:
    """A pass after which the graph gave another answer on the CPU."""

    root: Root
    stage: Stage
    # A `Problem`, or "raises".
    kind: str
    sqnr_db: float = 0.0
    raised: str = ""


@dataclass(frozen=True, kw_only=True)
class QnnOp:
    type: str
    params: Mapping[str, str] = field(default_factory=dict)
    # Each as its dtype and shape. A static one also has its values, their digest, or UNSEEN.
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    # The file that built it, where that is known.
    builder: str = ""

    def __str__(self) -> str:
        arguments = [*self.inputs, *(f"{name}={value}" for name, value in self.params.items())]
        return f"{self.type}({', '.join(arguments)}) -> {', '.join(self.outputs)}"


UNSEEN = " = ?"


@dataclass(kw_only=True)
class Inspection:
    # Every pass that ran, and whether it changed the graph; and every op that the framework can build.
    passes: dict[str, bool] = field(default_factory=dict)
    builders: Sequence[str] = ()
    changes: list[PassChange] = field(default_factory=list)
    # The pass that was at work when the lowering ended.
    unfinished: Root | None = None
    qnn: list[QnnOp] = field(default_factory=list)
    # The SQNR of the graph that QNN was given, on the CPU in fp16.
    half_db: float | None = None
