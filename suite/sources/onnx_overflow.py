"""Finds where an ONNX model overflows the float16 that it declares. Runs in the child.

The CPU provider computes most float16 nodes in float32, so the reference does not show it.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch

from suite.flows.base import Tensors
from suite.judge.outputs import FP16_MAX
from suite.judge.overflow import Overflow
from suite.judge.regions import Mask
from suite.sources.onnx_rounding import FLOAT, HALF, NewNodes, is_tensor_of, scalar_input

OnCpu = Callable[[ir.Model], Callable[[Tensors], Tensors]]

# Anything larger rounds to infinity.
_LARGEST_ROUNDED = 65519.0
# These give an exact infinity for a finite input, as in log(0).
_POLES = ("Div", "Reciprocal", "Log", "Atanh")


def find_overflow(file: Path, calls: Sequence[Tensors], on_cpu: OnCpu) -> Overflow | None:
    """Return the first overflow that changes an output.

    Many change none, as when a score is added to a mask's fill of -65504 before a softmax.
    """
    peaks = _overflowing_values(ir.load(file), calls, on_cpu)
    if not peaks:
        return None
    model = ir.load(file)
    makers = {value.name: node for node in model.graph for value in node.outputs}
    experiment = _Experiment(model, list(peaks), calls, on_cpu)
    spoiled = experiment.changed_by(peaks)
    if not _any(spoiled):
        return None
    first = next((name for name in peaks if _any(experiment.changed_by([name]))), next(iter(peaks)))
    return Overflow(makers[first].name or first, makers[first].op_type, peaks[first], spoiled)


def _any(masks: Sequence[Sequence[Mask]]) -> bool:
    return any(mask.any() for outputs in masks for mask in outputs)


def _overflowing_values(model: ir.Model, calls: Sequence[Tensors], on_cpu: OnCpu) -> dict[str, float]:
    """Return the peak of each float16 value that is too large though its node's inputs are finite."""
    halves = [(node, value) for node in model.graph for value in node.outputs if is_tensor_of(value, HALF)]
    if not halves:
        return {}
    read = [value for node, _ in halves for value in _float_inputs(node)]
    tapped = list(dict.fromkeys([*(value for _, value in halves), *read]))
    peaks_by_call = _peaks(model, tapped, calls, on_cpu)
    overflowing: dict[str, float] = {}
    for node, value in halves:
        for peaks in peaks_by_call:
            is_given_infinity = any(math.isinf(peaks[given]) for given in _float_inputs(node))
            is_pole = math.isinf(peaks[value]) and node.op_type in _POLES
            if value.name and peaks[value] > _LARGEST_ROUNDED and not (is_given_infinity or is_pole):
                overflowing[value.name] = max(peaks[value], overflowing.get(value.name, 0.0))
    return overflowing


def _float_inputs(node: ir.Node) -> list[ir.Value]:
    """Return the floats that a node reads. A constant reads the value that it gives."""
    values = node.outputs if node.op_type in ("Constant", "ConstantOfShape") else node.inputs
    return [value for value in values if value and is_tensor_of(value, FLOAT, HALF)]


def _peaks(
    model: ir.Model, values: Sequence[ir.Value], calls: Sequence[Tensors], on_cpu: OnCpu
) -> list[Mapping[ir.Value, float]]:
    """Return the largest size of each value in each call. The model is left with those as its outputs."""
    new = NewNodes()
    peaks = [new.add("ReduceMax", new.add("Abs", new.cast(value, FLOAT)), keepdims=0) for value in values]
    for peak in peaks:
        peak.type = ir.TensorType(FLOAT)
    model.graph.extend(new.nodes)
    model.graph.outputs.clear()
    model.graph.outputs.extend(peaks)
    run = on_cpu(model)
    return [dict(zip(values, map(float, run(inputs)), strict=True)) for inputs in calls]


class _Experiment:
    """Runs the model with some of its values made to overflow, to see which outputs that changes."""

    def __init__(
        self, model: ir.Model, names: Sequence[str], calls: Sequence[Tensors], on_cpu: OnCpu
    ) -> None:
        self._names, self._calls = names, calls
        graph = model.graph
        values = {value.name: value for node in graph for value in node.outputs}
        fill = scalar_input(graph)
        for name in names:
            _fill_beyond(graph, values[name], scalar_input(graph), fill)
        self._run = on_cpu(model)
        self._unchanged = self._outputs([], fill=0.0)

    def changed_by(self, names: Collection[str]) -> list[list[Mask]]:
        """Return a mask of each output of each call. A backend may give an infinity, or may saturate."""
        infinite, saturated = self._outputs(names, fill=math.inf), self._outputs(names, fill=FP16_MAX)
        return [
            [_differs(one, right) | _differs(other, right) for right, one, other in zip(*call, strict=True)]
            for call in zip(self._unchanged, infinite, saturated, strict=True)
        ]

    def _outputs(self, names: Collection[str], fill: float) -> list[Tensors]:
        limits = [_LARGEST_ROUNDED if name in names else math.inf for name in self._names]
        switches = [torch.tensor(number, dtype=torch.float32) for number in (fill, *limits)]
        return [self._run([*inputs, *switches]) for inputs in self._calls]


def _fill_beyond(graph: ir.Graph, value: ir.Value, limit: ir.Value, fill: ir.Value) -> None:
    """Give whatever reads `value` the fill, with the same sign, wherever its size is over the limit."""
    readers, producer, new = list(value.uses()), value.producer(), NewNodes()
    assert producer
    wide = new.cast(value, FLOAT)
    is_beyond, signed_fill = new.add("Greater", new.add("Abs", wide), limit), new.add("Sign", wide)
    filled = new.cast(new.add("Where", is_beyond, new.add("Mul", signed_fill, fill), wide), HALF)
    filled.type = value.type
    graph.insert_after(producer, new.nodes)
    for reader, index in readers:
        reader.replace_input_with(index, filled)
    for index, output in enumerate(graph.outputs):
        if output is value:
            graph.outputs[index] = filled


def _differs(changed: torch.Tensor, right: torch.Tensor) -> Mask:
    if changed.shape != right.shape:
        return np.ones(right.shape, dtype=bool)
    return np.asarray((changed != right) & ~(changed.isnan() & right.isnan()))
