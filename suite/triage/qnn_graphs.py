"""Reads and compares the graphs that frameworks give QNN."""

import re
from collections.abc import Sequence

from suite.flows import htp
from suite.records.inspection import UNSEEN, Inspection, QnnOp

# A Cast may be the model's own op. Only a quantizer adds the other conversions.
_QUANTIZERS_CONVERSIONS = [op_type for op_type in htp.CONVERSIONS if op_type != "Cast"]


def main_ops(inspection: Inspection | None) -> list[QnnOp]:
    """Return the QNN graph without the ops that only change a layout or a dtype, unless it has no others."""
    ops = inspection.qnn if inspection else []
    computing = [op for op in ops if op.type not in htp.PLUMBING]
    not_quantizing = [op for op in ops if op.type not in _QUANTIZERS_CONVERSIONS]
    return computing or not_quantizing or ops


def op_types(ops: Sequence[QnnOp]) -> tuple[str, ...]:
    """Return the distinct types of these ops, in the order of the graph."""
    return tuple(dict.fromkeys(op.type for op in ops))


def half_quantized(inspection: Inspection) -> QnnOp | None:
    """Find an op that reads floats and writes quantized values, or the reverse, and is no conversion."""
    for op in inspection.qnn:
        if op.inputs and op.type not in htp.CONVERSIONS:
            kinds = {dtype_kind(tensor) for tensor in (op.inputs[0], *op.outputs)}
            if {"float", "q"} <= kinds:
                return op
    return None


def dtype_kind(tensor: str) -> str:
    """Return "float" for a tensor such as `float16[2, 3]`, and "q" for `uq8[2, 3]`."""
    return re.sub(r"^u|[\d\[].*", "", tensor)


def dtype_of(tensor: str) -> str:
    return tensor.partition("[")[0]


def shape_of(tensor: str) -> list[int]:
    return [int(length) for length in re.findall(r"\d+", re.split(r"[\[\]]", tensor)[1])]


def changes_kind(op: QnnOp) -> bool:
    """Tell whether an op is a cast between floats, integers and booleans, which can change a value."""
    is_cast = op.type in htp.CONVERSIONS and op.type not in _QUANTIZERS_CONVERSIONS
    return is_cast and bool(op.inputs) and dtype_kind(op.inputs[0]) != dtype_kind(op.outputs[0])


def is_quantized(ops: Sequence[QnnOp]) -> bool:
    return any(dtype_kind(dtype) == "q" for dtype in dtypes_of(ops))


def named_in(message: str, ops: Sequence[QnnOp]) -> list[QnnOp]:
    """Return the ops whose kernel an error of HTP's compiler names, as `q::reduce_mean.fp16` does."""
    kernels = [name.replace("_", "").lower() for name in re.findall(r"q::(\w+)", message)]
    types = [op_type for op_type in op_types(ops) if any(op_type.lower() in kernel for kernel in kernels)]
    return [op for op in ops if op.type == max(types, key=len)] if types else []


def output_dtypes(ops: Sequence[QnnOp]) -> list[str]:
    return [dtype_of(tensor) for op in ops for tensor in op.outputs]


def dtypes_of(ops: Sequence[QnnOp]) -> list[str]:
    """List the dtype of each op's first input, and then those of all the outputs."""
    return [dtype_of(op.inputs[0]) for op in ops if op.inputs] + output_dtypes(ops)


def highest_rank(ops: Sequence[QnnOp]) -> int:
    return max((len(shape_of(tensor)) for op in ops for tensor in (*op.inputs, *op.outputs)), default=0)


def same_ops(ours: Sequence[QnnOp], theirs: Sequence[QnnOp]) -> bool:
    """Tell whether two graphs have the same types of op in the same order. Empty graphs show nothing."""
    return bool(ours) and [op.type for op in ours] == [op.type for op in theirs]


def differences(ours: Sequence[QnnOp], theirs: Sequence[QnnOp]) -> dict[str, tuple[str, str]]:
    """Return each parameter that differs between two graphs of the same ops, with its two values."""
    differing = {}
    for our_op, their_op in zip(ours, theirs, strict=True):
        for name in {**our_op.params, **their_op.params}:
            default = htp.DEFAULTS.get(name, "0")
            our_value, their_value = our_op.params.get(name, default), their_op.params.get(name, default)
            if our_value != their_value:
                differing[name] = (our_value, their_value)
    return differing


def differing_ops(ours: Sequence[QnnOp], theirs: Sequence[QnnOp]) -> list[QnnOp]:
    """Return those of our ops whose parameters differ from their counterparts' in a graph of the same ops."""
    return [
        our_op for our_op, their_op in zip(ours, theirs, strict=True) if differences([our_op], [their_op])
    ]


def sets_a_parameter(op: QnnOp) -> bool:
    """Tell whether any of an op's parameters has another value than its default."""
    return bool(differences([op], [QnnOp(type=op.type)]))


def same_ops_and_parameters(ours: Sequence[QnnOp], theirs: Sequence[QnnOp]) -> bool:
    """Tell whether two graphs differ at most in their tensors."""
    return same_ops(ours, theirs) and not differences(ours, theirs)


def same_graph(ours: Inspection, theirs: Inspection) -> bool:
    """Tell whether QNN was given the very same graph twice, down to the values of its static tensors."""
    return bool(ours.qnn) and ours.qnn == theirs.qnn and not unseen_constants(ours)


def unseen_constants(inspection: Inspection) -> list[str]:
    """Return the constants that are small enough to hold an argument, and whose values are not shown."""
    return [tensor for op in inspection.qnn for tensor in op.inputs if UNSEEN in tensor]
