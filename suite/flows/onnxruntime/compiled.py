"""Reads what a user's QNN context binary, or ONNX file with a context, holds. Runs in the child."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from suite.core.errors import UsageError
from suite.flows import graphs
from suite.flows.base import Built, Chip, EdgeScale, Flow, Job, Lowered, Skip
from suite.flows.htp import contexts, qairt
from suite.flows.htp.contexts import QnnContext
from suite.flows.htp.system import ContextGraph
from suite.flows.onnxruntime import wrapper
from suite.flows.onnxruntime.source import CONVERSIONS, PROVIDER, is_conversion

_CONTEXT_OP = "EPContext"


@dataclass(frozen=True)
class _StoredContext:
    """A context, with the file or the embedded bytes that it was read from."""

    origin: Path | bytes
    context: QnnContext


def adopt(flow: Flow, job: Job, file: Path, outputs: int | None) -> Lowered:
    """Return an ONNX file's model or a context binary's first graph, with every graph in `methods`."""
    if file.suffix.lower() not in (".onnx", ".bin") or flow.control:
        raise Skip(f"{flow.name} cannot run this compiled file")
    if file.suffix.lower() == ".onnx":
        return _model(job, file)
    context = contexts.read(file.read_bytes(), job.soc, file.name)
    if not context or not context.graphs:
        raise UsageError(f"{file.name} holds no compiled graph. Give the model that it was made from.")
    stored = _StoredContext(file, context)
    return replace(_graph_alone(job, stored, context.graphs[0]), methods=_methods(job, [stored]))


def slot(value: onnx.ValueInfoProto) -> tuple[str, list[int | None]]:
    """Return the dtype and shape that a graph declares for a value. None is a dynamic size."""
    tensor = value.type.tensor_type
    sizes = [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]
    return onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, sizes


def _methods(job: Job, stored: Sequence[_StoredContext]) -> dict[str, Callable[[], Lowered]]:
    """Return, for the name of each graph in these contexts, the function that describes it alone."""
    return {
        graph.name: partial(_graph_alone, job, entry, graph)
        for entry in stored
        for graph in entry.context.graphs
    }


def _graph_alone(job: Job, stored: _StoredContext, graph: ContextGraph) -> Lowered:
    """Wrap one graph of a context in an ONNX model of its own, and describe that model."""
    ordered, unsure = wrapper.in_reference_order(job, graph)
    file = wrapper.write(job, stored.origin, ordered, is_dlc=stored.context.is_from_dlc)
    lowered = _model(job, file)
    assert lowered.built
    built = replace(lowered.built, method=graph.name, unordered=unsure)
    return replace(lowered, built=built, methods={})


def _model(job: Job, file: Path) -> Lowered:
    """Describe an ONNX model that has context nodes."""
    model = onnx.load(file, format="protobuf", load_external_data=False)
    nodes = [node for node in model.graph.node if node.op_type == _CONTEXT_OP]
    _check_compiled_for_qnn(file, nodes)
    origins = {position: origin for position, node in enumerate(nodes) if (origin := _origin(file, node))}
    stored = {
        position: _StoredContext(origin, context)
        for position, origin in origins.items()
        if (context := _read(job, file, origin))
    }
    built = _built(model, nodes, stored)
    if not built.simulator_obstacle and any(entry.context.is_from_dlc for entry in stored.values()):
        built = replace(built, for_simulator=_with_single_contexts(job, file, stored))
    cpu = Counter(node.op_type for node in model.graph.node if node.op_type != _CONTEXT_OP)
    counts = graphs.count_placement({}, cpu, len(nodes), is_conversion)
    beside = [origin for origin in dict.fromkeys(origins.values()) if isinstance(origin, Path)]
    methods = _methods(job, list(stored.values()))
    return Lowered(artifact=file, built=built, also_kept=beside, methods=methods, **counts)


def _check_compiled_for_qnn(file: Path, nodes: Sequence[onnx.NodeProto]) -> None:
    """Refuse a model with a context node that another provider wrote."""
    sources = {_attributes(node).get("source", b"").decode() for node in nodes}
    if foreign := {source for source in sources if source.lower() not in ("qnn", PROVIDER.lower(), "")}:
        raise UsageError(
            f"{file.name} was compiled for {min(foreign)}, and not for QNN. Give the model before that."
        )


def _built(
    model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], stored: Mapping[int, _StoredContext]
) -> Built:
    """Describe a model whose context nodes are `nodes`. `stored` has the context of each that holds one."""
    used_contexts = [entry.context for entry in stored.values()]
    called = _called_graphs(nodes, stored)
    tensors = [tensor for graph in called for tensor in (*graph.inputs, *graph.outputs)]
    scales = {tensor.name: tensor.scale for tensor in tensors if tensor.scale}
    scales |= _conversion_scales(model.graph)
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]

    socs = _declared_socs(model)
    chips = [context.chips for context in used_contexts]
    if socs and not any(socs):
        # Given only an architecture, QNN records some SoC that has it, which the user did not ask for.
        chips = [[Chip(architecture=chip.architecture) for chip in choices] for choices in chips]
    texts_with_build = [
        _attributes(nodes[0]).get("ep_sdk_version", b""),
        *(context.data for context in used_contexts),
    ]
    converts = any(node.op_type in CONVERSIONS for node in model.graph.node)
    has_quantized_graph = any(
        context.quantizes([graph for graph in context.graphs if graph in called]) for context in used_contexts
    )
    return Built(
        inputs=list(map(slot, inputs)),
        outputs=list(map(slot, model.graph.output)),
        socs=socs if all(socs) else (),
        chips=chips,
        qairt=next(filter(None, map(qairt.build_named_in, texts_with_build)), None),
        quantized=converts or has_quantized_graph,
        input_scales=_edge_scales(inputs, scales),
        output_scales=_edge_scales(model.graph.output, scales),
        covers=[graph.name for graph in called],
        simulator_obstacle=contexts.simulator_obstacle(used_contexts),
    )


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def _origin(file: Path, node: onnx.NodeProto) -> Path | bytes:
    """Return the file or the bytes of a node's context. They are empty if another node holds its graph."""
    attributes = _attributes(node)
    if not attributes.get("main_context", 1):
        return b""
    content = attributes.get("ep_cache_context", b"")
    is_file_name = content and not attributes.get("embed_mode", 1)
    return file.parent / content.decode() if is_file_name else content


def _read(job: Job, file: Path, origin: Path | bytes) -> QnnContext | None:
    if isinstance(origin, Path):
        return contexts.read(origin.read_bytes(), job.soc, origin.name)
    return contexts.read(origin, job.soc, file.name)


def _called_graphs(
    nodes: Sequence[onnx.NodeProto], stored: Mapping[int, _StoredContext]
) -> list[ContextGraph]:
    """Return the graph that each context node runs. A node without a context finds its graph by name."""
    by_name = {graph.name: graph for entry in stored.values() for graph in entry.context.graphs}
    called = [
        stored[position].context.graph(node.name) if position in stored else by_name.get(node.name)
        for position, node in enumerate(nodes)
    ]
    return [graph for graph in called if graph]


def _declared_socs(model: onnx.ModelProto) -> list[int]:
    """Return the SoCs that the provider was asked for, where 0 is none. Other tools do not record them."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    # Such as v2:6:2.51.0:5.51.0:0,0:57,69:0,0:0, whose sixth field lists the SoCs.
    fields = metadata.get(f"ep_compatibility_info.{PROVIDER}", "").split(":")
    if fields[0] != "v2" or len(fields) < 6:
        return []
    return [int(number) for number in fields[5].split(",") if number.isdecimal()]


def _conversion_scales(graph: onnx.GraphProto) -> dict[str, EdgeScale]:
    """Return the scale of each integer tensor that a node outside the contexts makes or reads."""
    numbers = {
        tensor.name: onnx.numpy_helper.to_array(tensor).item()
        for tensor in graph.initializer
        if set(tensor.dims) <= {1} and not tensor.external_data
    }
    # A zero point that is left out is 0.
    numbers[""] = 0
    scales = {}
    for node in graph.node:
        if node.op_type in CONVERSIONS:
            scale, zero_point = (*node.input[1:], "")[:2]
            integers = node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]
            if scale in numbers and zero_point in numbers:
                scales[integers] = EdgeScale(numbers[scale], numbers[zero_point])
    return scales


def _edge_scales(
    values: Sequence[onnx.ValueInfoProto], scales: Mapping[str, EdgeScale]
) -> dict[int, EdgeScale]:
    """Return the scale of each integer tensor among these inputs or outputs, by its position."""
    return {
        position: scales[value.name]
        for position, value in enumerate(values)
        if value.name in scales and "int" in slot(value)[0]
    }


def _with_single_contexts(job: Job, file: Path, stored: Mapping[int, _StoredContext]) -> Path:
    """Write a copy of the model in which each DLC gives way to this SoC's context, and return its path."""
    model, folder = onnx.load(file, format="protobuf"), wrapper.new_folder(job)
    nodes = [node for node in model.graph.node if node.op_type == _CONTEXT_OP]
    for position, node in enumerate(nodes):
        changes: dict[str, Any] = {"is_multi_soc_ep_context": 0}
        if position in stored:
            changes |= {"embed_mode": 0, "ep_cache_context": f"context_{position}.bin"}
            (folder / changes["ep_cache_context"]).write_bytes(stored[position].context.data)
        attributes = _attributes(node) | changes
        node.ClearField("attribute")
        node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in attributes.items())
    onnx.save(model, folder / file.name, format="protobuf")
    return folder / file.name
