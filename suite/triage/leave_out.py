"""Lowers a failing model again without one part at a time, to find the part that the fault goes with."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from suite.flows import htp
from suite.probes.outcome import OutOfTime, ProbeResult
from suite.records.inspection import OptionalPart, PartKind, QnnOp
from suite.records.result import Problem, Stage, Status
from suite.triage import python_stack
from suite.triage.evidence import RootEvidence
from suite.triage.nearest import is_mended
from suite.triage.qnn_graphs import dtypes_of, main_ops

_MOST_PARTS = 8


def with_parts_left_out(
    evidence: RootEvidence, run_without: Callable[[OptionalPart], ProbeResult]
) -> RootEvidence:
    """Add the first part without which the fault is gone, and the parts without which it stayed."""
    innocent: list[OptionalPart] = []
    with suppress(OutOfTime):
        for part in _suspects(evidence)[:_MOST_PARTS]:
            run = run_without(part)
            if _clears_the_fault(evidence, part, run):
                return replace(evidence, faulty_part=part, run_without_part=run, innocent_parts=innocent)
            if run.symptom.same_way(evidence.failing_run.symptom):
                innocent.append(part)
    return replace(evidence, innocent_parts=innocent)


def _suspects(evidence: RootEvidence) -> list[OptionalPart]:
    """List the parts that are worth leaving out: those that changed the answer, and then the narrowest."""
    if steps := evidence.framework.steps_to_leave_out(evidence.result):
        return list(steps)
    parts = list(evidence.inspection.optional_parts.values())
    # A pass that keeps the answer may bring in an op that a builder or QNN then gets wrong. Leaving that pass
    # out would avoid the fault, and prove nothing against the pass.
    if evidence.is_wrong_answer or python_stack.failing_part(evidence.failing_run) or evidence.raising_pass:
        parts = [part for part in parts if not part.kept_answer]
    roots_of_changes = [change.root for change in evidence.inspection.changes]
    return sorted(
        parts, key=lambda part: (part.root not in roots_of_changes, list(PartKind).index(part.kind))
    )


def _clears_the_fault(evidence: RootEvidence, part: OptionalPart, run: ProbeResult) -> bool:
    """Tell whether a run without a part shows that the fault lies in that part."""
    is_right = run.result.status.is_right
    if part.kind is PartKind.STEP:
        return is_right
    changes = [change for change in evidence.inspection.changes if change.root == part.root]
    if any(change.spoils_the_graph for change in changes):
        # The op that the pass was to replace may have no other lowering, and then fails in another way.
        is_gone = not evidence.is_wrong_answer and not run.symptom.same_way(evidence.failing_run.symptom)
        return is_right or is_gone
    if any(change.kind == Problem.DTYPE for change in changes):
        return is_right
    fails_to_quantize = evidence.result.stage is Stage.QUANTIZE and not evidence.is_wrong_answer
    if part.kind is PartKind.ANNOTATOR and fails_to_quantize and evidence.has_no_float_input:
        # Integers are not to be quantized at all, so a flow may then find nothing to do.
        return is_right or run.result.status is Status.SKIP
    if part.kind is not PartKind.PASS and not _keeps_quantization(evidence.qnn_ops, main_ops(run.inspection)):
        return False
    return is_mended(run.result, evidence.result)


def _keeps_quantization(failing: Sequence[QnnOp], mended: Sequence[QnnOp]) -> bool:
    """Tell whether the ops are still quantized in the same way.

    Most of their faults would go if they were in float, or had one scale in place of many.
    """
    if failing:
        has_like_scales = _has_many_scales(failing) == _has_many_scales(mended)
        return has_like_scales and dtypes_of(failing) == dtypes_of(mended)
    return bool(mended) and not any(dtype.startswith("float") for dtype in dtypes_of(mended))


def _has_many_scales(ops: Sequence[QnnOp]) -> bool:
    return any(htp.MANY_SCALES in op.input_scales for op in ops)
