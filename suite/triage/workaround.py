"""Looks for a way round a fault. Only a change that gave the right answer on the reduced model is offered."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from suite.flows import flow_named
from suite.flows.base import Flow
from suite.probes.outcome import OutOfTime
from suite.probes.prober import Prober
from suite.probes.reduce import Reduction
from suite.probes.symptom import framework_of_result
from suite.records.result import Stage, Status
from suite.report.text import span
from suite.triage.comparisons import OTHER_PRECISIONS, comparisons
from suite.triage.evidence import RootEvidence
from suite.triage.rewritings import rewrites_for


@dataclass(frozen=True)
class Workaround:
    """A change that avoids a fault. Its fields are empty where none was found."""

    text: str = ""
    # The change as data, from which `pair.known.workaround` words it for another model and flow.
    fix: Mapping[str, str] = field(default_factory=dict)
    # For a rewrite, the feature of the model that it avoids. That feature is what triggers the fault.
    avoids: str = ""


# A workaround, and the status that the reduced model had with it.
_Tried = tuple[Workaround, Status]


def find_workaround(
    prober: Prober, reduction: Reduction, evidence: RootEvidence, seconds: float
) -> Workaround:
    """Return the first workaround that keeps the model on HTP, or else the first that is right at all."""
    falling_back = []
    with suppress(OutOfTime):
        for workaround, status in _WorkaroundSearch(prober, reduction, evidence, seconds).tries():
            if status is Status.PASS:
                return workaround
            if status is Status.FALLBACK:
                falling_back.append(workaround)
    return falling_back[0] if falling_back else Workaround()


@dataclass(frozen=True)
class _WorkaroundSearch:
    """The workarounds for one reduced model. Each run gets at most `seconds`."""

    prober: Prober
    reduction: Reduction
    evidence: RootEvidence
    seconds: float

    @property
    def _flow(self) -> Flow:
        return flow_named(self.reduction.failing_run.result.flow)

    def tries(self) -> Iterator[_Tried]:
        """Try the workarounds one at a time, starting with those that cost the user least."""
        yield from self._flow_options()
        yield from self._rewrites()
        # Neither the precision nor a recipe plays a part in the export.
        if self.reduction.failing_run.result.stage is not Stage.EXPORT:
            yield from self._other_precision()
            yield from self._on_cpu()

    def _flow_options(self) -> Iterator[_Tried]:
        """Try the flow options that the framework suggests, unless the run had set them."""
        failure, cut, result = self.reduction.failure, self.reduction.cut, self.reduction.failing_run.result
        unset_keys = self._flow.options.keys() - result.flow_options.keys()
        for options in framework_of_result(result).remedies(result):
            if not options.keys() <= unset_keys:
                continue
            settings = " ".join(f"{key}={value}" for key, value in options.items())
            first_key, first_value = next(iter(options.items()))
            fix = {"kind": "option", "key": first_key, "value": first_value} if len(options) == 1 else {}
            run = self.prober.probe(failure, cut, options=options, within=self.seconds)
            yield Workaround(f"Give {span(f'--flow-option {settings}')}.", fix), run.result.status

    def _rewrites(self) -> Iterator[_Tried]:
        """Try each rewrite that fits the reduced model."""
        failure, cut = self.reduction.failure, self.reduction.cut
        for rewrite in rewrites_for(self.prober, self.reduction):
            result = self.prober.probe(
                failure, replace(cut, rewrite=rewrite.name), within=self.seconds
            ).result
            # A rewrite that changes the answer in float is left out, and the run is then of the plain model.
            if rewrite.name not in result.rewrites:
                continue
            advice = rewrite.advice[0].upper() + rewrite.advice[1:]
            text = (
                f"{advice}, along the lines of {span(rewrite.example)}."
                if self._has_op(rewrite.example_op)
                else f"{advice}."
            )
            fix = {"kind": "rewrite", "advice": advice, "name": rewrite.name}
            yield Workaround(text, fix, rewrite.avoids), result.status

    def _has_op(self, name: str) -> bool:
        """Tell whether the reduced model is PyTorch's, and has an op with this text in its name."""
        return not self.reduction.graph.onnx and any(name in step.op for step in self.reduction.steps)

    def _other_precision(self) -> Iterator[_Tried]:
        """Try float for a quantized model, or 16 bits for a float model."""
        failure, cut = self.reduction.failure, self.reduction.cut
        flows = comparisons(self._flow, onnx=self.reduction.graph.onnx)
        role = next((role for role in OTHER_PRECISIONS if role in flows), None)
        if role is None:
            return
        run = self.evidence.comparisons.get(role)
        if run is None:
            run = self.prober.probe(failure, cut, flow=flows[role], within=self.seconds)
        result = run.result
        # A precision in which the op only falls back is no better than keeping the op on the CPU.
        if result.status is Status.PASS:
            text = f"Use {result.precision} for this layer, as {span(result.flow)} does."
            yield Workaround(text, {"kind": "precision", "precision": result.precision}), result.status

    def _on_cpu(self) -> Iterator[_Tried]:
        """Try a recipe that keeps the reduced model's ops on the CPU."""
        if not self._flow.takes_recipes:
            return
        failure, cut = self.reduction.failure, self.reduction.cut
        ops = list(dict.fromkeys(step.op for step in self.reduction.steps))
        entry = span(f"ops = {json.dumps(ops)}")
        text = f'Keep it on the CPU, with a recipe entry of {entry} and `precision = "cpu"`.'
        run = self.prober.probe(failure, cut, on_cpu=ops, within=self.seconds)
        yield Workaround(text, {"kind": "cpu"}), run.result.status
