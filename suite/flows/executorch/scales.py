"""Finds the scales of a method's integer inputs and outputs in a .pte file. Runs in the child."""

from collections.abc import Mapping, Sequence
from typing import Any

from executorch.exir import schema

from suite.flows.base import EdgeScale
from suite.flows.htp import contexts
from suite.flows.htp.system import ContextGraph

# These take their input, its scale and its zero point first, and write their last argument.
_QUANTIZE, _DEQUANTIZE = (f"quantized_decomposed::{verb}_per_tensor" for verb in ("quantize", "dequantize"))


def instructions(plan: Any) -> list[Any]:
    """Return the calls that a method makes, in order."""
    return [instruction.instr_args for chain in plan.chains for instruction in chain.instructions]


def by_value(plan: Any, graphs: Mapping[int, ContextGraph]) -> dict[int, EdgeScale]:
    """Return the scales that a method's calls give its values. `graphs` has each QNN delegate's by index."""
    scales: dict[int, EdgeScale] = {}
    for call in instructions(plan):
        if isinstance(call, schema.KernelCall):
            scales |= _of_kernel(plan, call)
        elif isinstance(call, schema.DelegateCall) and call.delegate_index in graphs:
            scales |= _of_delegate(call.args, graphs[call.delegate_index])
    return scales


def from_getters(getters: Mapping[str, Any], prefixes: Sequence[str], edge: str) -> EdgeScale | None:
    """Return what QuantizeInputs or QuantizeOutputs recorded for an `edge` such as input0."""
    for prefix in prefixes:
        scale, zero_point = (getters.get(f"{prefix}{edge}_{key}") for key in ("scale", "zp"))
        if scale and zero_point:
            return _scale(scale.values[scale.outputs[0]].val, zero_point.values[zero_point.outputs[0]].val)
    return None


def _of_kernel(plan: Any, call: Any) -> dict[int, EdgeScale]:
    """Return the scale of the integers that a quantize or dequantize call writes or reads, by their id."""
    name = plan.operators[call.op_index].name
    if name not in (_QUANTIZE, _DEQUANTIZE):
        return {}
    scale = _scale(plan.values[call.args[1]].val, plan.values[call.args[2]].val)
    integers = call.args[0] if name == _DEQUANTIZE else call.args[-1]
    return {integers: scale} if scale else {}


def _of_delegate(arguments: Sequence[int], graph: ContextGraph) -> dict[int, EdgeScale]:
    """Return the scales that a partition's QNN graph records, by the ids of the call's arguments."""
    # The runtime pairs the arguments with the inputs and then the outputs. It keeps mutated buffers itself.
    ordered = (*contexts.in_calling_order(graph.inputs), *graph.outputs)
    tensors = [tensor for tensor in ordered if "mutbuf_" not in tensor.name]
    if len(tensors) != len(arguments):
        return {}
    return {value: tensor.scale for value, tensor in zip(arguments, tensors, strict=True) if tensor.scale}


def _scale(scale: Any, zero_point: Any) -> EdgeScale | None:
    if isinstance(scale, schema.Double) and isinstance(zero_point, schema.Int):
        return EdgeScale(float(scale.double_val), zero_point.int_val)
    return None
