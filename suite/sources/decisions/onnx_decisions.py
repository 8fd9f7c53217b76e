"""The selections of an ONNX model. Runs in the child."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
import onnx_ir.passes.common
import torch

from suite.flows.base import ErrorModel, Tensors
from suite.judge.selections.noise import HIGHEST_OCTAVE, LOWEST_OCTAVE, ScoreNoise
from suite.sources.decisions.base import Decisions, NoisyModel
from suite.sources.onnx_subject import OnnxSubject

# The positions of the scores among each deciding op's inputs. NMS decides by its boxes as well.
_SELECTING = {"TopK": (0,), "NonMaxSuppression": (0, 1)}
_COMPARING = dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), (0, 1))
# These select no rows, but a label that flips makes another row of a box.
_LABELLING = dict.fromkeys(("ArgMax", "ArgMin"), (0,))
# These keep the rows that a mask marks, with the mask's position.
_FILTERING = {"NonZero": 0, "Compress": 1}
_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE)
_FIRST_OPSET_WITH_GATHER_ELEMENTS = 11


class OnnxDecisions(Decisions):
    def __init__(self, subject: OnnxSubject) -> None:
        self._subject = subject
        self.scores = list(dict.fromkeys(node.inputs[at].name for node, at in _readings(subject.model)))

    def exact_scores(self) -> list[dict[str, torch.Tensor]]:
        return [] if self._tapped is None else self._named(self._tapped.run(self._subject.calls))

    def rounded_scores(self, errors: ErrorModel, trial: int) -> list[dict[str, torch.Tensor]]:
        return [] if self._tapped is None else self._named(self._tapped.run_rounded(True, errors, trial))

    def _named(self, calls: list[Tensors]) -> list[dict[str, torch.Tensor]]:
        assert self._tapped
        names = self._tapped.output_names
        return [
            {name: scores.double() for name, scores in zip(names, outputs, strict=True)} for outputs in calls
        ]

    @cached_property
    def _tapped(self) -> OnnxSubject | None:
        """The model with the scores that can be measured as its outputs."""
        model = ir.load(self._subject.onnx_model)
        after_selection = _descendants(model, {node for node, _ in _selecting(model)})
        read = [node.inputs[at] for node, at in _readings(model) if node.graph is model.graph]
        measurable = [value for value in dict.fromkeys(read) if value.producer() not in after_selection]
        if not measurable:
            return None
        model.graph.outputs[:] = measurable
        for value in measurable:
            value.dtype = value.dtype or ir.DataType.FLOAT
        return _runnable(model, self._subject.calls)

    def with_noise(self, noises: Mapping[str, ScoreNoise]) -> NoisyModel:
        model = ir.load(self._subject.onnx_model)
        level = ir.val("lowercheck_noise_level", ir.DataType.FLOAT, [])
        model.graph.inputs.append(level)
        can_gather = model.graph.opset_imports.get("", 0) >= _FIRST_OPSET_WITH_GATHER_ELEMENTS
        for seed, (node, position) in enumerate(list(_readings(model))):
            scores = node.inputs[position]
            added = _noisy_copy(scores, noises[scores.name], level, seed)
            node.graph.insert_before(node, added)
            node.replace_input_with(position, added[-1].outputs[0])
            if node.op_type == "TopK" and can_gather:
                _pass_on_exact_scores(node, scores)
        noisy = _runnable(ir.passes.common.NameFixPass()(model).model, [])
        return lambda inputs, multiple: noisy.run([[*inputs, torch.tensor(multiple)]])[0]


def _runnable(model: ir.Model, calls: Any) -> OnnxSubject:
    subject = OnnxSubject(model, calls)
    subject.reference(keeps_state=False)
    return subject


def _is_score(value: ir.Value | None) -> bool:
    """A threshold is a constant, and has no noise."""
    return value is not None and value.dtype in _FLOATS and ir.convenience.get_const_tensor(value) is None


def _scores_of(node: ir.Node, positions: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[ir.Node, int]]:
    return ((node, at) for at in positions.get(node.op_type, ()) if _is_score(node.inputs[at]))


def _selecting(model: ir.Model) -> Iterator[tuple[ir.Node, int]]:
    """Yield each node that decides which rows are kept, with the position of an input that holds scores."""
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        yield from _scores_of(node, _SELECTING)
        masks = [node.inputs[_FILTERING[node.op_type]]] if node.op_type in _FILTERING else []
        for mask in masks:
            if maker := mask.producer():
                yield from _scores_of(maker, _COMPARING)
                is_mask = [value for value in maker.inputs if value and value.dtype == ir.DataType.BOOL]
                masks += [value for value in is_mask if value not in masks]


def _readings(model: ir.Model) -> list[tuple[ir.Node, int]]:
    """Return each input that gets noise, as its node and its position. Without a selection, none does."""
    readings = list(dict.fromkeys(_selecting(model)))
    for node in ir.traversal.RecursiveGraphIterator(model.graph) if readings else ():
        readings += _scores_of(node, _LABELLING)
    return readings


def _descendants(model: ir.Model, roots: set[ir.Node]) -> set[ir.Node]:
    """A node with a subgraph counts as one, since it may hold a selection or read one's result."""
    reached = set(roots)
    for node in model.graph:
        if node.op_type in ("If", "Loop", "Scan") or reached.intersection(node.predecessors()):
            reached.add(node)
    return reached


def _noisy_copy(scores: ir.Value, noise: ScoreNoise, level: ir.Value, seed: int) -> list[ir.Node]:
    """Return nodes whose last output is `scores` with `level` times this noise."""
    nodes: list[ir.Node] = []

    def add(op: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        nodes.append(ir.node(op, inputs, attributes))
        return nodes[-1].outputs[0]

    def constant(values: Any) -> ir.Value:
        return add("Constant", value=ir.tensor(np.asarray(values, np.float32)))

    exact = add("Cast", scores, to=int(ir.DataType.FLOAT))
    # These nodes compute `noise.draw`.
    size = add(
        "Min", add("Max", add("Abs", exact), constant(2.0**LOWEST_OCTAVE)), constant(2.0**HIGHEST_OCTAVE)
    )
    octave = add("Div", add("Log", add("Div", size, constant(2.0**LOWEST_OCTAVE))), constant(np.log(2)))
    position = add("Cast", octave, to=int(ir.DataType.INT64))
    own = add(
        "Mul", add("Gather", constant(noise.own), position), add("RandomNormalLike", exact, seed=2.0 * seed)
    )
    shift = add("RandomNormalLike", level, seed=2.0 * seed + 1)
    shared = add("Mul", add("Gather", constant(noise.shared), position), shift)
    disturbed = add("Add", exact, add("Mul", add("Add", own, shared), level))
    add("Cast", disturbed, to=int(scores.dtype))
    return nodes


def _pass_on_exact_scores(top_k: ir.Node, scores: ir.Value) -> None:
    values, indices = top_k.outputs
    gather = ir.node("GatherElements", [scores, indices], {"axis": top_k.attributes.get_int("axis", -1)})
    gather.outputs[0].type = values.type
    values.replace_all_uses_with(gather.outputs[0], replace_graph_outputs=True)
    top_k.graph.insert_after(top_k, gather)
