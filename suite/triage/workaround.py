"""Looks for a way round a fault. Only what gave the right answer on the reduced model is offered."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from suite.flows import flow_named
from suite.probes.prober import OutOfTime, Prober, ProbeResult
from suite.probes.reduce import Reduction
from suite.probes.symptom import framework_of_result
from suite.records.result import Stage, Status
from suite.report.text import span
from suite.triage import attribute
from suite.triage.examine import advice_for
from suite.triage.roots import Evidence


@dataclass(frozen=True)
class Workaround:
    text: str = ""
    # What an equal spelling that works shows the trigger to be.
    trigger: str = ""
    # The same as data, from which `pair.known.workaround` words it for another model and flow.
    fix: Mapping[str, str] = field(default_factory=dict)


def find(prober: Prober, reduction: Reduction, evidence: Evidence, seconds: float) -> Workaround:
    """The first that keeps the model on HTP, or else the first that is right."""
    right = []
    with suppress(OutOfTime):
        for workaround, seen in _tries(prober, reduction, evidence, seconds):
            if seen.result.status is Status.PASS:
                return workaround
            if seen.result.status is Status.FALLBACK:
                right.append(workaround)
    return right[0] if right else Workaround()


def _tries(
    prober: Prober, reduction: Reduction, evidence: Evidence, seconds: float
) -> Iterator[tuple[Workaround, ProbeResult]]:
    failure, cut, result = reduction.failure, reduction.cut, reduction.seen.result
    probe, flow = partial(prober.probe, failure, within=seconds), flow_named(result.flow)
    steps = [reduction.graph.steps[index] for index in cut.nodes]
    for options in framework_of_result(result).remedies(result):
        if options.keys() <= flow.options.keys() - result.flow_options.keys():
            given = " ".join(f"{key}={value}" for key, value in options.items())
            key, value = next(iter(options.items()))
            fix = {"kind": "option", "key": key, "value": value} if len(options) == 1 else {}
            yield Workaround(f"Give {span(f'--flow-option {given}')}.", fix=fix), probe(cut, options=options)
    for advice in advice_for(reduction):
        variant = replace(cut, respelled=advice)
        if (model := prober.reduced(failure, variant)) and (original := prober.reduced(failure, cut)):
            changed = [line.removeprefix("return ") for line in model.lines if line not in original.lines]
            trigger = next(way.avoids for step in steps for way in step.respellings if way.advice == advice)
            text = f"{advice[0].upper()}{advice[1:]}: {span('; '.join(changed).replace('self.', ''), 200)}."
            fix = {"kind": "rewrite", "advice": f"{advice[0].upper()}{advice[1:]}"}
            yield Workaround(text, trigger, fix), probe(variant)
    if result.stage is Stage.EXPORT:
        return
    roles = attribute.comparisons(flow, reduction.graph.onnx)
    # A quantized flow has nothing to add for integers.
    if role := next((each for each in ("float", "precision") if each in roles), None):
        seen = evidence.others.get(role) or probe(cut, flow=roles[role])
        if seen.result.status is Status.PASS:
            text = f"Use {seen.result.precision} for this layer, as {span(seen.result.flow)} does."
            yield Workaround(text, fix={"kind": "precision", "precision": seen.result.precision}), seen
    if flow.takes_recipes:
        ops = list(dict.fromkeys(step.op for step in steps))
        entry = span(f"ops = [{', '.join(f'{chr(34)}{op}{chr(34)}' for op in ops)}]")
        text = f'Keep it on the CPU, with a recipe entry of {entry} and `precision = "cpu"`.'
        yield Workaround(text, fix={"kind": "cpu"}), probe(cut, on_cpu=ops)
