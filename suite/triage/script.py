"""Writes a finding's repro.py from its flow's own source, and tells whether a run of it shows the fault.

A script makes up to two checks. The first repeats the judge's check that failed, on the tensors `actual`
and `expected`. The last compares every output of the last model, as the lists `answer` and `right`.
"""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from suite.flows import flow_named
from suite.flows.base import Flow, precision_of
from suite.flows.htp import SOCS
from suite.flows.lowering import Setup, Snippet, lines, standalone
from suite.graph.nodes import ReducedModel
from suite.probes.outcome import ProbeResult
from suite.probes.scripts import ScriptRun
from suite.probes.symptom import framework_of_result, wrong_output
from suite.records.result import Check, Result, Stage, Status, Violation
from suite.triage.evidence import EXPORTED_GRAPH
from suite.triage.markup import render
from suite.triage.script_fault import CORRUPT_HEAP, expected_faults, fault_of_run

_EAGER = Snippet(stage="reference", code="", module="model")
_POISON_MEMORY = Snippet(
    stage="load",
    code="# As MALLOC_PERTURB_=1 does. Memory that nobody wrote would otherwise often look like zeros.\n"
    "ctypes.CDLL(None).mallopt(-6, 1)",
    imports=["import ctypes"],
)
# The last check allows an error of this share of the right answer's norm.
_FLOAT_SHARE = 0.03
_QUANTIZED_SHARE = 0.2


def can_write(result: Result) -> bool:
    """Tell whether a result's flow gives its lowering as source. A plug-in's flow may not."""
    return result.soc in SOCS and bool(flow_named(result.flow).snippets(Setup(soc=result.soc)))


def write(
    failing_run: ProbeResult, model: ReducedModel, *, onnx: bool, summary: str, corrupts_heap: bool = False
) -> str:
    """Return a script that lowers a model as the failing flow did, and checks the answer.

    `onnx` says that the model is an ONNX graph, and `summary` opens the script's docstring.
    """
    result = failing_run.result
    output = wrong_output(result) if result.status is Status.MISMATCH else None
    violation = output.violation if output else None
    script = _ReproScript(flow_named(result.flow), result, model, violation, is_onnx=onnx)

    # A quote or a backslash in the summary could end the docstring.
    safe_summary = re.sub(r'[\\"]', "", summary)
    docstring = textwrap.fill(safe_summary, 96, break_long_words=False, break_on_hyphens=False)
    docstring += (
        "\n\nThis script fails while the fault is there, and exits 0 only once the answer is right.\n"
    )
    if corrupts_heap:
        docstring += "The heap is corrupted, so it dies of any signal, hangs, or now and then survives.\n"
    return standalone(docstring, script.snippets())


def shows_the_fault(
    script_run: ScriptRun,
    failing_run: ProbeResult,
    *,
    corrupts_heap: bool = False,
    inputs: Sequence[str] = (),
) -> bool:
    """Tell whether a script failed as the run that it was written from. Another failure verifies nothing.

    `inputs` are the script's names for what a flow calls inputs_0, inputs_1 and so on.
    """
    fault = fault_of_run(script_run, framework_of_result(failing_run.result), corrupts_heap=corrupts_heap)
    expected = [CORRUPT_HEAP] if corrupts_heap else expected_faults(failing_run, inputs)
    return fault is not None and any(known.covers(fault) for known in expected)


@dataclass(frozen=True)
class _ReproScript:
    """The parts of one script. A snippet's `rung` names the intermediate model that the snippet leaves."""

    flow: Flow
    result: Result
    model: ReducedModel
    # The judge's check that failed. It is None for a crash or an error.
    violation: Violation | None
    is_onnx: bool

    def snippets(self) -> list[Snippet]:
        """Return the whole script: the model, the right answer, the lowering and the checks."""
        parts = [self._model_definition()]
        if not self.is_onnx:
            parts += self._right_answer_from(_EAGER)
        for snippet in self._lowering:
            parts += self._lowering_step(snippet)
        if self._checks_every_output:
            parts += self._last_check()
        return parts

    @property
    def _mutated_tensors(self) -> int:
        return len(self.model.mutated_inputs) + len(self.model.mutated_buffers)

    @property
    def _calls_twice(self) -> bool:
        """Tell whether the one call is made twice, as a flow does to see that a model keeps its state."""
        return bool(self.model.mutated_buffers) and self.model.calls == 1 and self.flow.keeps_state

    @property
    def _has_list_of_calls(self) -> bool:
        """Tell whether the script loops over `calls`, and does not just call the model on `inputs`."""
        return self.model.calls > 1 or self.model.calibration > 0 or self._mutated_tensors > 0

    @property
    def _gathers_tensors(self) -> bool:
        """Tell whether the script's `run` gives a list for each call, even where there is one output."""
        return bool(self.model.mutated_buffers) or (self._mutated_tensors > 0 and self.flow.keeps_state)

    @cached_property
    def _setup(self) -> Setup:
        """Return what the flow needs to know in order to write its lowering."""
        model, result = self.model, self.result
        outputs = len(model.outputs)
        if not self.flow.keeps_state:
            # Such a flow returns the new value of each mutated tensor as one more output.
            outputs += self._mutated_tensors
        if model.calibration:
            calibration, calibration_calls = "calibration", model.calibration
        else:
            calibration = "calls" if self._has_list_of_calls else ""
            calibration_calls = 2 if self._calls_twice else model.calls
        return Setup(
            soc=result.soc,
            options={**result.flow_options, **result.changed_options},
            from_onnx=self.is_onnx,
            already_quantized=model.quantized,
            dynamic=model.dynamic,
            quantized_edges=result.quantized_edges,
            mutated_inputs=model.mutated_inputs,
            mutated_buffers=model.mutated_buffers,
            outputs=outputs,
            calibration_calls=calibration_calls,
            calibration=calibration,
        )

    @cached_property
    def _lowering(self) -> list[Snippet]:
        """Return the flow's snippets as far as its last model. A fault of the export needs no backend."""
        snippets = list(self.flow.snippets(self._setup).values())
        if not self.is_onnx:
            code = f"program = {self._setup.export('model')}"
            export = Snippet(stage="export", code=code, rung=EXPORTED_GRAPH, module="program.module()")
            snippets.insert(0, export)
        runnable = [snippet for snippet in snippets if snippet.rung]
        exports = [snippet for snippet in runnable if snippet.stage == Stage.EXPORT]
        last = exports[-1] if self.result.stage is Stage.EXPORT else runnable[-1]
        last = next((snippet for snippet in exports if snippet.rung == self.result.rung), last)
        return snippets[: snippets.index(last) + 1]

    @property
    def _checks_every_output(self) -> bool:
        """Tell whether the script needs its last check, because the first leaves some answer unchecked."""
        last = self._lowering[-1]
        if self.is_onnx and last.stage == Stage.EXPORT:
            # That model is an ONNX script's own reference, so there is nothing to compare it with.
            return False
        if not self.violation or last.rung != self.result.rung:
            return True
        return not self._has_list_of_calls and self._setup.outputs > 1

    def _model_definition(self) -> Snippet:
        """Define the model and its inputs, with `calls` and the function `run` where those are needed."""
        calls, run = "", ""
        if self._calls_twice:
            calls = "calls = [inputs, inputs]"
        elif self._has_list_of_calls and self.model.calls == 1:
            calls = "calls = [inputs]"
        if self._has_list_of_calls and not self.is_onnx:
            run = render(
                "run.py.jinja",
                model=self.model,
                gathers_tensors=self._gathers_tensors,
                keeps_state=self.flow.keeps_state,
                returns_tuple=self._setup.outputs != 1,
            )
        return Snippet(stage="build", code=lines(self.model.source, calls, run), imports=self.model.imports)

    def _right_answer_from(self, reference: Snippet) -> list[Snippet]:
        """Call the reference model for the values that the script's checks compare with."""
        parts = []
        if self.violation:
            parts.append(self._with_wrong_tensor(reference, "expected", self.violation))
        if self._checks_every_output:
            parts.append(self._every_output(reference, "right"))
        return parts

    def _lowering_step(self, snippet: Snippet) -> list[Snippet]:
        """Return one snippet of the lowering, with the lines that call and check its model, if any."""
        is_last = snippet is self._lowering[-1]
        if self.is_onnx and snippet.aside and snippet.stage == Stage.EXPORT and not is_last:
            # An ONNX model has no eager mode, so its run without the backend is the reference.
            return [snippet, *self._right_answer_from(replace(snippet, code=""))]
        if self.violation and snippet.rung == self.result.rung:
            poison = [_POISON_MEMORY] if self.result.unwritten_memory else []
            call = self._with_wrong_tensor(snippet, "actual", self.violation)
            return [*poison, call, self._first_check(self.violation)]
        is_called_later = is_last and self._checks_every_output
        if not self.violation and snippet.rung and snippet.stage == self.result.stage and not is_called_later:
            # The crash or the error may have come from running this intermediate model.
            return [self._with_call(snippet)]
        return [snippet] if is_last or not snippet.aside else []

    def _with_call(self, snippet: Snippet) -> Snippet:
        """Add the lines that call a snippet's model and drop its outputs."""
        call = self._call_of_module(snippet) if snippet.module else self._for_calls(snippet.call)
        return replace(snippet, code=lines(snippet.code, call))

    def _with_wrong_tensor(self, snippet: Snippet, variable: str, violation: Violation) -> Snippet:
        """Add the lines that call a snippet's model, and assign the tensor that failed the judge's check."""
        # A wrong count is checked on all the outputs of the first call.
        is_count = violation.kind is Check.COUNT
        call = 0 if is_count else violation.call
        if snippet.module:
            value = self._call_of_module(snippet)
            if self._has_list_of_calls:
                value += f"[{call}]"
            if not is_count and (self._gathers_tensors or self._setup.outputs > 1):
                value += f"[{violation.output}]"
            return replace(snippet, code=lines(snippet.code, f"{variable} = {value}"))
        loop = self._for_calls(f"outputs = {snippet.call}", f"calls[:{call + 1}]")
        value = "outputs" if is_count else snippet.picks[violation.output]
        return replace(snippet, code=lines(snippet.code, loop, f"{variable} = {value}"))

    def _every_output(self, snippet: Snippet, variable: str) -> Snippet:
        """Call a snippet's model, and assign a list of the last call's outputs and mutated inputs."""
        count = self._setup.outputs
        if self.flow.keeps_state:
            count += len(self.model.mutated_inputs)
        if not snippet.module:
            loop = self._for_calls(f"outputs = {snippet.call}")
            return replace(snippet, code=lines(loop, f"{variable} = [{', '.join(snippet.picks[:count])}]"))
        value = self._call_of_module(snippet)
        if self._has_list_of_calls:
            value += "[-1]"
        if self._gathers_tensors:
            value += f"[:{count}]"
        elif count <= 1:
            value = f"[{value}]"
        return replace(snippet, code=f"{variable} = {value}")

    def _call_of_module(self, snippet: Snippet) -> str:
        """Return the expression that makes every call of a snippet's torch module."""
        return f"run({snippet.module}, calls)" if self._has_list_of_calls else f"{snippet.module}(*inputs)"

    def _for_calls(self, statement: str, calls: str = "calls") -> str:
        """Put a statement that reads `inputs` into a loop, if the script has a list of calls."""
        return f"for inputs in {calls}:\n    {statement}" if self._has_list_of_calls else statement

    def _first_check(self, violation: Violation) -> Snippet:
        """Repeat the judge's check that failed, with its region and its bound."""
        region = violation.region
        has_float_input = any("float" in dtype for _, dtype, _ in self.model.tensors)
        # Quantization may flip an integer output near a boundary. The judge names a value that cannot flip.
        may_flip = precision_of(self.flow).is_quantized and has_float_input
        code = render(
            "check.py.jinja",
            kind="one value" if violation.kind is Check.EXACT and may_flip else violation.kind,
            region=region,
            index=", ".join(map(str, region.element or ())) or "()",
            part=_subscript(region.axis, region.ranges) if region.axis is not None else "",
            bound=float(f"{violation.bound or 0.0:.3g}"),
            finite=self.model.finite_outputs,
        )
        return Snippet(stage="compare", code=code)

    def _last_check(self) -> list[Snippet]:
        """Call the last model, and compare all of its outputs with the right answer."""
        last = self._lowering[-1]
        is_quantized = last.rung == "backend" and precision_of(self.flow).is_quantized
        share = _QUANTIZED_SHARE if is_quantized or self.model.quantized else _FLOAT_SHARE
        code = render("end.py.jinja", share=share, quantized=is_quantized, finite=self.model.finite_outputs)
        return [self._every_output(last, "answer"), Snippet(stage="end", code=code)]


def _subscript(axis: int, ranges: Sequence[Sequence[int]]) -> str:
    """Write the subscript that picks ranges of positions along one axis, such as `:, [0, *range(3, 6)]`."""
    positions = [str(start) if stop == start + 1 else f"*range({start}, {stop})" for start, stop in ranges]
    earlier_axes = ":, " * axis
    return f"{earlier_axes}[{', '.join(positions)}]"
