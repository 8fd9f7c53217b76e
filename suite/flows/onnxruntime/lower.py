"""Runs an ONNX Runtime lowering, and reports what each of its steps made. Runs in the child.

Each step reads the model from the lowering's variable `path`, and sets `path` to the file that it writes.
"""

import re
import tempfile
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx
import onnxruntime as ort
import torch

from suite.core import torch_internals
from suite.flows import custom_ops, graphs, htp, log_reader, quantizer_rewrites
from suite.flows.arithmetic import warn_if_mostly_float
from suite.flows.base import Flow, Job, Lowered, Skip, precision_of
from suite.flows.lowering import PREPARED_RUNG, Lowering, Setup
from suite.flows.onnxruntime import (
    arithmetic,
    changes,
    diagnosis,
    estimate,
    float_edges,
    internals,
    logs,
    options,
    origins,
    placement,
    recipes,
    sessions,
    source,
)

# A verbose second try may take this many times as long as the first.
_PATIENCE = 10
_CAUSE_CHARS = 60_000
_NO_CONTEXT = (
    "ONNX Runtime cannot write this model's compiled context (ep.context_enable), so the plain model was "
    "checked, as with --flow-option context_enable=0. Ship that model, which is compiled each time it loads"
)


def lower(flow: Flow, job: Job) -> Lowered:
    """Export the job's model to ONNX, quantize it if the flow does so, and compile it."""
    if not flow.control:
        htp.check_settings(flow, job, ("per_channel",))
        options.check(job, came_compiled=False)
    changes.warn_of_settings(flow, job)
    lowering = Lowering(flow.snippets(Setup.of(job)), job)
    exported = _users_model(job.onnx_model, lowering) if job.onnx_model else _export(job, lowering)

    quantizes = _quantizes(flow, job)
    graph = _prepare(job, lowering) if quantizes else exported
    if job.onnx_model:
        changes.warn_of_fusions(job, exported, graph)
    node_origins = origins.trace(job, exported, graph)
    setup = recipes.setup_with_recipe(flow, job, graph, node_origins)
    lowering.snippets = flow.snippets(setup)
    if quantizes:
        changes.warn_of_per_tensor_weights(job, graph)
        setup = _quantize(flow, job, lowering, setup)
    elif precision_of(flow).is_quantized:
        changes.warn_of_weight_bits(flow, job, graph)
        warn_if_mostly_float(job, arithmetic.of_graph(graph))

    job.stage("lower")
    if flow.control:
        return _lower_for_cpu(Path(lowering.names["path"]))
    return _HtpCompilation(flow, job, lowering, setup).lower(node_origins)


def fused_nodes(flow: Flow, job: Job) -> set[str]:
    """Return the nodes of a user's ONNX file whose values are gone once it is prepared for quantization."""
    if not (job.onnx_model and _quantizes(flow, job)):
        return set()
    prepared = Lowering(flow.snippets(Setup.of(job)), job, path=job.onnx_model).run("prepare")["path"]
    remaining_values = {name for node in _graph(prepared).node for name in node.output}
    return {node.name for node in _graph(job.onnx_model).node if node.output[0] not in remaining_values}


def rehearse(program: torch.export.ExportedProgram) -> None:
    """Export a tiny program and open it on the CPU, so that the warm parent has the caches filled."""
    sessions.cpu_session(torch.onnx.export(program, verbose=False).model_proto.SerializeToString())


def _quantizes(flow: Flow, job: Job) -> bool:
    return precision_of(flow).is_quantized and not job.already_quantized


def _graph(path: Path | str) -> onnx.GraphProto:
    """Read a model's graph, without the weights that it keeps in other files."""
    return onnx.load(path, format="protobuf", load_external_data=False).graph


def _users_model(file: Path, lowering: Lowering) -> onnx.GraphProto:
    """Set the variables that an export would set, for a model that is in ONNX already. Return its graph."""
    graph = _graph(file)
    lowering.names.update(path=file, names=[value.name for value in graph.input])
    return graph


def _export(job: Job, lowering: Lowering) -> onnx.GraphProto:
    """Export the model to ONNX, give the judge that model's outputs on the CPU, and return its graph."""
    program = job.program()
    _skip_complex_edges(program, job)
    registered = custom_ops.onnx_translations()
    translations = {
        operator: registered[graphs.op_name(operator)]
        for operator in graphs.custom_operators(program.graph_module)
        if graphs.op_name(operator) in registered
    }
    graphs.skip_custom(
        program.graph_module,
        lambda operator: operator in translations or torch_internals.has_onnx_translation(operator),
        "ONNX translation",
    )
    lowering.names.update(program=program, translations=translations)
    path = lowering.run("export", announce=False)["path"]
    try:
        _judge_on_cpu(job, source.EXPORTED_RUNG, path)
    except internals.NoKernel:
        job.warn("the CPU provider has no kernel for this ONNX model, so the export was not checked apart")
    return _graph(path)


def _skip_complex_edges(program: torch.export.ExportedProgram, job: Job) -> None:
    """Skip a model that takes or returns a complex tensor, since its ONNX model has another interface."""
    outputs = [node.meta.get("val") for node in program.graph.output_node().all_input_nodes]
    edges = [*(job.calls[0] if job.calls else ()), *outputs]
    if any(isinstance(tensor, torch.Tensor) and tensor.is_complex() for tensor in edges):
        raise Skip(
            "the ONNX exporter turns a complex input or output into pairs of floats. Have the model take and "
            "return those, with torch.view_as_complex and torch.view_as_real"
        )


def _prepare(job: Job, lowering: Lowering) -> onnx.GraphProto:
    """Fuse ops before quantization, judge the model if that changed it, and return its graph."""
    unprepared = lowering.names["path"]
    prepared = lowering.run("prepare")["path"]
    if prepared != unprepared:
        _judge_on_cpu(job, PREPARED_RUNG, prepared)
    return _graph(prepared)


def _judge_on_cpu(job: Job, rung: str, model: Path) -> None:
    run = sessions.cpu_function(model)
    job.rung(rung, [run(inputs) for inputs in job.calls])


def _quantize(flow: Flow, job: Job, lowering: Lowering, setup: Setup) -> Setup:
    """Quantize the model, give the judge its simulation, and return the setup that was used in the end."""
    float_model = lowering.names["path"]
    quantizer_rewrites.start_recording(lowering.names)
    graph = _graph(lowering.run("quantize")["path"])
    if not _has_quantization(graph) and job.quantizes_edges():
        setup = replace(setup, quantized_edges=True)
        lowering.snippets = flow.snippets(setup)
        lowering.names["path"] = float_model
        graph = _graph(lowering.run("quantize")["path"])
    quantizer_rewrites.report_changes(job.recipe, lowering.names, job.warn)
    quantized = _has_quantization(graph)
    if quantized:
        warn_if_mostly_float(job, arithmetic.of_graph(graph))
    # The graph holds the model's weights, and the simulation is about to load them again.
    del graph
    run = sessions.cpu_function(lowering.names["path"])
    job.simulation(lambda calls: [run(inputs) for inputs in calls], quantized=quantized)
    return setup


def _has_quantization(graph: onnx.GraphProto) -> bool:
    return any(node.op_type == "DequantizeLinear" for node in graph.node)


def _lower_for_cpu(model: Path) -> Lowered:
    """Check that the CPU provider takes a model. The CPU is a control's backend, so every op is delegated."""
    sessions.cpu_session(model, optimize=True)
    return Lowered(artifact=model, delegated_ops=Counter(node.op_type for node in _graph(model).node))


class _HtpCompilation:
    """Compiles one ONNX model for HTP. To explain a failure or a fallback, it compiles it again verbosely."""

    def __init__(self, flow: Flow, job: Job, lowering: Lowering, setup: Setup) -> None:
        self._flow = flow
        self._job = job
        self._lowering = lowering
        self._setup = setup
        self._model = lowering.names["path"]
        self._started = time.monotonic()

    def lower(self, node_origins: origins.Origins) -> Lowered:
        """Compile the model, and describe the file that is to be run."""
        try:
            assigned = self._compile_with_or_without_context()
        except Exception as error:
            if not self._job.verbose and log_reader().is_generic_error(str(error)):
                log = log_reader().without_verbose_lines(self._verbose_log(until_placed=False))
                self._job.cause(log[-_CAUSE_CHARS:])
            raise
        counts = placement.count_ops(assigned)
        log = self._verbose_log(until_placed=True) if counts["fallback_ops"] else ""
        graph = _graph(self._model)
        return Lowered(
            artifact=Path(self._lowering.names["path"]),
            input_scales=float_edges.input_scales(graph),
            output_scales=float_edges.output_scales(graph),
            nodes=placement.placed_nodes(graph, node_origins, assigned, log, self._setup),
            also_kept=[Path(self._model)] if _quantizes(self._flow, self._job) else [],
            setup=self._setup,
            compile_for_estimate=partial(
                estimate.compile_model, self._flow, self._job, self._setup, self._model, counts
            ),
            **counts,
        )

    def _compile_with_or_without_context(self) -> list[placement.AssignedNode]:
        """Compile the model. If a context that the user did not ask for cannot be written, do without it."""
        job = self._job
        try:
            return self._compile()
        except Exception as error:
            if "context_enable" in job.options or not re.search(logs.CONTEXT_FAULT, str(error)):
                raise
        job.warn(_NO_CONTEXT)
        job.options = {**job.options, "context_enable": "0"}
        self._setup = replace(self._setup, options=job.options)
        self._lowering.snippets = self._flow.snippets(self._setup)
        return self._compile()

    def _compile(self) -> list[placement.AssignedNode]:
        return placement.assigned_nodes(sessions.htp_session(self._lowering, "lower"))

    def _verbose_log(self, *, until_placed: bool) -> str:
        """Compile the model again in a fork, and return what the provider logs at its verbose level."""
        snippets = self._flow.snippets(replace(self._setup, verbose=True, dump_in=""))
        verbose_lowering = Lowering(snippets, self._job, path=self._model, folder=tempfile.mkdtemp())
        seconds = _PATIENCE * (time.monotonic() - self._started + 1)

        def compile_again() -> None:
            # The provider reads its log level when it is registered. So the fork lets go of all that uses the
            # provider, and registers it anew.
            self._lowering.names.clear()
            ort.unregister_execution_provider_library(source.PROVIDER)
            sessions.htp_session(verbose_lowering, "lower")

        return diagnosis.verbose_log(compile_again, seconds, until_placed=until_placed)
