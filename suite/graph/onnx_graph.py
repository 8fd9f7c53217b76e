"""Reads, taps and cuts an ONNX graph, as `torch_graph` and `torch_cut` do an exported one."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.printer
import onnx_ir as ir
import onnx_ir.passes.common
import torch

from suite.flows import features, onnx_on_cpu
from suite.flows.places import onnx_place
from suite.graph import literals
from suite.graph.nodes import Graph, ReducedModel, Step, boundary, indices_in
from suite.graph.request import CALIBRATION_FILE, INPUTS_FILE, ONNX_FILE, CutRequest
from suite.sources.onnx_subject import OnnxSubject, save

_TEXT_CHARS = 6000


def value_keys(graph: ir.Graph) -> dict[ir.Value, str]:
    """ONNX names hold any character, so values go by their position."""
    values = [*graph.inputs, *graph.initializers.values(), *(each for node in graph for each in node.outputs)]
    return {value: f"v{number}" for number, value in enumerate(values)}


def read(subject: OnnxSubject, folder: Path) -> Graph:
    model = ir.external_data.load_to_model(subject.model)
    ir.save(model, folder / ONNX_FILE, external_data=f"{ONNX_FILE}.data")
    keys = value_keys(model.graph)
    varying, steps = {keys[value] for value in model.graph.inputs}, []
    for node in model.graph:
        # A branch or a loop's body may read the outer graph's values.
        readers = ir.traversal.RecursiveGraphIterator([node]) if _has_subgraph(node) else [node]
        reads = [keys[value] for reader in readers for value in reader.inputs if value in keys]
        modes = [each.value for each in node.attributes.values() if each.type == ir.AttributeType.STRING]
        module, line = onnx_place(node.name, node.metadata_props)
        step = Step(
            op=node.op_type,
            results=[keys[value] for value in node.outputs],
            function=node.op_type,
            arguments=[f"${{{key}}}" for key in reads],
            keywords=_optional_attributes(node, model.opset_imports),
            roles={keys[value]: role for role, value in _inputs(node, model.opset_imports) if value in keys},
            facts=features.of_onnx_node(node),
            modes=[each for each in modes if isinstance(each, str) and each != "NOTSET"],
            glue=node.op_type == "Constant",
            name=node.name,
            module=module or node.name,
            line=line,
        )
        steps.append(step)
        if varying.intersection(reads):
            varying.update(step.results)
    return Graph(
        onnx=True,
        steps=steps,
        inputs=[keys[value] for value in model.graph.inputs],
        outputs=[keys[value] for value in model.graph.outputs],
        state={keys[value]: "parameter" for value in model.graph.initializers.values()},
        varying=sorted(varying),
    )


def _schema(node: ir.Node, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    key = node.op_type, opsets[node.domain], node.domain
    return onnx.defs.get_schema(*key) if onnx.defs.has(*key) else None


def _inputs(node: ir.Node, opsets: Mapping[str, int]) -> list[tuple[str, ir.Value | None]]:
    """Each with the name that the op's schema gives it."""
    declared = schema.inputs if (schema := _schema(node, opsets)) else []
    return [(each.name, value) for each, value in zip(declared, node.inputs, strict=False)]


def _optional_attributes(node: ir.Node, opsets: Mapping[str, int]) -> dict[str, str]:
    """Those that are not at their defaults. Only a string's text matters to anyone."""
    declared = schema.attributes if (schema := _schema(node, opsets)) else {}
    return {
        name: json.dumps(each.value).replace("$", "") if isinstance(each.value, str) else "..."
        for name, each in node.attributes.items()
        if name in declared and not declared[name].required
        if not (default := declared[name].default_value).type or ir.from_proto(default).value != each.value
    }


def _has_subgraph(node: ir.Node) -> bool:
    return any(
        each.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS) for each in node.attributes.values()
    )


def cut_out(request: CutRequest, stored: Mapping[str, Any]) -> ReducedModel:
    graph, cut, folder = request.graph, request.cut, request.folder
    edge = boundary(graph, cut)
    given = [stored["calls"][:1], []] if cut.one_call else [stored["calls"], stored["calibration"]]
    indices = indices_in(graph, edge)
    crossing = [name for name in edge.needs if name not in graph.state or name in indices]
    inputs = [name for name in crossing if name in graph.varying]
    if not inputs:
        raise ValueError("the cut is a constant")
    seen = tap(request.source / ONNX_FILE, crossing, [each for calls in given for each in calls])
    sized = [{name: literals.shrunk(each, cut.sizes) for name, each in values.items()} for values in seen]
    sized = [literals.ordinary(values, inputs, indices) for values in sized] if cut.ordinary else sized

    model = ir.external_data.load_to_model(ir.load(request.source / ONNX_FILE))
    values = {key: value for value, key in value_keys(model.graph).items()}
    _keep_only(model, values, request, sized[0], inputs)
    names = [values[name].name for name in inputs]

    writer = literals.Literals(cut.tidy, request.private)
    calls = [[each[name] for name in inputs] for each in sized]
    calls, calibration = calls[: len(given[0])], calls[len(given[0]) :]
    data = [f"x{number} = {writer.write(f'x{number}', each)}" for number, each in enumerate(calls[0])]
    data.append(f"inputs = {literals.as_tuple([f'x{number}' for number in range(len(inputs))])}")
    data += [writer.calls("calls", ["inputs"], calls[1:])] if calls[1:] else []
    data += [writer.calls("calibration", [], calibration)] if calibration else []
    loading, side_files = writer.finish(folder)
    data = [*loading, "torch.manual_seed(0)", *data]

    scope: dict[str, Any] = {"torch": torch, "Path": Path, "__file__": str(folder / "repro.py")}
    exec("\n".join(data), scope)
    calls = scope.get("calls", [scope["inputs"]])
    fed = dict(zip(inputs, calls[0], strict=True))
    proto = ir.to_proto(model)
    text = _as_text(proto)
    onnx.save(onnx.parser.parse_model(text) if text else proto, folder / ONNX_FILE)
    reference = list(map(onnx_on_cpu(folder / ONNX_FILE), calls))
    _save_calls(folder / INPUTS_FILE, names, calls)
    if calibration:
        _save_calls(folder / CALIBRATION_FILE, names, scope["calibration"])

    load = f'onnx.load(Path(__file__).with_name("{ONNX_FILE}"))'
    if text:
        load = f'onnx.parser.parse_model("""\n{text}\n""")'
    return ReducedModel(
        source="\n".join([f"model = {load}", *data]),
        imports=["import onnx", "from pathlib import Path"],
        side_files=side_files + [ONNX_FILE] * (not text),
        lines=[node.op_type for node in model.graph],
        outputs=edge.outputs,
        tensors=literals.described(zip(names, calls[0], strict=True)),
        inputs=len(inputs),
        traits=literals.traits(calls[0], [fed.get(name, sized[0][name]) for name in indices]),
        finite_outputs=literals.all_finite(reference),
        calls=len(calls),
        calibration=len(calibration),
        quantized=any("uantizeLinear" in node.op_type for node in model.graph),
        real_values=writer.real_values or bool(model.graph.initializers) or "Constant" in text,
    )


def tap(file: Path, keys: Sequence[str], calls: Sequence[Any]) -> list[dict[str, torch.Tensor]]:
    model = ir.load(file)
    values = {key: value for value, key in value_keys(model.graph).items()}
    model.graph.outputs.clear()
    model.graph.outputs.extend(values[key] for key in keys)
    return [dict(zip(keys, outputs, strict=True)) for outputs in map(onnx_on_cpu(save(model)), calls)]


def _keep_only(
    model: ir.Model,
    values: Mapping[str, ir.Value],
    request: CutRequest,
    tensors: Mapping[str, torch.Tensor],
    inputs: Sequence[str],
) -> None:
    """Leave only the cut in `model`."""
    graph, edge = model.graph, boundary(request.graph, request.cut)
    nodes, smaller = list(graph), dict(request.cut.sizes)
    graph.outputs.clear()
    graph.inputs.clear()
    graph.initializers.clear()
    fresh = {}
    for key in edge.needs:
        old = values[key]
        if key in tensors:
            tensor = ir.tensor(tensors[key].numpy(), name=old.name)
        elif smaller:
            array = old.const_value.numpy()
            array = array[tuple(slice(smaller.get(size, size)) for size in array.shape)]
            tensor = ir.Tensor(np.array(array), old.dtype, name=old.name)
        else:
            tensor = old.const_value
        new = fresh[key] = ir.Value(name=old.name, shape=tensor.shape, type=ir.TensorType(tensor.dtype))
        ir.convenience.replace_all_uses_with(old, new)
        if key in inputs:
            graph.inputs.append(new)
        else:
            new.const_value = tensor
            graph.register_initializer(new)
    kept = set(edge.steps)
    for index, name in request.cut.without:
        del nodes[index].attributes[name]
    graph.remove([node for index, node in enumerate(nodes) if index not in kept])
    graph.outputs.extend(fresh.get(key, values[key]) for key in edge.outputs)
    for value in (value for node in graph for value in node.outputs):
        value.shape = None if smaller or request.cut.without else value.shape
    ir.passes.common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    # An exporter's notes hold its user's paths and source.
    ir.passes.common.ClearMetadataAndDocStringPass()(model)
    model.doc_string = None
    for holder in (
        model,
        *graph.inputs,
        *graph.initializers.values(),
        *(v for n in graph for v in n.outputs),
    ):
        holder.metadata_props.clear()


def _as_text(proto: onnx.ModelProto) -> str:
    """The model in ONNX's own text form. Empty where that is long, or does not read back the same."""
    if proto.ByteSize() > _TEXT_CHARS:
        return ""
    text = onnx.printer.to_text(proto).strip()
    if len(text) > _TEXT_CHARS or "\\" in text or '"""' in text or not text.replace("\n", "").isprintable():
        return ""
    try:
        again = onnx.parser.parse_model(text)
        arrays = [list(map(onnx.numpy_helper.to_array, each.graph.initializer)) for each in (proto, again)]
        return text if all(np.allclose(a, b, rtol=1e-5, atol=0) for a, b in zip(*arrays, strict=True)) else ""
    except (onnx.parser.ParseError, ValueError):
        return ""


def _save_calls(file: Path, names: Sequence[str], calls: Sequence[Sequence[torch.Tensor]]) -> None:
    arrays = {name: np.stack([inputs[n].numpy() for inputs in calls]) for n, name in enumerate(names)}
    named: dict[str, Any] = {name: each if len(calls) > 1 else each[0] for name, each in arrays.items()}
    np.savez(file, **named)
