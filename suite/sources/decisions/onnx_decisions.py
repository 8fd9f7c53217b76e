"""Finds the selections of an ONNX model, and puts noise on their scores. Runs in the child."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
import onnx_ir.passes.common
import torch

from suite.flows.base import Tensors
from suite.judge.selections.noise import HIGHEST_OCTAVE, LOWEST_OCTAVE, ScoreNoise
from suite.records.error_model import ErrorModel
from suite.sources.decisions.base import Decisions, NoisyModel
from suite.sources.onnx_nodes import FLOAT, HALF, NewNodes, all_nodes
from suite.sources.onnx_subject import OnnxSubject

# The positions of the scores among each deciding op's inputs. NMS decides by its boxes as well.
_SELECTING_OPS = {"TopK": (0,), "NonMaxSuppression": (0, 1)}
_COMPARING_OPS = dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), (0, 1))
# These ops select no rows, but a label that flips makes another row of a box.
_LABELLING_OPS = dict.fromkeys(("ArgMax", "ArgMin"), (0,))
# The position of the mask among the inputs of each op that keeps the rows which a mask marks.
_FILTERING_OPS = {"NonZero": 0, "Compress": 1}
_FLOAT_DTYPES = (FLOAT, HALF, ir.DataType.DOUBLE)
_FIRST_OPSET_WITH_GATHER_ELEMENTS = 11


class _ScoreInput(NamedTuple):
    """An input of a node that decides something by the scores there."""

    node: ir.Node
    position: int

    @property
    def scores(self) -> ir.Value:
        return self.node.inputs[self.position]


class OnnxDecisions(Decisions):
    """The selections of an ONNX model. A tensor of scores has the name of its value."""

    def __init__(self, subject: OnnxSubject) -> None:
        self._subject = subject
        self.scores = list(dict.fromkeys(reading.scores.name for reading in _noisy_inputs(subject.model)))

    def exact_scores(self) -> list[dict[str, torch.Tensor]]:
        model = self._model_returning_scores
        if model is None:
            return []
        return _by_name(model.output_names, model.run(self._subject.calls))

    def rounded_scores(self, errors: ErrorModel, trial: int) -> list[dict[str, torch.Tensor]]:
        model = self._model_returning_scores
        if model is None:
            return []
        return _by_name(model.output_names, model.run_rounded(half=True, errors=errors, trial=trial))

    @cached_property
    def _model_returning_scores(self) -> OnnxSubject | None:
        """Return a copy of the model whose outputs are the scores that can be measured, if there are any."""
        model = self._subject.saved_copy()
        after_selection = _descendants(model, {reading.node for reading in _selecting_inputs(model)})
        in_main_graph = [
            reading.scores for reading in _noisy_inputs(model) if reading.node.graph is model.graph
        ]
        measurable = [
            value for value in dict.fromkeys(in_main_graph) if value.producer() not in after_selection
        ]
        if not measurable:
            return None
        model.graph.outputs[:] = measurable
        for value in measurable:
            value.dtype = value.dtype or FLOAT
        return _ready_to_run(model, self._subject.calls)

    def with_noise(self, noises: Mapping[str, ScoreNoise]) -> NoisyModel:
        model = self._subject.saved_copy()
        level = ir.val("lowercheck_noise_level", FLOAT, [])
        model.graph.inputs.append(level)
        can_gather = model.graph.opset_imports.get("", 0) >= _FIRST_OPSET_WITH_GATHER_ELEMENTS
        for seed, (node, position) in enumerate(_noisy_inputs(model)):
            scores = node.inputs[position]
            new = NewNodes()
            noisy_scores = _add_noise(new, scores, noises[scores.name], level, seed)
            node.graph.insert_before(node, new.nodes)
            node.replace_input_with(position, noisy_scores)
            if node.op_type == "TopK" and can_gather:
                _pass_on_exact_scores(node, scores)
        noisy_model = _ready_to_run(ir.passes.common.NameFixPass()(model).model, calls=[])

        def run(inputs: Tensors, multiple: float) -> Tensors:
            (outputs,) = noisy_model.run([[*inputs, torch.tensor(multiple)]])
            return outputs

        return run


def _by_name(names: Sequence[str], calls: Sequence[Tensors]) -> list[dict[str, torch.Tensor]]:
    return [{name: scores.double() for name, scores in zip(names, outputs, strict=True)} for outputs in calls]


def _ready_to_run(model: ir.Model, calls: Sequence[Tensors]) -> OnnxSubject:
    subject = OnnxSubject(model, calls)
    # This saves the model to the file that its sessions load.
    subject.reference(keeps_state=False)
    return subject


def _is_score(value: ir.Value | None) -> bool:
    """Say whether a value holds computed floats. A threshold is a constant, and has no noise."""
    return (
        value is not None and value.dtype in _FLOAT_DTYPES and ir.convenience.get_const_tensor(value) is None
    )


def _score_inputs(node: ir.Node, positions_by_op: Mapping[str, tuple[int, ...]]) -> list[_ScoreInput]:
    """Return the node's inputs that hold scores, if its op is in this table."""
    positions = positions_by_op.get(node.op_type, ())
    return [_ScoreInput(node, position) for position in positions if _is_score(node.inputs[position])]


def _selecting_inputs(model: ir.Model) -> Iterator[_ScoreInput]:
    """Yield each input whose scores decide which rows are kept."""
    for node in all_nodes(model):
        yield from _score_inputs(node, _SELECTING_OPS)
        if node.op_type in _FILTERING_OPS:
            yield from _comparisons_behind(node.inputs[_FILTERING_OPS[node.op_type]])


def _comparisons_behind(mask: ir.Value) -> Iterator[_ScoreInput]:
    """Yield the inputs of the comparisons that a mask is made of, through any logic that joins them."""
    masks = [mask]
    # The list grows while it is walked.
    for current in masks:
        if producer := current.producer():
            yield from _score_inputs(producer, _COMPARING_OPS)
            booleans = [value for value in producer.inputs if value and value.dtype == ir.DataType.BOOL]
            masks += [value for value in booleans if value not in masks]


def _noisy_inputs(model: ir.Model) -> list[_ScoreInput]:
    """Return each input that gets noise. In a model without a selection, none does."""
    selecting = list(dict.fromkeys(_selecting_inputs(model)))
    if not selecting:
        return []
    labelling = [reading for node in all_nodes(model) for reading in _score_inputs(node, _LABELLING_OPS)]
    return [*selecting, *labelling]


def _descendants(model: ir.Model, roots: set[ir.Node]) -> set[ir.Node]:
    """Return these nodes and all that depend on them.

    A node with a subgraph always counts, since it may hold a selection or read the result of one.
    """
    reached = set(roots)
    for node in model.graph:
        if node.op_type in ("If", "Loop", "Scan") or reached.intersection(node.predecessors()):
            reached.add(node)
    return reached


def _add_noise(new: NewNodes, scores: ir.Value, noise: ScoreNoise, level: ir.Value, seed: int) -> ir.Value:
    """Return `scores` plus `level` times this noise. The new nodes compute what `ScoreNoise.draw` does."""
    exact = new.cast(scores, FLOAT)
    smallest = 2.0**LOWEST_OCTAVE
    size = new.add("Min", new.add("Max", new.add("Abs", exact), smallest), 2.0**HIGHEST_OCTAVE)
    # A score's noise depends on its size, in powers of two above the smallest.
    octaves = new.add("Div", new.add("Log", new.add("Div", size, smallest)), np.log(2))
    octave = new.cast(octaves, ir.DataType.INT64)

    draw_for_each_score = new.add("RandomNormalLike", exact, seed=2.0 * seed)
    separate_noise = new.add("Mul", new.add("Gather", noise.own, octave), draw_for_each_score)
    draw_for_all_scores = new.add("RandomNormalLike", level, seed=2.0 * seed + 1)
    shared_noise = new.add("Mul", new.add("Gather", noise.shared, octave), draw_for_all_scores)

    scaled_noise = new.add("Mul", new.add("Add", separate_noise, shared_noise), level)
    return new.cast(new.add("Add", exact, scaled_noise), scores.dtype)


def _pass_on_exact_scores(top_k: ir.Node, scores: ir.Value) -> None:
    """Have the readers of a TopK's values take the exact scores of the rows that it chose."""
    values, indices = top_k.outputs
    gather = ir.node("GatherElements", [scores, indices], {"axis": top_k.attributes.get_int("axis", -1)})
    gather.outputs[0].type = values.type
    values.replace_all_uses_with(gather.outputs[0], replace_graph_outputs=True)
    top_k.graph.insert_after(top_k, gather)
