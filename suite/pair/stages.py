"""Runs in the child: takes one pair through its stages, and sends what it learns as it goes."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from suite.core import layouts
from suite.core.errors import Refusal, UsageError
from suite.flows import flow_named
from suite.flows.base import Built, CallingConvention, Flow, Lowered, Runner, Skip, Tensors, activation_bits
from suite.isolation.child import Send
from suite.pair import building, compiled, float_model, heap, kept, known, placement
from suite.pair.edges import Edges, dequantized, follow_input_scales
from suite.pair.evidence import Evidence, Outputs, for_judge
from suite.pair.job import Clock, PairJob
from suite.pair.postprocess import Postprocess, unread_warnings
from suite.pair.requirements import with_accuracy
from suite.pair.selected_calls import selected
from suite.pair.spec import PairRequest
from suite.records.origins import op_placement
from suite.records.recipe import AppliedRecipe, Recipe
from suite.records.result import Stage, Status
from suite.sources import dependencies
from suite.sources.contents import contents_of
from suite.sources.jobs import load_subject
from suite.sources.subject import Subject
from suite.sources.tensors import copies, tensors_of

_TRACEBACK_CHARS = 16_000
_EXCEPTION_CHARS = 8_000
_UNWRITTEN = "The backend reads memory that nobody wrote: its answer follows what the heap held before."
_UNWRITTEN_BUFFER = (
    "The delegate never initialises a mutated buffer that it owns, such as a KV cache. "
    "Keep the buffer outside it with --flow-option skip_mutable_buffer=1."
)


def run(request: PairRequest, send: Send) -> None:
    clock = Clock(send, request.progress)
    try:
        fields = _run(request, clock)
    except Skip as reason:
        fields = {"status": Status.SKIP, "message": str(reason)}
    except Refusal as error:
        fields = {"status": Status.INVALID, "message": str(error), "refused": True}
    except UsageError as error:
        fields = {"status": Status.INVALID, "message": str(error)}
    except Exception as error:
        traceback.print_exc()
        fields = {
            "status": Status.INVALID if clock.stage in (Stage.BUILD, Stage.REFERENCE) else Status.ERROR,
            "exceptions": _chain(error),
            "python_stack": traceback.format_exc()[-_TRACEBACK_CHARS:],
        }
    clock.enter(clock.stage)
    send(**fields)


def prepare(
    request: PairRequest, flow: Flow, clock: Clock, built: Built | None = None
) -> tuple[PairJob, Sequence[Tensors]]:
    """Build and export the case. Returns its job, and its right outputs."""
    case, settings = request.pair.case, request.settings
    clock.announce(Stage.BUILD)
    if case.origin.holds_onnx and not flow.takes_onnx:
        raise Skip(f"{flow.name} starts from a PyTorch model, and this is an ONNX file")
    with dependencies.recorded(case.origin.file, clock.send):
        subject = load_subject(case, settings)
        if built:
            follow_input_scales(subject, built, settings)
        postprocess = Postprocess(settings.postprocess) if settings.postprocess and subject.calls else None
        recipe = Recipe.load(settings.recipe) if settings.recipe else None
        clock.send(contents=contents_of(case, subject))
        subject.calls, subject.calibration = selected(
            subject.calls, subject.calibration, request.calls, request.calibration_calls
        )
        clock.announce(Stage.REFERENCE)
        reference = subject.reference(keeps_state=flow.keeps_state)
        if settings.reference and case.origin.is_model_file and not subject.compiled:
            subject.float_outputs = float_model.float_outputs(subject, reference, settings, flow)
    evidence = _evidence(request, flow, subject, reference, postprocess)

    clock.announce(Stage.EXPORT)
    subject.export()
    clock.send(graph_ops=subject.ops, quantized=subject.quantized_bits is not None)
    clock.send(suspects=known.suspects(case, subject.uses))
    clock.send(dynamic_sizes=subject.dynamic_sizes, calls=len(subject.calls))
    if recipe not in (None, Recipe()) and (subject.compiled or not flow.takes_recipes):
        raise Skip(f"a recipe does not apply to {'a compiled file' if subject.compiled else flow.name}")
    job = PairJob(
        request,
        flow,
        subject,
        evidence,
        clock,
        recipe.applied_to(subject.nodes) if recipe else AppliedRecipe(),
    )
    for warning in subject.warnings:
        job.warn(warning)
    if activation_bits(flow.precision) and case.dtype == "float16":
        raise Skip("quantization starts from a float32 model")
    if subject.program and not subject.compiled:
        job.rung("exported graph", job.run_module(subject.program.module(check_guards=False), subject.calls))
    return job, reference


def _evidence(
    request: PairRequest,
    flow: Flow,
    subject: Subject,
    reference: Sequence[Tensors],
    postprocess: Postprocess | None,
) -> Evidence:
    """Set up the judging of this pair, and refuse a postprocess that would leave nothing to judge."""
    in_bfloat16 = request.settings.flow_options.get(flow.bfloat16_option) == "1"
    evidence = Evidence(
        subject,
        reference,
        flow.precision,
        flow.error_model,
        request.seconds,
        postprocess,
        backend_float="bfloat16" if in_bfloat16 else "float16",
    )
    if postprocess:
        returned = [outputs[: subject.returned] for outputs in dequantized(subject, for_judge(reference))]
        unread = postprocess.check_reads_outputs(subject.calls, returned, request.settings.require)
        subject.warnings = [*subject.warnings, *unread_warnings(subject.output_names, unread)]
    return evidence


def _run(request: PairRequest, clock: Clock) -> dict[str, Any]:
    flow, settings = flow_named(request.pair.flow), request.settings
    job, reference = prepare(request, flow, clock)
    if request.simulate:
        simulated = job.simulate(flow)
        return with_accuracy(job.evidence.judge(simulated), job, simulated, settings.require)

    if job.subject.compiled:
        lowered, edges = compiled.adopt(job, flow, reference, settings.method)
        if any(conversion.scale for conversion in edges.inputs):
            # Only the file says what its integer inputs stand for, so the reference must run again.
            job, reference = prepare(request, flow, clock, lowered.built)
            lowered, edges = compiled.adopt(job, flow, reference, settings.method)
    else:
        lowered, edges = flow.lower(job), Edges()
    if request.build_in:
        lowered = building.built(job, flow, lowered, request.build_in)
    _send_placement(job, lowered)

    layout = kept.Layout(flow, lowered, job.subject)
    file_calls = [edges.file_inputs(inputs) for inputs in job.subject.calls]
    file_reference = [edges.file_outputs(outputs) for outputs in reference]
    if request.keep_artifacts:
        kept.keep_model(request, layout, file_calls, file_reference)
    if settings.compile_only or request.pair.case.compile_only or not file_calls:
        return _only_load(request, job, flow, lowered)

    if settings.device_outputs:
        outputs = _device_outputs(job, layout, settings.device_outputs, file_reference)
    else:
        outputs = _simulator_outputs(job, flow, lowered, file_calls)
    if request.keep_artifacts:
        kept.keep_outputs(layout, outputs)
    return _judge(request, job, layout, edges, list(map(edges.reference_outputs, outputs)), reference)


def _send_placement(job: PairJob, lowered: Lowered) -> None:
    subject = job.subject
    job.clock.send(
        placement=[
            (node.origin, node.partition) for node in lowered.nodes if placement.counts(node, lowered)
        ],
        delegated_ops=lowered.delegated_ops,
        fallback_ops=lowered.fallback_ops,
        fallback_nodes=placement.fallback_nodes(lowered, subject, job.recipe.nodes("cpu")),
        op_placement=op_placement(lowered.nodes, lowered.fallback_ops, subject.nodes, subject.ops),
        partitions=lowered.partitions,
        artifact_bytes=compiled.size_of(lowered),
    )


def _only_load(request: PairRequest, job: PairJob, flow: Flow, lowered: Lowered) -> dict[str, Any]:
    job.clock.announce(Stage.LOAD)
    compiled.load(job, flow, lowered)
    if request.settings.require:
        raise UsageError("--require needs outputs, and this pair is only compiled. Drop one or the other.")
    return {"status": Status.COMPILED, "stage": None}


def _judge(
    request: PairRequest,
    job: PairJob,
    layout: kept.Layout,
    edges: Edges,
    outputs: Outputs,
    reference: Sequence[Tensors],
) -> dict[str, Any]:
    """Return the result's fields for these outputs, with a hint at the cause if they are wrong."""
    flow, lowered, settings = layout.flow, layout.lowered, request.settings
    job.clock.announce(Stage.COMPARE)
    # The judge's trials and its search for near ties each have a limit of their own, so that they cannot
    # turn a verdict into a timeout.
    job.clock.send(extra_seconds=3 * request.seconds)
    if job.subject.compiled:
        verdict = compiled.judge(job, flow, lowered, outputs, reference)
    else:
        verdict = job.evidence.judge(outputs)
    fields = with_accuracy(verdict, job, outputs, settings.require)
    fell_back = lowered.fallback_ops or not (lowered.delegated_ops or lowered.partitions or flow.control)
    if fields["status"] is Status.PASS and fell_back:
        fields["status"] = Status.FALLBACK
    if (fields["stage"], verdict.status) != (Stage.RUN, Status.MISMATCH):
        return fields

    if lowered.partitions and not flow.control and (hint := _dim_order_hint(lowered.convention)):
        fields["hint"] = hint
    if not settings.device_outputs:
        job.clock.send(**fields)
        if _reads_unwritten_memory(
            lambda: outputs_of(edges.wrap(compiled.load(job, flow, lowered)), job.subject.calls), outputs
        ):
            keeps_buffers = any(output is None for output in outputs[0])
            fields |= {"unwritten_memory": True, "hint": _UNWRITTEN_BUFFER if keeps_buffers else _UNWRITTEN}
            fields["message"] += "; it reads uninitialised memory"
    return fields


def _dim_order_hint(convention: CallingConvention) -> str:
    sides = {"input": convention.input_dim_orders, "output": convention.output_dim_orders}
    permuted = [
        f"{side} {position} in dim order {list(order)}"
        for side, orders in sides.items()
        for position, order in orders.items()
    ]
    if not permuted:
        return ""
    return (
        f"The lowered file has {' and '.join(permuted[:2])}, and the delegate treats all memory as "
        "row-major. Export again from x.contiguous() and model.to(memory_format=torch.contiguous_format), "
        "and return output.contiguous()."
    )


def _device_outputs(job: PairJob, layout: kept.Layout, path: str, reference: Sequence[Tensors]) -> Outputs:
    outputs = kept.read_device_outputs(path, layout, reference)
    doubt = kept.why_not_from_device(Path(path), layout.flow, layout.lowered)
    job.clock.send(from_device=not doubt)
    if doubt:
        job.warn(f"the outputs were judged, but are not recorded as a device's: {doubt}")
    return outputs


def _simulator_outputs(job: PairJob, flow: Flow, lowered: Lowered, calls: Sequence[Tensors]) -> Outputs:
    job.clock.announce(Stage.LOAD)
    with heap.filled(heap.POISON):
        runner = compiled.load(job, flow, lowered)
        job.clock.announce(Stage.RUN)
        return outputs_of(runner, calls)


def outputs_of(runner: Runner, calls: Sequence[Tensors]) -> Outputs:
    """Copies, since a backend may write the next call's output in the same place."""
    return [
        [each.detach().clone() if isinstance(each, torch.Tensor) else None for each in runner(copies(inputs))]
        for inputs in calls
    ]


def _reads_unwritten_memory(run: Callable[[], Outputs], poisoned: Outputs) -> bool:
    """Whether the answer is steady on a heap of zeros, and is another than on the poisoned one."""

    def as_bytes(outputs: Outputs) -> list[bytes]:
        return [layouts.to_bytes(output, None) for output in tensors_of(outputs)]

    with suppress(Exception), heap.filled(heap.ZEROS):
        return as_bytes(poisoned) != (first := as_bytes(run())) and first == as_bytes(run())
    return False


def _chain(error: BaseException | None) -> list[str]:
    """The exception and its causes, the outermost first."""
    chain: list[str] = []
    while error and len(chain) < 10:
        chain.append(f"{type(error).__name__}: {error}"[:_EXCEPTION_CHARS])
        error = error.__cause__
    return chain
