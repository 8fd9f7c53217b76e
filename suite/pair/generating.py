"""Checks a model that generates: each of its graphs as any other model, and then all of them together.

Runs in the child.
"""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from suite.core.errors import UsageError
from suite.flows.base import Flow, Lowered, Tensors
from suite.flows.runner import DeviceLink
from suite.judge import Verdict
from suite.pair import cache_scales, compiled, generation_on_cpu, heap, rewriting, stages, step_cost
from suite.pair.answers import task_figures
from suite.pair.graph_reports import GraphReports
from suite.pair.job import Clock, PairJob
from suite.pair.recipe_effects import idle_in_every_graph
from suite.pair.requirements import with_accuracy
from suite.pair.running import device_if_any
from suite.pair.spec import PairRequest
from suite.records.cost import Cost
from suite.records.generation import DECODE, ENCODER, PREFILL, in_graph
from suite.records.result import Stage, Status
from suite.sources.generation import figures
from suite.sources.generation.decoding import DecodingLoop, GraphFunctions
from suite.sources.generation.subjects import GenerationSubject, GraphSubject
from suite.sources.subject import Subject
from suite.sources.tensors import copies

_MOST_ERROR_CHARS = 300


class _GraphJob(PairJob):
    """A job that keeps its quantizer's simulation, so that the simulation can generate too."""

    is_whole_model = False
    simulate_call: Callable[[Tensors], Tensors] | None = None

    def simulation(
        self,
        run: Callable[[Sequence[Tensors]], Sequence[Tensors]],
        quantized: bool,  # noqa: FBT001 (plug-in flows pass it by position)
    ) -> None:
        self.simulate_call = (lambda inputs: run([inputs])[0]) if quantized else None
        super().simulation(run, quantized)


@dataclass(frozen=True)
class _CheckedGraph:
    """One graph, once it has been lowered and judged alone."""

    job: _GraphJob
    checked: stages.Checked

    @property
    def lowered(self) -> Lowered:
        assert self.checked.lowered
        return self.checked.lowered


def with_prompts(decode: Subject, positions: Sequence[int] | None) -> Subject:
    """Return the decode graph of a generation that judges only these prompts. None stands for all."""
    assert isinstance(decode, GraphSubject)
    if not positions:
        return decode
    narrowed = decode.generation.with_prompts(positions).subject(DECODE)
    narrowed.warnings = decode.warnings
    return narrowed


def check(request: PairRequest, flow: Flow, clock: Clock, decode: stages.LoadedCase) -> dict[str, Any]:
    """Check the generation that this decode graph is a part of, and return the last fields of its result."""
    assert isinstance(decode.subject, GraphSubject)
    send = clock.send
    reports = GraphReports(send, list(decode.subject.generation.graphs))
    clock.send = reports.send
    # These warnings are of the whole model, and would otherwise be put down to the decode graph.
    reports.send(warnings=decode.subject.warnings)
    decode.subject.warnings = []
    try:
        check_all = _simulate_all if request.simulate else _check_all
        fields = check_all(request, flow, clock, reports, decode)
    except Exception as error:
        if not reports.has_mismatch or isinstance(error, UsageError):
            raise
        traceback.print_exc()
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:_MOST_ERROR_CHARS]
        reports.send(warnings=[f"the check went no further than this: {cause}"])
        fields = {}
    # After an error, the result is the mismatch that an earlier graph sent. The clock then goes on sending
    # through `reports`, which keeps the stage of the error from replacing the stage of that mismatch.
    if fields:
        clock.send = send
    return fields


def _check_all(
    request: PairRequest, flow: Flow, clock: Clock, reports: GraphReports, decode: stages.LoadedCase
) -> dict[str, Any]:
    graphs: dict[str, _CheckedGraph] = {}
    estimates: dict[str, Callable[[], Cost]] = {}
    for name, case in _graph_cases(flow, clock, reports, decode).items():
        reports.enter(name)
        graph_request = _request_for(name, request)
        job = stages.job_for(graph_request, flow, clock, case, _GraphJob)
        try:
            checked = stages.check(graph_request, flow, job, case.reference)
        finally:
            _collect_deferred_estimate(clock, name, estimates)
        graphs[name] = _CheckedGraph(job, checked)
        reports.note(name, own_db=checked.fields.get("metrics", {}).get("sqnr"))
        if checked.fields["status"] is Status.MISMATCH:
            clock.send(**checked.fields)
        elif checked.fields["status"] is Status.SKIP and not reports.has_mismatch:
            return _verdict_fields(checked.fields)

    reports.enter("")
    _report_idle_entries({name: graph.job for name, graph in graphs.items()})
    assert isinstance(decode.subject, GraphSubject)
    plan = decode.subject.generation.plan
    cache_names = [*plan.cache_names, *plan.cross_names]
    if warnings := cache_scales.warnings(cache_names, graphs[PREFILL].lowered, graphs[DECODE].lowered):
        clock.send(warnings=warnings)
    if graphs[DECODE].checked.fields["status"] is Status.COMPILED:
        return stages.compiled_fields(request)
    return _check_together(request, flow, clock, graphs, GenerationSubject(decode.subject))


def _simulate_all(
    request: PairRequest, flow: Flow, clock: Clock, reports: GraphReports, decode: stages.LoadedCase
) -> dict[str, Any]:
    """Quantize every graph and compile none, and judge what their simulations generate together."""
    jobs: dict[str, _GraphJob] = {}
    for name, case in _graph_cases(flow, clock, reports, decode).items():
        reports.enter(name)
        job = jobs[name] = stages.job_for(_request_for(name, request), flow, clock, case, _GraphJob)
        outputs = job.simulate(flow)
        if job.simulate_call is None:
            # Nothing in this graph is quantized, so the backend's run of it would end with this verdict too.
            fields = with_accuracy(job.evidence.judge(outputs), job, outputs, {})
            return {**_verdict_fields(fields), "quantized": False}
        reports.note(name, own_db=job.evidence.metrics(outputs).get("sqnr"))

    reports.enter("")
    _report_idle_entries(jobs)
    assert isinstance(decode.subject, GraphSubject)
    generation = decode.subject.generation
    simulations = _simulations_of(jobs)
    whole = _job_for_all(request, flow, clock, GenerationSubject(decode.subject))
    generated = generation_on_cpu.add_simulation(whole, generation, simulations)
    for name, simulation in simulations.items():
        reports.note(name, effect_db=generation_on_cpu.sqnr_of_logits(generation, {name: simulation}))
    bars = request.settings.accuracy_bars
    fields = with_accuracy(whole.evidence.judge(generated), whole, generated, bars)
    return {**fields, "headroom_db": whole.evidence.headroom_db(generated, bars)}


def _request_for(graph: str, request: PairRequest) -> PairRequest:
    """Return the request that --method would give one graph, so that a rerun of it alone fails alike."""
    settings = replace(request.settings, method=graph, require={})
    build_in = request.build_in
    if build_in and graph != DECODE:
        build_in /= graph
        build_in.mkdir(exist_ok=True)
    return replace(request, settings=settings, artifacts_subfolder=graph, build_in=build_in)


def _report_idle_entries(jobs: Mapping[str, _GraphJob]) -> None:
    jobs[DECODE].report_idle(idle_in_every_graph([job.recipe_effects for job in jobs.values()]))


def _job_for_all(request: PairRequest, flow: Flow, clock: Clock, subject: GenerationSubject) -> PairJob:
    """Return the job that judges the graphs together."""
    clock.announce(Stage.REFERENCE)
    case = stages.LoadedCase(subject, subject.reference(keeps_state=flow.keeps_state))
    return stages.job_for(request, flow, clock, case, PairJob)


def _simulations_of(jobs: Mapping[str, _GraphJob]) -> GraphFunctions:
    """Return the function that simulates each graph that the flow has quantized."""
    return {name: job.simulate_call for name, job in jobs.items() if job.simulate_call}


def _collect_deferred_estimate(clock: Clock, graph: str, estimates: dict[str, Callable[[], Cost]]) -> None:
    """Keep the estimate that a graph left on the clock for later. The pair has one only if decode does."""
    if clock.estimate:
        estimates[graph] = clock.estimate
    clock.estimate = partial(step_cost.cost_of_one_step, estimates) if DECODE in estimates else None


def _verdict_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of one graph's result, without its figures."""
    return {name: value for name, value in fields.items() if name not in ("task", "metrics", "accuracy")}


def _graph_cases(
    flow: Flow, clock: Clock, reports: GraphReports, decode: stages.LoadedCase
) -> dict[str, stages.LoadedCase]:
    """Return every graph in the order in which they run, each exported and with its part of the recipe."""
    assert isinstance(decode.subject, GraphSubject)
    generation = decode.subject.generation
    cases = {}
    for name in generation.graphs:
        reports.enter(name)
        if name == DECODE:
            cases[name] = decode
        else:
            clock.announce(Stage.REFERENCE)
            subject = generation.subject(name)
            cases[name] = stages.LoadedCase(subject, subject.reference(keeps_state=flow.keeps_state))
        clock.announce(Stage.EXPORT)
        cases[name].subject.export()
    if decode.recipe is None:
        return cases
    recipes = decode.recipe.by_graph({name: case.subject.nodes for name, case in cases.items()})
    recipes = rewriting.where_they_fit(recipes, {name: case.subject for name, case in cases.items()})
    return {name: replace(case, recipe=recipes[name]) for name, case in cases.items()}


def _check_together(
    request: PairRequest,
    flow: Flow,
    clock: Clock,
    graphs: Mapping[str, _CheckedGraph],
    subject: GenerationSubject,
) -> dict[str, Any]:
    """Generate on the backend from its own cache, and judge every step's logits and the cache at the end."""
    generation = subject.generation
    job = _job_for_all(request, flow, clock, subject)
    if simulations := _simulations_of({name: graph.job for name, graph in graphs.items()}):
        generation_on_cpu.add_simulation(job, generation, simulations)

    clock.announce(Stage.LOAD)
    with device_if_any(request, flow, clock, heap.POISON) as device:
        loop = DecodingLoop(
            {name: _on_backend(flow, name, graph, device) for name, graph in graphs.items()}, generation.plan
        )
        clock.announce(Stage.RUN)
        forced_runs = [loop.teacher_forced(sample) for sample in generation.judged]
        texts = [
            figures.text_of(generation.tokenizer, sample, loop.free_running_tokens(sample, run))
            for sample, run in zip(generation.judged, forced_runs, strict=True)
        ]
    clock.send(texts=texts)

    clock.announce(Stage.COMPARE)
    outputs = [run.outputs for run in forced_runs]
    answers = task_figures(job, outputs)
    assert answers
    perplexities = figures.perplexities(generation.judged, [run.logits for run in forced_runs])
    answers = replace(answers, metrics={**answers.metrics, **perplexities})
    alone = {name: graph.checked for name, graph in graphs.items()}
    graph_name, verdict = worst_verdict(
        alone, lambda: job.evidence.judge(outputs), decode_chooses=generation.decode_chooses
    )
    fields = with_accuracy(verdict, job, outputs, request.settings.accuracy_bars, answers)
    if fields["status"] is Status.PASS and any(
        stages.fell_back(flow, graph.lowered) for graph in graphs.values()
    ):
        fields["status"] = Status.FALLBACK
    is_graphs_verdict = fields["status"] is verdict.status and fields["rung"] == verdict.rung
    return fields | {"graph": graph_name if is_graphs_verdict else ""}


def _on_backend(
    flow: Flow, name: str, graph: _CheckedGraph, device: DeviceLink | None
) -> Callable[[Tensors], Any]:
    """Return the function that makes one call of a lowered graph."""
    if name == ENCODER:
        # The encoder has run on these very inputs, and it is the slowest graph on the simulator.
        calls = zip(graph.job.calls, graph.checked.outputs, strict=True)
        outputs_by_input = {inputs[0]: outputs for inputs, outputs in calls}
        return lambda inputs: outputs_by_input[inputs[0]]
    runner = compiled.load(graph.job, flow, graph.lowered, device)
    return lambda inputs: runner.run([copies(inputs)])[0]


def worst_verdict(
    graphs: Mapping[str, stages.Checked], judge_together: Callable[[], Verdict], *, decode_chooses: bool
) -> tuple[str, Verdict]:
    """Return the worst verdict with the name of its graph, which is empty for all the graphs together.

    Unless `decode_chooses` some token, the figures of the whole generation say nothing of decode.
    """
    if not decode_chooses and graphs[DECODE].fields["status"] is Status.INCONCLUSIVE:
        graphs = {**graphs, DECODE: replace(graphs[DECODE], blind=True)}
    name = max(graphs, key=lambda name: (graphs[name].fields["status"].severity, graphs[name].blind))
    fields = graphs[name].fields
    alone = Verdict(
        fields["status"],
        fields["outputs"],
        fields["stage"],
        fields["rung"],
        in_graph(name, fields["message"]),
        blind=graphs[name].blind,
        # A graph is in doubt for what it does to the logits, which --require measures.
        doubted=["logits"],
    )
    if alone.status is Status.MISMATCH:
        return name, alone
    together = judge_together()
    if together.status is Status.MISMATCH or alone.status.is_right:
        message = together.message and f"over the whole generation: {together.message}"
        return "", replace(together, message=message)
    return name, replace(
        alone, doubted=[*alone.doubted, *together.doubted], blind=alone.blind or together.blind
    )
