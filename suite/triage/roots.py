"""The root finders that the table in `rules` refers to. No finder names an op.

A finder takes the evidence. It returns a root together with the experiment that shows it, or None if no
experiment does. A stack or a message alone shows only where a failure came to light.
The finders of roots inside QAIRT are in `qnn_roots`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from suite.probes.symptom import framework_of_result, trace_of
from suite.records.faults import PACKED
from suite.records.inspection import OptionalPart, QnnOp, Root
from suite.records.result import Stage, Status
from suite.triage import python_stack
from suite.triage.comparisons import FlowRole
from suite.triage.evidence import ArgumentProof, RootEvidence
from suite.triage.flaws import flaw_of, right_runs
from suite.triage.nearest import LATER_OUTPUTS
from suite.triage.qnn_graphs import (
    differences,
    differing_ops,
    half_quantized,
    main_ops,
    op_types,
    output_dtypes,
    same_ops,
    shape_of,
)
from suite.triage.root_cause import RootCause, RootKind, RootPlace

RIGHT_BEFORE_THE_PASS = "On the CPU, the graph is right before this pass and wrong after it."
PASS_RAISES = "On the CPU, the graph is right up to this pass, which then fails on it."
TRANSLATION_RAISES = "The graph from `torch.export` is right on the CPU, and this translation fails on it."
ARBITER = (
    "The graph from `torch.export` is right on the CPU. The ONNX model is wrong or invalid from this part's "
    "output on, for ONNX's own checker or reference evaluator too."
)
KERNEL_REFUSES = (
    "The graph from `torch.export` is right on the CPU. The CPU provider refuses the arguments of an op that "
    "this part writes."
)
COPIED_BUFFER = "The same ops are right on HTP once they work on a copy of the buffer."
INDICES_FROM_ZERO = "The same QNN ops, with the same parameters, are right once no index is negative."
_ARGUMENT_EXPERIMENTS = {
    ArgumentProof.PASSES: "With another `{argument}` QNN is given the very same graph, and is then right.",
    ArgumentProof.PASSES_WITH_UNSEEN_FLOATS: "Without `{argument}` QNN is given the same ops, parameters and "
    "shapes, and is then right. The values of the graph's float constants could not be compared.",
    ArgumentProof.MOVES_THE_ANSWER: "A small change of `{argument}` changes the right answer, and QNN is "
    "given the very same graph.",
}


def buffer_keeping(evidence: RootEvidence) -> RootCause | None:
    """Blame the part of the framework that keeps a mutated buffer."""
    return described(evidence.framework.state_root, COPIED_BUFFER)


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
    is_refused = evidence.arbiter_verdict == "invalid arguments"
    return _watched(evidence.faulty_exporter_part, KERNEL_REFUSES if is_refused else ARBITER)


def translation_in_message(evidence: RootEvidence) -> RootCause | None:
    """Blame the translation that the exporter names. No pass runs between it and the exported graph."""
    owner_and_part = python_stack.root_in_message(evidence.failing_run)
    if not owner_and_part or evidence.result.stage is not Stage.EXPORT:
        return None
    return described(owner_and_part[1], TRANSLATION_RAISES)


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
    root = RootCause(kind=RootKind.FAILING_PART, place=place, evidence=experiment, failure=death(evidence))
    return with_trigger(root, evidence) or root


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
    return described(
        f"{evidence.framework.title}'s quantization, which leaves one side of an op in float and puts no "
        "conversion there",
        f"QNN is given `{op.type}({op.inputs[0]}) -> {op.outputs[0]}`. The graph that "
        f"{framework_of_result(right).title} gives it in {right.precision} has no such op, and is right.",
    )


def flaw_in_the_graph(evidence: RootEvidence) -> RootCause | None:
    """Blame the flaw in the QNN graph, if a graph without that flaw is right."""
    flaw, runs = flaw_of(evidence), right_runs(evidence)
    if not (flaw and runs):
        return None
    right, nearest = runs[0].result, evidence.nearest_pass
    if nearest and runs[0] is nearest.run:
        comparison = f"With {nearest.change.replacement} the graph has no such op, and is right."
    else:
        title = framework_of_result(right).title
        comparison = f"The graph that {title} gives it in {right.precision} has no such op, and is right."
    return described(flaw.text(evidence.framework.title), f"QNN is given `{flaw.op}`. {comparison}")


def output_without_a_tensor(evidence: RootEvidence) -> RootCause | None:
    """Blame the builder of an op with several outputs, if it builds only the first and that one is right."""
    nearest, passing = evidence.nearest_pass, evidence.passing_ops
    if not (nearest and nearest.change.trigger == LATER_OUTPUTS) or evidence.has_spoilt_graph:
        return None
    if len(passing) != 1 or len(passing[0].outputs) != 1 or not passing[0].builder:
        return None
    return described(
        f"the op's later outputs, for which the builder in `{passing[0].builder}` makes no QNN tensor",
        f"That builder makes one `{passing[0].type}`, which has one output. {nearest.sentence}",
    )


def ignored_argument(evidence: RootEvidence) -> RootCause | None:
    """Blame the bridge for an argument that leaves no trace in the QNN graph."""
    argument, culprit = evidence.ignored_argument, evidence.culprit
    experiment = _ARGUMENT_EXPERIMENTS[evidence.argument_proof].format(argument=argument)
    if evidence.culprit_is_onnx and culprit and len(culprit.ops) == 1:
        # One builder makes several QNN ops of one ONNX op, and one fix serves them all.
        builder = f"{evidence.framework.title}'s builder for `{culprit.ops[0].family}`"
        root = described(f"`{argument}`, which {builder} leaves out of the QNN graph", experiment)
        return replace(root, arguments=(argument,))
    place = _builder_of(evidence.qnn_ops, evidence)
    return RootCause(
        kind=RootKind.ARGUMENT_IGNORED,
        place=place,
        evidence=experiment,
        arguments=(argument,),
        is_one_fault=bool(place.file),
    )


def ignored_memory_order(evidence: RootEvidence) -> RootCause | None:
    """Blame the bridge for taking a permuted tensor's memory as if it were contiguous."""
    return described(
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


def wrong_tensors(evidence: RootEvidence) -> RootCause | None:
    """Blame the tensors in which one op differs from the other framework's, which is right."""
    other_run, theirs = evidence.other_framework_run, evidence.qnn_ops_in(FlowRole.OTHER_FRAMEWORK)
    is_same_op = len(theirs) == 1 and evidence.parameter_differences == {}
    if not (other_run and other_run.result.status.is_right and is_same_op and evidence.is_wrong_answer):
        return None
    (our_op,), (their_op,) = evidence.qnn_ops, theirs
    builder = f"the builder in `{our_op.builder}`" if our_op.builder else evidence.framework.title
    difference = _difference_in_tensors(our_op, their_op, builder)
    title = framework_of_result(other_run.result).title
    experiment = f"{title} gives QNN the same op and parameters, and is right. Its op is `{their_op}`."
    return described(difference, experiment) if difference else None


def _difference_in_tensors(ours: QnnOp, theirs: QnnOp, builder: str) -> str:
    """Describe what our op's tensors lack beside a right op's, or return nothing if that is not plain."""
    qnn_op = f"QNN's `{ours.type}`"
    if not ours.inputs or not theirs.inputs or shape_of(ours.inputs[0]) != shape_of(theirs.inputs[0]):
        return ""
    if len(ours.inputs) < len(theirs.inputs):
        return f"input {len(ours.inputs)} of {qnn_op}, counted from 0, which {builder} leaves out"
    for position, tensors in enumerate(zip(ours.inputs, theirs.inputs, strict=False)):
        our_shape, their_shape = map(shape_of, tensors)
        if our_shape != their_shape and math.prod(our_shape) == math.prod(their_shape) > 1:
            return f"the shape that {builder} gives input {position} of {qnn_op}, counted from 0"
    our_scales, their_scales = ({*op.input_scales, *op.output_scales} - {""} for op in (ours, theirs))
    if len(their_scales) == 1 < len(our_scales):
        return f"the scales that {builder} gives {qnn_op}, which are not the same for all of its tensors"
    return ""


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
    return described(
        f"the `Cast` to int64 that {evidence.framework.title} leaves out after a QNN op which writes int32",
        f"{framework_of_result(other_run.result).title}'s QNN graph has that `Cast`, and is right.",
    )


def with_trigger(root: RootCause, evidence: RootEvidence) -> RootCause | None:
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


def death(evidence: RootEvidence) -> str:
    """Name the signal or the exception that ended the failing run."""
    result = evidence.result
    if result.status is Status.CRASH:
        return f"dies of {result.signal}"
    return f"raises `{trace_of(result, evidence.failing_run.log).exception.partition(':')[0]}`"


def _watched(part: Root | None, experiment: str) -> RootCause | None:
    """Return the root for a part that a flow named while it watched the lowering."""
    return replace(described(part.text, experiment), is_one_fault=part.whole) if part else None


def described(description: str, experiment: str) -> RootCause:
    """Return a root that is so small a part that all of its failures are one fault."""
    place = RootPlace(part=description)
    return RootCause(kind=RootKind.DESCRIBED_PART, place=place, evidence=experiment, is_one_fault=True)
