"""Writes a finding's repro.py, and tells whether a run of it failed for the finding's reason."""

import math
import re
import signal
from typing import Any

from suite import causes
from suite.flows import flow_named
from suite.flows.base import activation_bits
from suite.flows.builtin import BUILT_IN, ORT_PROVIDER_OPTIONS, SOCS
from suite.result import Check, Output, Problem, Result, Stage, Status, Violation
from suite.triage.bench import Ran, Seen
from suite.triage.graph import Specimen
from suite.triage.markup import render
from suite.triage.symptom import Trace, trace_of, wrong_output

_STAGES = list(Stage)
_TELLING_CHARS = 120
# As the script's own assertion prints it.
_SQNR = re.compile(r"SQNR is (\S+) dB")
_CRASHED_IN = re.compile(
    r"(?:Current thread \w+|Stack) \(most recent call first\):\n\s*File \".*\", line \d+ in (.*)"
)


def can_write(result: Result) -> bool:
    return result.flow in BUILT_IN and result.soc in SOCS


def write(seen: Seen, specimen: Specimen, onnx: bool, summary: str) -> str:
    """It mirrors the flow in suite/flows, as far as the stage that fails."""
    result, flow = seen.result, flow_named(seen.result.flow)
    stage = _STAGES.index(result.stage or Stage.RUN)
    # The runner calls a model with state twice, to see that the state is kept.
    repeated = bool(specimen.mutated_buffers) and specimen.calls == 1 and flow.keeps_state
    total = specimen.calls + repeated
    mutates = bool(specimen.mutated_inputs or specimen.mutated_buffers)
    # Whether the script's `run` gathers each call's tensors into a list.
    listed = bool(specimen.mutated_buffers) or (mutates and flow.keeps_state)
    several = specimen.calls > 1 or specimen.calibration > 0 or mutates
    wrong = wrong_output(result) if result.status is Status.MISMATCH else None
    count = len(specimen.outputs) + len(specimen.mutated_inputs) + len(specimen.mutated_buffers)
    found = wrong and wrong.violation
    call, index = (found.call, found.output) if found else (0, 0)
    whole = not wrong or wrong.problem is Problem.COUNT
    text = render(
        f"{flow.framework}.py.jinja",
        summary=re.sub(r'[\\"]', "", summary),
        specimen=specimen,
        onnx=onnx,
        flow=flow,
        options=result.flow_options,
        provider_options={k: v for k, v in result.flow_options.items() if k in ORT_PROVIDER_OPTIONS},
        soc=result.soc,
        soc_number=SOCS[result.soc],
        bits=activation_bits(flow.precision),
        quantizes=activation_bits(flow.precision)
        and not specimen.quantized
        and stage > _STAGES.index(Stage.EXPORT),
        reaches={each.value: stage >= position for position, each in enumerate(_STAGES)},
        rung=result.rung if wrong else "",
        exported=bool(seen.symptom.site.startswith("onnxruntime/") or wrong),
        hides_cause=result.status is Status.ERROR and not seen.symptom.site,
        several=several,
        mutates=mutates,
        listed=listed,
        calls="" if specimen.calls > 1 or not several else "[inputs, inputs]" if repeated else "[inputs]",
        calibration="calibration" if specimen.calibration else "calls",
        observed=specimen.calibration or total,
        call=call,
        total=total,
        returned=len(specimen.outputs) if flow.keeps_state else count,
        index=index,
        whole=whole,
        of_call=f"[{call}]",
        of_list="" if whole else f"[{index}]",
        of_module="" if whole or (count == 1 and not listed) else f"[{index}]",
        check=found and _check(found, specimen, result),
        poisons=result.unwritten_memory,
    )
    return re.sub(r"\n{4,}", "\n\n\n", text).strip() + "\n"


def _check(found: Violation, specimen: Specimen, result: Result) -> dict[str, Any]:
    """The judge's check that failed, with its region and its bound."""
    region = found.region
    # Quantization may flip other values. The judge names one that it cannot flip.
    flips = activation_bits(result.precision) and any("float" in each[1] for each in specimen.tensors)
    positions = ", ".join(str(a) if b == a + 1 else f"*range({a}, {b})" for a, b in region.ranges)
    return {
        "kind": "one value" if found.kind is Check.EXACT and flips else str(found.kind),
        "index": ", ".join(map(str, region.element or ())) or "()",
        "axis": region.axis,
        "part": ":, " * (region.axis or 0) + f"[{positions}]" if region.axis is not None else "",
        "least": region.least,
        "most": region.most,
        "bound": float(f"{found.bound or 0.0:.3g}"),
    }


def _as_far_off(assertion: str, output: Output | None) -> bool:
    """A script that is off by another amount is measuring something else."""
    found, printed = output and output.violation, _SQNR.search(assertion)
    if not (found and printed):
        return True
    levels = float(printed[1]), found.measured or 0.0
    # Memory that was never written is far off by a different amount each time.
    return abs(levels[0] - levels[1]) <= 3 or (max(levels) < -10 and min(levels) > -math.inf)


def shows_the_fault(ran: Ran, seen: Seen) -> bool:
    """An import error, or any failure but the finding's, verifies nothing."""
    result, trace = seen.result, Trace.last_in(ran.output)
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
    expected = trace_of(result, seen.log)
    said = {
        # The end of a long message may list a set, whose order follows the hash seed.
        causes.normalise(causes.explain_error([each.exception], log))[:_TELLING_CHARS]
        for each, log in ((trace, ran.output), (expected, seen.log))
    }
    same_site = trace.site(result.framework) == expected.site(result.framework)
    return bool(trace.exception) and same_site and len(said) == 1
