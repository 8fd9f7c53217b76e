"""Varies a failing model until it passes. The change that it takes shows what triggers the fault.

No variation names an op. A variation that makes no valid model is passed over.
"""

import ast
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from suite.graph.nodes import Cut, ReducedModel, Trait, has_dead_node
from suite.graph.variations import Variation, VariationKind
from suite.probes.outcome import OutOfTime, ProbeResult
from suite.probes.prober import Prober
from suite.probes.reduce import Reduction
from suite.probes.symptom import framework_of_result
from suite.records.result import Result, Stage, Status
from suite.report.text import span
from suite.triage.common import short_name
from suite.triage.rewritings import rewrites_for

# The search gives up after this many valid models have failed.
_MOST_RUNS = 10
# In a larger model, the variations are too many to tell anything.
_MOST_NODES = 6
_USUAL_EPSILON = 1e-5
# These arguments change no answer in inference.
_IDLE_ARGUMENTS = ("momentum", "cudnn_enabled", "cudnn_enable")
_SET_FLAGS = ("True", "1")
# The trigger of a fault that goes once the model returns only its first output.
LATER_OUTPUTS = "a later output in use"


@dataclass(frozen=True, kw_only=True)
class ModelChange:
    """One way to change a reduced model. Both of its phrases are Markdown, and follow the word "with"."""

    cut: Cut
    # What the failing model has, and what the changed model has in its place.
    trigger: str
    replacement: str
    # The argument that is changed, or the trait of the tensors that is removed.
    argument: str = ""
    trait: Trait | None = None
    # The value that the failing model gives that argument, if it is a literal.
    value: Any = None

    @property
    def kind(self) -> VariationKind | None:
        return self.cut.variation.kind if self.cut.variation else None


@dataclass(frozen=True)
class NearestPass:
    """A change with which the failing model is right, and the changed model's run."""

    change: ModelChange
    run: ProbeResult

    @property
    def sentence(self) -> str:
        place = " on HTP" if self.run.result.partitions and not self.run.result.control else ""
        in_place = f", in place of {self.change.trigger}" if self.change.trigger else ""
        return f"The model is right{place} with {self.change.replacement}{in_place}."


def search(
    prober: Prober, reduction: Reduction, seconds: float, *, converts: bool = False
) -> tuple[NearestPass | None, list[ModelChange]]:
    """Return the first change with which the reduced model passes, and those with which it still failed."""
    still_failing: list[ModelChange] = []
    candidates = changes(prober, reduction, converts=converts)
    valid = (change for change in candidates if _is_another_model(prober, reduction, change))
    with suppress(OutOfTime):
        for change in islice(valid, _MOST_RUNS):
            run = _run(prober, reduction, change, seconds)
            if is_mended(run.result, reduction.failing_run.result):
                return NearestPass(
                    change, _run(prober, reduction, change, seconds, inspect=True)
                ), still_failing
            if run.symptom.same_way(reduction.failing_run.symptom):
                still_failing.append(change)
    return None, still_failing


def passes_with(prober: Prober, reduction: Reduction, change: ModelChange, seconds: float) -> bool:
    """Tell whether a changed model is valid, and is seen to pass."""
    with suppress(OutOfTime):
        if _is_another_model(prober, reduction, change):
            return is_mended(_run(prober, reduction, change, seconds).result, reduction.failing_run.result)
    return False


def is_mended(result: Result, failing: Result) -> bool:
    """Tell whether a result is right, and not merely because an op has left the backend."""
    if result.status is Status.FALLBACK:
        return bool(result.partitions) and result.fallback_ops.keys() <= failing.fallback_ops.keys()
    return result.status is Status.PASS


def changes(prober: Prober, reduction: Reduction, *, converts: bool = True) -> Iterator[ModelChange]:
    """Yield the changes that are worth trying, starting with those that remove something unusual.

    `converts` says that the model may be wrong in a conversion between floats, integers and booleans.
    """
    model = prober.reduced(reduction.failure, reduction.cut)
    if model and len(reduction.cut.nodes) <= _MOST_NODES:
        rewrite_changes = partial(_rewrite_changes, prober)
        if converts:
            yield from _value_changes(reduction, model)
        for propose in (
            _trait_changes,
            _output_changes,
            _input_changes,
            _short_axis_changes,
            _argument_changes,
            rewrite_changes,
            _rank_changes,
            _last_op_changes,
        ):
            yield from propose(reduction, model)


def _is_another_model(prober: Prober, reduction: Reduction, change: ModelChange) -> bool:
    """Tell whether a change gives a valid model that differs from the failing one."""
    if change.cut.rewrite:
        return True
    model, changed = (prober.reduced(reduction.failure, cut) for cut in (reduction.cut, change.cut))
    # Values that are too many for the source are in a side file, and only they may have changed.
    return bool(model and changed and (changed.source != model.source or changed.side_files))


def _run(
    prober: Prober, reduction: Reduction, change: ModelChange, seconds: float, *, inspect: bool = False
) -> ProbeResult:
    """Run a changed model. A fault of the export needs no QNN, whose own faults could hide a pass."""
    result = reduction.failing_run.result
    flow = framework_of_result(result).control if result.stage is Stage.EXPORT else None
    return prober.probe(
        reduction.failure, change.cut, flow=flow, inspect=inspect and not flow, within=seconds
    )


def _varied(cut: Cut, kind: VariationKind, **fields: Any) -> Cut:
    return replace(cut, variation=Variation(kind, **fields))


def _trait_changes(reduction: Reduction, model: ReducedModel) -> Iterator[ModelChange]:
    """Remove one unusual trait of the tensors."""
    cut, ordinary = reduction.cut, replace(reduction.cut, ordinary=True)
    is_scalar = bool(model.tensors) and not model.first_shape
    usual_rank = VariationKind.HIGHER_RANK if is_scalar else VariationKind.LOWER_RANK
    remedies = {
        Trait.EMPTY: (_varied(cut, VariationKind.NOT_EMPTY), "a length of 2 for each length of 0"),
        Trait.RANK: (_varied(cut, usual_rank), "a rank-1 input" if is_scalar else "no first axis"),
        Trait.PERMUTED: (_varied(cut, VariationKind.CONTIGUOUS), "contiguous tensors"),
        Trait.DYNAMIC_SHAPE: (replace(cut, one_call=True), "fixed shapes"),
        Trait.NEGATIVE_INDEX: (ordinary, "indices that count from 0"),
        Trait.NOT_FINITE: (ordinary, "finite inputs"),
        Trait.NOT_FLOAT: (_varied(cut, VariationKind.FLOAT_INPUT), "float32 input"),
        Trait.MAGNITUDE: (ordinary, "inputs near 1"),
    }
    for trait, (changed, replacement) in remedies.items():
        if trait in model.unusual:
            yield ModelChange(cut=changed, trigger=model.unusual[trait], replacement=replacement, trait=trait)


def _value_changes(reduction: Reduction, model: ReducedModel) -> Iterator[ModelChange]:
    """Take away the values on which a conversion to another kind of number can go wrong."""
    if not model.tensors or model.unusual.keys() & {Trait.NOT_FINITE, Trait.NEGATIVE_INDEX}:
        return
    remedies = {VariationKind.WHOLE_NUMBERS: ("fractional values", "whole numbers")}
    if Trait.NOT_FLOAT in model.unusual:
        remedies = {
            VariationKind.NOT_NEGATIVE: ("negative integers", "absolute values"),
            VariationKind.ZERO_OR_ONE: ("integers other than 0 and 1", "only 0 and 1"),
        }
    for kind, (trigger, replacement) in remedies.items():
        yield ModelChange(cut=_varied(reduction.cut, kind), trigger=trigger, replacement=replacement)


def _output_changes(reduction: Reduction, model: ReducedModel) -> Iterator[ModelChange]:
    """Return only the first output of a lone op. For a wrong answer, that would merely hide the rest."""
    is_wrong_answer = reduction.failing_run.result.status is Status.MISMATCH
    if len(reduction.cut.nodes) == 1 and len(model.outputs) > 1 and not is_wrong_answer:
        cut = replace(reduction.cut, outputs=(model.outputs[0],))
        yield ModelChange(cut=cut, trigger=LATER_OUTPUTS, replacement="only the first output in use")


def _input_changes(reduction: Reduction, model: ReducedModel) -> Iterator[ModelChange]:
    """Make each input after the first a constant, as a weight usually is."""
    inputs = list(zip(reduction.cut.inputs(reduction.graph), model.tensors, strict=False))
    for value, (variable, _, _) in inputs[1:]:
        yield ModelChange(
            cut=_varied(reduction.cut, VariationKind.CONSTANT_INPUT, name=value),
            trigger=f"{span(variable)} as an input",
            replacement=f"{span(variable)} as a constant",
        )


def _argument_changes(reduction: Reduction, model: ReducedModel) -> Iterator[ModelChange]:
    """Leave out each optional argument, and then give each plain argument a more usual value."""
    graph, cut = reduction.graph, reduction.cut
    arguments = [
        (index, name, code)
        for index in cut.nodes
        for name, code in graph.steps[index].named_arguments.items()
        if name not in (*cut.dropped(index), *_IDLE_ARGUMENTS)
    ]
    last_first = arguments[::-1]
    # A flag that is set is usually the rarest, as `ceil_mode` is beside `stride`, and then the last argument.
    for index, name, code in sorted(last_first, key=lambda argument: argument[2] not in _SET_FLAGS):
        without = replace(cut, without=(*cut.without, (index, name)))
        if name in graph.steps[index].keywords and not has_dead_node(graph, without):
            yield ModelChange(
                cut=without,
                trigger=span(name if literal_in(code) is None else f"{name}={code}"),
                replacement=f"the default {span(name)}",
                argument=name,
                value=literal_in(code),
            )
    # A few wrong booleans may all come right by chance along another axis.
    has_wrong_booleans = reduction.failing_run.symptom.output_kind == "bool"
    for index, name, code in last_first:
        if has_wrong_booleans and names_an_axis(name):
            continue
        for value in other_values(name, literal_in(code)):
            yield ModelChange(
                cut=_varied(cut, VariationKind.ARGUMENT, position=index, name=name, value=repr(value)),
                trigger=span(f"{name}={code}"),
                replacement=span(f"{name}={value!r}"),
                argument=name,
                value=literal_in(code),
            )


def names_an_axis(argument: str) -> bool:
    return argument.startswith(("dim", "axis", "axes"))


def literal_in(code: str) -> Any:
    """Return the value of an argument's source, or None if it is not a literal."""
    try:
        value = ast.literal_eval(code)
    except (ValueError, SyntaxError):
        return None
    return None if value is Ellipsis else value


def other_values(name: str, value: Any) -> list[Any]:
    """List at most two values to try in place of an argument's, starting with the most usual."""
    candidates: Sequence[Any] = ()
    if isinstance(value, bool):
        candidates = [not value]
    elif isinstance(value, float):
        candidates = [_USUAL_EPSILON] if name.startswith("eps") else [2.0 if value > 0 else -value, 1.0]
    elif isinstance(value, int):
        candidates = [-1, 1, 0] if names_an_axis(name) else [1, 2]
    elif isinstance(value, list) and value and all(type(number) in (int, float) for number in value):
        positive = [abs(number) for number in value]
        even = [max(positive)] * len(value)
        smaller = [number - 1 if number > 1 else number for number in positive]
        whole = [type(number)(math.ceil(number)) for number in positive]
        candidates = [whole, even, smaller, [number + 1 for number in positive]]
        if names_an_axis(name):
            # An axis that is named twice makes no sensible model.
            candidates = [axes for axes in (*candidates, value[-1:]) if len(set(axes)) == len(axes)]
    distinct = {repr(candidate): candidate for candidate in candidates if candidate != value}
    return list(distinct.values())[:2]


def _rewrite_changes(prober: Prober, reduction: Reduction, model: ReducedModel) -> Iterator[ModelChange]:
    """Apply each rewrite that avoids something in particular."""
    for rewrite in rewrites_for(prober, reduction):
        if rewrite.avoids:
            cut = replace(reduction.cut, rewrite=rewrite.name)
            yield ModelChange(cut=cut, trigger=rewrite.avoids, replacement=f"one change ({rewrite.advice})")


def _short_axis_changes(reduction: Reduction, model: ReducedModel) -> Iterator[ModelChange]:
    """Lengthen each axis of length 1. Another `dim` would avoid such an axis too, and hide the trigger."""
    shape = model.first_shape if model.inputs else ()
    # A batch of one is usual, so the first axis is left alone.
    for axis in reversed(range(1, len(shape))):
        if shape[axis] == 1:
            longer = _varied(reduction.cut, VariationKind.LONGER_AXIS, position=axis)
            yield ModelChange(
                cut=longer, trigger=f"a length of 1 along axis {axis}", replacement="a length of 2"
            )


def _rank_changes(reduction: Reduction, model: ReducedModel) -> Iterator[ModelChange]:
    """Add an axis to the inputs, and then drop one."""
    if not (model.tensors and model.inputs):
        return
    cut, shape = reduction.cut, model.first_shape
    if Trait.RANK in model.unusual:
        return
    ranks = {VariationKind.HIGHER_RANK: len(shape) + 1}
    # Dropping a longer axis drops values too, and those may be the very ones that come out wrong.
    if reduction.failing_run.result.status is not Status.MISMATCH or list(shape[:1]) == [1]:
        ranks[VariationKind.LOWER_RANK] = len(shape) - 1
    for kind, rank in ranks.items():
        trigger = f"rank-{len(shape)} input"
        yield ModelChange(cut=_varied(cut, kind), trigger=trigger, replacement=f"rank-{rank} input")


def _last_op_changes(reduction: Reduction, model: ReducedModel) -> Iterator[ModelChange]:
    """Leave out the last op. This names no trigger, since a title has the ops already."""
    if len(reduction.cut.nodes) > 1:
        *others, last = reduction.cut.nodes
        op = span(short_name(reduction.graph.steps[last].op))
        yield ModelChange(
            cut=replace(reduction.cut, nodes=tuple(others), outputs=()), trigger="", replacement=f"no {op}"
        )
