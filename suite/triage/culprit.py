"""The ops to which a failure was reduced, as data, and their name in signatures and reports."""

from dataclasses import dataclass, replace

from suite.graph.nodes import ReducedModel
from suite.probes.reduce import Reduction
from suite.probes.symptom import kind_of
from suite.records.faults import STATE
from suite.records.result import Problem


@dataclass(frozen=True)
class CulpritOp:
    """A family of ops, such as `pad`, with the modes and optional arguments that the fault needs."""

    family: str
    details: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.family}({', '.join(self.details)})" if self.details else self.family


@dataclass(frozen=True)
class CulpritOps:
    """What a fault needs: some ops, in the order of their names, or else only a mutated buffer."""

    ops: tuple[CulpritOp, ...] = ()
    needs_state: bool = False

    @classmethod
    def of(cls, reduction: Reduction) -> "CulpritOps":
        """Return the culprit that a reduction has found."""
        if reduction.needs_state:
            return cls(needs_state=True)
        ops = {_culprit_op(reduction, index) for index in reduction.cut.nodes}
        return cls(tuple(sorted(ops, key=lambda op: op.name)))

    @property
    def name(self) -> str:
        """Return the culprit as signatures hold it, such as "conv + pad(mode, replicate)"."""
        if self.needs_state:
            return STATE
        return " + ".join(op.name for op in self.ops) or "no op"

    def without_details(self) -> "CulpritOps":
        """Return the same ops without their modes and arguments."""
        return replace(self, ops=tuple(CulpritOp(op.family) for op in self.ops))


@dataclass(frozen=True)
class OnnxCulprit:
    """The culprit of a wrong answer among the nodes of the exported ONNX model.

    An ONNX op's numeric attributes are not among its details, so its tensors help to tell faults apart.
    """

    ops: CulpritOps
    input_rank: int
    input_kind: str
    output_kind: str

    @classmethod
    def of(cls, reduction: Reduction, reduced: ReducedModel) -> "OnnxCulprit":
        """Return the culprit that the reduction of an exported model has found."""
        _, dtype, shape = reduced.tensors[0]
        return cls(
            CulpritOps.of(reduction), len(shape), kind_of(dtype), reduction.failing_run.symptom.output_kind
        )

    @property
    def name(self) -> str:
        return f"{self.ops.name}, rank-{self.input_rank} {self.input_kind} to {self.output_kind}"


def _culprit_op(reduction: Reduction, index: int) -> CulpritOp:
    """Describe one node of the reduced model."""
    step = reduction.graph.steps[index]
    if reduction.failure.symptom.problem not in (Problem.VALUES, Problem.NONFINITE):
        # A wrong dtype or shape comes of how an op is declared, whatever its arguments.
        return CulpritOp(step.family)
    dropped = reduction.cut.dropped(index)
    needed_keywords = [name for name in step.keywords if name not in dropped]
    needed_modes = [mode for mode in step.modes if f'"{mode}"' in step.code(dropped)]
    return CulpritOp(step.family, tuple(sorted({*needed_modes, *needed_keywords, *step.choices})))
