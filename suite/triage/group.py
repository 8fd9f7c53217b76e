"""Decides which failures are one fault. No rule names a case or an op."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from suite.flows import log_reader
from suite.graph.nodes import ReducedModel, trigger_of
from suite.probes.failure import Failure
from suite.probes.prober import ProbeResult
from suite.probes.reduce import Reduction
from suite.probes.symptom import (
    Symptom,
    framework_of_result,
    has_generic_error,
    is_marginal,
    kind_of,
    same_wrong_answer,
    wrong_output,
)
from suite.records.result import Problem, Result, Stage, Status, stable_problem
from suite.records.triggers import Trigger
from suite.report.findings import STATE
from suite.report.text import clean
from suite.triage.fault import PACKED, Fault

# A larger graph was not reduced to what its fault needs, so its nodes' facts say little.
_MOST_TRIGGER_NODES = 12


@dataclass(eq=False)
class Member:
    """A failure, and what has been learnt of it so far."""

    failure: Failure
    # Whether this case also mismatches in its framework's float flow.
    fails_in_float: bool = True
    # Whether a search for its culprit was made. `note` says why one was not possible.
    located: bool = False
    note: str = ""
    reduction: Reduction | None = None
    # The culprit as it was found, before any polish.
    culprit: str = ""
    reduced: ReducedModel | None = None
    # For a wrong answer through an ONNX export, the culprit among the exported model's own nodes.
    lowered: str = ""
    # The run at a higher log level, where that said more.
    explained: ProbeResult | None = None
    lowered_trigger: Trigger = field(default_factory=dict)
    # Whether the exported model is as wrong on the CPU in fp16.
    within_fp16: bool = False

    @property
    def trigger(self) -> Trigger:
        found = self.reduction
        is_few = found and not found.out_of_time and (found.proven or len(found.cut.nodes) == 1)
        return trigger_of(found.graph, found.cut) if found and is_few else {}

    @property
    def corrupts_heap(self) -> bool:
        return self.reduction.corrupts_heap if self.reduction else self.failure.symptom.corrupt_heap

    @property
    def seen(self) -> ProbeResult:
        return self.reduction.seen if self.reduction else ProbeResult(self.failure.result, self.failure.log)

    @property
    def symptom(self) -> Symptom:
        return self.explained.symptom if self.explained else self.failure.symptom

    @property
    def marginal(self) -> bool:
        return is_marginal(self.seen.result)

    @property
    def needs_culprit(self) -> bool:
        """Whether its symptom alone cannot say which fault it is, or that it is the only one."""
        symptom = self.failure.symptom
        if symptom.status is Status.ERROR:
            return self.failure.nodes > 1 or has_generic_error(self.failure.result)
        return symptom.status in (Status.CRASH, Status.MISMATCH)


def members_of(failures: Iterable[Failure], results: Sequence[Result]) -> list[Member]:
    def place(result: Result) -> tuple[object, ...]:
        return (result.target, result.case, result.dtype, result.framework, result.soc, result.seed)

    in_float = {place(r) for r in results if r.precision == "fp16" and r.status is Status.MISMATCH}
    return [
        Member(
            each, each.result.precision.startswith("fp") or place(each.result) in in_float, note=each.problem
        )
        for each in failures
    ]


def culprit_of(reduction: Reduction) -> str:
    """The ops, each with the modes and the optional arguments without which the fault goes."""
    if reduction.needs_state:
        return STATE
    graph, cut = reduction.graph, reduction.cut
    # A wrong dtype or shape comes of how an op is declared, whatever its arguments.
    by_values = reduction.failure.symptom.problem in (Problem.VALUES, Problem.NONFINITE)
    ops = set()
    for index in cut.nodes:
        step = graph.steps[index]
        needed = [name for name in step.keywords if name not in cut.dropped(index)]
        modes = [mode for mode in step.modes if f'"{mode}"' in step.code(cut.dropped(index))]
        details = sorted({*modes, *needed, *step.choices}) if by_values else []
        ops.add(step.family + (f"({', '.join(details)})" if details else ""))
    return " + ".join(sorted(ops)) or "no op"


def lowered_culprit(reduction: Reduction, reduced: ReducedModel) -> str:
    """With the tensors' kinds, since an ONNX op's numeric attributes are not in its culprit."""
    _, dtype, shape = reduced.tensors[0]
    kinds = f"rank-{len(shape)} {kind_of(dtype)} to {reduction.seen.symptom.output_kind}"
    return f"{culprit_of(reduction)}, {kinds}"


def signature(member: Member) -> str:
    """Members with one signature are one finding."""
    return fault_of(member).signature


def fault_of(member: Member) -> Fault:
    """Return the identity of a failure. It names the culprit only where the symptom cannot tell."""
    result, symptom = member.failure.result, member.symptom
    if member.corrupts_heap:
        return _with_culprit(
            Fault(status=Status.CRASH, corrupt_heap=True, framework=result.framework), member
        )
    hit_a_limit = symptom.status in (Status.TIMEOUT, Status.OOM)
    fault = Fault(status=symptom.status, stage=None if hit_a_limit else symptom.stage)
    if symptom.status is Status.CRASH:
        fault = replace(fault, signal=symptom.signal, library=symptom.library, frames=symptom.frames)
        return fault if symptom.frames else _with_culprit(fault, member)
    if symptom.status is Status.MISMATCH:
        return _wrong_answer(replace(fault, framework=result.framework, rung=symptom.rung), member)
    if symptom.status is not Status.ERROR:
        return _with_culprit(replace(fault, cause=symptom.cause), member)
    if log_reader(framework_of_result(result)).is_generic_error(symptom.cause):
        fault = replace(fault, site=symptom.site, cause=symptom.cause, framework=result.framework)
        return _with_culprit(fault, member)
    # What QNN itself says is the same through either framework.
    return replace(fault, site=symptom.site, cause=telling_cause(symptom.cause))


def stored_fault_of(member: Member) -> Fault:
    """Return the identity of a failure as findings.json holds it, without this machine's paths."""
    fault = fault_of(member)
    return replace(fault, cause=clean(fault.cause)) if fault.cause else fault


def telling_cause(cause: str) -> str:
    """Drop QNN's error code, which says only in which of its steps the cause came up."""
    return re.sub(r" \(QNN error N\) #\d+$", "", cause)


def _wrong_answer(fault: Fault, member: Member) -> Fault:
    symptom = member.symptom
    if symptom.problem == PACKED:
        return replace(fault, problem=PACKED)
    if member.culprit == STATE:
        return replace(fault, culprit=STATE)
    tensors = member.reduced.tensors if member.reduced else ()
    is_at_run = symptom.stage is Stage.RUN
    return replace(
        _with_culprit(fault, member),
        problem=_problem(member),
        input_kind=kind_of(tensors[0][1]) if tensors else "",
        output_kind=symptom.output_kind,
        marginal=member.marginal,
        within_fp16=member.within_fp16,
        without_qnn=is_at_run and member.failure.result.control,
        quantized_only=is_at_run and not member.fails_in_float,
    )


def _with_culprit(fault: Fault, member: Member) -> Fault:
    # Without a culprit, nothing shows that two cases share a fault.
    fault = replace(fault, culprit=member.culprit or f"case {member.failure.result.case}")
    reduction = member.reduction
    if not reduction:
        return fault
    nodes = len(reduction.cut.nodes)
    trigger = trigger_of(reduction.graph, reduction.cut) if nodes <= _MOST_TRIGGER_NODES else {}
    return replace(fault, nodes=nodes, trigger=trigger)


def _problem(member: Member) -> str:
    problem, output = member.symptom.problem, wrong_output(member.failure.result)
    if problem == Problem.SHAPE and output and (found := output.violation):
        return "rank" if found.measured != found.bound else problem
    return stable_problem(problem)


def group(members: Sequence[Member]) -> list[list[Member]]:
    leader = {member: member for member in members}

    def find(member: Member) -> Member:
        while leader[member] is not member:
            member = leader[member]
        return member

    alike, one_culprit = defaultdict(list), defaultdict(list)
    for member in members:
        alike[signature(member)].append(member)
        if member.culprit:
            one_culprit[member.symptom.status, _ops(member)].append(member)
    pairs = [(same[0], other) for same in alike.values() for other in same[1:]]
    pairs += [pair for same in one_culprit.values() for pair in combinations(same, 2) if _one_fault(*pair)]
    pairs += _lowered_alike(members)
    for one, other in pairs:
        leader[find(other)] = find(one)
    groups = defaultdict(list)
    for member in members:
        groups[find(member)].append(member)
    return list(groups.values())


def _lowered_alike(members: Sequence[Member]) -> list[tuple[Member, Member]]:
    """Pairs of unlike ops whose exported models come down to the same ONNX ops."""
    alike = defaultdict(list)
    for member in members:
        if member.lowered:
            alike[member.lowered, member.fails_in_float].append(member)
    return [
        pair for same in alike.values() for pair in combinations(same, 2) if len(set(map(_ops, pair))) > 1
    ]


def _ops(member: Member) -> str:
    return re.sub(r"\(.*?\)", "", member.culprit)


def _one_fault(one: Member, other: Member) -> bool:
    """For two members with the same ops in their culprits, and different signatures."""
    a, b = one.symptom, other.symptom
    ours, theirs = one.failure.result, other.failure.result
    if a.problem and (ours.case, ours.framework, a) == (theirs.case, theirs.framework, b):
        # One case at two dtypes or precisions.
        return one.marginal == other.marginal
    if one.culprit != other.culprit:
        return False
    if not (one.reduced and other.reduced and one.reduced.tensors == other.reduced.tensors):
        return False
    if a.status is Status.CRASH:
        # Each framework enters the library by its own door, so one fault has two stacks.
        return (a.signal, a.library) == (b.signal, b.library)
    first, second = one.seen.result, other.seen.result
    # A pass of the framework may run ahead of its quantizer, and so show on an earlier rung.
    comparable = first.precision == second.precision or first.framework == second.framework
    same_model = ours.case == theirs.case and comparable
    return same_model and one.marginal == other.marginal and same_wrong_answer(first, second)
