"""Links a model's failure to a finding in reports/findings.

The child has the model, so it names the findings whose ops the model holds. The worker has the result,
so it picks the finding that fails in the same way.
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from suite.flows import causes, flow_named, log_reader, siblings
from suite.flows.base import Flow
from suite.records import triggers
from suite.records.faults import PLAIN_EXCEPTIONS, Fault
from suite.records.findings import FINDINGS_FILE, FindingRecord, read_finding_records
from suite.records.result import GENERATED, KnownFinding, Result, Status
from suite.rewrites import REWRITES
from suite.sources import CaseRef

_FOLDER = "reports/findings"
_TOP_FRAMES = 3


@cache
def findings() -> list[FindingRecord]:
    """Return the findings that come with lowercheck."""
    return read_finding_records(Path(__file__).with_name(FINDINGS_FILE))


def suspects(
    case: CaseRef, uses_of: Callable[[Collection[str]], Sequence[triggers.Use]]
) -> dict[str, list[str]]:
    """Return the findings whose trigger a model holds, by name, each with the model's ops that it needs.

    `uses_of` gives the model's nodes that have one of some ops.
    """
    is_model = Path(case.location).is_absolute() or case.location.startswith("suite.models")
    if not is_model or GENERATED in case.tags:
        return {}
    forms = [form for finding in findings() for form in finding.forms]
    all_triggers = [trigger for form in forms for trigger in form.recognised_by]
    uses = uses_of({op for trigger in all_triggers for op in triggers.ops_in(trigger)})
    suspected = {}
    for form in forms:
        held = [trigger for trigger in form.recognised_by if triggers.holds(trigger, uses)]
        if held:
            suspected[form.dir] = list(
                dict.fromkeys(op for trigger in held for op, _ in triggers.uses_in(trigger))
            )
    return suspected


def linked(result: Result, suspected: Mapping[str, Sequence[str]], *, is_onnx_file: bool = False) -> Result:
    """Return the result with the stored finding that a model's failure looks like, if there is one."""
    is_model = (result.from_own_file or result.target == "models") and GENERATED not in result.tags
    if not (result.status.fails and is_model):
        return result
    observed = symptom_of(result)
    fitting = [
        (finding, form)
        for finding in findings()
        # A merged form is more exact than its finding, which may hold the triggers of all its forms.
        for form in reversed(finding.forms)
        if any(symptom.covers(observed) for symptom in form.symptoms)
    ]
    is_sure = len({finding.dir for finding, _ in fitting}) == 1 and _is_telling(result)
    held = [(finding, form) for finding, form in fitting if form.dir in suspected]
    if not (held or is_sure):
        return result
    # Of several findings, the one that needs the most of the model's ops fits least by chance.
    finding, form = max(held or fitting, key=lambda fit: len(suspected.get(fit[1].dir, ())))
    advice = workaround(form.fix, result, suspected.get(form.dir, ()), is_onnx_file=is_onnx_file)
    link = KnownFinding(finding.title, f"{_FOLDER}/{finding.dir}.md", advice)
    return replace(result, finding=link, hint=f"{result.hint} {_hint(link, is_sure=is_sure)}".strip())


def symptom_of(result: Result) -> Fault:
    """Identify a failure by what its result alone shows, which is the same whatever the model."""
    fault = Fault(status=result.status, framework=result.framework)
    if result.status is Status.CRASH:
        library, frames = causes.crash_site(result.native_stack)
        return replace(fault, signal=result.signal or "", library=library, frames=tuple(frames[:_TOP_FRAMES]))
    if result.status is Status.MISMATCH:
        # A wrong answer in float is wrong when quantized too, so a float failure leaves this field open.
        quantized_only = True if result.number_format.is_quantized else None
        return replace(fault, rung=result.rung or "", quantized_only=quantized_only)
    return replace(fault, cause=causes.normalise(result.cause))


def workaround(fix: Mapping[str, Any], result: Result, ops: Sequence[str], *, is_onnx_file: bool) -> str:
    """Word a finding's fix for this result's flow and these ops of its model, or return nothing.

    The finding's own sentence is for the model and the flow that triage tried, which may be of other kinds.
    """
    if result.was_compiled:
        return ""
    flow = flow_named(result.flow)
    match fix:
        case {"kind": "cpu"} if ops and flow.takes_recipes:
            entry = f'`ops = {json.dumps(list(ops))}` and `precision = "cpu"`'
            return f"Keep it on the CPU, with a recipe entry of {entry}."
        case {"kind": "option", "key": key, "value": value} if key in flow.options:
            is_set_already = result.flow_options.get(key) == value
            return "" if is_set_already else f"Give `--flow-option {key}={value}`."
        case {"kind": "precision", "precision": precision} if precision != flow.precision:
            return _precision_advice(flow, precision)
        case {"kind": "rewrite", "advice": advice, "name": name} if name in REWRITES:
            is_of_use = REWRITES[name].function(is_onnx=is_onnx_file) and name not in result.rewrites
            entry = f'`[[rewrites]]` and `name = "{name}"`'
            return f"{advice}, with a recipe entry of {entry}." if is_of_use else ""
        # An older finding names no rewrite. It advises a change to source, which an ONNX file does not have.
        case {"kind": "rewrite", "advice": advice} if not is_onnx_file:
            return f"{advice}, as the finding's example does."
    return ""


def _precision_advice(flow: Flow, precision: str) -> str:
    """Advise another precision, if the flow's backend has a flow for it."""
    for sibling in siblings(flow):
        if sibling.backend == flow.backend and sibling.precision == precision:
            return f"Use {precision} for this layer, as `{sibling.name}` does."
    return ""


def _hint(finding: KnownFinding, *, is_sure: bool) -> str:
    """Tell the user of a finding that their failure is, or may be."""
    opening = "This is" if is_sure else "This may be"
    hint = f"{opening} a known fault, {finding.link} in lowercheck's repository: {finding.title}."
    return f"{hint} Workaround: {finding.workaround}" if finding.workaround else hint


def _is_telling(result: Result) -> bool:
    """Tell whether a failure's symptom sets its fault apart from others, without a look at the graph."""
    if result.status is Status.CRASH:
        return bool(result.native_stack)
    is_vague = result.cause.startswith(PLAIN_EXCEPTIONS) or log_reader().is_generic_error(result.cause)
    return result.status is Status.ERROR and not is_vague
