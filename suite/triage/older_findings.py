"""Recovers faults from findings that were stored before findings.json held them as data.

The formats that are read here are fixed: releases wrote them.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from suite.flows import log_reader
from suite.flows.framework import Framework
from suite.probes.symptom import Trace
from suite.records.result import Stage, Status
from suite.records.triggers import Trigger
from suite.report.findings import STATE
from suite.triage import fault as tags
from suite.triage import script_fault
from suite.triage.fault import Fault
from suite.triage.group import telling_cause

# Python's own exceptions read alike wherever they are raised.
_PLAIN_EXCEPTIONS = ("IndexError", "KeyError", "TypeError", "AttributeError", "AssertionError")
_SITE = re.compile(r"\S+\.py:\S+")
_QUOTED = re.compile(r"^(`{3,})text\n(.*?)\n\1$", re.MULTILINE | re.DOTALL)
_OBSERVED = re.compile(r"^\*\*Observed:\*\*[^`\n]*(`+) ?(.*?) ?\1$", re.MULTILINE)


def from_signature(signature: str) -> Fault | None:
    """Undo `Fault.signature`. Returns None for text that is no signature."""
    status, *parts = signature.split(tags.SEPARATOR)
    try:
        stage = Stage(parts.pop(0)) if parts[0] in tuple(Stage) else None
        fault = _with_parts(Fault(status=Status(status), stage=stage), parts)
    except (ValueError, IndexError):
        return None
    return fault if fault.signature == signature else None


def _with_parts(fault: Fault, parts: list[str]) -> Fault:
    if fault.status is Status.CRASH:
        return _crash(fault, parts)
    if fault.status is Status.MISMATCH:
        return _mismatch(fault, parts)
    if fault.status is not Status.ERROR:
        return replace(fault, culprit=parts[0], cause=tags.SEPARATOR.join(parts[1:]))
    site = parts.pop(0) if _SITE.fullmatch(parts[0]) else ""
    if len(parts) > 2 and log_reader().is_generic_error(tags.SEPARATOR.join(parts[:-2])):
        *parts, framework, culprit = parts
        fault = replace(fault, framework=framework, culprit=culprit)
    return replace(fault, site=site, cause=tags.SEPARATOR.join(parts))


def _crash(fault: Fault, parts: list[str]) -> Fault:
    if parts[0] == tags.HEAP_TAG:
        _, framework, culprit = parts
        return replace(fault, corrupt_heap=True, framework=framework, culprit=culprit)
    if len(parts) == 2:
        return replace(fault, signal=parts[0], library="", frames=(), culprit=parts[1])
    signal, library, frames = parts
    return replace(fault, signal=signal, library=library, frames=tuple(frames.split(tags.FRAME_SEPARATOR)))


def _mismatch(fault: Fault, parts: list[str]) -> Fault:
    flags = (tags.MARGINAL_TAG, tags.FP16_TAG, tags.CONTROL_TAG, tags.QUANTIZED_TAG)
    framework, rung, culprit, *rest = [part for part in parts if part not in flags]
    fault = replace(fault, framework=framework, rung=rung)
    if culprit == tags.PACKED_TAG:
        return replace(fault, problem=tags.PACKED)
    if culprit == STATE:
        return replace(fault, culprit=STATE)
    kinds, problem = [*rest, "", ""][:2]
    input_kind, _, output_kind = kinds.rpartition(" to ")
    return replace(
        fault,
        culprit=culprit,
        problem=problem,
        input_kind=input_kind,
        output_kind=output_kind,
        marginal=tags.MARGINAL_TAG in parts,
        within_fp16=tags.FP16_TAG in parts,
        without_qnn=tags.CONTROL_TAG in parts,
        quantized_only=tags.QUANTIZED_TAG in parts,
    )


def from_mark(mark: str, triggers: Sequence[Trigger], lead: Fault) -> Iterator[Fault]:
    """Yield the faults of the failures that have this mark. `triggers` are those of its framework.

    Only a finding's `lead` has its signature stored. A mark says less, so unless it names a native crash
    site or a cause of its own, it counts only together with a whole trigger.
    """
    framework, status, detail = mark.split(tags.SEPARATOR, 2)
    fault = Fault(status=Status(status), corrupt_heap=lead.corrupt_heap)
    is_telling = False
    if fault.status is Status.MISMATCH:
        rung, _, precision = detail.rpartition(", ")
        fault = replace(fault, rung=rung, quantized_only=False if precision == "float" else None)
    elif fault.status is Status.ERROR:
        is_generic = log_reader().is_generic_error(detail)
        fault = replace(fault, cause=detail if is_generic else telling_cause(detail))
        # The lead's own cause counts only with the lead's site, which its signature gives.
        is_telling = not (is_generic or fault.cause == lead.cause or detail.startswith(_PLAIN_EXCEPTIONS))
    elif fault.status is Status.CRASH and not lead.corrupt_heap:
        signal, library, *frames = detail.split(" ")
        fault = replace(fault, stage=lead.stage, signal=signal, library=library, frames=tuple(frames))
        is_telling = bool(frames)
    if is_telling:
        yield fault
    else:
        yield from (replace(fault, framework=framework, trigger=trigger) for trigger in triggers)


def quoted_in(draft: str, lead: Fault, marks: Sequence[str], framework: Framework) -> list[Fault]:
    """List the ways in which a draft's script may show its fault, from the output that the draft quotes."""
    blocks = [block for _, block in _QUOTED.findall(draft)]
    observed = match[2] if (match := _OBSERVED.search(draft)) else ""
    if lead.corrupt_heap:
        return [script_fault.CORRUPT_HEAP]
    if lead.status is Status.CRASH:
        signal = re.search(r"SIG[A-Z]+", lead.signal or observed)
        frames = next((block for block in blocks if block.startswith('  File "')), "")
        return [script_fault.crash(signal[0], frames, framework)] if signal else []
    if lead.status is Status.MISMATCH:
        assertion = re.search(r"^AssertionError.*", "\n".join(blocks), re.MULTILINE)
        return [script_fault.wrong_answer(assertion[0] if assertion else "")]
    trace = next((trace for trace in map(Trace.last_in, blocks) if trace.exception), None)
    if trace is None:
        return []
    reader, site = log_reader(framework), trace.site(framework)
    faults = [script_fault.error(site, reader.one_line(trace.exception))]
    if reader.is_generic_error(trace.exception):
        # The cause was in the backend's log, which a draft does not quote as it was written.
        faults.append(script_fault.error(site, observed))
        faults += [script_fault.error_with_cause(site, mark.split(tags.SEPARATOR, 2)[-1]) for mark in marks]
    return faults
