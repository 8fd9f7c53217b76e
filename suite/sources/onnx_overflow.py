"""Finds where an ONNX model overflows the float16 that it declares. Runs in the child.

The CPU provider computes most float16 nodes in float32, so the reference does not show an overflow.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import onnx_ir as ir
import torch

from suite.flows.base import Tensors
from suite.judge.outputs import FP16_MAX
from suite.judge.overflow import Overflow
from suite.judge.regions import Mask
from suite.sources.onnx_nodes import (
    FLOAT,
    HALF,
    NewNodes,
    add_scalar_input,
    computed_values,
    is_tensor_of,
    replace_output,
)
from suite.sources.tensors import changed_values

# Loads a model on the CPU, and returns the function that runs one call of it.
LoadOnCpu = Callable[[ir.Model], Callable[[Tensors], Tensors]]

# Anything larger rounds to infinity in float16.
_LARGEST_ROUNDED = 65519.0
# These ops give an exact infinity for a finite input, as in log(0).
_OPS_WITH_POLES = ("Div", "Reciprocal", "Log", "Atanh")


def find_overflow(
    copy_model: Callable[[], ir.Model], calls: Sequence[Tensors], load_on_cpu: LoadOnCpu
) -> Overflow | None:
    """Return the first overflow that changes an output.

    Many change none, as when a score is added to a mask's fill of -65504 before a softmax.
    """
    peaks = _overflowing_values(copy_model(), calls, load_on_cpu)
    if not peaks:
        return None
    model = copy_model()
    producers = {name: value.producer() for name, value in computed_values(model.graph).items()}
    names = list(peaks)
    experiment = _OverflowExperiment(model, names, calls, load_on_cpu)
    spoiled = experiment.changed_by(names)
    if not _marks_any_value(spoiled):
        return None
    harmful_alone = (name for name in names if _marks_any_value(experiment.changed_by([name])))
    culprit = next(harmful_alone, names[0])
    node = producers[culprit]
    return Overflow(node.name or culprit, node.op_type, peaks[culprit], spoiled)


def _marks_any_value(masks_by_call: Sequence[Sequence[Mask]]) -> bool:
    return any(mask.any() for masks in masks_by_call for mask in masks)


def _overflowing_values(
    model: ir.Model, calls: Sequence[Tensors], load_on_cpu: LoadOnCpu
) -> dict[str, float]:
    """Return the peak of each float16 value that is too large though its node's inputs are finite."""
    halves = [value for node in model.graph for value in node.outputs if is_tensor_of(value, HALF)]
    if not halves:
        return {}
    operands = [operand for value in halves for operand in _float_inputs(value.producer())]
    measured = list(dict.fromkeys([*halves, *operands]))
    peaks_by_call = _measure_peaks(model, measured, calls, load_on_cpu)
    overflowing: dict[str, float] = {}
    for value in halves:
        too_large = [peaks[value] for peaks in peaks_by_call if _overflows(value, peaks)]
        if value.name and too_large:
            overflowing[value.name] = max(too_large)
    return overflowing


def _overflows(value: ir.Value, peaks: Mapping[ir.Value, float]) -> bool:
    """Say whether, in one call, the node that gives this value is where an overflow starts."""
    node = value.producer()
    is_given_infinity = any(math.isinf(peaks[operand]) for operand in _float_inputs(node))
    is_at_a_pole = math.isinf(peaks[value]) and node.op_type in _OPS_WITH_POLES
    return peaks[value] > _LARGEST_ROUNDED and not (is_given_infinity or is_at_a_pole)


def _float_inputs(node: ir.Node) -> list[ir.Value]:
    """Return the floats that a node reads. A constant reads the value that it gives."""
    values = node.outputs if node.op_type in ("Constant", "ConstantOfShape") else node.inputs
    return [value for value in values if value and is_tensor_of(value, FLOAT, HALF)]


def _measure_peaks(
    model: ir.Model, values: Sequence[ir.Value], calls: Sequence[Tensors], load_on_cpu: LoadOnCpu
) -> list[Mapping[ir.Value, float]]:
    """Return the largest size of each value in each call. The model is left with those as its outputs."""
    new = NewNodes()
    peaks = [new.add("ReduceMax", new.add("Abs", new.cast(value, FLOAT)), keepdims=0) for value in values]
    for peak in peaks:
        peak.type = ir.TensorType(FLOAT)
    model.graph.extend(new.nodes)
    model.graph.outputs.clear()
    model.graph.outputs.extend(peaks)
    run = load_on_cpu(model)
    return [dict(zip(values, map(float, run(inputs)), strict=True)) for inputs in calls]


class _OverflowExperiment:
    """Runs the model with some of its values made to overflow, to see which outputs that changes.

    The model is loaded only once. It gains an input for what an overflow gives, and for each named value an
    input for the size at which that value overflows.
    """

    def __init__(
        self, model: ir.Model, names: Sequence[str], calls: Sequence[Tensors], load_on_cpu: LoadOnCpu
    ) -> None:
        self._names = names
        self._calls = calls
        graph = model.graph
        values = computed_values(graph)
        fill = add_scalar_input(graph)
        for name in names:
            _fill_beyond(graph, values[name], limit=add_scalar_input(graph), fill=fill)
        self._run = load_on_cpu(model)
        self._without_overflow = self._outputs(overflowing=[], fill=0.0)

    def changed_by(self, names: Collection[str]) -> list[list[Mask]]:
        """Return, for each output of each call, a mask of what changes when these values overflow."""
        # A backend may give an infinity, or may saturate.
        with_infinity = self._outputs(names, fill=math.inf)
        with_saturation = self._outputs(names, fill=FP16_MAX)
        masks_by_call = []
        for versions in zip(self._without_overflow, with_infinity, with_saturation, strict=True):
            masks = [
                _changed_mask(infinite, right) | _changed_mask(saturated, right)
                for right, infinite, saturated in zip(*versions, strict=True)
            ]
            masks_by_call.append(masks)
        return masks_by_call

    def _outputs(self, overflowing: Collection[str], fill: float) -> list[Tensors]:
        limits = [_LARGEST_ROUNDED if name in overflowing else math.inf for name in self._names]
        extra_inputs = [torch.tensor(number, dtype=torch.float32) for number in (fill, *limits)]
        return [self._run([*inputs, *extra_inputs]) for inputs in self._calls]


def _fill_beyond(graph: ir.Graph, value: ir.Value, limit: ir.Value, fill: ir.Value) -> None:
    """Give whatever reads `value` the fill, with the same sign, wherever its size is over the limit."""
    # The new nodes will read the value too, so its readers are listed first.
    readers = list(value.uses())
    new = NewNodes()
    in_float32 = new.cast(value, FLOAT)
    is_beyond = new.add("Greater", new.add("Abs", in_float32), limit)
    signed_fill = new.add("Mul", new.add("Sign", in_float32), fill)
    filled = new.cast(new.add("Where", is_beyond, signed_fill, in_float32), HALF)
    filled.type = value.type
    graph.insert_after(value.producer(), new.nodes)
    for reader, position in readers:
        reader.replace_input_with(position, filled)
    replace_output(graph, value, filled)


def _changed_mask(output: torch.Tensor, right: torch.Tensor) -> Mask:
    """Mark the values of `right` that `output` does not have. With another shape, it has none of them."""
    if output.shape != right.shape:
        return np.ones(right.shape, dtype=bool)
    return np.asarray(changed_values(output, right))
