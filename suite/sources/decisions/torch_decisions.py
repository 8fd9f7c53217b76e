"""The selections of an exported PyTorch graph. Runs in the child."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from suite.flows.base import ErrorModel, Tensors
from suite.flows.graphs import bind
from suite.judge.rounding import Rounding
from suite.judge.selections.noise import ScoreNoise
from suite.sources.decisions.base import Decisions, NoisyModel
from suite.sources.subject import Subject, copies, tensors_of

# These put rows in the order of their first argument.
_ORDERING = ("aten.topk", "aten.sort", "aten.argsort")
_SUPPRESSING = ("torchvision.nms",)
# These keep the rows that a mask marks, and the mask comes from comparisons.
_FILTERING = (
    "aten.nonzero",
    "aten.nonzero_numpy",
    "aten.nonzero_static",
    "aten.argwhere",
    "aten.masked_select",
)
_COMPARING = ("aten.gt", "aten.ge", "aten.lt", "aten.le", "aten.greater", "aten.less")
# These select no rows, but a label that flips makes another row of a box.
_LABELLING = ("aten.argmax", "aten.argmin", "aten.max", "aten.min")
# Far below any precision's noise, and enough to put equal scores in any order.
_TIE_BREAKING = 1e-12


class TorchDecisions(Decisions):
    def __init__(self, subject: Subject) -> None:
        assert subject.program
        self._subject = subject
        self._module = subject.program.module(check_guards=False)
        nodes = list(self._module.graph.nodes)
        selecting = [reader for node in nodes for reader in _deciders_for(node)]
        labelling = [node for node in nodes if selecting and _labels(node)]
        # For each node that decides, the positions of its arguments that are scores.
        self._readers = {node: _score_positions(node) for node in (*selecting, *labelling)}
        after_selection = _descendants(nodes, set(selecting))
        read = [node.args[at] for node, positions in self._readers.items() for at in positions]
        self.scores = list(dict.fromkeys(node.name for node in read))
        self._measurable = {node.name for node in read if node not in after_selection}

    def exact_scores(self) -> list[dict[str, torch.Tensor]]:
        return [
            self._read_scores(inputs, nullcontext(), lambda scores: scores) for inputs in self._subject.calls
        ]

    def rounded_scores(self, errors: ErrorModel, trial: int) -> list[dict[str, torch.Tensor]]:
        rounding = Rounding(True, errors, trial)
        return [self._read_scores(inputs, rounding, rounding.round) for inputs in self._subject.calls]

    def _read_scores(
        self, inputs: Tensors, mode: AbstractContextManager[Any], rounded: Callable[[Any], Any]
    ) -> dict[str, torch.Tensor]:
        recorder = _Recorder(self._module, self._measurable)
        with torch.no_grad(), mode:
            recorder.run(*copies(inputs), enable_io_processing=False)
        return {name: rounded(scores).double() for name, scores in recorder.values.items()}

    def with_noise(self, noises: Mapping[str, ScoreNoise]) -> NoisyModel:
        chance = np.random.default_rng(0)

        def run(inputs: Tensors, level: float) -> Tensors:
            def disturb(name: str, scores: torch.Tensor) -> torch.Tensor:
                exact = scores.double()
                return exact + level * torch.as_tensor(noises[name].draw(exact.numpy(), chance))

            with torch.no_grad():
                interpreter = _NoisyDeciders(self._module, self._readers, disturb, chance)
                return copies(tensors_of(interpreter.run(*copies(inputs), enable_io_processing=False)))

        return run


class _Recorder(torch.fx.Interpreter):
    """Runs a graph, and keeps a copy of some nodes' values."""

    def __init__(self, module: torch.fx.GraphModule, names: set[str]) -> None:
        super().__init__(module)
        self._names = names
        self.values: dict[str, torch.Tensor] = {}

    def run_node(self, node: Node) -> Any:
        value = super().run_node(node)
        if node.name in self._names:
            self.values[node.name] = value.clone()
        return value


class _NoisyDeciders(torch.fx.Interpreter):
    """Runs a graph whose deciding nodes see disturbed scores, and still pass on the exact ones."""

    def __init__(
        self,
        module: torch.fx.GraphModule,
        readers: Mapping[Node, list[int]],
        disturb: Callable[[str, torch.Tensor], torch.Tensor],
        chance: np.random.Generator,
    ) -> None:
        super().__init__(module)
        self._readers, self._disturb, self._chance = readers, disturb, chance

    def run_node(self, node: Node) -> Any:
        if not self._readers.get(node):
            return super().run_node(node)
        exact, kwargs = self.fetch_args_kwargs_from_env(node)
        disturbed = list(exact)
        for position in self._readers[node]:
            disturbed[position] = self._disturb(node.args[position].name, exact[position])
        if _op(node) in _ORDERING and not kwargs.get("stable"):
            nudge = torch.as_tensor(self._chance.random(tuple(disturbed[0].shape)))
            disturbed[0] = disturbed[0] * (1 + _TIE_BREAKING * nudge) + _TIE_BREAKING**2 * nudge

        result = node.target(*disturbed, **kwargs)
        if isinstance(result, torch.Tensor):
            return result
        # The op returns the chosen scores beside their indices.
        required, optional = bind(node)
        axis, indices = (required | optional).get("dim", -1), result[1]
        if indices.ndim < exact[0].ndim:
            return exact[0].gather(axis, indices.unsqueeze(axis)).squeeze(axis), indices
        return exact[0].gather(axis, indices), indices


def _op(node: Node) -> str:
    return str(getattr(node.target, "overloadpacket", ""))


def _dtype(value: Any) -> torch.dtype | None:
    return getattr(value.meta.get("val"), "dtype", None) if isinstance(value, Node) else None


def _is_float(value: Any) -> bool:
    dtype = _dtype(value)
    return dtype is not None and dtype.is_floating_point


def _score_positions(node: Node) -> list[int]:
    return [position for position, argument in enumerate(node.args) if _is_float(argument)]


def _labels(node: Node) -> bool:
    """`max` and `min` give indices only where they are given an axis."""
    return _op(node) in _LABELLING and (_op(node).startswith("aten.arg") or str(node.target).endswith(".dim"))


def _deciders_for(node: Node) -> Iterator[Node]:
    """Yield the nodes that decide which rows this node gives, if it selects any."""
    if _op(node) in (*_ORDERING, *_SUPPRESSING) and _score_positions(node):
        yield node
    is_mask_index = _op(node) == "aten.index" and torch.bool in map(_dtype, node.all_input_nodes)
    if _op(node) in _FILTERING or is_mask_index or (_op(node) == "aten.where" and len(node.args) == 1):
        masks = [source for source in node.all_input_nodes if _dtype(source) == torch.bool]
        for mask in masks:
            if _op(mask) in _COMPARING and _score_positions(mask):
                yield mask
            masks += [
                more for more in mask.all_input_nodes if _dtype(more) == torch.bool and more not in masks
            ]


def _descendants(nodes: list[Node], roots: set[Node]) -> set[Node]:
    reached = set(roots)
    for node in nodes:
        if reached.intersection(node.all_input_nodes):
            reached.add(node)
    return reached


def selects(subject: Subject) -> bool:
    """Say quickly whether the exported graph holds a selection."""
    return subject.program is not None and any(
        any(_deciders_for(node)) for node in subject.program.graph.nodes
    )
