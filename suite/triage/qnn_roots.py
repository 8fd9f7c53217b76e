"""The root finders for faults of QAIRT. They have the form of those in `roots`, and none names an op.

QAIRT's source is closed, so a root is one of its ops or checks, with the condition under which that fails.
"""

from collections.abc import Sequence
from dataclasses import replace

from suite.graph.nodes import Trait
from suite.probes.symptom import same_wrong_answer
from suite.records.inspection import QnnOp
from suite.records.result import Stage, Status
from suite.triage import inferences
from suite.triage.evidence import RootEvidence
from suite.triage.qnn_graphs import (
    changes_kind,
    differences,
    differing_ops,
    dtype_of,
    highest_rank,
    named_in,
    op_types,
    same_ops,
)
from suite.triage.root_cause import RootCause, RootKind, RootPlace
from suite.triage.roots import death, described, with_trigger

_RANK_THAT_COMPILES = 4


def nonfinite_values(evidence: RootEvidence) -> RootCause | None:
    """Blame HTP's treatment of NaN and infinity, if both frameworks show it, and finite values do not."""
    if not (_fails_alike_with_same_graph(evidence) and evidence.right_if_ordinary):
        return None
    return described(
        "HTP's fp16 arithmetic, which does not keep NaN and infinity apart from finite values",
        "Both frameworks give QNN the same graph and get the same wrong answer. It is right on finite input.",
    )


def rank_five(evidence: RootEvidence) -> RootCause | None:
    """Blame HTP's check of ops, if the same QNN ops compile at a lower rank."""
    if not (_has_same_op_types(evidence) and highest_rank(evidence.passing_ops) <= _RANK_THAT_COMPILES):
        return None
    return described(
        "HTP's check of an op, which accepts tensors of rank 5 that its compiler has no kernel for",
        "HTP accepts each op when asked, and then fails to compile. The same QNN ops are right at rank 4.",
    )


def empty_tensor(evidence: RootEvidence) -> RootCause | None:
    """Blame HTP's check of ops, if the same QNN ops compile once no tensor is empty."""
    nearest = evidence.nearest_pass
    is_compiling = evidence.result.stage is Stage.LOWER
    if not (
        is_compiling and nearest and nearest.change.trait is Trait.EMPTY and _has_same_op_types(evidence)
    ):
        return None
    return described(
        f"HTP's check of an op, which accepts an empty tensor on which HTP then {_failure(evidence)}",
        "HTP accepts each op when asked. The same QNN ops are right once no length is 0.",
    )


def qnn_op_under_a_condition(evidence: RootEvidence) -> RootCause | None:
    """Blame one QNN op, if QNN is seen to be at fault, and a variation shows when that op fails.

    Without such a condition, the root would only restate the op.
    """
    experiment, nearest = _experiment_on_qnn(evidence), evidence.nearest_pass
    if not (experiment and nearest):
        return None
    ours, passing = evidence.qnn_ops, evidence.passing_ops
    changed_ops = differing_ops(ours, passing) if same_ops(ours, passing) else []
    blamed = named_in(evidence.result.message, ours) or evidence.suspect_ops
    # Among several ops, a changed parameter may only break a pattern that HTP would have fused.
    if len(op_types(blamed)) != 1 or not _shows_when_it_fails(blamed[0], evidence):
        return None
    place = RootPlace(qnn_ops=op_types(blamed), part=conversion_of(blamed[0]))
    root = RootCause(kind=RootKind.QNN_OP, place=place, evidence=experiment, failure=_failure(evidence))
    conditioned = with_trigger(root, evidence)
    if not conditioned or op_types(changed_ops) != op_types(blamed):
        return conditioned
    differing = differences(ours, passing)
    parameters = [f"`{name}={value}`" for name, (value, _) in differing.items()]
    return replace(conditioned, condition=" and ".join(parameters), arguments=tuple(differing))


def conversion_of(op: QnnOp) -> str:
    """Return a phrase such as " from int32 to bool" for a cast, and nothing for any other op."""
    return f" from {dtype_of(op.inputs[0])} to {dtype_of(op.outputs[0])}" if changes_kind(op) else ""


def _experiment_on_qnn(evidence: RootEvidence) -> str:
    """Word the experiment that shows QNN itself to be at fault, or return nothing if none does."""
    if evidence.result.status is Status.CRASH:
        return "The faulting frame is in QNN's library."
    if _fails_alike_with_same_graph(evidence):
        outcome = "get the same wrong answer" if evidence.is_wrong_answer else "fail in the same way"
        return f"Both frameworks give QNN the same graph, and {outcome}."
    tests = [inferences.htp_accepts_and_then_fails, inferences.argument_is_passed_on_unchanged]
    # A quantized op may be wrong for the bridge's scales, so only a change of shape shows that QNN is.
    if not evidence.result.quantized or _passes_with_other_shapes(evidence):
        tests.append(inferences.right_in_another_precision)
    tests.append(inferences.one_op_leaves_the_bridge_no_choice)
    return next((owner.reason for test in tests if (owner := test(evidence))), "")


def _passes_with_other_shapes(evidence: RootEvidence) -> bool:
    if not (evidence.nearest_pass and same_ops(evidence.qnn_ops, evidence.passing_ops)):
        return False
    pairs = zip(evidence.qnn_ops, evidence.passing_ops, strict=True)
    return any(ours.outputs != passing.outputs for ours, passing in pairs)


def _shows_when_it_fails(op: QnnOp, evidence: RootEvidence) -> bool:
    """Tell whether the nearest pass is a condition on this op, and not merely a way round the op."""
    nearest = evidence.nearest_pass
    assert nearest
    passing_graph = nearest.run.inspection.qnn if nearest.run.inspection else []
    if any((other.type, conversion_of(other)) == (op.type, conversion_of(op)) for other in passing_graph):
        # A cast that goes with the change may be the op at fault.
        loses_a_cast = _casts_in(evidence.inspection.qnn) - _casts_in(passing_graph)
        # An argument that sets none of the op's parameters changes its tensors, in unknown ways.
        is_indirect = bool(nearest.change.argument) and evidence.passes_with_same_ops
        return not (loses_a_cast or is_indirect)
    # Another mode may give another op. The run in another precision then shows which kernel is at fault.
    is_one_float_op = len(evidence.qnn_ops) == 1 and not evidence.result.quantized
    return is_one_float_op and bool(
        nearest.change.argument and inferences.right_in_another_precision(evidence)
    )


def _casts_in(ops: Sequence[QnnOp]) -> set[tuple[str, str]]:
    """Return the two dtypes of each cast."""
    return {
        (dtype_of(op.inputs[0]), dtype_of(op.outputs[0])) for op in ops if op.type == "Cast" and op.inputs
    }


def _has_same_op_types(evidence: RootEvidence) -> bool:
    """Tell whether the nearest model that passes gives QNN the types of op that the failing model does."""
    return bool(evidence.passing_ops) and set(op_types(evidence.passing_ops)) == set(
        op_types(evidence.qnn_ops)
    )


def _fails_alike_with_same_graph(evidence: RootEvidence) -> bool:
    """Tell whether the other framework gives QNN the same ops and parameters, with the same outcome."""
    other_run = evidence.other_framework_run
    if not other_run or evidence.parameter_differences != {}:
        return False
    if evidence.is_wrong_answer:
        return same_wrong_answer(evidence.result, other_run.result)
    return other_run.symptom.same_way(evidence.failing_run.symptom)


def _failure(evidence: RootEvidence) -> str:
    """Say how QNN fails on the reduced model, and in which precision if another one is right."""
    if evidence.result.status is Status.CRASH:
        return death(evidence)
    precision = f" in {evidence.result.precision}" if inferences.right_in_another_precision(evidence) else ""
    if evidence.is_wrong_answer:
        return f"is wrong{precision}"
    return f"fails to {'run' if evidence.result.stage is Stage.RUN else 'compile'}{precision}"


def likeness(evidence: RootEvidence, root: RootCause | None) -> str:
    """Return a text that is equal for the failures of QAIRT that are one fault, or nothing if none is known.

    It holds no op of the model, since unlike models may give QNN the same work.
    """
    status, ops = evidence.result.status, evidence.suspect_ops
    names = " + ".join(f"`{op_type}`" for op_type in sorted(op_types(ops)))
    if root and root.kind is RootKind.QNN_OP and root.arguments:
        parameters = " and ".join(f"`{name}`" for name in sorted(root.arguments))
        return f"{status} of QNN's `{root.place.qnn_ops[0]}`, for some values of {parameters}"
    if status is Status.ERROR and ops:
        return f"{status} of QNN's {names}: {evidence.failing_run.symptom.cause}"
    has_trigger = bool(evidence.nearest_pass and evidence.nearest_pass.change.trigger)
    if evidence.is_wrong_answer and len(op_types(ops)) == 1 and ops[0].inputs and not has_trigger:
        parameters = ", ".join(f"{name}={value}" for name, value in sorted(ops[0].params.items()))
        dtypes = f"{dtype_of(ops[0].inputs[0])} to {dtype_of(ops[0].outputs[0])}"
        return f"{status} of QNN's {names}({parameters}), from {dtypes}"
    return ""
