"""The root finders that the table in `rules` refers to. No finder names an op.

A finder takes the evidence. It returns a root together with the experiment that shows it, or None if no
experiment does. A stack or a message alone shows only where a failure came to light.
"""

from collections.abc import Sequence
from dataclasses import replace

from suite.graph.nodes import Trait
from suite.probes.symptom import framework_of_result, same_wrong_answer, trace_of
from suite.records.faults import PACKED
from suite.records.inspection import OptionalPart, QnnOp, Root
from suite.records.result import Stage, Status
from suite.triage import python_stack
from suite.triage.comparisons import FlowRole
from suite.triage.evidence import RootEvidence
from suite.triage.qnn_graphs import (
    differences,
    differing_ops,
    half_quantized,
    main_ops,
    op_types,
    output_dtypes,
    same_ops,
)
from suite.triage.root_cause import RootCause, RootKind, RootPlace

RIGHT_BEFORE_THE_PASS = "On the CPU, the graph is right before this pass and wrong after it."
PASS_RAISES = "On the CPU, the graph is right up to this pass, which then fails on it."
TRANSLATION_RAISES = "The graph from `torch.export` is right on the CPU, and this translation fails on it."
ARBITER = (
    "The graph from `torch.export` is right on the CPU. The ONNX model is wrong or invalid from this part's "
    "output on, for ONNX's own checker or reference evaluator too."
)
COPIED_BUFFER = "The same ops are right on HTP once they work on a copy of the buffer."
INDICES_FROM_ZERO = "The same QNN ops, with the same parameters, are right once no index is negative."


def buffer_keeping(evidence: RootEvidence) -> RootCause | None:
    """Blame the part of the framework that keeps a mutated buffer."""
    return _described(evidence.framework.state_root, COPIED_BUFFER)


def pass_that_changes_the_answer(evidence: RootEvidence) -> RootCause | None:
    """Blame the pass after which the graph fails on the CPU as it does on the backend."""
    return _watched(evidence.pass_that_changes_the_answer, RIGHT_BEFORE_THE_PASS)


def left_out_part(evidence: RootEvidence) -> RootCause | None:
    """Blame the part without which the fault is gone."""
    part, run = evidence.faulty_part, evidence.run_without_part
    assert part and run
    if run.result.status is Status.PASS:
        outcome = f"The model is right on HTP once {_left_out(part)}."
    elif run.result.status.is_right:
        outcome = f"The model is right, partly on the CPU, once {_left_out(part)}."
    else:
        outcome = f"This failure is gone once {_left_out(part)}."
    changed_the_answer = any(change.root == part.root for change in evidence.inspection.changes)
    return _watched(part.root, f"{RIGHT_BEFORE_THE_PASS} {outcome}" if changed_the_answer else outcome)


def _left_out(part: OptionalPart) -> str:
    return f"`{part.name}` is left out"


def raising_pass(evidence: RootEvidence) -> RootCause | None:
    """Blame the pass that raises, unless an earlier pass may have spoilt its graph."""
    return None if evidence.has_spoilt_graph else _watched(evidence.raising_pass, PASS_RAISES)


def exporter_part(evidence: RootEvidence) -> RootCause | None:
    """Blame the translation or the optimizer that the arbiter found to be wrong."""
    return _watched(evidence.faulty_exporter_part, ARBITER)


def translation_in_message(evidence: RootEvidence) -> RootCause | None:
    """Blame the translation that the exporter names. No pass runs between it and the exported graph."""
    owner_and_part = python_stack.root_in_message(evidence.failing_run)
    if not owner_and_part or evidence.result.stage is not Stage.EXPORT:
        return None
    return _described(owner_and_part[1], TRANSLATION_RAISES)


def failing_part(evidence: RootEvidence) -> RootCause | None:
    """Blame the builder, annotator or the like that raises, if it is seen to have been given a sound op.

    Between two ops a pass may have moved the channels, which cannot be checked on the CPU.
    """
    part_and_frame = python_stack.failing_part(evidence.failing_run)
    if not part_and_frame:
        return None
    if evidence.result.stage is Stage.EXPORT:
        experiment = TRANSLATION_RAISES
    elif evidence.inspection.passes and evidence.nodes == 1 and not evidence.has_spoilt_graph:
        experiment = "The model is one op, and no pass before this code changes its answer on the CPU."
    else:
        return None
    part, frame = part_and_frame
    place = RootPlace(part=part, file=frame.file, function=frame.function)
    root = RootCause(kind=RootKind.FAILING_PART, place=place, evidence=experiment, failure=_death(evidence))
    return _with_trigger(root, evidence) or root


def ops_left_in_float(evidence: RootEvidence) -> RootCause | None:
    """Blame the quantization, if QNN gets an op that is quantized on one side only where others are right."""
    op = half_quantized(evidence.inspection)
    right_runs = [
        run
        for role in (FlowRole.OTHER_FRAMEWORK, FlowRole.FLOAT)
        if (run := evidence.comparisons.get(role)) and run.result.status.is_right
        if run.inspection and run.inspection.qnn and not half_quantized(run.inspection)
    ]
    if not (op and right_runs):
        return None
    right = right_runs[0].result
    return _described(
        f"{evidence.framework.title}'s quantization, which leaves one side of an op in float and puts no "
        "conversion there",
        f"QNN is given `{op.type}({op.inputs[0]}) -> {op.outputs[0]}`. The graph that "
        f"{framework_of_result(right).title} gives it in {right.precision} has no such op, and is right.",
    )


def ignored_argument(evidence: RootEvidence) -> RootCause | None:
    """Blame the bridge for an argument that leaves no trace in the QNN graph."""
    argument = evidence.ignored_argument
    return RootCause(
        kind=RootKind.ARGUMENT_IGNORED,
        place=_builder_of(evidence.qnn_ops, evidence),
        evidence=f"With another `{argument}` QNN is given the very same graph, and is then right.",
        arguments=(argument,),
    )


def ignored_memory_order(evidence: RootEvidence) -> RootCause | None:
    """Blame the bridge for taking a permuted tensor's memory as if it were contiguous."""
    return _described(
        f"the order of a tensor in memory, which {evidence.framework.title} ignores when it hands it to QNN",
        "With contiguous tensors QNN is given the very same graph, and is then right.",
    )


def negative_index(evidence: RootEvidence) -> RootCause | None:
    """Blame the bridge for passing a negative index on."""
    place = _builder_of(evidence.qnn_ops, evidence)
    return RootCause(kind=RootKind.NEGATIVE_INDEX_PASSED_ON, place=place, evidence=INDICES_FROM_ZERO)


def wrong_parameters(evidence: RootEvidence) -> RootCause | None:
    """Blame the parameters in which the graph differs from the other framework's, which is right."""
    other_run = evidence.other_framework_run
    if not (other_run and other_run.inspection and other_run.result.status.is_right):
        return None
    ours, theirs = evidence.qnn_ops, main_ops(other_run.inspection)
    if not same_ops(ours, theirs):
        return None
    differing = differences(ours, theirs)
    if not differing:
        return None
    values = ", ".join(
        f"`{name}` is `{right}` and not `{wrong}`" for name, (wrong, right) in differing.items()
    )
    return RootCause(
        kind=RootKind.WRONG_PARAMETERS,
        place=_builder_of(differing_ops(ours, theirs), evidence),
        evidence=f"{framework_of_result(other_run.result).title} gives QNN the same ops, and is right. "
        f"In its graph, {values}.",
        arguments=tuple(differing),
    )


def int64_output(evidence: RootEvidence) -> RootCause | None:
    """Blame the lack of a cast, if only the other framework's graph has an int64 output, and it is right."""
    other_run = evidence.other_framework_run
    is_packed = evidence.failing_run.symptom.problem == PACKED
    if not (is_packed and other_run and other_run.inspection and other_run.result.status.is_right):
        return None
    if "int64" in output_dtypes(evidence.inspection.qnn) or "int64" not in output_dtypes(
        other_run.inspection.qnn
    ):
        return None
    return _described(
        f"the `Cast` to int64 that {evidence.framework.title} leaves out after a QNN op which writes int32",
        f"{framework_of_result(other_run.result).title}'s QNN graph has that `Cast`, and is right.",
    )


def nonfinite_values(evidence: RootEvidence) -> RootCause | None:
    """Blame HTP's treatment of NaN and infinity, if both frameworks show it, and finite values do not."""
    if not (_fails_alike_with_same_graph(evidence) and evidence.right_if_ordinary):
        return None
    return _described(
        "HTP's fp16 arithmetic, which does not keep NaN and infinity apart from finite values",
        "Both frameworks give QNN the same graph and get the same wrong answer. It is right on finite input.",
    )


def rank_five(evidence: RootEvidence) -> RootCause | None:
    """Blame HTP's check of ops, if the same QNN ops compile at a lower rank."""
    nearest = evidence.nearest_pass
    if not (nearest and nearest.change.trait is Trait.RANK and _has_same_op_types(evidence)):
        return None
    return _described(
        "HTP's check of an op, which accepts tensors of rank 5 that its compiler has no kernel for",
        "HTP accepts each op when asked, and then fails to compile. The same QNN ops are right at rank 4.",
    )


def qnn_op_under_a_condition(evidence: RootEvidence) -> RootCause | None:
    """Blame one QNN op, if QNN is seen to be at fault, and a variation shows when that op fails.

    Without such a condition, the root would only restate the op.
    """
    if evidence.result.status is Status.CRASH:
        experiment = "The faulting frame is in QNN's library."
    elif _fails_alike_with_same_graph(evidence):
        outcome = "get the same wrong answer" if evidence.is_wrong_answer else "fail in the same way"
        experiment = f"Both frameworks give QNN the same graph, and {outcome}."
    else:
        return None
    nearest, ours = evidence.nearest_pass, evidence.qnn_ops
    if not (nearest and _has_same_op_types(evidence)):
        return None
    passing = main_ops(nearest.run.inspection)
    changed_ops = differing_ops(ours, passing) if same_ops(ours, passing) else []
    blamed = op_types(changed_ops or ours)
    if len(blamed) != 1:
        return None
    place = RootPlace(qnn_ops=blamed)
    root = RootCause(kind=RootKind.QNN_OP, place=place, evidence=experiment, failure=_qnn_failure(evidence))
    conditioned = _with_trigger(root, evidence)
    if not (conditioned and changed_ops):
        return conditioned
    parameters = [f"`{name}={value}`" for name, (value, _) in differences(ours, passing).items()]
    return replace(conditioned, condition=" and ".join(parameters))


def _has_same_op_types(evidence: RootEvidence) -> bool:
    """Tell whether the nearest model that passes gives QNN the types of op that the failing model does."""
    assert evidence.nearest_pass
    passing = main_ops(evidence.nearest_pass.run.inspection)
    return bool(passing) and op_types(passing) == op_types(evidence.qnn_ops)


def _fails_alike_with_same_graph(evidence: RootEvidence) -> bool:
    """Tell whether the other framework gives QNN the same ops and parameters, with the same outcome."""
    other_run = evidence.other_framework_run
    if not other_run or evidence.parameter_differences != {}:
        return False
    if evidence.is_wrong_answer:
        return same_wrong_answer(evidence.result, other_run.result)
    return other_run.symptom.same_way(evidence.failing_run.symptom)


def _with_trigger(root: RootCause, evidence: RootEvidence) -> RootCause | None:
    """Add the trigger to a root as its condition, or return None if no variation has shown one."""
    nearest = evidence.nearest_pass
    if not (nearest and nearest.change.trigger):
        return None
    return replace(root, condition=nearest.change.trigger, evidence=f"{root.evidence} {nearest.sentence}")


def _builder_of(ops: Sequence[QnnOp], evidence: RootEvidence) -> RootPlace:
    """Return the place where these QNN ops are built: one builder's file, or else the framework."""
    files = {op.builder for op in ops}
    file = files.pop() if len(files) == 1 else ""
    return RootPlace(part=evidence.framework.title, file=file, qnn_ops=op_types(ops))


def _qnn_failure(evidence: RootEvidence) -> str:
    """Say how QNN fails on the reduced model."""
    if evidence.result.status is Status.CRASH:
        return _death(evidence)
    if evidence.is_wrong_answer:
        return "is wrong"
    return "fails to run" if evidence.result.stage is Stage.RUN else "fails to compile"


def _death(evidence: RootEvidence) -> str:
    """Name the signal or the exception that ended the failing run."""
    result = evidence.result
    if result.status is Status.CRASH:
        return f"dies of {result.signal}"
    return f"raises `{trace_of(result, evidence.failing_run.log).exception.partition(':')[0]}`"


def _watched(part: Root | None, experiment: str) -> RootCause | None:
    """Return the root for a part that a flow named while it watched the lowering."""
    return replace(_described(part.text, experiment), is_one_fault=part.whole) if part else None


def _described(description: str, experiment: str) -> RootCause:
    place = RootPlace(part=description)
    return RootCause(kind=RootKind.DESCRIBED_PART, place=place, evidence=experiment, is_one_fault=True)
