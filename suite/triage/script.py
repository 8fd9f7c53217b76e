"""Writes a finding's repro.py from its flow's own source, and tells whether a run failed for its reason."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from suite.flows import flow_named
from suite.flows.base import Flow, activation_bits
from suite.flows.htp import SOCS
from suite.flows.lowering import Setup, Snippet, lines, standalone
from suite.graph.nodes import ReducedModel
from suite.probes.prober import ProbeResult
from suite.probes.scripts import ScriptRun
from suite.probes.symptom import framework_of_result, wrong_output
from suite.records.result import Check, Result, Stage, Status, Violation
from suite.triage.markup import render
from suite.triage.script_fault import CORRUPT_HEAP, expected_faults, fault_of_run

_POISON = Snippet(
    stage="load",
    code="# As MALLOC_PERTURB_=1 does. Memory that nobody wrote would otherwise often look like zeros.\n"
    "ctypes.CDLL(None).mallopt(-6, 1)",
    imports=["import ctypes"],
)


def can_write(result: Result) -> bool:
    return result.soc in SOCS and bool(flow_named(result.flow).snippets(Setup(soc=result.soc)))


def write(
    seen: ProbeResult, model: ReducedModel, onnx: bool, summary: str, corrupts_heap: bool = False
) -> str:
    """It follows the flow to its end, and checks the answer. An exporter's fault needs no backend."""
    result, flow = seen.result, flow_named(seen.result.flow)
    wrong = wrong_output(result) if result.status is Status.MISMATCH else None
    script = _Script(flow, result, model, onnx, wrong.violation if wrong else None)
    docstring = textwrap.fill(
        re.sub(r'[\\"]', "", summary), 96, break_long_words=False, break_on_hyphens=False
    )
    docstring += (
        "\n\nThis script fails while the fault is there, and exits 0 only once the answer is right.\n"
    )
    docstring += (
        "The heap is corrupted, so it dies of any signal, hangs, or now and then survives.\n" * corrupts_heap
    )
    return standalone(docstring, script.snippets())


class _Script:
    def __init__(
        self, flow: Flow, result: Result, model: ReducedModel, onnx: bool, found: Violation | None
    ) -> None:
        self.flow, self.result, self.model, self.onnx, self.found = flow, result, model, onnx, found
        mutated = len(model.mutated_inputs) + len(model.mutated_buffers)
        # The runner calls a model with state twice, to see that the state is kept.
        self.repeated = bool(model.mutated_buffers) and model.calls == 1 and flow.keeps_state
        self.several = model.calls > 1 or model.calibration > 0 or mutated > 0
        # Whether the script's `run` gathers each call's tensors into a list.
        self.listed = bool(model.mutated_buffers) or (mutated > 0 and flow.keeps_state)
        self.setup = Setup(
            soc=result.soc,
            options={**result.flow_options, **result.changed_options},
            from_onnx=onnx,
            already_quantized=model.quantized,
            dynamic=model.dynamic,
            quantized_edges=result.quantized_edges,
            mutated_inputs=model.mutated_inputs,
            mutated_buffers=model.mutated_buffers,
            outputs=len(model.outputs) + (0 if flow.keeps_state else mutated),
            calibration_calls=model.calibration or model.calls + self.repeated,
            calibration="calibration" if model.calibration else "calls" * self.several,
        )

    def snippets(self) -> list[Snippet]:
        model, result = self.model, self.result
        calls = (
            "calls = [inputs, inputs]"
            if self.repeated
            else "calls = [inputs]" * (self.several and model.calls == 1)
        )
        run = render("run.py.jinja", script=self) if self.several and not self.onnx else ""
        parts = [Snippet(stage="build", code=lines(model.source, calls, run), imports=model.imports)]
        lowering = list(self.flow.snippets(self.setup).values())
        if not self.onnx:
            eager = Snippet(stage="reference", code="", module="model")
            parts += [self._judged(eager, "expected")] * bool(self.found)
            export = f"program = {self.setup.export('model')}"
            lowering.insert(
                0, Snippet(stage="export", code=export, rung="exported graph", module="program.module()")
            )
        judged = [
            each
            for each in lowering
            if each.rung and (result.stage is not Stage.EXPORT or each.stage == Stage.EXPORT)
        ]
        last = next(
            (each for each in judged if (each.stage, each.rung) == (Stage.EXPORT, result.rung)), judged[-1]
        )
        # The check that failed is the whole answer's, unless the model has more than that.
        ends = not self.found or last.rung != result.rung or (not self.several and self.setup.outputs > 1)
        if ends and not self.onnx:
            parts.append(self._whole(eager, "right"))

        for snippet in lowering[: lowering.index(last) + 1]:
            bare = replace(snippet, code="")
            if self.onnx and snippet.aside and snippet.stage == Stage.EXPORT and snippet is not last:
                parts += [
                    snippet,
                    *[self._judged(bare, "expected")] * bool(self.found),
                    *[self._whole(bare, "right")] * ends,
                ]
            elif self.found and snippet.rung == result.rung:
                parts += [_POISON] * result.unwritten_memory + [self._judged(snippet, "actual")]
                parts.append(Snippet(stage="compare", code=self._check(self.found)))
            elif snippet is not last and not self.found and snippet.rung and snippet.stage == result.stage:
                parts.append(self._judged(snippet, "actual"))
            elif snippet is last or not snippet.aside:
                parts.append(snippet)
        if ends:
            bits = activation_bits(self.flow.precision) if last.rung == "backend" else None
            share = 0.2 if bits or model.quantized else 0.03
            end = render("end.py.jinja", share=share, quantized=bool(bits), finite=model.finite_outputs)
            parts += [self._whole(replace(last, code=""), "answer"), Snippet(stage="end", code=end)]
        return parts

    def _whole(self, snippet: Snippet, name: str) -> Snippet:
        """With the lines that call its model, and give `name` what the last call returns and writes to its
        inputs."""
        count = self.setup.outputs + len(self.model.mutated_inputs) * self.flow.keeps_state
        if snippet.module:
            outputs = f"run({snippet.module}, calls)[-1]" if self.several else f"{snippet.module}(*inputs)"
            listed = f"{outputs}[:{count}]" if self.listed else outputs if count > 1 else f"[{outputs}]"
            return replace(snippet, code=f"{name} = {listed}")
        loop = "for inputs in calls:\n    " * self.several
        return replace(
            snippet, code=f"{loop}outputs = {snippet.call}\n{name} = [{', '.join(snippet.picks[:count])}]"
        )

    def _judged(self, snippet: Snippet, name: str) -> Snippet:
        """With the lines that call its model, and give `name` the tensor that was wrong."""
        found = self.found
        call, index = (found.call, found.output) if found and found.kind is not Check.COUNT else (0, None)
        if snippet.module:
            outputs = f"run({snippet.module}, calls)" if self.several else f"{snippet.module}(*inputs)"
            outputs += f"[{call}]" * bool(self.several and found)
            if index is not None and (self.listed or self.setup.outputs > 1):
                outputs += f"[{index}]"
            code = f"{name} = {outputs}" if found else outputs
        else:
            loop = f"for inputs in calls{f'[:{call + 1}]' * bool(found)}:\n    " * self.several
            picked = f"{name} = {'outputs' if index is None else snippet.picks[index]}"
            code = lines(f"{loop}{'outputs = ' * bool(found)}{snippet.call}", picked * bool(found))
        return replace(snippet, code=lines(snippet.code, code))

    def _check(self, found: Violation) -> str:
        """The judge's check that failed, with its region and its bound."""
        region = found.region
        # Quantization may flip other values. The judge names one that it cannot flip.
        flips = activation_bits(self.flow.precision) and any(
            "float" in each[1] for each in self.model.tensors
        )
        return render(
            "check.py.jinja",
            kind="one value" if found.kind is Check.EXACT and flips else found.kind,
            region=region,
            index=", ".join(map(str, region.element or ())) or "()",
            part=_subscript(region.axis, region.ranges) if region.axis is not None else "",
            bound=float(f"{found.bound or 0.0:.3g}"),
            finite=self.model.finite_outputs,
        )


def _subscript(axis: int, ranges: Sequence[Sequence[int]]) -> str:
    return ":, " * axis + f"[{', '.join(str(a) if b == a + 1 else f'*range({a}, {b})' for a, b in ranges)}]"


def shows_the_fault(
    ran: ScriptRun, seen: ProbeResult, corrupts_heap: bool = False, inputs: Sequence[str] = ()
) -> bool:
    """An import error, or any failure but the finding's, verifies nothing.

    `inputs` are the script's names for what a flow calls inputs_0, inputs_1 and so on.
    """
    fault = fault_of_run(ran, framework_of_result(seen.result), corrupts_heap=corrupts_heap)
    expected = [CORRUPT_HEAP] if corrupts_heap else expected_faults(seen, inputs)
    return fault is not None and any(known.covers(fault) for known in expected)
