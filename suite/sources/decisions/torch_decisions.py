"""Finds the selections of an exported PyTorch graph, and puts noise on their scores. Runs in the child."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from suite.flows.base import Tensors
from suite.flows.graphs import bind
from suite.judge.rounding import Rounding
from suite.judge.selections.noise import ScoreNoise
from suite.records.error_model import ErrorModel
from suite.sources.decisions.base import Decisions, NoisyModel
from suite.sources.subject import Subject
from suite.sources.tensors import copies, tensors_of

# These ops put rows in the order of their first argument.
_ORDERING_OPS = ("aten.topk", "aten.sort", "aten.argsort")
_SUPPRESSING_OPS = ("torchvision.nms",)
# These ops keep the rows that a mask marks, and the mask comes from comparisons.
_FILTERING_OPS = (
    "aten.nonzero",
    "aten.nonzero_numpy",
    "aten.nonzero_static",
    "aten.argwhere",
    "aten.masked_select",
)
_COMPARING_OPS = ("aten.gt", "aten.ge", "aten.lt", "aten.le", "aten.greater", "aten.less")
# This relative change is far below any precision's noise, and enough to put equal scores in any order.
_TIE_BREAKING = 1e-12


class TorchDecisions(Decisions):
    """The selections of an exported graph. A tensor of scores has the name of the node that computes it."""

    def __init__(self, subject: Subject) -> None:
        assert subject.program
        self._subject = subject
        self._module = subject.program.module(check_guards=False)
        nodes = list(self._module.graph.nodes)
        selecting = [decider for node in nodes for decider in _deciders_for(node)]
        # A label selects no rows. But beside a selection, a label that flips makes another row of a box.
        labelling = [node for node in nodes if _gives_labels(node)] if selecting else []
        # For each node that decides, the positions of its arguments that are scores.
        self._score_positions = {node: _float_positions(node) for node in (*selecting, *labelling)}
        score_nodes = [
            node.args[position] for node, positions in self._score_positions.items() for position in positions
        ]
        self.scores = list(dict.fromkeys(node.name for node in score_nodes))
        after_selection = _descendants(nodes, set(selecting))
        self._measurable = {node.name for node in score_nodes if node not in after_selection}

    def exact_scores(self) -> list[dict[str, torch.Tensor]]:
        return [self._read_scores(inputs, rounding=None) for inputs in self._subject.calls]

    def rounded_scores(self, errors: ErrorModel, trial: int) -> list[dict[str, torch.Tensor]]:
        rounding = Rounding(half=True, errors=errors, trial=trial)
        return [self._read_scores(inputs, rounding) for inputs in self._subject.calls]

    def _read_scores(self, inputs: Tensors, rounding: Rounding | None) -> dict[str, torch.Tensor]:
        """Run one call, with or without rounding, and return the scores that can be measured."""
        collector = _ScoreCollector(self._module, self._measurable)
        with torch.no_grad(), rounding or nullcontext():
            collector.run(*copies(inputs), enable_io_processing=False)
        if rounding is None:
            return {name: scores.double() for name, scores in collector.scores.items()}
        return {name: rounding.round(scores).double() for name, scores in collector.scores.items()}

    def with_noise(self, noises: Mapping[str, ScoreNoise]) -> NoisyModel:
        # All runs share one generator, so that each has new noise.
        generator = np.random.default_rng(0)

        def run(inputs: Tensors, level: float) -> Tensors:
            interpreter = _NoisyInterpreter(self._module, self._score_positions, noises, level, generator)
            with torch.no_grad():
                return copies(tensors_of(interpreter.run(*copies(inputs), enable_io_processing=False)))

        return run


def has_selection(subject: Subject) -> bool:
    """Say quickly whether the exported graph holds a selection."""
    return subject.program is not None and any(_deciders_for(node) for node in subject.program.graph.nodes)


class _ScoreCollector(torch.fx.Interpreter):
    """Runs a graph, and keeps a copy of the named nodes' values."""

    def __init__(self, module: torch.fx.GraphModule, names: set[str]) -> None:
        super().__init__(module)
        self._names = names
        self.scores: dict[str, torch.Tensor] = {}

    def run_node(self, node: Node) -> Any:
        value = super().run_node(node)
        if node.name in self._names:
            self.scores[node.name] = value.clone()
        return value


class _NoisyInterpreter(torch.fx.Interpreter):
    """Runs a graph whose deciding nodes see noisy scores, and still pass on the exact ones."""

    def __init__(
        self,
        module: torch.fx.GraphModule,
        score_positions: Mapping[Node, list[int]],
        noises: Mapping[str, ScoreNoise],
        level: float,
        generator: np.random.Generator,
    ) -> None:
        super().__init__(module)
        self._score_positions = score_positions
        self._noises = noises
        self._level = level
        self._generator = generator

    def run_node(self, node: Node) -> Any:
        if not self._score_positions.get(node):
            return super().run_node(node)
        exact_args, kwargs = self.fetch_args_kwargs_from_env(node)
        noisy_args = list(exact_args)
        for position in self._score_positions[node]:
            noisy_args[position] = self._with_noise(node.args[position].name, exact_args[position])
        if _op_of(node) in _ORDERING_OPS and not kwargs.get("stable"):
            noisy_args[0] = self._with_ties_broken(noisy_args[0])

        result = node.target(*noisy_args, **kwargs)
        if isinstance(result, torch.Tensor):
            return result
        _noisy_scores, indices = result
        return _chosen_scores(node, exact_args[0], indices), indices

    def _with_noise(self, name: str, scores: torch.Tensor) -> torch.Tensor:
        exact = scores.double()
        noise = torch.as_tensor(self._noises[name].draw(exact.numpy(), self._generator))
        return exact + self._level * noise

    def _with_ties_broken(self, scores: torch.Tensor) -> torch.Tensor:
        """Move each score by a tiny random share of itself, and by a tinier amount in case it is 0."""
        nudge = torch.as_tensor(self._generator.random(tuple(scores.shape)))
        return scores * (1 + _TIE_BREAKING * nudge) + _TIE_BREAKING**2 * nudge


def _chosen_scores(node: Node, scores: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """Return the scores at the indices that a node such as `topk` or `max` chose along its axis."""
    required, optional = bind(node)
    axis = (required | optional).get("dim", -1)
    if indices.ndim < scores.ndim:
        # The op dropped the axis, as `max` does without `keepdim`.
        return scores.gather(axis, indices.unsqueeze(axis)).squeeze(axis)
    return scores.gather(axis, indices)


def _op_of(node: Node) -> str:
    """Name a node's op without its overload, such as "aten.topk". A node that calls no op has ""."""
    return str(getattr(node.target, "overloadpacket", ""))


def _dtype_of(argument: Any) -> torch.dtype | None:
    return getattr(argument.meta.get("val"), "dtype", None) if isinstance(argument, Node) else None


def _float_positions(node: Node) -> list[int]:
    """Return the positions of the node's arguments that are float tensors."""
    dtypes = map(_dtype_of, node.args)
    return [
        position for position, dtype in enumerate(dtypes) if dtype is not None and dtype.is_floating_point
    ]


def _masks_read_by(node: Node) -> list[Node]:
    return [operand for operand in node.all_input_nodes if _dtype_of(operand) == torch.bool]


def _gives_labels(node: Node) -> bool:
    """Say whether a node gives the index of an extreme. `max` and `min` do only when given an axis."""
    op = _op_of(node)
    if op in ("aten.max", "aten.min"):
        return str(node.target).endswith(".dim")
    return op in ("aten.argmax", "aten.argmin")


def _deciders_for(node: Node) -> list[Node]:
    """Return the nodes whose scores decide which rows this node gives. Most nodes have none."""
    op = _op_of(node)
    if op in (*_ORDERING_OPS, *_SUPPRESSING_OPS):
        return [node] if _float_positions(node) else []
    # `index` filters only if it is given a mask, and `where` only if it is given nothing else.
    if op in (*_FILTERING_OPS, "aten.index") or (op == "aten.where" and len(node.args) == 1):
        return list(_comparisons_behind(_masks_read_by(node)))
    return []


def _comparisons_behind(first_masks: list[Node]) -> Iterator[Node]:
    """Yield the comparisons of floats that these masks are made of, through any logic that joins them."""
    masks = list(first_masks)
    # The list grows while it is walked.
    for mask in masks:
        if _op_of(mask) in _COMPARING_OPS and _float_positions(mask):
            yield mask
        masks += [operand for operand in _masks_read_by(mask) if operand not in masks]


def _descendants(nodes: list[Node], roots: set[Node]) -> set[Node]:
    """Return the roots and all that depend on them. `nodes` are in the order in which they run."""
    reached = set(roots)
    for node in nodes:
        if reached.intersection(node.all_input_nodes):
            reached.add(node)
    return reached
