"""Links a model's failure to a finding in reports/findings.

The child names suspects, and the worker picks one.
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from suite.flows import causes, flow_named, log_reader, siblings
from suite.records import triggers
from suite.records.result import GENERATED, KnownFinding, Result, Status
from suite.sources import CaseRef

_FOLDER = "reports/findings"


@cache
def findings() -> list[dict[str, Any]]:
    return json.loads(Path(__file__).with_name("findings.json").read_bytes())


def suspects(
    case: CaseRef, uses_of: Callable[[Collection[str]], Sequence[triggers.Use]]
) -> dict[str, list[str]]:
    """Return the findings whose trigger a model holds, each with those ops as the model names them.

    `uses_of` gives the model's nodes that have one of some ops.
    """
    is_model = Path(case.location).is_absolute() or case.location.startswith("suite.models")
    if not is_model or GENERATED in case.tags:
        return {}
    uses = uses_of({op for finding in findings() for trigger in finding["recognised_by"] for op in trigger})
    suspected = {}
    for finding in findings():
        if held := [trigger for trigger in finding["recognised_by"] if triggers.holds(trigger, uses)]:
            suspected[finding["dir"]] = list(dict.fromkeys(op for trigger in held for op in trigger))
    return suspected


def linked(result: Result, suspected: Mapping[str, Sequence[str]], *, is_onnx_file: bool = False) -> Result:
    """Add the stored finding that a model's failure looks like, if there is one."""
    is_model = (result.from_own_file or result.target == "models") and GENERATED not in result.tags
    if not (result.status.fails and is_model):
        return result
    # A wrong answer in float is wrong when quantized too.
    marks = {mark(result), mark(replace(result, precision="fp16"))}
    fitting = [finding for finding in findings() if marks.intersection(finding["marks"])]
    is_sure = len(fitting) == 1 and _is_telling(result)
    for finding in fitting:
        if is_sure or finding["dir"] in suspected:
            ops = suspected.get(finding["dir"], ())
            advice = workaround(finding.get("fix", {}), result, ops, is_onnx_file=is_onnx_file)
            link = KnownFinding(finding["title"], f"{_FOLDER}/{finding['dir']}.md", advice)
            how = "This is" if is_sure else "This may be"
            hint = f"{how} a known fault, {link.link} in lowercheck's repository: {link.title}."
            if advice:
                hint += f" Workaround: {advice}"
            return replace(result, finding=link, hint=f"{result.hint} {hint}".strip())
    return result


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
            if result.flow_options.get(key) != value:
                return f"Give `--flow-option {key}={value}`."
        case {"kind": "precision", "precision": precision} if precision != flow.precision:
            for other in siblings(flow):
                if (other.backend, other.precision) == (flow.backend, precision):
                    return f"Use {precision} for this layer, as `{other.name}` does."
        # Such a fix is a change to PyTorch source.
        case {"kind": "rewrite", "advice": advice} if not is_onnx_file:
            return f"{advice}, as the finding's example does."
    return ""


def mark(result: Result) -> str:
    """What the failures of one fault have in common, whatever the model."""
    if result.status is Status.CRASH:
        library, frames = causes.crash_site(result.native_stack)
        detail = " ".join([result.signal or "", library, *frames[:3]])
    elif result.status is Status.MISMATCH:
        detail = f"{result.rung}, {'float' if result.precision.startswith('fp') else 'quantized'}"
    else:
        detail = causes.normalise(result.cause)
    return f"{result.framework} | {result.status} | {detail}"


def _is_telling(result: Result) -> bool:
    """Whether its mark tells one fault from another, without a look at the graph."""
    if result.status is Status.CRASH:
        return bool(result.native_stack)
    # Python's own exceptions read alike wherever they are raised.
    is_plain = result.cause.startswith(("IndexError", "KeyError", "TypeError", "AttributeError", "Assert"))
    return result.status is Status.ERROR and not (is_plain or log_reader().is_generic_error(result.cause))
