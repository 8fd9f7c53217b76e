"""Runs in the child: takes one pair through its stages, and sends what it learns as it goes."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from suite.core.errors import Refusal, UsageError
from suite.flows import flow_named, quantizer_rewrites
from suite.flows.base import Built, CallingConvention, Flow, Lowered, Skip, Tensors, precision_of
from suite.isolation.child import Send
from suite.pair import (
    building,
    compiled,
    estimating,
    float_model,
    kept,
    known,
    rewriting,
    running,
)
from suite.pair.brought_back import BroughtBackRunner
from suite.pair.edges import Edges, dequantized, follow_input_scales
from suite.pair.evidence import Evidence, Outputs, for_judge
from suite.pair.identifying import send_identity
from suite.pair.job import Clock, PairJob
from suite.pair.postprocess import Postprocess, unread_warnings
from suite.pair.requirements import is_blind, with_accuracy
from suite.pair.selected_calls import selected
from suite.pair.spec import PairRequest
from suite.records.recipe import AppliedRecipe, Recipe
from suite.records.result import Stage, Status
from suite.records.runs import Settings
from suite.rewrites import check_names
from suite.sources import dependencies
from suite.sources.contents import contents_of
from suite.sources.jobs import load_subject
from suite.sources.subject import Subject

_Job = TypeVar("_Job", bound=PairJob)
_TRACEBACK_CHARS = 16_000
_EXCEPTION_CHARS = 8_000
_MOST_CHAINED_EXCEPTIONS = 10
_REWRITTEN = "rewritten model"
_UNWRITTEN = "The backend reads memory that nobody wrote: its answer follows what the heap held before."
_UNWRITTEN_BUFFER = (
    "The delegate never initialises a mutated buffer that it owns, such as a KV cache. "
    "Keep the buffer outside it with --flow-option skip_mutable_buffer=1."
)


@dataclass(frozen=True)
class LoadedCase:
    """A model with the right outputs of each call, and the user's files that change how it is checked."""

    subject: Subject
    reference: Sequence[Tensors]
    postprocess: Postprocess | None = None
    recipe: Recipe | None = None


@dataclass(frozen=True)
class Checked:
    """The last fields of a model's result, with the lowered model and its outputs if there are any."""

    fields: dict[str, Any]
    lowered: Lowered | None = None
    outputs: Outputs = ()
    # Whether it is inconclusive for a reason that --require cannot settle.
    blind: bool = False


def run(request: PairRequest, send: Send) -> None:
    """Take one pair through its stages, and send the fields of its result, however it ends."""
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
    # Entering the last stage again adds the time that was spent in it.
    clock.enter(clock.stage)
    send(**fields)
    if request.estimate and clock.estimate:
        estimating.send_cost(clock, clock.estimate)


def prepare(
    request: PairRequest, flow: Flow, clock: Clock, built: Built | None = None
) -> tuple[PairJob, Sequence[Tensors]]:
    """Build and export the case, and return its job and the right outputs of each call.

    `built` describes the user's compiled file, where the reference's inputs must follow that file's scales.
    """
    loaded = _load(request, flow, clock, built)
    return job_for(request, flow, clock, loaded, PairJob), loaded.reference


def identify(request: PairRequest, send: Send) -> None:
    """Build and export the case, and send the `files` and the `identity` that its run would have."""
    clock = Clock(send)
    loaded = _load(request, flow_named(request.pair.flow), clock)
    _export(request, loaded.subject, clock)
    send_identity(request, loaded.subject, loaded.reference, loaded.postprocess, send)


def _load(request: PairRequest, flow: Flow, clock: Clock, built: Built | None = None) -> LoadedCase:
    """Build the case, and run it as it is."""
    case, settings = request.pair.case, request.settings
    clock.announce(Stage.BUILD)
    if case.origin.holds_onnx and not flow.takes_onnx:
        raise Skip(f"{flow.name} starts from a PyTorch model, and this is an ONNX file")
    with dependencies.recorded(case.origin.file, clock.send):
        subject = load_subject(case, settings)
        if built:
            follow_input_scales(subject, built, settings)
        postprocess = Postprocess(settings.postprocess) if settings.postprocess and subject.calls else None
        recipe = _recipe_for(subject, settings)
        clock.send(contents=contents_of(case, subject))
        if _is_whole_generation(subject, settings):
            # That module imports transformers, which is optional and slow.
            from suite.pair import generating

            subject = generating.with_prompts(subject, request.calls)
        else:
            subject.calls, subject.calibration = selected(
                subject.calls, subject.calibration, request.calls, request.calibration_calls
            )
        clock.send(task=subject.task_record())
        clock.announce(Stage.REFERENCE)
        reference = subject.reference(keeps_state=flow.keeps_state)
        if settings.reference and case.origin.is_model_file and not subject.compiled:
            subject.float_outputs = float_model.float_outputs(subject, reference, settings, flow)
    return LoadedCase(subject, reference, postprocess, recipe)


def _is_whole_generation(subject: Subject, settings: Settings) -> bool:
    """Tell whether all the graphs of a model that generates are to be checked. The subject is then decode."""
    return bool(subject.graph_names) and not settings.method


def _recipe_for(subject: Subject, settings: Settings) -> Recipe | None:
    """Read the pair's recipe, and leave out what is for any graph that is not checked."""
    if not settings.recipe:
        return None
    recipe = Recipe.load(settings.recipe)
    recipe.check_graphs(subject.graph_names)
    return recipe.for_graph(settings.method) if subject.graph_names and settings.method else recipe


def job_for(request: PairRequest, flow: Flow, clock: Clock, loaded: LoadedCase, kind: type[_Job]) -> _Job:
    """Export a loaded model, and return the job that a flow lowers it from."""
    case, subject = request.pair.case, loaded.subject
    evidence = _evidence(request, flow, subject, loaded.reference, loaded.postprocess)

    _export(request, subject, clock)
    if request.identifies:
        send_identity(request, subject, loaded.reference, loaded.postprocess, clock.send)
    job = kind(request, flow, subject, evidence, clock, _applied_recipe(loaded.recipe, flow, subject))
    for warning in subject.warnings:
        job.warn(warning)
    if precision_of(flow).is_quantized and case.dtype == "float16":
        raise Skip("quantization starts from a float32 model")
    if subject.program and not subject.compiled:
        job.rung("exported graph", job.run_module(subject.program.module(check_guards=False), subject.calls))
    if job.recipe.rewrites:
        _rewrite(job, flow)
    return job


def _rewrite(job: PairJob, flow: Flow) -> None:
    """Apply the recipe's rewrites to what the flow will lower, once they are seen to keep the answer."""
    check = partial(job.evidence.departure_in_float, _REWRITTEN)
    model = rewriting.rewritten(job.subject, job.recipe.rewrites, check)
    used = rewriting.used_by(model, job.recipe.rewrites)
    for rewrite in job.recipe.rewrites:
        if rewrite not in used:
            job.warn(
                f"the optional rewrite {rewrite.name} was left out: it fits nothing, or changes the answer"
            )
    job.recipe = replace(job.recipe, rewrites=used)
    job.clock.send(rewrites=list(dict.fromkeys(rewrite.name for rewrite in used)))
    if model:
        job.use_rewritten(model)
    if job.already_quantized or not (flow.takes_recipes and precision_of(flow).is_quantized):
        quantizer_rewrites.report_unused(job.recipe, job.warn)


def _export(request: PairRequest, subject: Subject, clock: Clock) -> None:
    """Export the model, and send what its graph shows."""
    clock.announce(Stage.EXPORT)
    subject.export()
    clock.send(graph_ops=subject.ops, quantized=subject.quantized_bits is not None)
    clock.send(suspects=known.suspects(request.pair.case, subject.uses))
    clock.send(dynamic_sizes=subject.dynamic_sizes, calls=len(subject.calls))


def _applied_recipe(recipe: Recipe | None, flow: Flow, subject: Subject) -> AppliedRecipe:
    """Match a recipe to the model's nodes. Skip the pair if the recipe asks for what the flow cannot do."""
    if recipe is None:
        return AppliedRecipe()
    check_names(recipe)
    # A flow needs to know nothing of rewrites, so even one that takes no recipe can lower their result.
    only_rewrites = bool(recipe.rewrites) and replace(recipe, rewrites=()).changes_nothing
    if recipe != Recipe() and (subject.compiled or not (flow.takes_recipes or only_rewrites)):
        raise Skip(f"a recipe does not apply to {'a compiled file' if subject.compiled else flow.name}")
    return recipe.applied_to(subject.nodes)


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
        unread = postprocess.check_reads_outputs(subject.calls, returned, request.settings.accuracy_bars)
        subject.warnings = [*subject.warnings, *unread_warnings(subject.output_names, unread)]
    return evidence


def _run(request: PairRequest, clock: Clock) -> dict[str, Any]:
    """Check one pair, and return the last fields of its result."""
    flow = flow_named(request.pair.flow)
    loaded = _load(request, flow, clock)
    if _is_whole_generation(loaded.subject, request.settings):
        from suite.pair import generating

        return generating.check(request, flow, clock, loaded)
    return check(request, flow, job_for(request, flow, clock, loaded, PairJob), loaded.reference).fields


def check(request: PairRequest, flow: Flow, job: PairJob, reference: Sequence[Tensors]) -> Checked:
    """Lower, run and judge one model."""
    settings, clock = request.settings, job.clock
    if request.simulate:
        simulated = job.simulate(flow)
        fields = with_accuracy(job.evidence.judge(simulated), job, simulated, settings.accuracy_bars)
        return Checked({**fields, "headroom_db": job.evidence.headroom_db(simulated, settings.accuracy_bars)})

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
    running.send_placement(job, lowered)
    if not flow.control:
        clock.estimate = partial(estimating.cost_of, job, flow, lowered)

    layout = kept.Layout(flow, lowered, job.subject)
    file_calls = [edges.file_inputs(inputs) for inputs in job.subject.calls]
    file_reference = [edges.file_outputs(outputs) for outputs in reference]
    if request.keep_artifacts:
        kept.keep_model(request, layout, file_calls, file_reference)
    if settings.compile_only or request.pair.case.compile_only or not file_calls:
        lowered = running.load_only(request, job, flow, lowered)
        return Checked(compiled_fields(request), lowered)

    if settings.device_outputs:
        runner = BroughtBackRunner(settings.device_outputs, layout, file_reference)
        outputs = running.brought_back_outputs(job, runner, file_calls)
    else:
        lowered, outputs = running.load_and_run(request, job, flow, lowered, file_calls)
        layout = replace(layout, lowered=lowered)
    if request.keep_artifacts:
        kept.keep_outputs(request, layout, outputs)
    outputs = list(map(edges.reference_outputs, outputs))
    return _judge(request, job, layout, edges, outputs, reference)


def compiled_fields(request: PairRequest) -> dict[str, Any]:
    """Return the fields of a pair whose artifact was loaded and not run."""
    if request.settings.accuracy_bars:
        raise UsageError("--require needs outputs, and this pair is only compiled. Drop one or the other.")
    return {"status": Status.COMPILED, "stage": None}


def _judge(
    request: PairRequest,
    job: PairJob,
    layout: kept.Layout,
    edges: Edges,
    outputs: Outputs,
    reference: Sequence[Tensors],
) -> Checked:
    """Judge these outputs, and add a hint at the cause if they are wrong."""
    flow, lowered, settings = layout.flow, layout.lowered, request.settings
    job.clock.announce(Stage.COMPARE)
    # The judge's runs on the CPU and its search for near ties have limits of their own, so that they cannot
    # turn a verdict into a timeout.
    job.clock.send(extra_seconds=3 * request.seconds)
    if job.subject.compiled:
        verdict = compiled.judge(job, flow, lowered, outputs, reference)
    else:
        verdict = job.evidence.judge(outputs)
    fields = with_accuracy(verdict, job, outputs, settings.accuracy_bars)
    if fields["status"] is Status.PASS and fell_back(flow, lowered):
        fields["status"] = Status.FALLBACK
    if (fields["stage"], verdict.status) != (Stage.RUN, Status.MISMATCH):
        return Checked(fields, lowered, outputs, is_blind(verdict, job, outputs, settings.accuracy_bars))

    if lowered.partitions and not flow.control and (hint := _dim_order_hint(lowered.convention)):
        fields["hint"] = hint
    if request.checks_memory and not settings.device_outputs:
        # Running the model again may kill the process, and the verdict must outlive that.
        job.clock.send(**fields)
        # The calls after the first wrong one cannot have caused it, and each one takes long.
        wrong_calls = [output.violation.call for output in verdict.outputs if output.violation]
        count = min(wrong_calls, default=len(outputs)) + 1
        run_again = partial(running.run_on_zeros, request, job, layout, edges, count)
        if running.reads_unwritten_memory(run_again, outputs[:count]):
            keeps_buffers = any(output is None for output in outputs[0])
            fields |= {"unwritten_memory": True, "hint": _UNWRITTEN_BUFFER if keeps_buffers else _UNWRITTEN}
            fields["message"] += "; it reads uninitialised memory"
    return Checked(fields, lowered, outputs)


def fell_back(flow: Flow, lowered: Lowered) -> bool:
    """Say whether any of a lowered model's ops, or all of them, stayed off the flow's backend."""
    return bool(lowered.fallback_ops) or not (lowered.delegated_ops or lowered.partitions or flow.control)


def _dim_order_hint(convention: CallingConvention) -> str:
    """Explain a wrong answer by the inputs and outputs that are not row-major, if there are any."""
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


def _chain(error: BaseException | None) -> list[str]:
    """Return the text of an exception and of each of its causes, the outermost first."""
    chain: list[str] = []
    while error and len(chain) < _MOST_CHAINED_EXCEPTIONS:
        chain.append(f"{type(error).__name__}: {error}"[:_EXCEPTION_CHARS])
        error = error.__cause__
    return chain
