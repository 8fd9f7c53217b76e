"""Runs an ONNX Runtime lowering, and reports what each of its steps made. Runs in the child."""

import itertools
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
import torch
from onnxscript import opset18

from suite.core import torch_internals
from suite.flows import graphs, htp, log_reader, places
from suite.flows.arithmetic import warn_if_mostly_float
from suite.flows.base import Flow, Job, Lowered, PlacedNode, Runner, activation_bits
from suite.flows.htp import qairt
from suite.flows.lowering import Lowering, Setup
from suite.flows.onnxruntime import (
    arithmetic,
    changes,
    compiled,
    diagnosis,
    internals,
    logs,
    options,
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
    if not flow.control:
        htp.check_settings(flow, job, ("per_channel",))
        options.check(job, came_compiled=False)
    changes.warn_of_settings(flow, job)
    lowering = Lowering(flow.snippets(Setup.of(job)), job)
    made = lowering.names
    if job.onnx_model:
        made.update(path=job.onnx_model, names=[each.name for each in _graph(job.onnx_model).input])
    else:
        _export(job, lowering)
    exported = _graph(made["path"])
    quantizes = activation_bits(flow.precision) and not job.already_quantized
    graph = _prepare(job, lowering) if quantizes else exported
    if job.onnx_model:
        changes.warn_of_fusions(job, exported, graph)
    origins = _origins(exported, graph, (lambda node: node.name) if job.onnx_model else places.onnx_origin)
    setup = _with_recipe(job, graph, origins)
    lowering.snippets = flow.snippets(setup)
    if quantizes:
        changes.warn_of_per_tensor_weights(job, graph)
        setup = _quantize(flow, job, lowering, setup)
    elif activation_bits(flow.precision):
        changes.warn_of_weight_bits(flow, job, graph)
        warn_if_mostly_float(job, arithmetic.of_graph(graph))

    job.stage("lower")
    if flow.control:
        sessions.cpu_session(made["path"], optimize=True)
        ops = Counter(node.op_type for node in _graph(made["path"]).node)
        return Lowered(artifact=Path(made["path"]), delegated_ops=ops)
    model, started = made["path"], time.monotonic()

    def verbose_log(until_placed: bool) -> str:
        again = Lowering(
            flow.snippets(replace(setup, verbose=True, dump_in="")),
            job,
            path=model,
            folder=tempfile.mkdtemp(),
        )
        seconds = _PATIENCE * (time.monotonic() - started + 1)

        def compile_again() -> None:
            made.clear()
            ort.unregister_execution_provider_library(source.PROVIDER)
            _on_htp(again, "lower")

        return diagnosis.verbose_log(compile_again, seconds, until_placed)

    try:
        if (assigned := _compile(job, lowering)) is None:
            job.warn(_NO_CONTEXT)
            job.options = {**job.options, "context_enable": "0"}
            setup = replace(setup, options=job.options)
            lowering.snippets = flow.snippets(setup)
            assigned = _assignment(_on_htp(lowering, "lower"))
    except Exception as error:
        if not job.verbose and log_reader().is_generic_error(str(error)):
            job.cause(log_reader().without_verbose_lines(verbose_log(until_placed=False))[-_CAUSE_CHARS:])
        raise
    cpu, delegated = (
        Counter(op for op, _, part in assigned if (part is None) == on_cpu) for on_cpu in (True, False)
    )
    partitions = len({part for _, _, part in assigned} - {None})
    where = graphs.split_placement(delegated, cpu, partitions, source.CONVERSIONS.__contains__)
    nodes = _placed(
        model,
        {name: each[0] for name, each in origins.items() if each},
        assigned,
        verbose_log(until_placed=True) if where["fallback_ops"] else "",
        setup,
    )
    also_kept = [Path(model)] * bool(quantizes)
    return Lowered(artifact=Path(made["path"]), nodes=nodes, also_kept=also_kept, setup=setup, **where)


def _compile(job: Job, lowering: Lowering) -> list[tuple[str, str, int | None]] | None:
    """Return where each node went, or None if only a context that the user did not ask for has failed."""
    try:
        return _assignment(_on_htp(lowering, "lower"))
    except Exception as error:
        if "context_enable" in job.options or not re.search(logs.CONTEXT_FAULT, str(error)):
            raise
    return None


def fused_nodes(flow: Flow, job: Job) -> set[str]:
    if not job.onnx_model or not activation_bits(flow.precision) or job.already_quantized:
        return set()
    path = Lowering(flow.snippets(Setup.of(job)), job, path=job.onnx_model).run("prepare")["path"]
    left = {name for node in _graph(path).node for name in node.output}
    return {node.name for node in _graph(job.onnx_model).node if node.output[0] not in left}


def load(flow: Flow, job: Job, lowered: Lowered) -> Runner:
    if flow.control:
        return sessions.cpu_runner(lowered.artifact, optimize=True)
    return sessions.runner(
        _on_htp(Lowering(flow.snippets(lowered.setup or Setup.of(job)), job, path=lowered.artifact), "load")
    )


def _on_htp(lowering: Lowering, snippet: str) -> ort.InferenceSession:
    qairt.load()
    if all(device.ep_name != source.PROVIDER for device in ort.get_ep_devices()):
        lowering.run("register", announce=False)
    if not lowering.run("provider", announce=False)["devices"]:
        raise RuntimeError("the QNN execution provider offers no device")
    return lowering.run(snippet, announce=False).pop("session")


def _graph(path: Path | str) -> onnx.GraphProto:
    return onnx.load(path, format="protobuf", load_external_data=False).graph


def _split_six(x: Any) -> Any:
    return opset18.Split(x, axis=-1, num_outputs=6)


def _export(job: Job, lowering: Lowering) -> None:
    program = job.program()
    translations = {
        operator: _split_six
        for operator in graphs.custom_operators(program.graph_module)
        if graphs.op_name(operator) == "lowercheck.split6.default"
    }
    graphs.skip_custom(
        program.graph_module,
        lambda operator: operator in translations or torch_internals.has_onnx_translation(operator),
        "ONNX translation",
    )
    lowering.names.update(program=program, translations=translations)
    path = lowering.run("export", announce=False)["path"]
    try:
        job.rung(source.ON_CPU, list(map(sessions.cpu_runner(path), job.calls)))
    except internals.NoKernel:
        job.warn("the CPU provider has no kernel for this ONNX model, so the export was not checked apart")


def _prepare(job: Job, lowering: Lowering) -> onnx.GraphProto:
    before = lowering.names["path"]
    if (path := lowering.run("prepare")["path"]) != before:
        job.rung("graph prepared for quantization", list(map(sessions.cpu_runner(path), job.calls)))
    return _graph(path)


def _origins(
    exported: onnx.GraphProto, graph: onnx.GraphProto, name_of: Callable[[onnx.NodeProto], str]
) -> dict[str, list[str]]:
    """The model's nodes that each of `graph`'s stands for. A fusion keeps only the name of its last value."""
    makers = {value: node for node in exported.node for value in node.output}
    left = {value for node in graph.node for value in node.output}
    origins: dict[str, list[str]] = {}
    read_by: dict[str, list[str]] = {}
    for node in reversed(graph.node):
        fused = [makers[node.output[0]]] if node.output[0] in makers else []
        for each in fused:
            fused += [
                makers[e] for e in each.input if e in makers and e not in left and makers[e] not in fused
            ]
        origins[node.name] = [*map(name_of, fused)] or read_by.get(node.output[0], [])
        read_by |= dict.fromkeys(node.input, origins[node.name])
    return origins


def _with_recipe(job: Job, graph: onnx.GraphProto, origins: Mapping[str, Sequence[str]]) -> Setup:
    """In this graph's own names."""
    chosen = [
        (node, next(filter(None, map(job.recipe.precisions.get, origins[node.name])), None))
        for node in graph.node
    ]
    if cpu_ops := sorted({node.op_type for node, precision in chosen if precision == "cpu"} - {"Constant"}):
        job.warn(f"ONNX Runtime keeps only whole op types on the CPU, so every {', '.join(cpu_ops)} is there")
    types = {each.name: each.type.tensor_type.elem_type for each in (*graph.value_info, *graph.output)}
    wide = [name for node, precision in chosen if precision == "16" for name in node.output]
    precisions = {name: "16" for name in wide if types.get(name) == onnx.TensorProto.FLOAT}
    precisions |= {node.name: "float" for node, precision in chosen if precision in ("float", "cpu")}
    _warn_of_unreached_nodes(job, graph, origins)
    untyped = {node.name for node, precision in chosen if precision == "16" and node.output[0] not in types}
    changes.warn_of_unreached_nodes(job, untyped, "ONNX Runtime cannot infer the type of its output")
    return replace(Setup.of(job), recipe=replace(job.recipe, precisions=precisions), cpu_ops=cpu_ops)


def _warn_of_unreached_nodes(job: Job, graph: onnx.GraphProto, origins: Mapping[str, Sequence[str]]) -> None:
    wanted = set(job.recipe.precisions)
    if job.onnx_model:
        _, *bodies = arithmetic.graphs_in(graph)
        nested = wanted.intersection(node.name for body in bodies for node in body.node)
        changes.warn_of_unreached_nodes(job, nested, "it does not reach inside a loop or a branch")
    # The exporter drops some nodes of any module, such as its dropout, so only the loss of all is news.
    elif wanted.isdisjoint(name for names in origins.values() for name in names):
        changes.warn_of_unreached_nodes(job, wanted, "the ONNX exporter folded it away")


def _quantize(flow: Flow, job: Job, lowering: Lowering, setup: Setup) -> Setup:
    def quantize() -> bool:
        graph = _graph(lowering.run("quantize")["path"])
        return any(node.op_type == "DequantizeLinear" for node in graph.node)

    in_float = lowering.names["path"]
    if not (quantized := quantize()) and job.quantizes_edges():
        setup = replace(setup, quantized_edges=True)
        lowering.snippets, lowering.names["path"] = flow.snippets(setup), in_float
        quantized = quantize()
    if quantized:
        warn_if_mostly_float(job, arithmetic.of_graph(_graph(lowering.names["path"])))
    run = sessions.cpu_runner(lowering.names["path"])
    job.simulation(lambda calls: [run(inputs) for inputs in calls], quantized)
    return setup


def _assignment(session: ort.InferenceSession) -> list[tuple[str, str, int | None]]:
    """Each node's op, its name, and its partition."""
    numbers = itertools.count()
    parts = [
        (subgraph, next(numbers) if subgraph.ep_name == source.PROVIDER else None)
        for subgraph in session.get_provider_graph_assignment_info()
    ]
    return [(node.op_type, node.name, number) for subgraph, number in parts for node in subgraph.get_nodes()]


def _placed(
    model: str,
    origins: Mapping[str, str],
    assigned: list[tuple[str, str, int | None]],
    log: str,
    setup: Setup,
) -> list[PlacedNode]:
    graph, reader = _graph(model), log_reader()
    nodes = {node.name: node for node in graph.node}
    stored = {each.name for each in graph.initializer}
    values = [each for each in (*graph.input, *graph.output, *graph.value_info) if each.name not in stored]
    slots = {each.name: compiled.slot(each) for each in values if each.type.tensor_type.elem_type}
    reasons = {name: reader.one_line(reason) for _, name, reason in logs.refusals(log, reader.errors_in)}
    placed = []
    for op, name, partition in assigned:
        # ONNX Runtime gives a node a new name when it changes its layout, or fuses it.
        node = (
            nodes.get(name) or nodes.get(re.sub(r"_token_\d+$|/\w+Fusion/?$", "", name)) or onnx.NodeProto()
        )
        origin = origins.get(node.name, "")
        reason = htp.decode_dtypes(reasons.get(name, ""))
        if logs.KEPT_BY_AFFINITY in reason:
            reason = _who_keeps_on_cpu(op, setup)
        tensors = [slots[each] for each in (*node.input, *node.output) if each in slots]
        placed.append(
            PlacedNode(
                op=op,
                origin=origin,
                partition=partition,
                reason=reason * (partition is None),
                tensors=tensors,
            )
        )
    return placed


def _who_keeps_on_cpu(op: str, setup: Setup) -> str:
    """Give the reason for an op type that the provider was never offered."""
    if op in setup.cpu_ops:
        return f"the recipe keeps one {op} on the CPU, and ONNX Runtime can do that only for all of them"
    if op in options.op_affinity(setup.options):
        return "the file in --flow-option op_affinity keeps it on the CPU"
    return (
        "the provider leaves it on the CPU by default. To try it on HTP, give --flow-option "
        f"op_affinity=FILE, where FILE holds {options.affinity_example(op, 'HTP')}"
    )


def rehearse(program: torch.export.ExportedProgram) -> None:
    sessions.cpu_session(torch.onnx.export(program, verbose=False).model_proto.SerializeToString())
