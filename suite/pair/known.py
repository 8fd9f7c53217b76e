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
def _findings() -> list[dict[str, Any]]:
    return json.loads(Path(__file__).with_name("findings.json").read_bytes())


def suspects(case: CaseRef, uses_of: Callable[[Collection[str]], Sequence[triggers.Use]]) -> list[str]:
    """The findings whose trigger a model holds. `uses_of` gives its nodes that have one of some ops."""
    is_model = Path(case.location).is_absolute() or case.location.startswith("suite.models")
    if not is_model or GENERATED in case.tags:
        return []
    uses = uses_of({op for each in _findings() for trigger in each["recognised_by"] for op in trigger})
    return [
        each["dir"] for each in _findings() if any(triggers.holds(e, uses) for e in each["recognised_by"])
    ]


def linked(result: Result, suspected: Collection[str]) -> Result:
    if not (result.status.fails and (result.from_own_file or result.target == "models")):
        return result
    for finding in _findings() if GENERATED not in result.tags else ():
        if is_sure := _is_sure(result, finding) or (finding["dir"] in suspected and _fits(result, finding)):
            found = KnownFinding(finding["title"], f"{_FOLDER}/{finding['dir']}.md", finding["workaround"])
            how = "This is" if is_sure and result.status is not Status.MISMATCH else "This may be"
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


def _fits(result: Result, finding: dict[str, Any]) -> bool:
    """A wrong answer in float is wrong when quantized too."""
    return bool({mark(result), mark(replace(result, precision="fp16"))} & {*finding["marks"]})


def _is_sure(result: Result, finding: dict[str, Any]) -> bool:
    """Whether the failure is told from every other finding without a look at the graph."""
    if result.status is Status.CRASH:
        telling = bool(result.native_stack)
    else:
        telling = result.status is Status.ERROR and not log_reader().is_generic_error(result.cause)
        # Python's own exceptions read alike wherever they are raised.
        telling &= not result.cause.startswith(
            ("IndexError", "KeyError", "TypeError", "AttributeError", "Assert")
        )
    return telling and [each for each in _findings() if _fits(result, each)] == [finding]
