"""Links a model's failure to a finding in reports/findings.

The child names suspects, and the worker picks one.
"""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from suite.flows import causes, log_reader
from suite.records import triggers
from suite.records.result import GENERATED, KnownFinding, Result, Status
from suite.sources import CaseRef

_FOLDER = "reports/findings"


@cache
def findings() -> list[dict[str, Any]]:
    return json.loads(Path(__file__).with_name("findings.json").read_bytes())


def suspects(case: CaseRef, uses_of: Callable[[Collection[str]], Sequence[triggers.Use]]) -> list[str]:
    """The findings whose trigger a model holds. `uses_of` gives its nodes that have one of some ops."""
    is_model = Path(case.location).is_absolute() or case.location.startswith("suite.models")
    if not is_model or GENERATED in case.tags:
        return []
    uses = uses_of({op for each in findings() for trigger in each["recognised_by"] for op in trigger})
    return [each["dir"] for each in findings() if any(triggers.holds(e, uses) for e in each["recognised_by"])]


def linked(result: Result, suspected: Collection[str]) -> Result:
    is_model = (result.from_own_file or result.target == "models") and GENERATED not in result.tags
    if not (result.status.fails and is_model):
        return result
    # A wrong answer in float is wrong when quantized too.
    marks = {mark(result), mark(replace(result, precision="fp16"))}
    fitting = [each for each in findings() if marks.intersection(each["marks"])]
    is_sure = len(fitting) == 1 and _is_telling(result)
    for finding in fitting:
        if is_sure or finding["dir"] in suspected:
            found = KnownFinding(finding["title"], f"{_FOLDER}/{finding['dir']}.md", finding["workaround"])
            how = "This is" if is_sure else "This may be"
            hint = f"{how} a known fault, {found.link} in lowercheck's repository: {found.title}."
            hint += f" Workaround: {found.workaround}" * bool(found.workaround)
            return replace(result, finding=found, hint=f"{result.hint} {hint}".strip())
    return result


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
