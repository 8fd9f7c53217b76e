"""The rewrites: equivalent ways to write an op, which may avoid a backend's fault. Runs in the child.

To add one, write a function that returns an edit for a node that fits its pattern, and give it a row in
`REWRITES`. The graph's reader matches every row against every node, and stores the edits with the steps.
A rewrite need not be right for every node that it matches: `gives_same_outputs` checks each use.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from suite.core import torch_internals
from suite.flows.base import Tensors
from suite.flows.graphs import bind
from suite.graph.nodes import NEGATIVE_INDEX, CodeEdit, RewriteChoice, StepRewrite
from suite.graph.spelling import text
from suite.judge import ErrorAllowance, Rung, judge
from suite.judge.bounds import FLOAT32_FLOOR
from suite.judge.outputs import Trials
from suite.pair.evidence import for_judge
from suite.records.result import Stage, Status


class NodeView:
    """What a pattern may ask about one ATen node: its arguments, their values on real data, and its facts."""

    def __init__(
        self, node: torch.fx.Node, facts: Sequence[str], value_of: Callable[[torch.fx.Node], Any]
    ) -> None:
        self.value_of = value_of
        self.parameters = torch_internals.parameters_of(node.target)
        self.required, optional = bind(node)
        self.arguments = self.required | optional
        self.tensors = [source for source in node.all_input_nodes if torch.is_tensor(value_of(source))]
        self.result = node.meta.get("val")
        self._facts = facts

    @property
    def data(self) -> torch.Tensor:
        """Return the value of the first tensor argument, which is the one that the op works on."""
        return self.value_of(self.tensors[0])

    @property
    def indices(self) -> list[torch.fx.Node]:
        """Return the integer tensors that come after float data."""
        if not self.data.is_floating_point():
            return []
        integers = (torch.int32, torch.int64)
        return [tensor for tensor in self.tensors[1:] if self.value_of(tensor).dtype in integers]

    # The two methods below are the only readers of the facts, whose form `flows.features` sets.

    def is_unbatched(self) -> bool:
        return "input: unbatched" in self._facts

    def is_negative_axis(self, parameter: str) -> bool:
        is_axis = any(f"{parameter}: {position}" in self._facts for position in ("first", "last", "inner"))
        return is_axis and f"{parameter}: negative" in self._facts


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    """A pattern of ops, and an equivalent way to write what it matches."""

    name: str
    # What to tell a user to do, and what that avoids. `{parameter}` stands for the edit's parameter.
    advice: str
    avoids: str
    # Yields nothing for a node that does not fit the pattern, and otherwise each way to rewrite the node.
    edits: Callable[[NodeView], Iterator[CodeEdit]]


def _add_batch_dimension(node: NodeView) -> Iterator[CodeEdit]:
    if node.is_unbatched():
        yield CodeEdit(replaced=_wrapped(node.tensors[:1], "{}[None]"), suffix="[0]")


def _widen_indices(node: NodeView) -> Iterator[CodeEdit]:
    narrow = [index for index in node.indices if node.value_of(index).dtype == torch.int32]
    if narrow:
        yield CodeEdit(replaced=_wrapped(narrow, "{}.long()"))


def _count_indices_from_zero(node: NodeView) -> Iterator[CodeEdit]:
    negative = [index for index in node.indices if (node.value_of(index) < 0).any()]
    if negative:
        yield CodeEdit(
            replaced={text(index): f"({text(index)} % {_indexed_size(node, index)})" for index in negative}
        )


def _give_default_list(node: NodeView) -> Iterator[CodeEdit]:
    """Spell out an empty list that stands for the first list, as a pool's stride does for its kernel size."""
    lists = [value for value in node.required.values() if isinstance(value, list | tuple)]
    for parameter in node.parameters:
        if lists and parameter.name not in node.arguments and parameter.default_value == []:
            yield CodeEdit(parameter=parameter.name, keywords={parameter.name: text(lists[0])})


def _count_axis_from_zero(node: NodeView) -> Iterator[CodeEdit]:
    for parameter in node.parameters:
        if node.is_negative_axis(parameter.name):
            axis = node.arguments[parameter.name]
            yield CodeEdit(parameter=parameter.name, replaced={str(axis): str(axis + node.data.ndim)})


def _compute_in_float(node: NodeView) -> Iterator[CodeEdit]:
    if not node.data.is_floating_point() and isinstance(node.result, torch.Tensor):
        operands = [tensor for tensor in node.tensors if node.value_of(tensor).dtype == node.data.dtype]
        yield CodeEdit(replaced=_wrapped(operands, "{}.float()"), suffix=f".to({node.result.dtype})")


# Triage tries them in this order.
REWRITES = (
    Rewrite(
        name="add_batch_dimension",
        advice="add a batch dimension",
        avoids="an unbatched input",
        edits=_add_batch_dimension,
    ),
    Rewrite(
        name="widen_indices",
        advice="make the indices int64",
        avoids="int32 indices",
        edits=_widen_indices,
    ),
    Rewrite(
        name="count_indices_from_zero",
        advice="count the indices from 0",
        avoids=NEGATIVE_INDEX,
        edits=_count_indices_from_zero,
    ),
    Rewrite(
        name="give_default_list",
        advice="give `{parameter}`",
        avoids="the default `{parameter}`",
        edits=_give_default_list,
    ),
    Rewrite(
        name="count_axis_from_zero",
        advice="count `{parameter}` from 0",
        avoids="a negative `{parameter}`",
        edits=_count_axis_from_zero,
    ),
    Rewrite(
        name="compute_in_float",
        advice="compute it in float",
        avoids="",
        edits=_compute_in_float,
    ),
)


def matching_rewrites(node: NodeView) -> list[StepRewrite]:
    """Return every way in which a row of the table can rewrite the node."""
    if not node.tensors:
        return []
    matches = []
    for rewrite in REWRITES:
        for edit in rewrite.edits(node):
            choice = RewriteChoice(
                name=rewrite.name,
                parameter=edit.parameter,
                advice=rewrite.advice.format(parameter=edit.parameter),
                avoids=rewrite.avoids.format(parameter=edit.parameter),
            )
            matches.append(StepRewrite(choice, edit))
    return matches


def gives_same_outputs(rewritten: Sequence[Tensors], original: Sequence[Tensors]) -> bool:
    """Tell whether the judge, at the precision of float32, finds no difference in any call's outputs."""
    names = [f"output {index}" for index in range(len(original[0]))]
    # Both models ran eagerly on the CPU, so no rounding is simulated to widen the bound.
    allowance = ErrorAllowance(FLOAT32_FLOOR, lambda: iter([Trials(final=True)]))
    candidate = Rung("rewritten model", Stage.EXPORT, for_judge(rewritten), allowance)
    return judge(names, for_judge(original), [candidate]).status is not Status.MISMATCH


def _wrapped(tensors: Sequence[torch.fx.Node], form: str) -> dict[str, str]:
    """Return the replacements that put each tensor into `form`."""
    return {text(tensor): form.format(text(tensor)) for tensor in tensors}


def _indexed_size(node: NodeView, index: torch.fx.Node) -> int:
    """Return the size of the axis that an index selects from."""
    if not node.data.ndim:
        return 1
    axis = node.arguments.get("dim", 0)
    # A list named `indices` holds an index, or None, for each axis in turn.
    listed = node.arguments.get("indices")
    if isinstance(listed, list | tuple):
        axis = {item: position for position, item in enumerate(listed)}.get(index, axis)
    return node.data.shape[axis]
