"""Turns a float ONNX model into the QDQ model that AIMET's encodings describe. Runs in the child."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from suite.core.errors import UsageError, nearest
from suite.sources.encodings import Encoding, EncodingsFile

# Each value in the first output of these is one of their first input's. AIMET therefore gives that output no
# entry, while QNN wants a scale for every tensor.
_KEEP_THE_GRID = frozenset({
    "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity",
    "MaxPool", "ReduceMax", "ReduceMin", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile",
    "TopK", "Transpose", "Unsqueeze",
})  # fmt: skip
_HAVE_A_BIAS = ("Conv", "ConvTranspose", "Gemm", "LayerNormalization", "InstanceNormalization")
# Before these opsets, only the Q and DQ of com.microsoft take a scale for each channel, and 4 or 16 bits.
_PER_CHANNEL_OPSET, _ANY_BITS_OPSET = 13, 21
_RUNTIMES_DOMAIN = "com.microsoft"
# A range that was searched for the least error clips a few values of a weight, and never this share.
_TOO_MUCH_CLIPPED = 0.1
_NAMES_SHOWN = 5

# None keeps a tensor in float.
Plan = dict[ir.Value, Encoding | None]


def apply(model: ir.Model, file: EncodingsFile) -> list[str]:
    """Quantize the model in place. Return the warnings that say what was done, and what was not."""
    plan, not_floats = _plan(model.graph, file)
    in_float = [value.name for value, encoding in plan.items() if encoding is None]
    given = len(plan) - len(in_float)
    _carry_through_moves(model.graph, plan)
    derived_biases = _derive_biases(model.graph, plan)
    quantized = {value: encoding for value, encoding in plan.items() if encoding}

    if quantized:
        widths = Counter(f"{encoding.bits} bits" for encoding in quantized.values())
        warnings = [
            f"the model was quantized as {file.name} says (AIMET's format {file.version}; {given} entries; "
            f"tensors: {', '.join(f'{count} of {bits}' for bits, count in widths.most_common())}), and not "
            "by this flow. To check the float model, give a copy of it that has no .encodings file beside it"
        ]
    else:
        warnings = [f"{file.name} quantizes no tensor, so the model was taken as a float model"]
    if derived_biases:
        warnings.append(
            f"{file.name} has no entry for {derived_biases} bias(es). As HTP needs, they were made 32-bit "
            "integers, by their input's scale times their weight's"
        )
    if in_float:
        warnings.append(f"{file.name} keeps these in float, which on HTP is fp16: {_some(in_float)}")
    if not_floats:
        warnings.append(
            f"{file.name}: these are not floats, so their entries were not applied: {_some(not_floats)}"
        )
    if clipped := [value.name for value, encoding in quantized.items() if _clips_much(value, encoding)]:
        warnings.append(
            f"{file.name} clips over {_TOO_MUCH_CLIPPED:.0%} of the values of these weights, so it may be "
            f"for other weights: {_some(clipped)}"
        )
    _insert_nodes(model, quantized)
    return warnings


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _plan(graph: ir.Graph, file: EncodingsFile) -> tuple[Plan, list[str]]:
    """Match the entries to the graph's tensors. Also return the names of those that hold no floats."""
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    if missing := [name for name in file.tensors if name not in values]:
        raise UsageError(
            f"{file.name} names {len(missing)} tensor(s) that the model's main graph lacks: {_some(missing)}."
            f"{nearest(missing[0], values)} Give the .onnx file that AIMET exported with it, "
            "or remove those entries."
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


def _obstacle(value: ir.Value, encoding: Encoding) -> str:
    """Say why the encoding cannot be applied to this tensor, if it cannot."""
    if value.dtype not in (None, ir.DataType.FLOAT):
        return f"is {value.dtype.name.lower()}, and only float32 is quantized. Export the model in float32"
    if encoding.bits == 32 and (_stored(value) is None or encoding.zero_point.any()):
        return "has 32 bits, which ONNX allows only for a symmetric bias. Give it 16 bits or fewer"
    if encoding.scale.ndim and _channel_axis(value, encoding) is None:
        return (
            f"has {encoding.scale.size} scales, and its shape {value.shape} has no one axis for that many "
            "channels. Give the .onnx file that AIMET exported with it"
        )
    return ""


def _stored(value: ir.Value) -> np.ndarray | None:
    """Return the values of an initializer or of a Constant node."""
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def _channel_axis(value: ir.Value, encoding: Encoding) -> int | None:
    """Return the axis that has a scale for each channel. The older formats leave it to the tensor's op."""
    if not encoding.scale.ndim:
        return None
    if value.shape is None:
        return encoding.axis
    rank = len(value.shape)
    fitting = {axis for axis in range(rank) if value.shape[axis] == encoding.scale.size}
    if encoding.axis is not None:
        fitting &= {encoding.axis, encoding.axis + rank}
    elif by_readers := _output_channel_axes(value, rank):
        fitting &= by_readers
    return fitting.pop() if len(fitting) == 1 else None


def _output_channel_axes(weight: ir.Value, rank: int) -> set[int]:
    """Return the axis of the output channels, for each op that takes this tensor as its weight."""
    axes = set()
    for reader, position in weight.uses():
        if reader.op_type == "Transpose":
            order = reader.attributes.get_ints("perm", range(rank)[::-1])
            axes |= {order[axis] for axis in _output_channel_axes(reader.outputs[0], rank)}
        elif reader.op_type == "Identity":
            axes |= _output_channel_axes(reader.outputs[0], rank)
        elif position == 1:
            of_gemm = 0 if reader.attributes.get_int("transB", 0) else 1
            by_op = {"Conv": 0, "ConvTranspose": 1, "Gemm": of_gemm, "MatMul": rank - 1}
            axes |= {by_op[reader.op_type]} if reader.op_type in by_op else set()
    return axes


def _carry_through_moves(graph: ir.Graph, plan: Plan) -> None:
    """Give a moved tensor the encoding of its source, which changes none of its values."""
    for node in graph:
        source = plan.get(node.inputs[0]) if node.op_type in _KEEP_THE_GRID else None
        if source and not source.scale.ndim and source.bits != 32:
            for output in node.outputs if node.op_type == "Split" else node.outputs[:1]:
                plan.setdefault(output, source)


def _biases(graph: ir.Graph, plan: Plan) -> Iterator[tuple[ir.Node, ir.Value]]:
    """Yield each product that may have a bias, with it. AIMET takes a MatMul and its Add for one op."""
    for node in graph:
        if node.op_type in _HAVE_A_BIAS and len(node.inputs) > 2 and node.inputs[2] is not None:
            yield node, node.inputs[2]
        elif node.op_type == "MatMul" and node.outputs[0] not in plan and len(node.outputs[0].uses()) == 1:
            ((reader, position),) = node.outputs[0].uses()
            if reader.op_type == "Add":
                yield node, reader.inputs[1 - position]


def _derive_biases(graph: ir.Graph, plan: Plan) -> int:
    """Plan 32 bits for each bias of a quantized op that has no entry, and return how many there were."""
    count = 0
    for product, bias in _biases(graph, plan):
        if bias in plan:
            continue
        data, weight = plan.get(product.inputs[0]), plan.get(product.inputs[1])
        values = _stored(bias)
        if not (data and weight) or data.scale.ndim or values is None or len(bias.uses()) > 1:
            continue
        scale = np.asarray(data.scale * weight.scale)
        has_a_scale_each = not scale.ndim or scale.shape == values.shape
        if has_a_scale_each and (np.abs(values) < scale.astype(float) * 2**31).all():
            plan[bias] = Encoding(32, True, scale, np.zeros(scale.shape, int), 0 if scale.ndim else None)
            count += 1
    return count


def _steps(values: np.ndarray, encoding: Encoding) -> np.ndarray:
    """Return the nearest integers, before they are clipped."""
    shape = [-1 if axis == encoding.axis else 1 for axis in range(values.ndim)]
    rounded = np.rint(values / encoding.scale.reshape(shape))
    return rounded.astype(np.float64) + encoding.zero_point.reshape(shape)


def _clips_much(value: ir.Value, encoding: Encoding) -> bool:
    if (values := _stored(value)) is None or values.size < 2:
        return False
    steps, (lowest, highest) = _steps(values, encoding), encoding.limits
    return bool(np.mean((steps < lowest - 1) | (steps > highest + 1)) > _TOO_MUCH_CLIPPED)


def _insert_nodes(model: ir.Model, encodings: Mapping[ir.Value, Encoding]) -> None:
    graph = model.graph
    has_only_bytes = all(encoding.bits in (8, 32) for encoding in encodings.values())
    is_standard = model.opset_imports.get("", 0) >= (
        _PER_CHANNEL_OPSET if has_only_bytes else _ANY_BITS_OPSET
    )
    if encodings and not is_standard:
        model.opset_imports.setdefault(_RUNTIMES_DOMAIN, 1)
    writer = _Writer(graph, "" if is_standard else _RUNTIMES_DOMAIN)
    for value, encoding in encodings.items():
        if value.uses() or (value.is_graph_output() and not value.is_graph_input()):
            writer.quantize(value, encoding)
    graph.sort()


class _Writer:
    """Adds Q and DQ nodes to a graph, under names that it does not have yet."""

    def __init__(self, graph: ir.Graph, domain: str) -> None:
        self._graph, self._domain = graph, domain
        self._taken = {*ir.convenience.create_value_mapping(graph), *(node.name for node in graph)}

    def quantize(self, value: ir.Value, encoding: Encoding) -> None:
        """Have every reader of the value, and the graph's outputs, take its dequantized integers."""
        name, readers = value.name, list(value.uses())
        dtype = ir.DataType[f"{'' if encoding.is_signed else 'U'}INT{encoding.bits}"]
        parameters = [
            self._constant(f"{name}_scale", encoding.scale, ir.DataType.FLOAT),
            self._constant(f"{name}_zero_point", encoding.zero_point, dtype),
        ]
        weights = _stored(value)
        if weights is None:
            integers = self._node("QuantizeLinear", name, [value, *parameters], encoding, dtype)
        else:
            steps = np.clip(_steps(weights, encoding), *encoding.limits).astype(np.int64)
            integers = self._constant(f"{name}_quantized", steps, dtype)
        floats = self._node("DequantizeLinear", name, [integers, *parameters], encoding, ir.DataType.FLOAT)

        for reader, position in readers:
            reader.replace_input_with(position, floats)
        if value.is_graph_output() and not value.is_graph_input():
            self._graph.outputs[:] = [floats if output is value else output for output in self._graph.outputs]
            value.name = self._new_name(f"{name}_float")
            floats.name = name
        if weights is not None:
            self._remove_constant(value)

    def _new_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _constant(self, name: str, values: np.ndarray, dtype: ir.DataType) -> ir.Value:
        tensor = ir.Tensor(np.asarray(values).astype(dtype.numpy()), dtype, name=self._new_name(name))
        value = ir.val(tensor.name, dtype, tensor.shape, const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def _node(
        self, op: str, tensor: str, inputs: list[ir.Value], encoding: Encoding, dtype: ir.DataType
    ) -> ir.Value:
        output = ir.val(self._new_name(f"{tensor}_{op}_output"), dtype, inputs[0].shape)
        attributes = {} if encoding.axis is None else {"axis": encoding.axis}
        name = self._new_name(f"{tensor}_{op}")
        self._graph.append(ir.node(op, inputs, attributes, domain=self._domain, outputs=[output], name=name))
        return output

    def _remove_constant(self, value: ir.Value) -> None:
        if maker := value.producer():
            self._graph.remove(maker, safe=True)
        else:
            del self._graph.initializers[value.name]
