"""The tests that the table in `rules` refers to. No test names an op.

A test takes the evidence. It returns the fault's owner, with the reason that a draft gives, or None if
the evidence does not fit. A test may assume that no test above it in the table has fitted.
"""

from suite.flows import FRAMEWORKS, htp
from suite.flows.framework import Owner
from suite.graph.nodes import Trait
from suite.probes.symptom import framework_of_result, same_wrong_answer, trace_of
from suite.records.faults import PACKED
from suite.records.result import Problem, Stage, Status
from suite.triage import python_stack, shared_causes
from suite.triage.comparisons import OTHER_PRECISIONS, FlowRole
from suite.triage.evidence import RootEvidence, needs_arbiter
from suite.triage.notes import note_on
from suite.triage.qnn_graphs import half_quantized, same_ops_and_parameters

# The owners that are neither a framework nor a part of one.
QAIRT = "qairt"
PYTORCH = "pytorch"
UNKNOWN = "unknown"

_TORCH_LIBRARIES = {"libtorch": PYTORCH, "libc10": PYTORCH}
# A control flow is held to 80 dB, so it may miss that by a rounding while the backend is far off.
_ALIKE_DB = 20.0
_ROOT_IS_THEIRS = "The root is in its code."


def right_on_a_copied_buffer(evidence: RootEvidence) -> Owner | None:
    """Blame the framework, if the ops are right once they no longer depend on a kept buffer."""
    if not (evidence.needs_state and evidence.framework.state_root):
        return None
    reason = "The same ops are right on a copy of the buffer, so the fault is in how the buffer is kept."
    return Owner(evidence.framework.name, reason)


def feature_is_missing(evidence: RootEvidence) -> Owner | None:
    """Name the project that says it has no code for the op."""
    if not python_stack.missing_feature(evidence.failing_run):
        return None
    name = python_stack.EXPORTER if evidence.result.stage is Stage.EXPORT else evidence.framework.name
    return Owner(name, "Its own message says that it has no code for this.")


def pass_changes_the_answer(evidence: RootEvidence) -> Owner | None:
    """Blame the package of a pass after which the graph fails on the CPU."""
    faulty_pass = evidence.pass_that_changes_the_answer
    return Owner(faulty_pass.owner, _ROOT_IS_THEIRS) if faulty_pass else None


def fault_goes_with_a_part(evidence: RootEvidence) -> Owner | None:
    """Blame the package of the pass, annotator, observer or step without which the fault is gone."""
    return Owner(evidence.faulty_part.root.owner, _ROOT_IS_THEIRS) if evidence.faulty_part else None


def pass_raises(evidence: RootEvidence) -> Owner | None:
    """Blame the package of a pass that raises or dies."""
    raising = evidence.raising_pass
    return Owner(raising.owner, f"The failure comes to light in {raising.text}.") if raising else None


def arbiter_blames_a_part(evidence: RootEvidence) -> Owner | None:
    """Blame the package of the exporter's part that the arbiter found to be wrong."""
    part = evidence.faulty_exporter_part
    return Owner(part.owner, _owner_of_export(evidence).reason) if part else None


def message_names_a_part(evidence: RootEvidence) -> Owner | None:
    """Blame the owner of the part that the framework's message is known to stand for."""
    owner_and_root = python_stack.root_in_message(evidence.failing_run)
    return Owner(owner_and_root[0], "The message is its own, and not QNN's.") if owner_and_root else None


def stack_passes_through_a_part(evidence: RootEvidence) -> Owner | None:
    """Blame the package of the builder, annotator or the like in which the lowering raises or dies."""
    part_and_frame = python_stack.failing_part(evidence.failing_run)
    if not part_and_frame:
        return None
    frame = part_and_frame[1]
    return Owner(frame.owner, f"The failure comes to light in `{frame.function}`, in `{frame.file}`.")


def heap_is_corrupt_after_qnn(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT for a corrupt heap, if QNN had the graph before the process died."""
    has_reached_qnn = evidence.qnn_ops and evidence.result.stage in (Stage.LOWER, Stage.LOAD, Stage.RUN)
    if not (evidence.corrupts_heap and has_reached_qnn):
        return None
    reason = "The heap is corrupt once QNN has had the graph, so the process dies in any way, later."
    return Owner(QAIRT, reason)


def crashes_in_qairt(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT for a crash in one of its libraries."""
    owner = crashes_in_the_toolchain(evidence)
    return owner if owner and owner.name == QAIRT else None


def crashes_in_the_toolchain(evidence: RootEvidence) -> Owner | None:
    """Blame the owner of the library in which the process crashed."""
    if evidence.result.status is not Status.CRASH:
        return None
    tables = [framework.libraries for framework in (evidence.framework, *FRAMEWORKS.values())]
    for libraries in (*tables, htp.LIBRARIES, _TORCH_LIBRARIES):
        for prefix, owner in libraries.items():
            if evidence.failing_run.symptom.library.startswith(prefix):
                return Owner(owner, "The faulting frame is in its library, and no model should crash that.")
    return None


def crashes_elsewhere(evidence: RootEvidence) -> Owner | None:
    """Blame nobody for a crash outside the toolchain's libraries."""
    if evidence.result.status is not Status.CRASH:
        return None
    return Owner(UNKNOWN, "The stack does not end in a library of the toolchain.")


def model_may_be_at_fault(evidence: RootEvidence) -> Owner | None:
    """Blame nobody for a passed limit, or for a failure before the toolchain had the model."""
    result = evidence.result
    is_error_or_wrong = result.status in (Status.ERROR, Status.MISMATCH)
    if is_error_or_wrong and result.stage not in (Stage.BUILD, Stage.REFERENCE):
        return None
    return Owner(UNKNOWN, "Nothing shows whether the model or the toolchain is at fault.")


def export_fails(evidence: RootEvidence) -> Owner | None:
    """Blame the exporter, or the runtime that refuses a sound export."""
    return _owner_of_export(evidence) if evidence.result.stage is Stage.EXPORT else None


def _owner_of_export(evidence: RootEvidence) -> Owner:
    """Name the owner of a failure at the export stage."""
    run, framework = evidence.failing_run, evidence.framework
    if needs_arbiter(run):
        return framework.owner_of_export(evidence.arbiter_verdict, wrong_answer=evidence.is_wrong_answer)
    frames = trace_of(run.result, run.log).framework_frames(framework)
    if any(frame.startswith(("torch/onnx/", "onnxscript/")) for frame in frames):
        return Owner(PYTORCH, "The exception is raised in `torch.onnx.export`.")
    if evidence.is_wrong_answer:
        return Owner(PYTORCH, "The graph from `torch.export` already differs from eager mode.")
    return Owner(UNKNOWN, "`torch.export` refuses the model, which may or may not be exportable.")


def has_no_control(evidence: RootEvidence) -> Owner | None:
    """Blame nobody, if the framework has no flow without QNN to compare with."""
    if evidence.framework.control:
        return None
    return Owner(UNKNOWN, "The flow comes from a plugin, and has no control.")


def quantizer_fails(evidence: RootEvidence) -> Owner | None:
    """Blame the framework for a failure at the quantize stage."""
    if evidence.result.stage is not Stage.QUANTIZE:
        return None
    framework = evidence.framework
    return Owner(framework.name, f"It goes wrong in {framework.title}'s quantizer, before QNN is loaded.")


def fails_without_qnn(evidence: RootEvidence) -> Owner | None:
    """Blame the framework, if its control flow is the one that fails, or fails alike."""
    if not (evidence.result.control or _control_fails_alike(evidence)):
        return None
    return Owner(evidence.framework.name, f"{evidence.framework.title} fails in this way without QNN.")


def _control_fails_alike(evidence: RootEvidence) -> bool:
    """Tell whether the control flow has the same symptom, and is about as far off."""
    control_run = evidence.comparisons.get(FlowRole.CONTROL)
    if not control_run or not control_run.symptom.same_way(evidence.failing_run.symptom):
        return False
    control_db, backend_db = (
        max(run.result.sqnr_db or 0.0, 0.0) for run in (control_run, evidence.failing_run)
    )
    return abs(control_db - backend_db) <= _ALIKE_DB


def framework_raises(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge for an exception that the framework raises, with no cause from QNN's log."""
    if not evidence.failing_run.symptom.site:
        return None
    title = evidence.framework.title
    if evidence.framework.bridge:
        return Owner(evidence.bridge, f"{title} itself raises, but only with the QNN provider.")
    return Owner(evidence.bridge, f"The exception is raised under {title}'s own code, and not by QNN.")


def wrong_with_nothing_on_htp(evidence: RootEvidence) -> Owner | None:
    """Blame the framework for a wrong answer that it computed on the CPU."""
    if not evidence.is_wrong_answer or evidence.result.partitions:
        return None
    framework = evidence.framework
    return Owner(framework.name, f"No op ran on HTP, so {framework.title} computed the wrong answer itself.")


def outputs_are_misdeclared(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge for outputs of the wrong count, shape, dtype or width."""
    if evidence.failing_run.symptom.problem not in (PACKED, Problem.DTYPE, Problem.SHAPE, Problem.COUNT):
        return None
    return Owner(
        evidence.bridge, f"{evidence.framework.title} declares the outputs' types and shapes to QNN."
    )


def runtime_refuses_the_program(evidence: RootEvidence) -> Owner | None:
    """Blame the framework for an error after the lowering, in a program that runs partly on the CPU."""
    result, title = evidence.result, evidence.framework.title
    if result.status is not Status.ERROR or result.stage is Stage.LOWER or not result.fallback_ops:
        return None
    return Owner(evidence.framework.name, f"{title}'s runtime refuses a program that {title} made.")


def a_note_fits(evidence: RootEvidence) -> Owner | None:
    """Take the owner from a note on an earlier finding, if one fits and names an owner."""
    note = note_on(evidence)
    if not note or evidence.result.status not in note.names_owner_of:
        return None
    owner = evidence.bridge if note.blames_bridge else evidence.framework.name
    return Owner(owner, note.reason.format(framework=evidence.framework.title))


def argument_is_ignored(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge, if an argument that matters leaves no trace in the QNN graph."""
    argument, title = evidence.ignored_argument, evidence.framework.title
    if not argument:
        return None
    reason = f"`{argument}` changes the right answer, and not the graph that {title} gives QNN."
    return Owner(evidence.bridge, reason)


def memory_order_is_ignored(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge, if the same QNN graph is right once the tensors are contiguous."""
    change = evidence.unseen_change
    if not (change and change.trait is Trait.PERMUTED):
        return None
    return Owner(evidence.bridge, f"{evidence.framework.title} hands QNN the tensors' memory.")


def right_without_negative_index(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge, if the same QNN graph is right once no index counts from the end."""
    if not (evidence.has_negative_index and evidence.right_if_ordinary):
        return None
    title = evidence.framework.title
    reason = f"QNN's ops take no negative index, and {title} passes one on. Others are right."
    return Owner(evidence.bridge, reason)


def op_is_half_quantized(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge, if QNN is given an op that is quantized on one side only."""
    op = half_quantized(evidence.inspection)
    if not op:
        return None
    reason = f"{evidence.framework.title} gives QNN a `{op.type}` that is quantized on one side only."
    return Owner(evidence.bridge, reason)


def htp_fails_at_rank_five(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT for accepting a rank that it cannot compile, even if the other framework avoids it."""
    if not shared_causes.fails_at_rank_five(evidence):
        return None
    return Owner(QAIRT, "HTP accepted each op when asked, and then found no kernel for a graph of rank 5.")


def htp_is_wrong_on_nonfinite_values(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT, if its ops are wrong only on NaN or infinity."""
    if not shared_causes.is_wrong_on_nonfinite_values(evidence):
        return None
    return Owner(
        QAIRT, "The same QNN ops are right on finite values, so the fault is in how HTP treats these."
    )


def both_frameworks_fail_alike(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT, if the reduced model fails in the same way through the other framework."""
    other_run, result = evidence.other_framework_run, evidence.result
    if not other_run or not other_run.symptom.same_way(evidence.failing_run.symptom):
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
            f"HTP is right through {theirs}, with the same QNN ops and parameters, so {ours} gives them "
            "other tensors."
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
    for role in OTHER_PRECISIONS:
        if same_ops_and_parameters(evidence.qnn_ops, evidence.qnn_ops_in(role)):
            result = evidence.comparisons[role].result
            if result.status.is_right:
                reason = f"The same QNN ops, with the same parameters, are right in {result.precision}."
                return Owner(QAIRT, reason)
    return None


def one_op_is_right_on_ordinary_values(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT, if the graph is one QNN op that is wrong only on unusual values."""
    if not (evidence.right_if_ordinary and len(evidence.qnn_ops) == 1):
        return None
    return Owner(
        QAIRT,
        "The same QNN op is right on everyday values, so the fault lies in how HTP treats these. "
        "That does not rule out a parameter that matters only for them.",
    )


def precisions_agree_on_the_wrong_answer(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge, if HTP's separate kernels for two precisions give the same wrong answer."""
    if not evidence.qnn_ops or evidence.has_extreme_values:
        return None
    ours = evidence.result
    for role in OTHER_PRECISIONS:
        run = evidence.comparisons.get(role)
        if run and run.result.partitions and same_wrong_answer(ours, run.result):
            return Owner(
                evidence.bridge,
                f"HTP's kernels for {ours.precision} and {run.result.precision} agree on the wrong answer, "
                f"which points at what {evidence.framework.title} asks of QNN. That does not rule out a "
                "step of QAIRT that both share.",
            )
    return None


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
