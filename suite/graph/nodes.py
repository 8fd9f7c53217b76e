"""A model as a list of steps, a cut of those steps, and the small model that a cut makes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from suite.records.triggers import Use, trigger_from

# How a step's text refers to a value.
REFERENCE = re.compile(r"\$\{(\w+)\}")
MAGNITUDE, NEGATIVE_INDEX = "values up to", "a negative index"


@dataclass(frozen=True)
class Respelling:
    """Another way to write a step: what to do, what that avoids, and the change to its code."""

    advice: str
    avoids: str
    replaced: Mapping[str, str] = field(default_factory=dict)
    keywords: Mapping[str, str] = field(default_factory=dict)
    suffix: str = ""


@dataclass(frozen=True, kw_only=True)
class Step:
    """One node. An op's several outputs are one step's results."""

    op: str
    results: Sequence[str]
    unpacks: bool = False
    # Empty where the one argument is the whole expression, as in `x + y`.
    function: str = ""
    arguments: Sequence[str] = ()
    # The optional arguments that are not at their defaults.
    keywords: Mapping[str, str] = field(default_factory=dict)
    # For each value read, the name of the parameter that takes it.
    roles: Mapping[str, str] = field(default_factory=dict)
    # Arguments that choose an algorithm, such as a padding mode.
    modes: Sequence[str] = ()
    # What its required arguments choose: a flag that is set, a dtype, or a tensor that is left out.
    choices: Sequence[str] = ()
    # It computes a size or another number. A cut takes it along where needed, and it counts as no node.
    glue: bool = False
    mutates: bool = False
    suffix: str = ""
    name: str = ""
    module: str = ""
    line: str = ""
    # As `flows.features` gives them.
    facts: Sequence[str] = ()
    respellings: Sequence[Respelling] = ()

    def respelled(self, advice: str) -> "Step":
        if not (way := next((each for each in self.respellings if each.advice == advice), None)):
            return self

        def changed(text: str) -> str:
            for old, new in way.replaced.items():
                text = text.replace(old, new)
            return text

        keywords = {name: changed(text) for name, text in self.keywords.items()} | dict(way.keywords)
        step = replace(
            self,
            function=changed(self.function),
            arguments=[*map(changed, self.arguments)],
            keywords=keywords,
        )
        return replace(step, suffix=way.suffix)

    def code(self, without: Iterable[str] = ()) -> str:
        keywords = [f"{name}={text}" for name, text in self.keywords.items() if name not in without]
        arguments = ", ".join([*self.arguments, *keywords])
        return f"{self.function}({arguments}){self.suffix}" if self.function or self.suffix else arguments

    def reads(self, without: Iterable[str] = ()) -> list[str]:
        return REFERENCE.findall(self.code(without))

    @property
    def family(self) -> str:
        """The op without its overload, its in-place mark and its number of dimensions."""
        name = self.op.split(".")[1] if "." in self.op else self.op
        return re.sub(r"[123]d", "", name.strip("_")) or name


@dataclass(frozen=True, kw_only=True)
class Graph:
    """Its tensors are in the folder that it was read into."""

    onnx: bool = False
    steps: Sequence[Step]
    inputs: Sequence[str]
    outputs: Sequence[str]
    # Each stored tensor: "parameter", "buffer" or "constant".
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
    one_call: bool = False
    # Seeded or rounded values in place of the real ones.
    tidy: bool = False
    # Each call works on a copy of the mutated buffers.
    stateless: bool = False
    # The advice of the respelling to use, in each step that has it.
    respelled: str = ""
    # With no negative index, if it had one; or else with inputs that are finite and near 1.
    ordinary: bool = False

    def dropped(self, index: int) -> list[str]:
        return [name for step, name in self.without if step == index]


@dataclass(frozen=True)
class Boundary:
    steps: Sequence[int]
    # The values that come from outside, each with the first step that reads it.
    needs: Mapping[str, int]
    outputs: Sequence[str]


def boundary(graph: Graph, cut: Cut) -> Boundary:
    makers = {name: index for index, step in enumerate(graph.steps) for name in step.results}
    kept, waiting = set(cut.nodes), list(cut.nodes)
    while waiting:
        index = waiting.pop()
        for name in graph.steps[index].reads(cut.dropped(index)):
            if name in makers and graph.steps[makers[name]].glue and makers[name] not in kept:
                kept.add(makers[name])
                waiting.append(makers[name])

    steps = sorted(kept)
    made = [name for index in steps for name in graph.steps[index].results]
    inside, read = set(made), set()
    needs: dict[str, int] = {}
    for index in steps:
        for name in graph.steps[index].reads(cut.dropped(index)):
            read.add(name)
            if name not in inside:
                needs.setdefault(name, index)

    if cut.nodes == graph.nodes and not (cut.outputs or cut.without):
        # An unused input, or one that is returned as it is, may be the very fault.
        spare = [name for name in (*graph.inputs, *graph.outputs) if name not in inside]
        ordered = dict.fromkeys([*graph.inputs, *needs, *spare])
        return Boundary(steps, {name: needs.get(name, 0) for name in ordered}, graph.outputs)
    wanted = {name for index, step in enumerate(graph.steps) if index not in kept for name in step.reads()}
    outputs = [name for name in graph.outputs if name in inside]
    outputs += [name for name in made if name in wanted and name not in read and name not in outputs]
    return Boundary(steps, needs, cut.outputs or outputs or made[-1:])


def indices_in(graph: Graph, edge: Boundary) -> list[str]:
    """The values from outside that a step takes as indices."""
    roles = {name: role for index in edge.steps for name, role in graph.steps[index].roles.items()}
    return [name for name in edge.needs if roles.get(name) in ("index", "indices")]


def has_dead_node(graph: Graph, cut: Cut) -> bool:
    """Nobody writes a model with one."""
    edge = boundary(graph, cut)
    used = {
        *edge.outputs,
        *(name for index in edge.steps for name in graph.steps[index].reads(cut.dropped(index))),
    }
    return any(
        not (graph.steps[index].mutates or used.intersection(graph.steps[index].results))
        for index in cut.nodes
    )


def trigger_of(graph: Graph, cut: Cut) -> dict[str, Sequence[str]]:
    """Return the cut's nodes as a trigger, without the arguments that the fault was seen not to need."""
    uses: list[Use] = []
    for index in cut.nodes:
        step, dropped = graph.steps[index], cut.dropped(index)
        uses.append((step.op, [fact for fact in step.facts if fact.partition(":")[0] not in dropped]))
    return trigger_from(uses)


@dataclass(frozen=True, kw_only=True)
class ReducedModel:
    """A cut as a model of its own. The probes run it, and repro.py holds the same source."""

    # Defines `model` and `inputs`, and where they apply `calls`, `calibration` and `dynamic_shapes`.
    source: str
    imports: Sequence[str] = ()
    side_files: Sequence[str] = ()
    # The statements of `forward`, or the nodes of an ONNX graph.
    lines: Sequence[str] = ()
    # The graph's name for each value that is returned.
    outputs: Sequence[str] = ()
    # Each tensor that goes in, as [name, dtype, shape].
    tensors: Sequence[Sequence[Any]] = ()
    # How many of those are inputs. The rest are stored.
    inputs: int = 1
    # What is unusual about those tensors, in words.
    traits: Sequence[str] = ()
    calls: int = 1
    calibration: int = 0
    dynamic: bool = False
    mutated_inputs: Sequence[int] = ()
    mutated_buffers: Sequence[str] = ()
    finite_outputs: bool = True
    quantized: bool = False
    # Whether any of the original model's values are in it.
    real_values: bool = False
    # An op that exists only once the case's own code has run.
    custom_op: str = ""

    @property
    def extreme(self) -> bool:
        """Whether its values are so large or so small that a step inside an op could lose them in fp16."""
        # Where several ops are needed, none of them failed alone.
        return len(self.lines) <= 2 and any(each.startswith(MAGNITUDE) for each in self.traits)
