"""Turns a float ONNX model into the QDQ model that AIMET's encodings describe. Runs in the child."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from suite.core.errors import UsageError, nearest
from suite.sources.encodings import EncodingsFile, TensorEncoding
from suite.sources.onnx_nodes import optional_input, replace_output, stored_array

# Each value in the first output of these ops is one of their first input's. AIMET therefore gives that output
# no entry, while QNN wants a scale for every tensor.
_MOVING_OPS = frozenset({
    "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity",
    "MaxPool", "ReduceMax", "ReduceMin", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile",
    "TopK", "Transpose", "Unsqueeze",
})  # fmt: skip
_OPS_WITH_BIAS = ("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "InstanceNormalization")
_WEIGHT_POSITION = 1
_BIAS_POSITION = 2
# Before these opsets, only the Q and DQ of com.microsoft take a scale for each channel, and 4 or 16 bits.
_PER_CHANNEL_OPSET = 13
_ANY_BITS_OPSET = 21
_RUNTIMES_DOMAIN = "com.microsoft"
# A range that was searched for the least error clips a few values of a weight, and never this share.
_TOO_MUCH_CLIPPED = 0.1
_NAMES_SHOWN = 5

# How each value is to be quantized. None keeps a value in float.
Plan = dict[ir.Value, TensorEncoding | None]


def apply(model: ir.Model, file: EncodingsFile) -> list[str]:
    """Quantize the model in place. Return the warnings that say what was done, and what was not."""
    plan, not_floats = _plan(model.graph, file)
    kept_in_float = [value.name for value, encoding in plan.items() if encoding is None]
    entry_count = len(plan) - len(kept_in_float)
    _carry_through_moves(model.graph, plan)
    derived_bias_count = _derive_biases(model.graph, plan)
    quantized = {value: encoding for value, encoding in plan.items() if encoding}
    clipped_weights = [value.name for value, encoding in quantized.items() if _clips_much(value, encoding)]
    _insert_nodes(model, quantized)

    warnings = [_summary(file, entry_count, quantized.values())]
    if derived_bias_count:
        warnings.append(
            f"{file.name} has no entry for {derived_bias_count} bias(es). As HTP needs, they were made "
            "32-bit integers, by their input's scale times their weight's"
        )
    if kept_in_float:
        warnings.append(
            f"{file.name} keeps these in float, which on HTP is fp16: {_first_few(kept_in_float)}"
        )
    if not_floats:
        warnings.append(
            f"{file.name}: these are not floats, so their entries were not applied: {_first_few(not_floats)}"
        )
    if clipped_weights:
        warnings.append(
            f"{file.name} clips over {_TOO_MUCH_CLIPPED:.0%} of the values of these weights, so it may be "
            f"for other weights: {_first_few(clipped_weights)}"
        )
    return warnings


def _summary(file: EncodingsFile, entry_count: int, encodings: Collection[TensorEncoding]) -> str:
    """Tell the user that the file was applied, since it may only have been lying beside the model."""
    if not encodings:
        return f"{file.name} quantizes no tensor, so the model was taken as a float model"
    counts_by_bits = Counter(encoding.bits for encoding in encodings)
    tensors = ", ".join(f"{count} of {bits} bits" for bits, count in counts_by_bits.most_common())
    return (
        f"the model was quantized as {file.name} says (AIMET's format {file.version}; {entry_count} entries; "
        f"tensors: {tensors}), and not by this flow. To check the float model, give a copy of it that has no "
        ".encodings file beside it"
    )


def _first_few(names: Sequence[str]) -> str:
    """List some names, and count the rest."""
    listed = ", ".join(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        listed += f" and {len(names) - _NAMES_SHOWN} more"
    return listed


def _plan(graph: ir.Graph, file: EncodingsFile) -> tuple[Plan, list[str]]:
    """Match the entries to the graph's tensors. Also return the names of those that hold no floats."""
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    if missing := [name for name in file.tensors if name not in values]:
        raise UsageError(
            f"{file.name} names {len(missing)} tensor(s) that the model's main graph lacks: "
            f"{_first_few(missing)}.{nearest(missing[0], values)} "
            "Give the .onnx file that AIMET exported with it, or remove those entries."
        )
    plan: Plan = {}
    not_floats = []
    for name, encoding in file.tensors.items():
        value = values[name]
        if value.dtype is not None and not value.dtype.is_floating_point():
            not_floats.append(name)
        elif encoding is None:
            plan[value] = None
        elif problem := _obstacle(value, encoding):
            raise UsageError(f"{file.name}: {name} {problem}.")
        else:
            plan[value] = replace(encoding, axis=_channel_axis(value, encoding))
    return plan, not_floats


def _obstacle(value: ir.Value, encoding: TensorEncoding) -> str:
    """Say why the encoding cannot be applied to this tensor, if it cannot."""
    if value.dtype not in (None, ir.DataType.FLOAT):
        return f"is {value.dtype.name.lower()}, and only float32 is quantized. Export the model in float32"
    if encoding.bits == 32 and (stored_array(value) is None or encoding.zero_point.any()):
        return "has 32 bits, which ONNX allows only for a symmetric bias. Give it 16 bits or fewer"
    if encoding.is_per_channel and _channel_axis(value, encoding) is None:
        return (
            f"has {encoding.scale.size} scales, and its shape {value.shape} has no one axis for that many "
            "channels. Give the .onnx file that AIMET exported with it"
        )
    return ""


def _channel_axis(value: ir.Value, encoding: TensorEncoding) -> int | None:
    """Return the axis that has a scale for each channel. The older formats leave it to the tensor's op."""
    if not encoding.is_per_channel:
        return None
    if value.shape is None:
        return encoding.axis
    rank = len(value.shape)
    candidates = {axis for axis in range(rank) if value.shape[axis] == encoding.scale.size}
    if encoding.axis is not None:
        # The file may count the axis from the end.
        candidates &= {encoding.axis, encoding.axis + rank}
    elif axes_of_readers := _output_channel_axes(value, rank):
        candidates &= axes_of_readers
    return candidates.pop() if len(candidates) == 1 else None


def _output_channel_axes(weight: ir.Value, rank: int) -> set[int]:
    """Return the axis of the output channels, for each op that takes this tensor as its weight."""
    axes = set()
    for reader, position in weight.uses():
        if reader.op_type == "Transpose":
            order = reader.attributes.get_ints("perm", range(rank)[::-1])
            axes |= {order[axis] for axis in _output_channel_axes(reader.outputs[0], rank)}
        elif reader.op_type == "Identity":
            axes |= _output_channel_axes(reader.outputs[0], rank)
        elif position == _WEIGHT_POSITION:
            axis_in_gemm = 0 if reader.attributes.get_int("transB", 0) else 1
            axis_by_op = {"Conv": 0, "ConvTranspose": 1, "Gemm": axis_in_gemm, "MatMul": rank - 1}
            if reader.op_type in axis_by_op:
                axes.add(axis_by_op[reader.op_type])
    return axes


def _carry_through_moves(graph: ir.Graph, plan: Plan) -> None:
    """Give a moved tensor the encoding of its source, which changes none of its values."""
    for node in graph:
        if node.op_type not in _MOVING_OPS:
            continue
        encoding = plan.get(node.inputs[0])
        if encoding and not encoding.is_per_channel and encoding.bits != 32:
            # The other ops' further outputs are indices or masks.
            moved = node.outputs if node.op_type == "Split" else node.outputs[:1]
            for output in moved:
                plan.setdefault(output, encoding)


def _biases(graph: ir.Graph, plan: Plan) -> Iterator[tuple[ir.Node, ir.Value]]:
    """Yield each op that has a weight and a bias, with the bias. AIMET takes a MatMul and its Add for one."""
    for node in graph:
        if node.op_type in _OPS_WITH_BIAS and (bias := optional_input(node, _BIAS_POSITION)):
            yield node, bias
        elif node.op_type == "MatMul" and node.outputs[0] not in plan and len(node.outputs[0].uses()) == 1:
            ((reader, position),) = node.outputs[0].uses()
            if reader.op_type == "Add":
                yield node, reader.inputs[1 - position]


def _derive_biases(graph: ir.Graph, plan: Plan) -> int:
    """Plan 32 bits for each bias of a quantized op that has no entry, and return how many there were."""
    count = 0
    for node, bias in _biases(graph, plan):
        if bias not in plan and (encoding := _bias_encoding(node, bias, plan)):
            plan[bias] = encoding
            count += 1
    return count


def _bias_encoding(node: ir.Node, bias: ir.Value, plan: Plan) -> TensorEncoding | None:
    """Return the encoding whose scale is the input's times the weight's, if the bias can be given that."""
    input_encoding = plan.get(node.inputs[0])
    weight_encoding = plan.get(node.inputs[_WEIGHT_POSITION])
    if not (input_encoding and weight_encoding) or input_encoding.is_per_channel:
        return None
    values = stored_array(bias)
    if values is None or len(bias.uses()) > 1:
        return None
    scale = np.asarray(input_encoding.scale * weight_encoding.scale)
    if weight_encoding.is_per_channel and scale.shape != values.shape:
        return None
    fits_32_bits = (np.abs(values) < scale.astype(float) * 2**31).all()
    if not fits_32_bits:
        return None
    axis = 0 if weight_encoding.is_per_channel else None
    return TensorEncoding(
        bits=32, is_signed=True, scale=scale, zero_point=np.zeros(scale.shape, int), axis=axis
    )


def _steps(values: np.ndarray, encoding: TensorEncoding) -> np.ndarray:
    """Return the nearest integers, before they are clipped."""
    shape = [-1 if axis == encoding.axis else 1 for axis in range(values.ndim)]
    rounded = np.rint(values / encoding.scale.reshape(shape))
    return rounded.astype(np.float64) + encoding.zero_point.reshape(shape)


def _clips_much(value: ir.Value, encoding: TensorEncoding) -> bool:
    """Say whether the value is a weight of which too much lies over a step outside the encoding's range."""
    weights = stored_array(value)
    if weights is None or weights.size < 2:
        return False
    steps = _steps(weights, encoding)
    lowest, highest = encoding.limits
    return bool(np.mean((steps < lowest - 1) | (steps > highest + 1)) > _TOO_MUCH_CLIPPED)


def _insert_nodes(model: ir.Model, encodings: Mapping[ir.Value, TensorEncoding]) -> None:
    """Add the Q and DQ nodes, from the standard domain if the model's opset allows that."""
    has_only_bytes = all(encoding.bits in (8, 32) for encoding in encodings.values())
    needed_opset = _PER_CHANNEL_OPSET if has_only_bytes else _ANY_BITS_OPSET
    is_standard = model.opset_imports.get("", 0) >= needed_opset
    if encodings and not is_standard:
        model.opset_imports.setdefault(_RUNTIMES_DOMAIN, 1)
    writer = _QdqWriter(model.graph, "" if is_standard else _RUNTIMES_DOMAIN)
    for value, encoding in encodings.items():
        if value.uses() or _is_computed_output(value):
            writer.quantize(value, encoding)
    model.graph.sort()


def _is_computed_output(value: ir.Value) -> bool:
    """Say whether the graph returns this value, and does not merely pass on one of its inputs."""
    return value.is_graph_output() and not value.is_graph_input()


class _QdqWriter:
    """Adds Q and DQ nodes to a graph, under names that the graph does not have yet."""

    def __init__(self, graph: ir.Graph, domain: str) -> None:
        self._graph = graph
        self._domain = domain
        self._taken_names = {*ir.convenience.create_value_mapping(graph), *(node.name for node in graph)}

    def quantize(self, value: ir.Value, encoding: TensorEncoding) -> None:
        """Have every reader of the value, and the graph's outputs, take its dequantized integers."""
        name = value.name
        # The new nodes will read the value too, so its readers are listed first.
        readers = list(value.uses())
        dtype = ir.DataType[f"INT{encoding.bits}" if encoding.is_signed else f"UINT{encoding.bits}"]
        parameters = [
            self._constant(f"{name}_scale", encoding.scale, ir.DataType.FLOAT),
            self._constant(f"{name}_zero_point", encoding.zero_point, dtype),
        ]
        weights = stored_array(value)
        if weights is None:
            integers = self._node("QuantizeLinear", name, [value, *parameters], encoding, dtype)
        else:
            steps = np.clip(_steps(weights, encoding), *encoding.limits).astype(np.int64)
            integers = self._constant(f"{name}_quantized", steps, dtype)
        floats = self._node("DequantizeLinear", name, [integers, *parameters], encoding, ir.DataType.FLOAT)

        for reader, position in readers:
            reader.replace_input_with(position, floats)
        if _is_computed_output(value):
            replace_output(self._graph, value, floats)
            # The model's output keeps its name.
            value.name = self._new_name(f"{name}_float")
            floats.name = name
        if weights is not None:
            self._remove_constant(value)

    def _new_name(self, name: str) -> str:
        while name in self._taken_names:
            name += "_"
        self._taken_names.add(name)
        return name

    def _constant(self, name: str, values: np.ndarray, dtype: ir.DataType) -> ir.Value:
        tensor = ir.Tensor(np.asarray(values).astype(dtype.numpy()), dtype, name=self._new_name(name))
        value = ir.val(tensor.name, dtype, tensor.shape, const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def _node(
        self, op: str, tensor: str, inputs: list[ir.Value], encoding: TensorEncoding, dtype: ir.DataType
    ) -> ir.Value:
        """Append a Q or DQ node that is named after `tensor`, and return its output."""
        output = ir.val(self._new_name(f"{tensor}_{op}_output"), dtype, inputs[0].shape)
        attributes = {} if encoding.axis is None else {"axis": encoding.axis}
        name = self._new_name(f"{tensor}_{op}")
        self._graph.append(ir.node(op, inputs, attributes, domain=self._domain, outputs=[output], name=name))
        return output

    def _remove_constant(self, value: ir.Value) -> None:
        if constant_node := value.producer():
            self._graph.remove(constant_node, safe=True)
        else:
            del self._graph.initializers[value.name]
