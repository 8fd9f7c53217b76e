"""Writes a finding's repro.py from its flow's own source, and tells whether a run failed for its reason."""

import math
import re
import signal
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from suite.flows import causes, flow_named, log_reader
from suite.flows.base import Flow, activation_bits
from suite.flows.htp import SOCS
from suite.flows.lowering import Setup, Snippet, lines, standalone
from suite.graph.nodes import ReducedModel
from suite.probes.prober import ProbeResult
from suite.probes.scripts import ScriptRun
from suite.probes.symptom import Trace, framework_of_result, trace_of, wrong_output
from suite.records.result import Check, Output, Result, Stage, Status, Violation
from suite.triage.markup import render

_TELLING_CHARS = 120
# As the script's own assertion prints it.
_SQNR = re.compile(r"SQNR is (\S+) dB")
_CRASHED_IN = re.compile(
    r"(?:Current thread \w+|Stack) \(most recent call first\):\n\s*File \".*\", line \d+ in (.*)"
)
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
            options=result.flow_options,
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


def _as_far_off(assertion: str, output: Output | None) -> bool:
    """A script that is off by another amount is measuring something else."""
    found, printed = output and output.violation, _SQNR.search(assertion)
    if not (found and printed):
        return True
    levels = float(printed[1]), found.measured or 0.0
    # Memory that was never written is far off by a different amount each time.
    return abs(levels[0] - levels[1]) <= 3 or (max(levels) < -10 and min(levels) > -math.inf)


def shows_the_fault(
    ran: ScriptRun, seen: ProbeResult, corrupts_heap: bool = False, inputs: Sequence[str] = ()
) -> bool:
    """An import error, or any failure but the finding's, verifies nothing.

    `inputs` are the script's names for what a flow calls inputs_0, inputs_1 and so on.
    """
    result, trace = seen.result, Trace.last_in(ran.output)
    if corrupts_heap:
        return ran.code is None or ran.code < 0
    if result.status is Status.CRASH:
        ours, theirs = (_CRASHED_IN.search(text) for text in (ran.output, result.python_stack or ""))
        # The script calls at its top level what the flow calls in a function.
        same_place = not (ours and theirs) or ours[1] in (theirs[1], "<module>")
        return ran.code == -getattr(signal.Signals, result.signal or "", 0) != 0 and same_place
    if ran.code != 1:
        return False
    if result.status is Status.MISMATCH:
        own = trace.exception.startswith("AssertionError") and [f for f, _ in trace.frames] == ["repro.py"]
        return own and _as_far_off(trace.exception, wrong_output(result))
    expected, framework = trace_of(result, seen.log), framework_of_result(result)
    reader = log_reader(framework)
    said = reader.explain_error([trace.exception], ran.output)
    due = named = reader.explain_error([expected.exception], seen.log)
    for number, name in enumerate(inputs):
        named = re.sub(rf"\binputs_{number}\b", name, named)
    # The end of a long message may list a set, whose order follows the hash seed.
    said, due, named = (causes.normalise(each)[:_TELLING_CHARS] for each in (said, due, named))
    same_site = trace.site(framework) == expected.site(framework)
    return bool(trace.exception) and same_site and said in (due, named)
