"""The root finders that the table in `rules` refers to. No finder names an op.

A finder takes the evidence and the owner that its rule has named. It returns a root, or None if the
evidence does not show its kind of root.
"""

import re
from dataclasses import replace

from suite.probes.symptom import trace_of
from suite.records.inspection import Root
from suite.records.result import Stage, Status
from suite.triage import python_stack
from suite.triage.comparisons import FlowRole
from suite.triage.evidence import RootEvidence
from suite.triage.notes import note_on
from suite.triage.owners import UNKNOWN
from suite.triage.qnn_graphs import half_quantized, op_types
from suite.triage.root_cause import FailureMode, RootCause, RootExperiment, RootKind, RootPlace

# The names of the QNN parameters that choose an algorithm.
_CHOOSES_ALGORITHM = re.compile(r"mode|scheme|operation|reduction")
# A QNN graph with more types of op than this does not show which op is at fault.
_MOST_OP_TYPES = 3


def buffer_keeping(evidence: RootEvidence, owner: str) -> RootCause | None:
    """Blame the part of the framework that keeps a mutated buffer."""
    return _described(evidence.framework.state_root)


def faulty_pass(evidence: RootEvidence, owner: str) -> RootCause | None:
    """Blame the pass that raises, or that spoils the graph."""
    return _watched(evidence.faulty_pass)


def exporter_part(evidence: RootEvidence, owner: str) -> RootCause | None:
    """Blame the translation or the optimizer that the arbiter found to be wrong."""
    return _watched(evidence.faulty_exporter_part)


def part_in_message(evidence: RootEvidence, owner: str) -> RootCause | None:
    """Blame the part that the framework's message is known to stand for."""
    owner_and_root = python_stack.root_in_message(evidence.failing_run)
    return _described(owner_and_root[1]) if owner_and_root else None


def failing_part(evidence: RootEvidence, owner: str) -> RootCause | None:
    """Blame the builder, annotator or the like in which the lowering raises or dies."""
    part_and_frame = python_stack.failing_part(evidence.failing_run)
    if not part_and_frame:
        return None
    part, frame = part_and_frame
    place = RootPlace(part=part, files=(frame.file,), function=frame.function)
    return _with_python_failure(RootCause(kind=RootKind.FAILING_PART, place=place), evidence)


def failing_function(evidence: RootEvidence, owner: str) -> RootCause | None:
    """Blame the framework's innermost function on the stack.

    A framework with a separate bridge builds its QNN graph in C++, so its Python stack says nothing.
    """
    if not evidence.culprit or evidence.framework.bridge or owner != evidence.framework.name:
        return None
    frames = [frame for frame in python_stack.frames_of(evidence.failing_run) if frame.package == owner]
    if not frames:
        return None
    root = RootCause(
        kind=RootKind.FAILING_FUNCTION,
        place=RootPlace(files=(frames[0].file,), function=frames[0].function),
        experiment=RootExperiment.STACK,
        culprit=_culprit_name(evidence),
    )
    return _with_python_failure(root, evidence)


def quantizer_leaving_float(evidence: RootEvidence, owner: str) -> RootCause | None:
    """Blame the quantizer, if QNN is given an op that is quantized on one side only."""
    if not (evidence.culprit and half_quantized(evidence.inspection)):
        return None
    return RootCause(
        kind=RootKind.QUANTIZER_LEAVES_FLOAT,
        place=RootPlace(part=evidence.framework.title),
        experiment=RootExperiment.QNN_GRAPH,
        culprit=_culprit_name(evidence),
    )


def failing_quantizer(evidence: RootEvidence, owner: str) -> RootCause | None:
    """Blame the quantizer, if the model fails while it is being quantized."""
    if not (evidence.culprit and evidence.result.stage is Stage.QUANTIZE):
        return None
    return RootCause(
        kind=RootKind.QUANTIZER,
        place=RootPlace(part=evidence.framework.title),
        experiment=RootExperiment.RESULT,
        culprit=_culprit_name(evidence),
    )


def noted_root(evidence: RootEvidence, owner: str) -> RootCause | None:
    """Take the root from a note on an earlier finding, if one fits."""
    note = note_on(evidence)
    if not note or owner == UNKNOWN:
        return None
    if note.root_names_culprit and not evidence.culprit:
        return None
    description = note.root.format(framework=evidence.framework.title, culprit=_culprit_name(evidence))
    return replace(_described(description), experiment=RootExperiment.RESULT)


def builder(evidence: RootEvidence, owner: str) -> RootCause | None:
    """Blame the bridge's builder of the QNN ops, and say what it does wrong if an experiment showed that."""
    if owner != evidence.bridge or not evidence.qnn_ops:
        return None
    if len(op_types(evidence.qnn_ops)) > _MOST_OP_TYPES:
        # One ONNX op has one builder, however many QNN ops that builder makes.
        is_one_onnx_op = evidence.culprit_is_onnx and evidence.culprit and len(evidence.culprit.ops) <= 1
        return RootCause(kind=RootKind.BUILDER, culprit=_culprit_name(evidence)) if is_one_onnx_op else None
    files = tuple(dict.fromkeys(op.builder for op in evidence.qnn_ops if op.builder))
    place = RootPlace(files=files) if files else RootPlace(qnn_ops=op_types(evidence.qnn_ops))
    return _builders_mistake(evidence, place)


def _builders_mistake(evidence: RootEvidence, place: RootPlace) -> RootCause:
    """Return the most precise root that the experiments show for the builder at this place."""
    other_run, differing = evidence.other_framework_run, evidence.parameter_differences
    if other_run and other_run.result.status.is_right and differing:
        return RootCause(
            kind=RootKind.BUILDER_GIVES_WRONG_PARAMETERS,
            place=place,
            experiment=RootExperiment.OTHER_FRAMEWORK,
            arguments=tuple(differing),
        )
    if evidence.has_negative_index and evidence.right_if_ordinary:
        return RootCause(
            kind=RootKind.BUILDER_PASSES_NEGATIVE_INDEX,
            place=place,
            experiment=RootExperiment.ORDINARY_VALUES,
        )
    if evidence.ignored_argument:
        return RootCause(
            kind=RootKind.BUILDER_IGNORES_ARGUMENT,
            place=place,
            experiment=RootExperiment.DROPPED_ARGUMENT,
            arguments=(evidence.ignored_argument,),
        )
    return RootCause(kind=RootKind.BUILDER, place=place, culprit=_culprit_name(evidence))


def qnn_ops(evidence: RootEvidence, owner: str) -> RootCause | None:
    """Blame the QNN ops of the reduced model, if they are few."""
    ops = evidence.qnn_ops
    if not 0 < len(op_types(ops)) <= _MOST_OP_TYPES:
        return None
    chosen_algorithms = [
        f"{name}={value}"
        for op in ops
        for name, value in op.params.items()
        if _CHOOSES_ALGORITHM.search(name) and value != "0"
    ]
    mode, needed_dtype = _qnn_failure_mode(evidence), _needed_dtype(evidence)
    # A quantized dtype is named like `uq8`.
    is_quantized = "q" in needed_dtype
    return RootCause(
        kind=RootKind.QNN_OPS,
        place=RootPlace(qnn_ops=op_types(ops)),
        arguments=tuple(dict.fromkeys(chosen_algorithms)),
        mode=mode,
        raised=str(evidence.result.signal) if mode is FailureMode.SIGNAL else "",
        only_quantized=is_quantized,
        only_dtype="" if is_quantized else needed_dtype,
    )


def _qnn_failure_mode(evidence: RootEvidence) -> FailureMode:
    """Tell how QNN fails on the reduced model."""
    if evidence.corrupts_heap:
        return FailureMode.CORRUPT_HEAP
    if evidence.result.status is Status.CRASH:
        return FailureMode.SIGNAL
    if evidence.is_wrong_answer:
        return FailureMode.WRONG_ANSWER
    return FailureMode.CANNOT_RUN if evidence.result.stage is Stage.RUN else FailureMode.CANNOT_COMPILE


def _needed_dtype(evidence: RootEvidence) -> str:
    """Return the dtype of the QNN graph's first input, or nothing if the fault shows in float too."""
    inputs = [tensor for op in evidence.qnn_ops for tensor in op.inputs]
    dtype = inputs[0].partition("[")[0] if inputs else ""
    float_run = evidence.comparisons.get(FlowRole.FLOAT)
    fails_in_float = float_run and float_run.symptom.same_way(evidence.failing_run.symptom)
    return "" if fails_in_float or dtype.startswith("float") else dtype


def _with_python_failure(root: RootCause, evidence: RootEvidence) -> RootCause:
    """Add the signal or the exception that ended the Python code at this root."""
    result = evidence.result
    if result.status is Status.CRASH:
        return replace(root, mode=FailureMode.SIGNAL, raised=str(result.signal))
    exception_type = trace_of(result, evidence.failing_run.log).exception.partition(":")[0]
    return replace(root, mode=FailureMode.EXCEPTION, raised=exception_type)


def _watched(part: Root | None) -> RootCause | None:
    """Return the root for a part that a flow named while it watched the lowering."""
    return replace(_described(part.text), is_one_fault=part.whole) if part else None


def _described(description: str) -> RootCause:
    return RootCause(kind=RootKind.DESCRIBED_PART, place=RootPlace(part=description))


def _culprit_name(evidence: RootEvidence) -> str:
    return evidence.culprit.name if evidence.culprit else ""
