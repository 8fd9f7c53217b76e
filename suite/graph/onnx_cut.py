"""Makes a cut of an ONNX graph into a model file of its own, with its inputs. Runs in the child."""

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.printer
import onnx_ir as ir
import onnx_ir.passes.common
import torch

from suite.flows import onnx_on_cpu
from suite.graph import literals, tensors
from suite.graph.nodes import Boundary, ReducedModel, Step, boundary, indices_in
from suite.graph.onnx_graph import computed_values, values_by_key
from suite.graph.request import CALIBRATION_FILE, INPUTS_FILE, ONNX_FILE, CutRequest
from suite.graph.tensors import StoredTensors
from suite.graph.variations import Variation, VariationKind

# A model whose text is longer than this goes into a side file.
_MOST_TEXT_CHARS = 6000

Call = Sequence[torch.Tensor]


def cut_out(request: CutRequest, stored: StoredTensors) -> ReducedModel:
    """Write the cut's model and data files, and describe it. Raise if it is no valid model."""
    graph, folder = request.graph, request.folder
    if request.cut.one_call:
        stored = stored.first_call_only()
    border = boundary(graph, request.cut)
    indices = indices_in(graph, border)
    # Stored indices are read with the computed values, since the cut may simplify them too.
    crossing = [key for key in border.needs if key not in graph.state or key in indices]
    inputs = request.cut.inputs(graph)
    if not inputs:
        raise ValueError("the cut is a constant")
    values_by_call = _simplified_values(request, stored, crossing, inputs, indices)

    model = ir.external_data.load_to_model(ir.load(request.source / ONNX_FILE))
    _keep_only_the_cut(model, request, border, values_by_call[0], inputs)
    _remove_notes(model)
    text = _save_model(model, folder / ONNX_FILE)

    writer = literals.Literals(tidy=request.cut.tidy, private=request.private)
    fed = [[values[key] for key in inputs] for values in values_by_call]
    variables = [f"x{number}" for number in range(len(inputs))]
    assignments = writer.assignments(variables, fed[: len(stored.calls)], fed[len(stored.calls) :])
    loading, side_files = writer.finish(folder)
    data_source = "\n".join([*loading, literals.SET_SEED, *assignments])

    # The files hold the data as the source makes it, which may be rounded or drawn anew.
    calls, calibration = _data_of(data_source, folder)
    run = onnx_on_cpu(folder / ONNX_FILE)
    outputs = [run(call) for call in calls]
    input_names = [value.name for value in model.graph.inputs]
    _save_calls(folder / INPUTS_FILE, input_names, calls)
    if calibration:
        _save_calls(folder / CALIBRATION_FILE, input_names, calibration)

    first_values = {**values_by_call[0], **dict(zip(inputs, calls[0], strict=True))}
    if not text:
        side_files.append(ONNX_FILE)
    return ReducedModel(
        source=f"model = {_loading_expression(text)}\n{data_source}",
        imports=["import onnx", "from pathlib import Path"] if side_files else ["import onnx"],
        side_files=side_files,
        lines=[node.op_type for node in model.graph],
        outputs=border.outputs,
        tensors=tensors.described(zip(input_names, calls[0], strict=True)),
        inputs=len(inputs),
        unusual=tensors.traits_of(calls[0], [first_values[key] for key in indices]),
        finite_outputs=tensors.all_finite(outputs),
        calls=len(calls),
        calibration=len(calibration),
        quantized=any("quantizelinear" in node.op_type.lower() for node in model.graph),
        real_values=writer.real_values or bool(model.graph.initializers) or "Constant" in text,
    )


def _simplified_values(
    request: CutRequest,
    stored: StoredTensors,
    crossing: Sequence[str],
    inputs: Sequence[str],
    indices: Sequence[str],
) -> list[dict[str, torch.Tensor]]:
    """Return the values that cross the cut's border, for each call and then for each calibration sample."""
    cut = request.cut
    simplified = []
    for values in computed_values(request.source / ONNX_FILE, crossing, [*stored.calls, *stored.calibration]):
        sized = {key: tensors.shrunk(tensor, cut.sizes) for key, tensor in values.items()}
        if cut.ordinary:
            sized = tensors.made_ordinary(sized, inputs, indices)
        simplified.append(tensors.varied(sized, inputs, cut.variation))
    return simplified


def _keep_only_the_cut(
    model: ir.Model,
    request: CutRequest,
    border: Boundary,
    crossing: Mapping[str, torch.Tensor],
    inputs: Sequence[str],
) -> None:
    """Remove every other node from the model. What the cut needs becomes an input or an initializer."""
    graph, cut = model.graph, request.cut
    nodes = list(graph)
    values = values_by_key(graph)
    graph.outputs.clear()
    graph.inputs.clear()
    graph.initializers.clear()
    for key in border.needs:
        old = values[key]
        tensor = (
            ir.tensor(crossing[key].numpy(), name=old.name) if key in crossing else _shrunk(old, cut.sizes)
        )
        new = values[key] = ir.Value(name=old.name, shape=tensor.shape, type=ir.TensorType(tensor.dtype))
        ir.convenience.replace_all_uses_with(old, new)
        if key in inputs:
            graph.inputs.append(new)
        else:
            new.const_value = tensor
            graph.register_initializer(new)
    for index, attribute in cut.without:
        del nodes[index].attributes[attribute]
    if cut.variation and cut.variation.kind is VariationKind.ARGUMENT:
        position = cut.variation.position
        _vary_argument(nodes[position], request.graph.steps[position], values, cut.variation)
    kept = set(border.steps)
    graph.remove([node for index, node in enumerate(nodes) if index not in kept])
    graph.outputs.extend(values[key] for key in border.outputs)
    if cut.sizes or cut.without or cut.variation:
        # The shapes that the model recorded no longer hold.
        for value in _node_outputs(graph):
            value.shape = None
    ir.passes.common.ShapeInferencePass(check_type=False, strict_mode=False)(model)


def _vary_argument(node: ir.Node, step: Step, values: Mapping[str, ir.Value], variation: Variation) -> None:
    """Give one of a node's attributes or constant inputs another value."""
    name, new_value = variation.name, ast.literal_eval(variation.value)
    if name not in step.constant_inputs:
        node.attributes[name] = ir.convenience.convert_attribute(name, new_value)
        return
    constant = next(values[key] for key, role in step.roles.items() if role == name)
    array = np.array(new_value, constant.const_value.dtype.numpy())
    constant.const_value = ir.tensor(array, name=constant.name)


def _shrunk(initializer: ir.Value, sizes: Sequence[tuple[int, int]]) -> ir.TensorProtocol:
    """Return an initializer's tensor with smaller sizes. It stays in NumPy, as torch lacks some dtypes."""
    if not sizes:
        return initializer.const_value
    array = initializer.const_value.numpy()
    corner = array[tensors.corner_of(array.shape, sizes)]
    return ir.Tensor(np.array(corner), initializer.dtype, name=initializer.name)


def _node_outputs(graph: ir.Graph) -> list[ir.Value]:
    return [value for node in graph for value in node.outputs]


def _remove_notes(model: ir.Model) -> None:
    """Remove the exporter's notes, which hold its user's paths and source."""
    graph = model.graph
    ir.passes.common.ClearMetadataAndDocStringPass()(model)
    model.doc_string = None
    for holder in (model, *graph.inputs, *graph.initializers.values(), *_node_outputs(graph)):
        holder.metadata_props.clear()


def _save_model(model: ir.Model, file: Path) -> str:
    """Save the model, and return its text form if it has one. The file is then what that text gives."""
    proto = ir.to_proto(model)
    text = _as_text(proto)
    onnx.save(onnx.parser.parse_model(text) if text else proto, file)
    return text


def _as_text(proto: onnx.ModelProto) -> str:
    """Return the model in ONNX's own text form, or nothing if that is long or does not read back the same."""
    if proto.ByteSize() > _MOST_TEXT_CHARS:
        return ""
    # The printer leaves spaces at the ends of lines, which a linter would refuse in the script.
    text = "\n".join(line.rstrip(" ") for line in onnx.printer.to_text(proto).strip().split("\n"))
    fits_in_a_literal = "\\" not in text and '"""' not in text and text.replace("\n", "").isprintable()
    if len(text) > _MOST_TEXT_CHARS or not fits_in_a_literal:
        return ""
    try:
        return text if _has_same_weights(proto, onnx.parser.parse_model(text)) else ""
    except (onnx.parser.ParseError, ValueError):
        return ""


def _has_same_weights(original: onnx.ModelProto, parsed: onnx.ModelProto) -> bool:
    """Tell whether the weights survived printing, which keeps only some of their digits."""
    to_array = onnx.numpy_helper.to_array
    pairs = zip(original.graph.initializer, parsed.graph.initializer, strict=True)
    return all(np.allclose(to_array(before), to_array(after), rtol=1e-5, atol=0) for before, after in pairs)


def _loading_expression(text: str) -> str:
    """Return the expression by which a script gets the model: from this text, or else from the side file."""
    if text:
        return f'onnx.parser.parse_model("""\n{text}\n""")'
    return f'onnx.load(Path(__file__).with_name("{ONNX_FILE}"))'


def _data_of(source: str, folder: Path) -> tuple[Sequence[Call], Sequence[Call]]:
    """Run the source of the data as a script in this folder would. Return its calls and calibration data."""
    scope: dict[str, Any] = {"torch": torch, "Path": Path, "__file__": str(folder / "repro.py")}
    exec(source, scope)
    return scope.get("calls", [scope["inputs"]]), scope.get("calibration", [])


def _save_calls(file: Path, names: Sequence[str], calls: Sequence[Call]) -> None:
    """Write an .npz with an array for each input. Several calls are stacked on a new first axis."""
    arrays: dict[str, Any] = {}
    for position, name in enumerate(names):
        stacked = np.stack([call[position].numpy() for call in calls])
        arrays[name] = stacked if len(calls) > 1 else stacked[0]
    np.savez(file, **arrays)
