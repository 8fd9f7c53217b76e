"""The tests of the table in `rules` that infer a fault's owner by comparing runs. No test names an op.

They have the form of those in `owners`. An inference can be wrong: both frameworks may make one mistake, and
one may avoid a faulty QNN op that the other uses.
"""

import re

from suite.flows.framework import Owner
from suite.probes.outcome import ProbeResult
from suite.probes.symptom import framework_of_result, same_wrong_answer
from suite.records.result import Stage, Status
from suite.triage.comparisons import OTHER_PRECISIONS, FlowRole
from suite.triage.evidence import RootEvidence
from suite.triage.nearest import names_an_axis
from suite.triage.owners import QAIRT, UNKNOWN
from suite.triage.qnn_graphs import (
    differences,
    dtype_kind,
    dtypes_of,
    is_quantized,
    op_types,
    same_ops,
    same_ops_and_parameters,
    sets_a_parameter,
)


def argument_becomes_a_quantized_constant(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge, if an argument that it quantizes decides whether the same QNN ops are right."""
    nearest, other_run = evidence.nearest_pass, evidence.other_framework_run
    if not (nearest and nearest.change.argument and evidence.passes_with_same_ops):
        return None
    is_wrong_in_both = other_run is not None and same_wrong_answer(evidence.result, other_run.result)
    if is_wrong_in_both or not (evidence.is_wrong_answer and is_quantized(evidence.qnn_ops)):
        return None
    return Owner(
        evidence.bridge,
        f"The same QNN ops and parameters are right with another `{nearest.change.argument}`, which reaches "
        f"QNN only in the constants and scales that {evidence.framework.title} computes.",
    )


def both_frameworks_fail_alike(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT, if the reduced model fails in the same way through the other framework."""
    other_run, result = evidence.other_framework_run, evidence.result
    if not other_run or not other_run.symptom.same_way(evidence.failing_run.symptom):
        return None
    # Each framework chooses its own scales, so equal quantized ops may be wrong for two reasons.
    has_own_scales = evidence.is_wrong_answer and is_quantized(evidence.qnn_ops)
    if has_own_scales and not same_wrong_answer(result, other_run.result):
        return None
    if evidence.parameter_differences == {}:
        return Owner(QAIRT, "Both frameworks give QNN the same ops and parameters, and both fail.")
    # Two wrong answers with one symptom may still be two faults, unless they are off by the same amounts.
    is_one_answer = evidence.case_fails_in_both or same_wrong_answer(result, other_run.result)
    if result.status is not Status.ERROR and not is_one_answer:
        return None
    reason = "It fails in the same way through both frameworks, which build their QNN graphs apart."
    return Owner(QAIRT, reason)


def whole_case_is_wrong_in_both(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT, if the original case had one wrong answer through both frameworks."""
    if not (evidence.other_framework_run and evidence.case_fails_in_both and evidence.is_wrong_answer):
        return None
    return Owner(
        QAIRT,
        "The original case gave the same wrong answer through both frameworks, so it is in QAIRT, unless "
        "both ask it the same wrong thing. "
        f"This smaller model shows it through {evidence.framework.title} only.",
    )


def other_framework_is_right_with_same_ops(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge, if the other framework has the same kernels of HTP compute the model rightly."""
    differing, theirs = evidence.parameter_differences, evidence.qnn_ops_in(FlowRole.OTHER_FRAMEWORK)
    if differing is None:
        return None
    if evidence.is_wrong_answer:
        # An op that the other framework leaves in float has another kernel.
        shows_the_bridge = is_quantized(theirs) == is_quantized(evidence.qnn_ops)
    else:
        # HTP should compile any graph that it accepts, so only what it is asked differently can count.
        shows_the_bridge = bool(differing) or dtypes_of(theirs) != dtypes_of(evidence.qnn_ops)
    return other_framework_is_right(evidence) if shows_the_bridge else None


def other_framework_is_right(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge, if HTP computes the model rightly through the other framework."""
    other_run, differing = evidence.other_framework_run, evidence.parameter_differences
    if not other_run or other_run.result.precision != evidence.result.precision:
        return None
    # A fallback counts too if the same QNN ops were on HTP, since some other op is then the one on the CPU.
    status = other_run.result.status
    if not (status is Status.PASS or (status.is_right and differing is not None)):
        return None
    ours, theirs = evidence.framework.title, framework_of_result(other_run.result).title
    if differing is None:
        reason = (
            f"HTP gets this model right through {theirs}, so the difference lies in what {ours} asks of QNN. "
            "That does not rule out a fault in the QNN op that it picks."
        )
    elif differing:
        reason = f"HTP is right through {theirs}, with the same QNN ops and other parameters."
    else:
        reason = (
            f"HTP is right through {theirs}, with the same computing ops and parameters, so {ours} gives "
            "them other tensors, or moves and converts their data in another way."
        )
    return Owner(evidence.bridge, reason)


def htp_accepts_and_then_fails(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT for an error on a graph whose ops it had validated."""
    if not (evidence.qnn_ops and evidence.result.status is Status.ERROR):
        return None
    reason = f"HTP accepted each op when asked, and then failed to {evidence.result.stage} the graph."
    return Owner(QAIRT, reason)


def output_is_unwritten(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT for an output that holds memory which nobody wrote."""
    if not (evidence.qnn_ops and evidence.result.unwritten_memory):
        return None
    return Owner(QAIRT, "HTP leaves a part of its output unwritten, and reports success.")


def right_in_another_precision(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT, if the same QNN ops and parameters are right in another precision."""
    run = _run_of_other_kernels(evidence)
    if not (run and run.result.status.is_right):
        return None
    # Only a quantized graph has scales, and the bridge may have chosen those badly.
    is_right_quantized = is_quantized(evidence.qnn_ops_in(FlowRole.OTHER_FRAMEWORK))
    if is_right_quantized and other_framework_is_right(evidence):
        return None
    return Owner(QAIRT, f"The same QNN ops, with the same parameters, are right in {run.result.precision}.")


def _run_of_other_kernels(evidence: RootEvidence) -> ProbeResult | None:
    """Return the run in another precision, if QNN had the same ops and parameters there, on other dtypes.

    A graph of integers is the same in every precision, so its second run shows nothing.
    """
    for role in OTHER_PRECISIONS:
        ours, theirs = evidence.qnn_ops, evidence.qnn_ops_in(role)
        if same_ops_and_parameters(ours, theirs) and dtypes_of(ours) != dtypes_of(theirs):
            return evidence.comparisons[role]
    return None


def argument_is_passed_on_unchanged(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT, if one QNN op is wrong with a parameter that is only a copy of the model's argument.

    The argument must be one number, or a list of one number, so that no order of its values can be wrong.
    """
    nearest, ours, passing = evidence.nearest_pass, evidence.qnn_ops, evidence.passing_ops
    if not (nearest and len(ours) == 1 and same_ops(ours, passing)):
        return None
    change, differing = nearest.change, differences(ours, passing)
    values = change.value if isinstance(change.value, list) else [change.value]
    is_numeric = all(isinstance(value, int | float) for value in values)
    if not is_numeric or len(set(values)) != 1 or len(differing) != 1 or names_an_axis(change.argument):
        return None
    ((parameter, (failing_value, _)),) = differing.items()
    if set(re.split(r"[\[\],]+", failing_value.strip("[]"))) != {f"{values[0]:.6g}"}:
        return None
    return Owner(
        QAIRT, f"The graph is one QNN op, and `{change.argument}` reaches it unchanged, as `{parameter}`."
    )


def one_op_leaves_the_bridge_no_choice(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT, if one QNN op is wrong on its own, and the bridge has computed nothing for that op."""
    ops = evidence.suspect_ops
    if not (evidence.is_wrong_answer and len(op_types(ops)) == 1) or is_quantized(ops):
        return None
    # A float operand may be a weight that the bridge has folded or transposed.
    has_float_operand = any(dtype_kind(tensor) == "float" for op in ops for tensor in op.inputs[1:])
    has_floats = any(dtype_kind(dtype) == "float" for dtype in dtypes_of(ops))
    if has_float_operand or (has_floats and any(map(sets_a_parameter, ops))):
        return None
    return Owner(
        QAIRT,
        f"QNN's `{ops[0].type}` is wrong in a graph that computes nothing else, and for which "
        f"{evidence.framework.title} has worked out no weight and no scale.",
    )


def one_op_is_right_on_ordinary_values(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT, if the graph is one QNN op that is wrong only on unusual values."""
    if not (evidence.right_if_ordinary and len(evidence.suspect_ops) == 1):
        return None
    return Owner(
        QAIRT,
        "The same QNN op is right on everyday values, so the fault lies in how HTP treats these. "
        "That does not rule out a parameter that matters only for them.",
    )


def wrong_in_two_precisions(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge, if HTP's separate kernels for two precisions are both wrong."""
    ours = evidence.result
    if not (evidence.is_wrong_answer and evidence.qnn_ops) or evidence.has_extreme_values:
        return None
    for role in OTHER_PRECISIONS:
        run, theirs = evidence.comparisons.get(role), evidence.qnn_ops_in(role)
        has_other_kernels = bool(theirs) and is_quantized(theirs) != is_quantized(evidence.qnn_ops)
        if run and has_other_kernels and run.symptom.same_way(evidence.failing_run.symptom):
            return Owner(
                evidence.bridge,
                f"HTP's kernels for {ours.precision} and {run.result.precision} are both wrong, which points "
                f"at what {evidence.framework.title} asks of QNN. That does not rule out a step of QAIRT "
                "that both share.",
            )
    return None


def graph_cannot_be_built(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge for an error that comes before it has a graph to compile."""
    result = evidence.result
    if not (evidence.was_inspected and result.status is Status.ERROR and result.stage is Stage.LOWER):
        return None
    reason = f"QNN refuses a tensor or an op while {evidence.framework.title} is still building the graph."
    return None if evidence.qnn_ops else Owner(evidence.bridge, reason)


def values_are_extreme(evidence: RootEvidence) -> Owner | None:
    """Blame nobody for a wrong answer on values at the edge of fp16's range."""
    if not (evidence.has_extreme_values and evidence.is_wrong_answer):
        return None
    reason = "At these magnitudes a step inside the op may not fit fp16, whoever chose that step."
    return Owner(UNKNOWN, reason)


def nothing_decides(evidence: RootEvidence) -> Owner:
    """Blame nobody. This test always fits."""
    title = evidence.framework.title
    return Owner(UNKNOWN, f"No other graph shows HTP computing it right, so it may be {title} or QAIRT.")
