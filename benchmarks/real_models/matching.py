"""Finds the cuts of sketched models that hold a finding's trigger. Imports no torch.

A match only nominates a cut for a run, so matching is loose. `crediting` is the strict step.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from benchmarks.real_models.sketches import GraphSketch, SketchedModel, TensorSketch
from suite.flows import flow_named
from suite.graph.nodes import MAGNITUDE, NEGATIVE_INDEX, REFERENCE, Cut
from suite.probes.cache import short_digest
from suite.records import triggers
from suite.records.findings import FindingRecord
from suite.records.result import Status
from suite.records.triggers import Trigger

# An op with its facts, in a form that can be a dictionary's key.
_Use = tuple[str, tuple[str, ...]]
_ANY_OP = "any op"
# A finding stores the traits of its tensors only in its title, in the words of `ReducedModel.traits`.
_TRAIT = re.compile(
    rf"empty tensor|permuted tensor|dynamic shape|rank-[05-8]|u?int8 input|NaN|past int32|{MAGNITUDE}"
    rf"|{NEGATIVE_INDEX}"
)
_BATCH_NORM = "aten.batch_norm.default"
_TAKE_A_BATCH_NORM = ("aten.conv", "aten.linear")
# The PyTorch ops that are exported as each ONNX op. Only a run shows whether the attributes fit too.
_EXPORTED_AS = {
    "AveragePool": "avg_pool1d.default avg_pool2d.default",
    "GatherElements": "gather.default",
    "GridSample": "grid_sampler.default",
    "LogSoftmax": "log_softmax.int",
    "MaxPool": "max_pool2d.default",
    "Mod": "remainder.Scalar fmod.Scalar",
    "OneHot": "one_hot.default",
    "ReduceLogSumExp": "logsumexp.default",
    "Resize": "upsample_nearest2d.vec upsample_bilinear2d.vec upsample_bicubic2d.vec",
    "ScatterElements": "scatter.src scatter.value",
    "ScatterND": "index_put.default",
    "SpaceToDepth": "pixel_unshuffle.default",
    "TopK": "topk.default",
}


@dataclass(frozen=True)
class CutPlace:
    """Where a cut is in one model."""

    model: str
    graph_number: int
    cut: Cut


@dataclass(eq=False, kw_only=True)
class SharedCut:
    """A cut, with all the models that have the same ops, arguments, shapes and dtypes."""

    key: str
    # Cuts of one kind have the same ops with the same facts, and may differ in their sizes and numbers.
    kind: str
    uses: Sequence[_Use]
    # The tensors that go in and come out.
    tensors: Sequence[TensorSketch]
    # The first model that has the cut gives it its values.
    place: CutPlace
    models: set[str] = field(default_factory=set)

    @property
    def elements(self) -> int:
        return sum(tensor.elements for tensor in self.tensors)


@dataclass(frozen=True, eq=False, kw_only=True)
class SoughtTrigger:
    """One trigger of a finding, in terms of PyTorch's ops."""

    finding: str
    form: FindingRecord
    # The nodes as the finding stores them, and with only the facts without which no run is worth its time.
    uses: tuple[_Use, ...]
    required: tuple[_Use, ...]
    flows: Sequence[str]


@dataclass(frozen=True, eq=False)
class CandidateCut:
    """A cut that may fail in a flow as a finding does."""

    sought: SoughtTrigger
    cut: SharedCut
    flow: str
    # How many facts the cut lacks: of the trigger, and of the nearest of the finding's reduced models.
    distance: tuple[int, int]


def traits_in(*texts: str) -> set[str]:
    """Return what a title, or the traits of a cut, call unusual about the tensors, such as "rank-5"."""
    return {trait for text in texts for trait in _TRAIT.findall(text)}


def candidates_in(
    models: Iterable[SketchedModel], records: Sequence[FindingRecord]
) -> dict[str, list[CandidateCut]]:
    """Return the candidates of each finding that has any, by the finding's name."""
    sought_triggers = [
        sought for record in records for form in record.forms for sought in _sought(record.dir, form)
    ]
    cuts: dict[str, SharedCut] = {}
    # Many triggers require the same, so each requirement is looked for once.
    keys_by_requirement: dict[tuple[_Use, ...], set[str]] = {
        sought.required: set() for sought in sought_triggers
    }
    for model in models:
        for number, sketch in enumerate(model.graphs):
            matcher = GraphMatcher(sketch, model.name, number)
            for required, keys in keys_by_requirement.items():
                for cut in matcher.cuts(required):
                    cuts.setdefault(cut.key, cut).models.add(model.name)
                    keys.add(cut.key)

    candidates: dict[str, list[CandidateCut]] = defaultdict(list)
    for sought in sought_triggers:
        distances: dict[str, tuple[int, int]] = {}
        traits = traits_in(sought.form.title)
        for cut in (cuts[key] for key in sorted(keys_by_requirement[sought.required])):
            if _shapes_allow(traits, cut.tensors):
                if cut.kind not in distances:
                    distances[cut.kind] = _distance(sought, cut.uses)
                candidates[sought.finding] += [
                    CandidateCut(sought, cut, flow, distances[cut.kind]) for flow in sought.flows
                ]
    return dict(candidates)


def _sought(finding: str, form: FindingRecord) -> Iterator[SoughtTrigger]:
    """Yield each distinct trigger of one of a finding's forms."""
    if form.status == Status.MISMATCH and MAGNITUDE in traits_in(form.title):
        # Only trained weights could show that a model has such values.
        return
    stored = [_uses(trigger) for trigger in form.recognised_by]
    in_torch = [uses for uses in stored if all("." in op for op, _ in uses)]
    flows = form.flows
    if form.needs_state:
        # The fault is in the buffer, so any node that reads what was written will do.
        in_torch = [(uses[0], (_ANY_OP, ())) for uses in in_torch if uses[0][0].split(".")[1].endswith("_")]
    elif not in_torch:
        flows = [flow for flow in flows if flow_named(flow).takes_onnx]
        in_torch = [(source,) for uses in stored if len(uses) == 1 for source in _sources_of(*uses[0])]
    for uses in dict.fromkeys(in_torch):
        required = tuple((_plain_op(op), _required_facts(facts)) for op, facts in uses)
        yield SoughtTrigger(finding=finding, form=form, uses=uses, required=required, flows=flows)


def _uses(trigger: Trigger) -> tuple[_Use, ...]:
    return tuple((op, tuple(facts)) for op, facts in triggers.uses_in(trigger))


def _sources_of(onnx_op: str, facts: Sequence[str]) -> list[_Use]:
    """List the uses of PyTorch's ops from which the exporter may make this ONNX node."""
    dtypes = tuple(fact for fact in facts if fact.startswith("dtype: "))
    return [(f"aten.{op}", dtypes) for op in _EXPORTED_AS.get(onnx_op, "").split()]


def _plain_op(op: str) -> str:
    """Give one name to the ops that a lowering treats alike: `add_` and `add`, or `view` and `reshape`."""
    return re.sub(r"(?<!_)_\.", ".", op).replace("aten.view.default", "aten.reshape.default")


def _required_facts(facts: Sequence[str]) -> tuple[str, ...]:
    """Keep the facts that set a use apart. A sketch cannot show that a tensor holds a negative number."""
    essential = [fact for fact in triggers.essential(facts) if not fact.endswith(": negative")]
    return (*essential, *triggers.high_ranks(facts))


@cache
def _has_facts(facts: tuple[str, ...], required: tuple[str, ...]) -> bool:
    """Tell whether a node has these facts. HTP has no int64, so that counts as int32."""
    present, needed = ([fact.replace(": int64", ": int32") for fact in side] for side in (facts, required))
    return triggers.holds({"op": needed}, [("op", present)])


def _shapes_allow(traits: set[str], tensors: Sequence[TensorSketch]) -> bool:
    """Tell whether a cut's shapes have each of these traits that is about shapes. No sketch is dynamic."""
    for trait in traits:
        if trait.startswith("rank-") and all(trait != f"rank-{len(tensor.shape)}" for tensor in tensors):
            return False
        if trait == "dynamic shape" or (
            trait == "empty tensor" and all(tensor.elements for tensor in tensors)
        ):
            return False
    return True


def _distance(sought: SoughtTrigger, uses: Sequence[_Use]) -> tuple[int, int]:
    """Count the facts that these nodes lack: of a trigger, and of its finding's nearest reduced model."""
    present = {(_plain_op(op), fact) for op, facts in uses for fact in facts}

    def lacking(needed: Sequence[_Use]) -> int:
        return len({(_plain_op(op), fact) for op, facts in needed for fact in facts} - present)

    reduced_models = [_uses(culprit.trigger) for culprit in sought.form.culprits or ()]
    return lacking(sought.uses), min(map(lacking, reduced_models), default=0)


class GraphMatcher:
    """Finds cuts in one graph."""

    def __init__(self, sketch: GraphSketch, model: str, graph_number: int) -> None:
        self._sketch = sketch
        self._model = model
        self._graph_number = graph_number
        graph = sketch.graph
        self._steps = graph.steps
        self._varying = set(graph.varying)
        self._reads = [step.reads() for step in graph.steps]
        self._readers: dict[str, list[int]] = defaultdict(list)
        for index, names in enumerate(self._reads):
            for name in dict.fromkeys(names):
                self._readers[name].append(index)
        self._nodes_by_use: dict[str, dict[tuple[str, ...], list[int]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for index in graph.nodes:
            step = graph.steps[index]
            for op in (_plain_op(step.op), _ANY_OP):
                self._nodes_by_use[op][tuple(step.facts)].append(index)
        self._described: dict[tuple[int, ...], SharedCut | None] = {}

    def cuts(self, required: Sequence[_Use]) -> Iterator[SharedCut]:
        """Yield each cut of connected nodes that have these ops and facts, if it can stand alone."""
        if not all(op in self._nodes_by_use for op, _ in required):
            return
        fitting = [self._fitting(op, facts) for op, facts in required]
        for first in sorted(fitting[0]):
            for nodes in self._connected((first,), fitting[1:]):
                if nodes not in self._described:
                    self._described[nodes] = self._describe(nodes)
                if cut := self._described[nodes]:
                    yield cut

    def _fitting(self, op: str, required: tuple[str, ...]) -> set[int]:
        groups = self._nodes_by_use[op].items()
        return {index for facts, nodes in groups if _has_facts(facts, required) for index in nodes}

    def _connected(self, chosen: tuple[int, ...], fitting: Sequence[set[int]]) -> Iterator[tuple[int, ...]]:
        """Yield each way to add one node from each set, where every node reads an earlier one's result."""
        if not fitting:
            yield tuple(sorted(chosen))
            return
        results = (name for index in chosen for name in self._steps[index].results)
        readers = {reader for name in results for reader in self._readers[name]}
        for index in sorted(readers.intersection(fitting[0]).difference(chosen)):
            yield from self._connected((*chosen, index), fitting[1:])

    def _is_folded_away(self, nodes: tuple[int, ...]) -> bool:
        """Tell whether the first node is a batch norm that the whole model's lowering folds into a weight."""
        if self._steps[nodes[0]].op != _BATCH_NORM:
            return False
        source = self._reads[nodes[0]][0]
        return any(source in step.results and step.op.startswith(_TAKE_A_BATCH_NORM) for step in self._steps)

    def _describe(self, nodes: tuple[int, ...]) -> SharedCut | None:
        """Return these nodes as a cut, or None if they would be another program when taken alone."""
        graph, tensors = self._sketch.graph, self._sketch.tensors
        steps = [self._steps[index] for index in nodes]
        inside = [name for step in steps for name in step.results]
        needs = list(
            dict.fromkeys(name for index in nodes for name in self._reads[index] if name not in inside)
        )
        outputs = [
            name for name in inside if name in graph.outputs or set(self._readers[name]).difference(nodes)
        ]
        inputs = [name for name in needs if name in self._varying and name not in graph.state]
        overwritten = {name for index in nodes for name in self._sketch.overwrites.get(index, ())}
        # A model that writes to its input is lowered in another way than one that writes to an inner value.
        writes_outside = any(name not in inside and name not in graph.state for name in overwritten)
        if (
            writes_outside
            or self._is_folded_away(nodes)
            or not (inputs and outputs)
            or not all(name in tensors for name in (*needs, *outputs))
        ):
            return None

        numbers = {name: str(number) for number, name in enumerate([*needs, *inside])}
        uses = [(step.op, tuple(step.facts)) for step in steps]
        wiring = [
            [numbers[name] for name in names] for names in (*(self._reads[index] for index in nodes), outputs)
        ]
        code = [REFERENCE.sub(lambda match: f"v{numbers[match[1]]}", step.code()) for step in steps]
        # Whether an index, a mask or a cast goes wrong depends on the values, so those must be alike too.
        gives_floats = all(tensors[name].is_float for name in outputs)
        operands = [
            (
                "input" if name in inputs else graph.state.get(name, "buffer"),
                tensors[name].dtype,
                tensors[name].shape,
                "" if gives_floats and tensors[name].is_float else tensors[name].origin,
            )
            for name in needs
        ]
        return SharedCut(
            key=short_digest(repr((code, wiring, operands))),
            kind=short_digest(repr((uses, wiring))),
            uses=uses,
            tensors=[tensors[name] for name in (*needs, *outputs)],
            place=CutPlace(self._model, self._graph_number, Cut(nodes, tuple(outputs))),
        )
