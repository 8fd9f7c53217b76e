"""Holds a graph while it grows, and tries a new line on it by running and tracing that line.

A line is offered only once it has run and traced, so a graph is valid by construction.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from suite.flows import features, graphs
from suite.fuzz.draft import GraphValue, LayerDraft, NewAttribute, NewInput, Unfit, require
from suite.fuzz.layers.kind import LayerKind
from suite.fuzz.line import GraphLine, TensorStreams, tensor_names
from suite.fuzz.twins import MOST_VALUES, carries_signal, in_8_bits, is_steady
from suite.graph.spelling import namespace
from suite.records.triggers import Use
from suite.sources.tensors import tensors_of

_MOST_NODES = 20
_MOST_INPUTS = 5
_MOST_RESULTS_OF_LINE = 4
# PyTorch raises these for arguments that do not fit together.
_REFUSALS = (RuntimeError, ValueError, TypeError, IndexError, AssertionError, ZeroDivisionError)


class GrowingGraph:
    """The lines that a graph has so far, with the value of every tensor that they name."""

    def __init__(self, *, input_seed: int, attribute_seed: int) -> None:
        self.lines: list[GraphLine] = []
        self._tensors: dict[str, torch.Tensor] = {}
        # The same tensors, as they would be in 8 bits.
        self._twins: dict[str, torch.Tensor] = {}
        self._streams = TensorStreams(
            inputs=torch.manual_seed(input_seed).get_state(),
            attributes=torch.manual_seed(attribute_seed).get_state(),
        )

    @property
    def tensor_count(self) -> int:
        return len(self._tensors)

    @property
    def room_for_nodes(self) -> int:
        return _MOST_NODES - sum(len(line.uses) for line in self.lines)

    def values(self) -> list[GraphValue]:
        """List the inputs and the results, from the oldest to the newest."""
        return [
            GraphValue(name, tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
            for name, tensor in self._tensors.items()
            if not _is_attribute(name)
        ]

    def append(self, line: GraphLine) -> None:
        self.lines.append(line)
        self._tensors |= line.tensors
        self._twins |= line.twins
        self._streams = line.streams_after

    def try_line(self, kind: LayerKind, draft: LayerDraft) -> GraphLine:
        """Write, run and trace a line without appending it. Raise `Unfit` if it is invalid or of no use."""
        code = kind.write(draft)
        names = tensor_names(code)
        # A layer may ask for a tensor and then pick an expression that does not read it.
        inputs = [new_input for new_input in draft.inputs if new_input.name in names]
        attributes = [attribute for attribute in draft.attributes if attribute.reference in names]
        require(len(inputs) + sum(len(line.inputs) for line in self.lines) <= _MOST_INPUTS)
        run = _as_function(code, names)
        try:
            new_tensors, streams_after = self._draw(inputs, attributes)
            new_twins = {name: in_8_bits(tensor) for name, tensor in new_tensors.items()}
            arguments = [(self._tensors | new_tensors)[name] for name in names]
            twin_arguments = [(self._twins | new_twins)[name] for name in names]

            returned = run(*_copies(arguments))
            outputs = tensors_of(returned)
            twin_outputs = [in_8_bits(output) for output in tensors_of(run(*_copies(twin_arguments)))]
            require(0 < len(outputs) <= _MOST_RESULTS_OF_LINE)
            require(all(map(carries_signal, outputs, twin_outputs)))
            require(not kind.has_steps or is_steady(run, arguments, outputs))
            traced = make_fx(run, pre_dispatch=True)(*_copies(arguments)).graph
        except _REFUSALS:
            raise Unfit from None
        uses, op_pairs = self._read_nodes(traced, names, arguments)
        require(0 < len(uses) <= self.room_for_nodes)

        result_count = sum(len(line.results) for line in self.lines)
        results = [f"v{result_count + number}" for number in range(1, len(outputs) + 1)]
        return GraphLine(
            layer=kind.name,
            code=code,
            results=results,
            unpacks=not isinstance(returned, torch.Tensor),
            inputs=inputs,
            attributes=attributes,
            tensors=new_tensors | dict(zip(results, outputs, strict=True)),
            twins=new_twins | dict(zip(results, twin_outputs, strict=True)),
            uses=uses,
            op_pairs=op_pairs,
            streams_after=streams_after,
        )

    def _draw(
        self, inputs: Sequence[NewInput], attributes: Sequence[NewAttribute]
    ) -> tuple[dict[str, torch.Tensor], TensorStreams]:
        """Draw new tensors with the values that the finished case will give them."""
        torch.set_rng_state(self._streams.inputs)
        tensors = {new_input.name: eval(new_input.expression, namespace()) for new_input in inputs}
        after_inputs = torch.get_rng_state()
        torch.set_rng_state(self._streams.attributes)
        tensors |= {attribute.reference: eval(attribute.expression, namespace()) for attribute in attributes}
        require(all(tensor.numel() <= 2 * MOST_VALUES for tensor in tensors.values()))
        return tensors, TensorStreams(inputs=after_inputs, attributes=torch.get_rng_state())

    def _read_nodes(
        self, traced: torch.fx.Graph, names: Sequence[str], arguments: Sequence[torch.Tensor]
    ) -> tuple[list[Use], list[str]]:
        """Return the op and the facts of each node of a traced line, and the pairs of ops that it joins."""
        placeholders = traced.find_nodes(op="placeholder")
        name_of = dict(zip(placeholders, names, strict=True))
        value_of = partial(_value_of, dict(zip(placeholders, arguments, strict=True)))
        # A placeholder that is an earlier line's result stands for the last op of that line.
        last_ops = {result: line.uses[-1][0] for line in self.lines for result in line.results}
        op_of = {node: last_ops[name] for node, name in name_of.items() if name in last_ops}
        depends_on_input = {node for node, name in name_of.items() if not _is_attribute(name)}

        uses: list[Use] = []
        op_pairs = []
        for node in traced.nodes:
            if depends_on_input.intersection(node.all_input_nodes):
                depends_on_input.add(node)
            if not hasattr(node.target, "namespace"):
                continue
            op = graphs.op_name(node.target)
            if "_assert" in op:
                continue
            uses.append((op, features.of_node(node, value_of, depends_on_input.__contains__)))
            op_pairs += [f"{op_of[source]} -> {op}" for source in node.all_input_nodes if source in op_of]
            op_of[node] = op
        return uses, op_pairs

    def uses_near(self, names: Sequence[str]) -> list[Use]:
        """Return the nodes of the lines that are within two steps of these tensors."""
        # A line can be near by two paths, and must not count twice toward a trigger that repeats an op.
        near_lines = {id(line): line for line in self._lines_near(set(names), steps=2)}
        return [use for line in near_lines.values() for use in line.uses]

    def _lines_near(self, names: set[str], steps: int) -> Iterator[GraphLine]:
        """Yield the lines that make or read these tensors, and then those near the makers' own arguments."""
        if not steps:
            return
        for line in self.lines:
            makes_one = not names.isdisjoint(line.results)
            if makes_one or not names.isdisjoint(line.reads):
                yield line
            if makes_one:
                yield from self._lines_near(set(line.reads), steps - 1)


def _is_attribute(name: str) -> bool:
    return name.startswith("self.")


def _copies(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copy the arguments of a line, which may write to them."""
    return [tensor.clone() for tensor in tensors]


def _as_function(code: str, names: Sequence[str]) -> Callable[..., Any]:
    """Turn an expression into a function of the tensors that it names."""

    def run(*tensors: torch.Tensor) -> Any:
        variables = dict(zip(names, tensors, strict=True))
        attributes = {name.removeprefix("self."): tensor for name, tensor in variables.items()}
        return eval(code, {**namespace(), **variables, "self": SimpleNamespace(**attributes)})

    return run


def _value_of(arguments: Mapping[torch.fx.Node, torch.Tensor], node: torch.fx.Node) -> Any:
    """Return the real tensor of a placeholder, and what tracing knows of any other node."""
    return arguments[node] if node in arguments else node.meta.get("val")
