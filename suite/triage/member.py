"""One failure of a run, with what triage has learnt of it so far."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from suite.graph.nodes import ReducedModel, trigger_of
from suite.probes.failure import Failure
from suite.probes.outcome import ProbeResult
from suite.probes.reduce import Reduction
from suite.probes.symptom import Symptom, has_generic_error, is_marginal
from suite.records.precision import FP16
from suite.records.result import Result, Status
from suite.records.triggers import Trigger
from suite.triage.culprit import CulpritOps, OnnxCulprit


@dataclass(eq=False)
class Member:
    """A failure that is, or will be, a member of a finding. `locate.Locator` fills in its fields."""

    failure: Failure
    # Whether this case also mismatches in its framework's float flow.
    fails_in_float: bool = True
    # Whether a search for its culprit was made, and why none was possible, if so.
    located: bool = False
    note: str = ""
    reduction: Reduction | None = None
    # The culprit and its model as the search found them, before any polish.
    culprit_ops: CulpritOps | None = None
    reduced: ReducedModel | None = None
    # For a wrong answer in a flow that exports to ONNX, the culprit and the trigger among the ONNX nodes.
    onnx_culprit: OnnxCulprit | None = None
    onnx_trigger: Trigger = field(default_factory=dict)
    onnx_reduction: Reduction | None = None
    # The same failure at the verbose log level, where a framework hides an error's cause otherwise.
    verbose_run: ProbeResult | None = None
    # Whether the exported model is as wrong on the CPU in fp16.
    within_fp16: bool = False

    @property
    def culprit(self) -> str:
        """Return the culprit's name, or nothing if no culprit was found."""
        return self.culprit_ops.name if self.culprit_ops else ""

    @property
    def needs_state(self) -> bool:
        """Tell whether the culprit is a mutated buffer, and no particular op."""
        return bool(self.culprit_ops and self.culprit_ops.needs_state)

    @property
    def trigger(self) -> Trigger:
        """Return the reduced model's nodes, or nothing if they are not known to be all that it needs."""
        reduction = self.reduction
        if not reduction or reduction.out_of_time:
            return {}
        is_minimal = reduction.proven or len(reduction.cut.nodes) == 1
        return trigger_of(reduction.graph, reduction.cut) if is_minimal else {}

    @property
    def corrupts_heap(self) -> bool:
        return self.reduction.corrupts_heap if self.reduction else self.failure.symptom.corrupt_heap

    @property
    def reduced_run(self) -> ProbeResult:
        """Return the failing run of the reduced model, or of the whole case if that was not reduced."""
        return (
            self.reduction.failing_run
            if self.reduction
            else ProbeResult(self.failure.result, self.failure.log)
        )

    @property
    def symptom(self) -> Symptom:
        """Return the failure's symptom, from the verbose log if there is one."""
        return self.verbose_run.symptom if self.verbose_run else self.failure.symptom

    @property
    def marginal(self) -> bool:
        """Tell whether the answer is so near its bound that the precision may explain the miss."""
        return is_marginal(self.reduced_run.result)

    @property
    def needs_culprit(self) -> bool:
        """Tell whether the symptom alone cannot say which fault this is, or that the model has only one."""
        status = self.failure.symptom.status
        if status is Status.ERROR:
            return self.failure.nodes > 1 or has_generic_error(self.failure.result)
        return status in (Status.CRASH, Status.MISMATCH)


def members_of(failures: Iterable[Failure], results: Sequence[Result]) -> list[Member]:
    """Make a member of each failure. The run's `results` show which cases are wrong in float too."""
    wrong_in_float = {
        _pair_in_any_precision(result)
        for result in results
        if result.status is Status.MISMATCH and result.number_format == FP16
    }
    members = []
    for failure in failures:
        result = failure.result
        fails_in_float = result.number_format.is_float or _pair_in_any_precision(result) in wrong_in_float
        members.append(Member(failure, fails_in_float=fails_in_float, note=failure.problem))
    return members


def _pair_in_any_precision(result: Result) -> tuple[object, ...]:
    """Return what the results of one case in one framework share, whatever the flow's precision."""
    return (result.target, result.case, result.dtype, result.framework, result.soc, result.seed)


def plainest_first(members: Sequence[Member]) -> list[Member]:
    """Sort failures so that the one which would make the clearest bug report comes first."""
    return sorted(members, key=_complexity)


def _complexity(member: Member) -> tuple[object, ...]:
    """List what makes a failure harder to show, starting with what matters most."""
    result, reduction = member.failure.result, member.reduction
    is_unreduced = bool(member.note) or bool(reduction and reduction.out_of_time)
    # A script cannot hold a custom op.
    has_custom_op = any("." in op and not op.startswith("aten.") for op in result.graph_ops)
    return (
        is_unreduced,
        member.marginal or member.within_fp16,
        result.status is Status.TIMEOUT,
        has_custom_op,
        len(reduction.cut.nodes) if reduction else member.failure.nodes,
        len(member.reduced.traits) if member.reduced else 0,
        result.number_format.is_quantized,
        result.dtype != "float32",
        member.failure.nodes,
        # The answer that is furthest off shows a fault best.
        round(result.sqnr_db or 0.0, -1),
        result.framework,
        result.key,
    )
