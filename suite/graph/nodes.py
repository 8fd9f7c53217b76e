"""A model as a list of steps, a cut of those steps, and the small model that a cut makes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from suite.graph.variations import Variation, VariationKind
from suite.records.triggers import Use, trigger_from

# A step's code refers to a value as `${name}`.
REFERENCE = re.compile(r"\$\{(\w+)\}")
# The words for two traits, which titles use too.
MAGNITUDE = "values up to"
NEGATIVE_INDEX = "a negative index"


def reference_to(name: str) -> str:
    """Return the text by which a step's code refers to a value."""
    return f"${{{name}}}"


@dataclass(frozen=True, kw_only=True)
class Step:
    """One node of a model's graph. An op with several outputs is one step with several results."""

    op: str
    results: Sequence[str]
    # Whether the call returns a tuple, whose items are the results.
    unpacks: bool = False
    # Empty where the one argument is the whole expression, as in `x + y`.
    function: str = ""
    arguments: Sequence[str] = ()
    # The names of the op's required parameters. A method's call has no argument for the first one.
    parameters: Sequence[str] = ()
    # The optional arguments that are not at their defaults.
    keywords: Mapping[str, str] = field(default_factory=dict)
    # For an ONNX node, the source of each small constant input that serves as an argument, by its role.
    constant_inputs: Mapping[str, str] = field(default_factory=dict)
    # For each attribute of an ONNX node that is a string, the source of the other values that it may have.
    alternatives: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # For each value read, the name of the parameter that takes it.
    roles: Mapping[str, str] = field(default_factory=dict)
    # Arguments that choose an algorithm, such as a padding mode.
    modes: Sequence[str] = ()
    # What the required arguments choose: a flag that is set, a dtype, or a tensor that is left out.
    choices: Sequence[str] = ()
    # Glue computes a size or another number. A cut takes glue along where needed, and does not count it.
    glue: bool = False
    mutates: bool = False
    # The node's name in the graph, and the module and the line of source that made the node.
    name: str = ""
    module: str = ""
    line: str = ""
    # What sets this use of the op apart from others, in the words of `flows.features`.
    facts: Sequence[str] = ()

    @property
    def named_arguments(self) -> dict[str, str]:
        """Return the source of each argument of a call, by its parameter's name."""
        required = zip(
            reversed(self.parameters), reversed(self.arguments if self.function else ()), strict=False
        )
        named = {name: code.removeprefix(f"{name}=") for name, code in reversed(list(required))}
        return {**named, **self.constant_inputs, **self.keywords}

    def with_argument(self, name: str, code: str) -> "Step":
        """Return the step with this source in place of one of its `named_arguments`."""
        if name in self.keywords:
            return replace(self, keywords={**self.keywords, name: code})
        arguments = list(self.arguments)
        from_end = self.parameters.index(name) - len(self.parameters)
        arguments[from_end] = f"{name}={code}" if arguments[from_end].startswith(f"{name}=") else code
        return replace(self, arguments=arguments)

    def code(self, without: Collection[str] = ()) -> str:
        """Return the step as an expression, leaving out the keyword arguments named in `without`."""
        keywords = [f"{name}={code}" for name, code in self.keywords.items() if name not in without]
        arguments = ", ".join([*self.arguments, *keywords])
        return f"{self.function}({arguments})" if self.function else arguments

    def reads(self, without: Collection[str] = ()) -> list[str]:
        """Return the names of the values that `code(without)` refers to."""
        return REFERENCE.findall(self.code(without))

    @property
    def family(self) -> str:
        """Return the op's name without its overload, its in-place mark and its number of dimensions."""
        name = self.op.split(".")[1] if "." in self.op else self.op
        return re.sub(r"[123]d", "", name.strip("_")) or name


def readers_by_value(steps: Sequence[Step]) -> Mapping[str, list[Step]]:
    """Return the steps that read each value. A value that no step reads gives an empty list."""
    readers = defaultdict(list)
    for step in steps:
        for name in step.reads():
            readers[name].append(step)
    return readers


def values_that_vary(steps: Iterable[Step], sources: Iterable[str]) -> set[str]:
    """Return the sources, and every value that the steps compute from any of them."""
    varying = set(sources)
    for step in steps:
        if varying.intersection(step.reads()):
            varying.update(step.results)
    return varying


@dataclass(frozen=True, kw_only=True)
class Graph:
    """A model's steps, in order. Its tensors are kept apart, in the folder that the model was read into."""

    onnx: bool = False
    steps: Sequence[Step]
    inputs: Sequence[str]
    outputs: Sequence[str]
    # The kind of each stored tensor: "parameter", "buffer" or "constant".
    state: Mapping[str, str] = field(default_factory=dict)
    # The values that depend on an input or on mutated state.
    varying: Sequence[str] = ()
    # For each value, its dynamic axes: [axis, symbol or None, least, greatest or None].
    dynamic: Mapping[str, Sequence[Sequence[Any]]] = field(default_factory=dict)
    # The source of the functions that control flow calls, by name.
    helpers: Mapping[str, str] = field(default_factory=dict)
    # Whether there is more than one call, or separate calibration data, or a dynamic shape.
    several_calls: bool = False

    @property
    def nodes(self) -> tuple[int, ...]:
        """Return the positions of the steps that are not glue."""
        return tuple(index for index, step in enumerate(self.steps) if not step.glue)


@dataclass(frozen=True)
class Cut:
    """Some of a graph's nodes, and the simplifications made to them."""

    nodes: tuple[int, ...]
    # Where given, only these values are returned.
    outputs: tuple[str, ...] = ()
    # Optional arguments left at their defaults, each with its step.
    without: tuple[tuple[int, str], ...] = ()
    # Each size that is replaced by a smaller one, in every tensor.
    sizes: tuple[tuple[int, int], ...] = ()
    # Only the first call is kept, with no calibration data and no dynamic shapes.
    one_call: bool = False
    # Seeded or rounded values take the place of the real ones.
    tidy: bool = False
    # Each call works on a copy of the mutated buffers.
    stateless: bool = False
    # The name of a rewrite that the cut is lowered with, through a recipe. The cut's source stays as it is.
    rewrite: str = ""
    # Negative indices are made positive. A cut that has none gets inputs that are finite and near 1.
    ordinary: bool = False
    variation: Variation | None = None

    def step(self, graph: Graph, index: int) -> Step:
        """Return one of the graph's steps, with this cut's variation."""
        step, variation = graph.steps[index], self.variation
        if variation and variation.kind is VariationKind.ARGUMENT and variation.position == index:
            return step.with_argument(variation.name, variation.value)
        return step

    def inputs(self, graph: Graph) -> list[str]:
        """Return the values from outside that become the cut's inputs. The others become its constants."""
        varying = set(graph.varying).difference(graph.state)
        inputs = [name for name in boundary(graph, self).needs if name in varying]
        return [name for name in inputs if not (self.variation and self.variation.makes_constant(name))]

    def dropped(self, index: int) -> list[str]:
        """Return the names of the optional arguments that are left out of one step."""
        return [name for step, name in self.without if step == index]


@dataclass(frozen=True)
class Boundary:
    """What is inside a cut, and which values cross its border."""

    # The positions of the cut's nodes, and of the glue that they need.
    steps: Sequence[int]
    # The values that come from outside, each with the first step that reads it.
    needs: Mapping[str, int]
    outputs: Sequence[str]


def boundary(graph: Graph, cut: Cut) -> Boundary:
    """Work out which steps a cut takes along, which values it must be given, and which it returns."""
    steps = _with_glue(graph, cut)
    computed = [name for index in steps for name in graph.steps[index].results]
    inside = set(computed)
    first_readers: dict[str, int] = {}
    for index in steps:
        for name in _reads_in_cut(graph, cut, index):
            first_readers.setdefault(name, index)
    needs = {name: index for name, index in first_readers.items() if name not in inside}

    if cut.nodes == graph.nodes and not (cut.outputs or cut.without):
        # An unused input, or one that is returned as it is, may be the very fault.
        passed_through = [name for name in graph.outputs if name not in inside]
        ordered = dict.fromkeys([*graph.inputs, *needs, *passed_through])
        return Boundary(steps, {name: needs.get(name, 0) for name in ordered}, graph.outputs)

    left_out = set(range(len(graph.steps))).difference(steps)
    read_outside = {name for index in left_out for name in graph.steps[index].reads()}
    outputs = [name for name in graph.outputs if name in inside]
    outputs += [
        name
        for name in computed
        if name in read_outside and name not in first_readers and name not in outputs
    ]
    return Boundary(steps, needs, cut.outputs or outputs or computed[-1:])


def _with_glue(graph: Graph, cut: Cut) -> list[int]:
    """Return the positions of the cut's nodes and of all the glue that they read, in order."""
    glue_makers = {
        name: index for index, step in enumerate(graph.steps) if step.glue for name in step.results
    }
    kept = set(cut.nodes)
    waiting = list(cut.nodes)
    while waiting:
        for name in _reads_in_cut(graph, cut, waiting.pop()):
            if name in glue_makers and glue_makers[name] not in kept:
                kept.add(glue_makers[name])
                waiting.append(glue_makers[name])
    return sorted(kept)


def _reads_in_cut(graph: Graph, cut: Cut, index: int) -> list[str]:
    return graph.steps[index].reads(cut.dropped(index))


def indices_in(graph: Graph, border: Boundary) -> list[str]:
    """Return the values from outside a cut that one of its steps takes as indices."""
    roles = {name: role for index in border.steps for name, role in graph.steps[index].roles.items()}
    return [name for name in border.needs if roles.get(name) in ("index", "indices")]


def has_dead_node(graph: Graph, cut: Cut) -> bool:
    """Tell whether a node of the cut has no effect on its outputs. Nobody would write such a model."""
    border = boundary(graph, cut)
    used = set(border.outputs)
    for index in border.steps:
        used.update(_reads_in_cut(graph, cut, index))
    steps = (graph.steps[index] for index in cut.nodes)
    return any(not step.mutates and used.isdisjoint(step.results) for step in steps)


def trigger_of(graph: Graph, cut: Cut) -> dict[str, Sequence[str]]:
    """Return the cut's nodes as a trigger, without the arguments that the fault was seen not to need."""
    uses: list[Use] = []
    for index in cut.nodes:
        step = graph.steps[index]
        dropped = cut.dropped(index)
        uses.append((step.op, [fact for fact in step.facts if _parameter_of(fact) not in dropped]))
    return trigger_from(uses)


def _parameter_of(fact: str) -> str:
    """Return the parameter that a fact is about, such as `dim` for `dim: negative`."""
    return fact.partition(":")[0]


class Trait(StrEnum):
    """Something unusual about the tensors of a reduced model."""

    PERMUTED = "permuted"
    EMPTY = "empty"
    NEGATIVE_INDEX = "negative index"
    NOT_FINITE = "not finite"
    NOT_FLOAT = "not float"
    PAST_INT32 = "past int32"
    RANK = "rank"
    # The values are very large or very small.
    MAGNITUDE = "magnitude"
    DYNAMIC_SHAPE = "dynamic shape"


@dataclass(frozen=True, kw_only=True)
class ReducedModel:
    """A cut as a model of its own. The probes run it, and repro.py holds the same source."""

    # Defines `model` and `inputs`, and where they apply `calls`, `calibration` and `dynamic_shapes`.
    source: str
    imports: Sequence[str] = ()
    side_files: Sequence[str] = ()
    # The statements of `forward`, or the ops of an ONNX graph.
    lines: Sequence[str] = ()
    # The graph's name for each value that is returned.
    outputs: Sequence[str] = ()
    # Each tensor that goes in, as [name, dtype, shape].
    tensors: Sequence[Sequence[Any]] = ()
    # How many of the tensors are inputs. The rest are stored in the model.
    inputs: int = 1
    # What is unusual about the tensors: each trait for code to test, with the words for a title.
    unusual: Mapping[Trait, str] = field(default_factory=dict)
    # The numbers of calls to judge and to calibrate on.
    calls: int = 1
    calibration: int = 0
    dynamic: bool = False
    mutated_inputs: Sequence[int] = ()
    mutated_buffers: Sequence[str] = ()
    finite_outputs: bool = True
    quantized: bool = False
    # Whether the source or a side file holds any of the original model's values.
    real_values: bool = False
    # An op that exists only once the case's own code has run.
    custom_op: str = ""

    @property
    def first_shape(self) -> Sequence[Any]:
        """Return the shape of the first tensor that goes in, which is empty if there is no such tensor."""
        if not self.tensors:
            return ()
        _, _, shape = self.tensors[0]
        return shape

    @property
    def traits(self) -> list[str]:
        """Return what is unusual about the tensors, in words."""
        return list(self.unusual.values())

    @property
    def extreme(self) -> bool:
        """Tell whether the values are so large or small that a step inside an op could lose them in fp16."""
        # Where several ops are needed, none of them failed alone.
        return len(self.lines) <= 2 and Trait.MAGNITUDE in self.unusual
