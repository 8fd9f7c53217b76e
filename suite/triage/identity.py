"""Identifies a failure as a `Fault`. No rule names a case or an op."""

import re
from dataclasses import replace

from suite.flows import log_reader
from suite.graph.nodes import trigger_of
from suite.probes.symptom import framework_of_result, kind_of, wrong_output
from suite.records.faults import PACKED, STATE, Fault
from suite.records.result import Problem, Stage, Status, stable_problem
from suite.report.text import clean
from suite.triage.member import Member

# A larger graph was not reduced to what its fault needs, so its nodes' facts say little.
_MOST_TRIGGER_NODES = 12


def fault_of(member: Member) -> Fault:
    """Return the identity of a failure. It names the culprit only where the symptom cannot tell."""
    symptom = member.symptom
    if member.corrupts_heap:
        heap_fault = Fault(status=Status.CRASH, corrupt_heap=True, framework=member.failure.result.framework)
        return _with_culprit(heap_fault, member)
    if symptom.status is Status.CRASH:
        return _crash(member)
    if symptom.status is Status.MISMATCH:
        return _wrong_answer(member)
    if symptom.status is Status.ERROR:
        return _error(member)
    # The stage in which a limit is reached depends on the machine.
    stage = None if symptom.status in (Status.TIMEOUT, Status.OOM) else symptom.stage
    return _with_culprit(Fault(status=symptom.status, stage=stage, cause=symptom.cause), member)


def signature(member: Member) -> str:
    """Return the name of a failure's fault, which is the same in every run and release."""
    return fault_of(member).signature


def scrubbed(fault: Fault) -> Fault:
    """Return a fault as findings.json holds it, without this machine's paths."""
    return replace(fault, cause=clean(fault.cause)) if fault.cause else fault


def telling_cause(cause: str) -> str:
    """Drop QNN's error code, which says only in which of QNN's steps the cause came up."""
    return re.sub(r" \(QNN error N\) #\d+$", "", cause)


def _crash(member: Member) -> Fault:
    """Identify a crash by its native stack, or by its culprit if no stack was printed."""
    symptom = member.symptom
    fault = Fault(
        status=Status.CRASH,
        stage=symptom.stage,
        signal=symptom.signal,
        library=symptom.library,
        frames=symptom.frames,
    )
    return fault if symptom.frames else _with_culprit(fault, member)


def _error(member: Member) -> Fault:
    """Identify an error by its cause, and by its culprit too if many faults share that message."""
    result, symptom = member.failure.result, member.symptom
    fault = Fault(status=Status.ERROR, stage=symptom.stage, site=symptom.site)
    if log_reader(framework_of_result(result)).is_generic_error(symptom.cause):
        return _with_culprit(replace(fault, cause=symptom.cause, framework=result.framework), member)
    # What QNN itself says is the same through either framework, so the framework is left open.
    return replace(fault, cause=telling_cause(symptom.cause))


def _wrong_answer(member: Member) -> Fault:
    """Identify a wrong answer by its culprit and by the way in which it is wrong."""
    result, symptom = member.failure.result, member.symptom
    fault = Fault(status=Status.MISMATCH, stage=symptom.stage, framework=result.framework, rung=symptom.rung)
    if symptom.problem == PACKED:
        return replace(fault, problem=PACKED)
    if member.needs_state:
        return replace(fault, culprit=STATE)
    input_dtypes = [dtype for _, dtype, _ in member.reduced.tensors] if member.reduced else []
    is_on_backend = symptom.stage is Stage.RUN
    return replace(
        _with_culprit(fault, member),
        problem=_problem(member),
        input_kind=kind_of(input_dtypes[0]) if input_dtypes else "",
        output_kind=symptom.output_kind,
        marginal=member.marginal,
        within_fp16=member.within_fp16,
        without_qnn=is_on_backend and result.control,
        quantized_only=is_on_backend and not member.fails_in_float,
    )


def _problem(member: Member) -> str:
    """Name what is wrong with the answer. A wrong rank is another fault than a wrong size."""
    output = wrong_output(member.failure.result)
    violation = output.violation if output else None
    # A shape's violation holds the two ranks.
    if member.symptom.problem == Problem.SHAPE and violation and violation.measured != violation.bound:
        return "rank"
    return stable_problem(member.symptom.problem)


def _with_culprit(fault: Fault, member: Member) -> Fault:
    """Add the failure's reduced model to a fault that its symptom does not identify."""
    # Without a culprit nothing shows that two cases share a fault, so the case stands in for one.
    fault = replace(fault, culprit=member.culprit or f"case {member.failure.result.case}")
    reduction = member.reduction
    if not reduction:
        return fault
    nodes = len(reduction.cut.nodes)
    trigger = trigger_of(reduction.graph, reduction.cut) if nodes <= _MOST_TRIGGER_NODES else {}
    return replace(fault, nodes=nodes, trigger=trigger)
