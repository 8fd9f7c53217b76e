"""The tests that the table in `rules` refers to. No test names an op.

A test takes the evidence. It returns the fault's owner, with the reason that a draft gives, or None if
the evidence does not fit. A test may assume that no test above it in the table has fitted.
The tests that only compare runs are in `inferences`.
"""

from suite.flows import FRAMEWORKS, htp
from suite.flows.framework import Owner
from suite.graph.nodes import Trait
from suite.probes.symptom import trace_of
from suite.records.faults import PACKED
from suite.records.result import Problem, Stage, Status
from suite.triage import python_stack, shared_causes
from suite.triage.comparisons import FlowRole
from suite.triage.evidence import RootEvidence, needs_arbiter
from suite.triage.flaws import flaw_of
from suite.triage.notes import note_on
from suite.triage.qnn_graphs import half_quantized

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
    return Owner(owner_and_root[0], "Its code leads to this message.") if owner_and_root else None


def stack_passes_through_a_part(evidence: RootEvidence) -> Owner | None:
    """Blame the package of the builder, annotator or the like in which the lowering raises or dies."""
    part_and_frame = python_stack.failing_part(evidence.failing_run)
    if not part_and_frame:
        return None
    frame = part_and_frame[1]
    return Owner(frame.owner, f"The failure comes to light in `{frame.function}`, in `{frame.file}`.")


def heap_is_corrupt_after_qnn(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT for a corrupt heap once QNN had the graph, unless that graph is right elsewhere."""
    has_reached_qnn = evidence.qnn_ops and evidence.result.stage in (Stage.LOWER, Stage.LOAD, Stage.RUN)
    if not (evidence.corrupts_heap and has_reached_qnn):
        return None
    other_run = evidence.other_framework_run
    if other_run and other_run.result.status.is_right and evidence.parameter_differences == {}:
        reason = (
            "The other framework gives QNN the same ops and parameters, and is right. That points at the "
            f"buffers that {evidence.framework.title} hands QNN."
        )
        return Owner(evidence.bridge, reason)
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
    return Owner(
        QAIRT if note.blames_qairt else owner, note.reason.format(framework=evidence.framework.title)
    )


def a_note_blames_qairt(evidence: RootEvidence) -> Owner | None:
    """Blame QAIRT, if a note does. Only then may the root be one of QNN's ops."""
    owner = a_note_fits(evidence)
    return owner if owner and owner.name == QAIRT else None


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


def graph_has_a_flaw(evidence: RootEvidence) -> Owner | None:
    """Blame the bridge, if it gives QNN an op that cannot mean what the model does."""
    flaw = flaw_of(evidence)
    if not flaw:
        return None
    return Owner(evidence.bridge, f"{evidence.framework.title} gives QNN a malformed `{flaw.op.type}`.")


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
