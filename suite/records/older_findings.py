"""Recovers, from their text, the data that earlier releases did not store with a finding.

The formats that are read here are fixed, because releases wrote them. `triage.older_findings` has the
part of this work that needs the flows.
"""

import re

from suite.records.faults import SEPARATOR, STATE, Fault
from suite.records.result import Status

_SQNR_IN_ASSERTION = re.compile(r"^AssertionError: SQNR is (-?(?:[\d.]+|inf|nan)) dB", re.MULTILINE)


def mark_of(symptom: Fault) -> str:
    """Write one of a finding's `symptoms` as the text that earlier releases have in `marks`."""
    if symptom.status is Status.CRASH:
        detail = " ".join([symptom.signal or "", symptom.library or "", *(symptom.frames or ())])
    elif symptom.status is Status.MISMATCH:
        detail = f"{symptom.rung}, {'quantized' if symptom.quantized_only else 'float'}"
    else:
        detail = symptom.cause or ""
    return SEPARATOR.join([symptom.framework or "", symptom.status, detail])


def symptom_of(mark: str) -> Fault:
    """Undo `mark_of`. Raises ValueError for text that is no mark."""
    framework, status_name, detail = mark.split(SEPARATOR, 2)
    status = Status(status_name)
    if status is Status.CRASH:
        signal, library, *frames = detail.split(" ")
        return Fault(status=status, framework=framework, signal=signal, library=library, frames=tuple(frames))
    if status is Status.MISMATCH:
        rung, _, number_format = detail.rpartition(", ")
        quantized_only = None if number_format == "float" else True
        return Fault(status=status, framework=framework, rung=rung, quantized_only=quantized_only)
    return Fault(status=status, framework=framework, cause=detail)


def needs_state(signature: str) -> bool:
    """Tell from its signature whether a finding blames a mutated buffer."""
    return STATE in signature


def sqnr_in_assertion(output: str) -> float | None:
    """Read the SQNR from the failed assertion in the output of a script that prints no `sqnr_db=` line."""
    match = _SQNR_IN_ASSERTION.search(output)
    return float(match[1]) if match else None
