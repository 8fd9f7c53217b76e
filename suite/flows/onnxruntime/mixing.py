"""Lets ONNX Runtime's quantizer mix 8 bits, 16 bits and float in one graph. build.py holds this code.

That quantizer chooses a format for each tensor, and a recipe chooses one for each node. So each tensor that
nodes of two precisions share is first split in two, and the halves are joined again after quantization.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import onnx

# The name of each Identity that splits a tensor starts with this.
SPLIT_PREFIX = "precision_split/"
# The positions from which on an op's stored inputs are weights or biases, which keep their own formats.
FIRST_WEIGHT = {
    "MatMul": 0,
    **dict.fromkeys(["Conv", "ConvTranspose", "Gemm"], 1),
    **dict.fromkeys(["BatchNormalization", "InstanceNormalization", "LayerNormalization"], 1),
}


def float_tensors(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """Return the type of each float tensor that is not stored, by its name."""
    graph = model.graph
    # Without the weights, shapes can be inferred for a model of any size.
    weights = [onnx.helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in graph.initializer]
    outline = onnx.helper.make_graph(graph.node, "outline", [*graph.input, *weights], graph.output)
    outline.value_info.extend(graph.value_info)
    inferred = onnx.shape_inference.infer_shapes(
        onnx.helper.make_model(outline, opset_imports=model.opset_import, functions=model.functions)
    ).graph
    stored = {weight.name for weight in graph.initializer}
    return {
        value.name: value.type
        for value in (*inferred.input, *inferred.value_info, *inferred.output)
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT and value.name not in stored
    }


def store_constants(graph: onnx.GraphProto, raised: Collection[str]) -> None:
    """Turn each float Constant that a raised node reads into an initializer, which follows its reader."""
    wanted = {name for node in graph.node if node.name in raised for name in node.input}
    wanted -= {value.name for value in graph.output}
    for node in list(graph.node):
        is_wanted = node.op_type == "Constant" and node.output[0] in wanted
        if is_wanted and node.attribute[0].t.data_type == onnx.TensorProto.FLOAT:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            graph.node.remove(node)


def split_weights(graph: onnx.GraphProto, precisions: Mapping[str, str]) -> None:
    """Give each precision its own copy of a stored tensor that nodes of several precisions read."""
    weights = {w.name: w for w in graph.initializer if w.data_type == onnx.TensorProto.FLOAT}
    names_by_precision: dict[str, dict[str, str]] = {name: {} for name in weights}
    for node in graph.node:
        precision = precisions.get(node.name, "plain")
        for position, name in enumerate(node.input):
            if name not in weights:
                continue
            names = names_by_precision[name]
            if names and precision not in names:
                graph.initializer.append(weights[name])
                names[precision] = graph.initializer[-1].name = f"{name}/{precision}"
            node.input[position] = names.setdefault(precision, name)


def split_activations(model: onnx.ModelProto, precisions: Mapping[str, str]) -> list[str]:
    """Put an Identity before each quantized node that reads a tensor of another precision.

    Returns the names of those that start from float, which must not be quantized themselves.
    """
    graph, types = model.graph, float_tensors(model)
    made_in = {name: precisions.get(node.name, "plain") for node in graph.node for name in node.output}
    # An input arrives in float. It needs no split if only plain nodes read it.
    raised_inputs = {name for node in graph.node if node.name in precisions for name in node.input}
    made_in |= {value.name: "float" if value.name in raised_inputs else "plain" for value in graph.input}

    nodes, splits, from_float = [], set(), []
    for node in graph.node:
        precision = precisions.get(node.name, "plain")
        for position, name in enumerate(node.input):
            if name not in types or precision in ("float", made_in[name]):
                continue
            node.input[position] = half = f"{name}/{precision}"
            if half not in splits:
                splits.add(half)
                nodes.append(onnx.helper.make_node("Identity", [name], [half], SPLIT_PREFIX + half))
                graph.value_info.append(onnx.helper.make_value_info(half, types[name]))
                if made_in[name] == "float":
                    from_float.append(SPLIT_PREFIX + half)
        nodes.append(node)
    replace_nodes(graph, nodes)
    return from_float


def replace_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    copies = onnx.GraphProto(node=nodes)
    graph.ClearField("node")
    graph.node.extend(copies.node)


def tensors_in_16_bits(model: onnx.ModelProto, in_16_bits: Collection[str]) -> list[str]:
    """Return the float tensors that these nodes read and write, other than their weights and biases."""
    computed = float_tensors(model)
    stored = {w.name for w in model.graph.initializer if w.data_type == onnx.TensorProto.FLOAT}
    tensors = []
    for node in model.graph.node:
        if node.name in in_16_bits:
            tensors += [name for name in (*node.input, *node.output) if name in computed]
            tensors += [name for name in node.input[: FIRST_WEIGHT.get(node.op_type)] if name in stored]
    return list(dict.fromkeys(tensors))


def split_by_precision(
    source: str, target: str, in_16_bits: Collection[str], in_float: Collection[str]
) -> tuple[list[str], list[str]]:
    """Write the model with its shared tensors split. Return its 16-bit tensors, and its float nodes."""
    model = onnx.load(source)
    precisions = dict.fromkeys(in_16_bits, "16") | dict.fromkeys(in_float, "float")
    store_constants(model.graph, precisions)
    split_weights(model.graph, precisions)
    float_splits = split_activations(model, precisions)
    wide_tensors = tensors_in_16_bits(model, set(in_16_bits))
    # One file can hold 2 GiB at most.
    is_large = sum(len(weight.raw_data) for weight in model.graph.initializer) > 1.9 * 2**30
    onnx.save(model, target, save_as_external_data=is_large, location=f"{Path(target).name}.data")
    return wide_tensors, [*in_float, *float_splits]


def join_precisions(path: str, in_float: Collection[str], cpu_ops: Collection[str]) -> None:
    """Remove the splits from the quantized model, and keep its float nodes apart from its quantized ones."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    sources = {node.output[0]: node.input[0] for node in graph.node if node.name.startswith(SPLIT_PREFIX)}
    nodes = [node for node in graph.node if not node.name.startswith(SPLIT_PREFIX)]
    for node in nodes:
        node.input[:] = [sources.get(name, name) for name in node.input]
    float_on_htp = {node.name for node in nodes if node.name in in_float and node.op_type not in cpu_ops}
    # The provider quantizes an input on the CPU, and can take it in only one format. Casts move that to HTP.
    reader_counts = Counter(name for node in nodes for name in node.input)
    shared_inputs = {value.name for value in graph.input if reader_counts[value.name] > 1}
    replace_nodes(graph, with_casts_round(nodes, float_on_htp, shared_inputs))
    onnx.save(model, path)


def with_casts_round(
    nodes: list[onnx.NodeProto], in_float: Collection[str], float_inputs: set[str]
) -> list[onnx.NodeProto]:
    """Take each tensor between a float node and a quantized one through fp16, which HTP computes in anyway.

    Without those casts, a session would fuse a float node between two quantized ones into a quantized op.
    """
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    float_values = float_inputs | {name for node in nodes if node.name in in_float for name in node.output}
    extended, cast_values = [], set()
    for node in nodes:
        for position, name in enumerate(node.input):
            enters_float = node.name in in_float and name in dequantized
            leaves_float = node.op_type == "QuantizeLinear" and name in float_values
            if enters_float or leaves_float:
                node.input[position] = f"{name}/fp32"
                if name not in cast_values:
                    cast_values.add(name)
                    extended += casts_through_fp16(name)
        extended.append(node)
    return extended


def casts_through_fp16(name: str) -> list[onnx.NodeProto]:
    half, single = f"{name}/fp16", f"{name}/fp32"
    return [
        onnx.helper.make_node("Cast", [name], [half], half, to=onnx.TensorProto.FLOAT16),
        onnx.helper.make_node("Cast", [half], [single], single, to=onnx.TensorProto.FLOAT),
    ]
