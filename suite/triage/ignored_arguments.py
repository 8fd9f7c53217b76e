"""Looks for an argument that changes a model's right answer, and not the graph that QNN is given."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from suite.graph.nodes import Cut
from suite.graph.variations import Variation, VariationKind
from suite.probes.outcome import ProbeResult
from suite.probes.prober import Prober
from suite.probes.reduce import Reduction
from suite.records.result import Status
from suite.triage.evidence import ArgumentProof
from suite.triage.nearest import literal_in
from suite.triage.qnn_graphs import differences, dtype_kind, main_ops, same_graph, same_ops, unseen_constants

_MOST_RUNS = 12
# A fraction is multiplied by each of these, which is too little to change most shapes.
_NUDGES = (1.02, 0.98)
# If so small a change moves the SQNR by this much, the argument accounts for a large part of the error.
_MOVED_DB = 0.2


@dataclass(frozen=True)
class _OtherArgument:
    """A model in which one argument has another value, and what a run of that model can prove."""

    name: str
    cut: Cut
    proof: ArgumentProof


def find_ignored_argument(
    prober: Prober, reduction: Reduction, seconds: float
) -> tuple[str, ArgumentProof] | None:
    """Return an argument that the bridge ignores, and how that was seen. May raise OutOfTime."""
    failure = reduction.failure
    # An argument that sets a QNN parameter is not ignored, even if two of its values give one graph.
    passed_on: set[str] = set()
    others = (other for other in _other_arguments(reduction) if other.name not in passed_on)
    valid = (other for other in others if prober.reduced(failure, other.cut))
    for other in islice(valid, _MOST_RUNS):
        changed = prober.probe(failure, other.cut, within=seconds)
        if changed.result.status.is_right or other.proof is ArgumentProof.MOVES_THE_ANSWER:
            failing, changed = (
                prober.probe(failure, cut, inspect=True, within=seconds) for cut in (reduction.cut, other.cut)
            )
            if proof := proof_from(failing, changed, other.proof):
                return other.name, proof
            ours, theirs = main_ops(failing.inspection), main_ops(changed.inspection)
            if same_ops(ours, theirs) and differences(ours, theirs):
                passed_on.add(other.name)
    return None


def proof_from(failing: ProbeResult, changed: ProbeResult, weakest: ArgumentProof) -> ArgumentProof | None:
    """Say how two runs, with two values of one argument, show that the argument is ignored, if they do.

    `weakest` is the only proof besides a plain pass that holds for this argument.
    """
    ours, theirs = failing.inspection, changed.inspection
    if not (ours and theirs and ours.qnn and ours.qnn == theirs.qnn):
        return None
    if same_graph(ours, theirs) and changed.result.status.is_right:
        return ArgumentProof.PASSES
    if weakest is ArgumentProof.PASSES_WITH_UNSEEN_FLOATS and changed.result.status.is_right:
        return weakest if all(dtype_kind(tensor) == "float" for tensor in unseen_constants(ours)) else None
    if weakest is ArgumentProof.MOVES_THE_ANSWER and same_graph(ours, theirs):
        # Only in float, and with no unwritten memory, must one graph give one answer.
        is_repeatable = not (failing.result.quantized or failing.result.unwritten_memory)
        moved_db = abs((failing.result.sqnr_db or 0.0) - (changed.result.sqnr_db or 0.0))
        if is_repeatable and changed.result.status is Status.MISMATCH and moved_db >= _MOVED_DB:
            return weakest
    return None


def _other_arguments(reduction: Reduction) -> Iterator[_OtherArgument]:
    """Leave out each optional argument, nudge each fraction, and then try the other values of each mode."""
    graph, cut = reduction.graph, reduction.cut
    arguments = [
        (index, name, literal_in(code))
        for index in cut.nodes
        for name, code in graph.steps[index].named_arguments.items()
        if name not in cut.dropped(index)
    ]
    for index, name, value in arguments:
        if name in graph.steps[index].keywords:
            # PyTorch takes an integer wherever it takes a float, and an ONNX attribute has one type.
            is_no_float = graph.onnx and isinstance(value, int | str)
            proof = ArgumentProof.PASSES_WITH_UNSEEN_FLOATS if is_no_float else ArgumentProof.PASSES
            yield _OtherArgument(name, replace(cut, without=(*cut.without, (index, name))), proof)
    for index, name, value in arguments:
        for nudged in [_nudged(value, factor) for factor in _NUDGES]:
            if nudged != value:
                nudged_cut = _with_argument(cut, index, name, repr(nudged))
                yield _OtherArgument(name, nudged_cut, ArgumentProof.MOVES_THE_ANSWER)
    for index in cut.nodes:
        # A mode with few values is settled soonest, so it comes first.
        for name, sources in sorted(graph.steps[index].alternatives.items(), key=lambda item: len(item[1])):
            for source in sources:
                yield _OtherArgument(name, _with_argument(cut, index, name, source), ArgumentProof.PASSES)


def _with_argument(cut: Cut, index: int, name: str, source: str) -> Cut:
    return replace(cut, variation=Variation(VariationKind.ARGUMENT, index, name, source))


def _nudged(value: Any, factor: float) -> Any:
    """Multiply each fraction in an argument by a factor, and leave all else as it is."""
    if isinstance(value, list):
        return [_nudged(item, factor) for item in value]
    is_fraction = isinstance(value, float) and not value.is_integer()
    return float(f"{value * factor:.6g}") if is_fraction else value
