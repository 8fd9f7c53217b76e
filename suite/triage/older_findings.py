"""Recovers faults from findings that were stored before findings.json held them as data.

The formats that are read here are fixed, because releases wrote them.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from suite.flows import framework_for, log_reader
from suite.flows.framework import Framework
from suite.probes.symptom import Trace
from suite.records import faults
from suite.records.faults import SEPARATOR, STATE, Fault
from suite.records.findings import FindingRecord
from suite.records.result import Stage, Status
from suite.triage import script_fault
from suite.triage.identity import telling_cause

_SITE = re.compile(r"\S+\.py:\S+")
# A draft's blocks of quoted output, and the message in its line on what was observed.
_QUOTED = re.compile(r"^(`{3,})text\n(.*?)\n\1$", re.MULTILINE | re.DOTALL)
_OBSERVED = re.compile(r"^\*\*Observed:\*\*[^`\n]*(`+) ?(.*?) ?\1$", re.MULTILINE)


def faults_of(record: FindingRecord) -> list[Fault]:
    """Return the faults of a stored finding that has none as data."""
    lead = from_signature(record.signature)
    return [*_lead_with_triggers(record, lead), *_other_failures(record, lead)] if lead else []


def _lead_with_triggers(record: FindingRecord, lead: Fault) -> list[Fault]:
    """Return the fault of the drafted failure, narrowed by what is stored of its reduced models."""
    if lead.culprit in (None, STATE):
        return [lead]
    culprits = record.culprits or ()
    sized = replace(lead, nodes=record.nodes_after) if record.layers else lead
    if len(culprits) < len(record.ids):
        # Some of the failures have no stored trigger, so the signature is all that is known of them.
        return [sized if len(record.ids) == 1 else lead]
    return [replace(sized, trigger=culprit.trigger) for culprit in culprits] or [sized]


def _other_failures(record: FindingRecord, lead: Fault) -> Iterator[Fault]:
    """Yield the faults of a finding's other failures, of which only the symptoms were stored.

    A symptom says less than a signature. Unless it names a native crash site or a cause of its own, it
    counts only together with a whole trigger.
    """
    if len(record.ids) == 1 or not record.is_bug:
        return
    for symptom in record.symptoms:
        fault = _from_symptom(symptom, lead)
        if _is_telling(symptom, lead):
            yield fault
            continue
        for culprit in record.culprits or ():
            if culprit.trigger and framework_for(culprit.flow, "").name == symptom.framework:
                yield replace(fault, framework=symptom.framework, trigger=culprit.trigger)


def _from_symptom(symptom: Fault, lead: Fault) -> Fault:
    """Put a stored symptom into the form in which `identity` gives a fault."""
    fault = Fault(status=symptom.status, corrupt_heap=lead.corrupt_heap)
    if symptom.status is Status.MISMATCH:
        # A failure in a quantized flow may or may not have needed quantization. One in float did not.
        return replace(fault, rung=symptom.rung, quantized_only=None if symptom.quantized_only else False)
    if symptom.status is Status.ERROR:
        cause = symptom.cause or ""
        return replace(fault, cause=cause if log_reader().is_generic_error(cause) else telling_cause(cause))
    if symptom.status is Status.CRASH and not lead.corrupt_heap:
        return replace(symptom, framework=None, stage=lead.stage)
    return fault


def _is_telling(symptom: Fault, lead: Fault) -> bool:
    """Tell whether a stored symptom identifies its fault without a trigger."""
    if symptom.status is Status.CRASH:
        return bool(symptom.frames) and not lead.corrupt_heap
    cause = symptom.cause or ""
    is_vague = log_reader().is_generic_error(cause) or cause.startswith(faults.PLAIN_EXCEPTIONS)
    # The lead's own cause counts only with the lead's site, which its signature gives.
    return symptom.status is Status.ERROR and not is_vague and telling_cause(cause) != lead.cause


def from_signature(signature: str) -> Fault | None:
    """Undo `Fault.signature`. Returns None for text that is no signature."""
    status, *parts = signature.split(SEPARATOR)
    try:
        stage = Stage(parts.pop(0)) if parts[0] in tuple(Stage) else None
        fault = _with_parts(Fault(status=Status(status), stage=stage), parts)
    except (ValueError, IndexError):
        return None
    return fault if fault.signature == signature else None


def _with_parts(fault: Fault, parts: list[str]) -> Fault:
    """Fill in a fault from the parts of its signature that follow the status and the stage."""
    if fault.status is Status.CRASH:
        return _crash_with_parts(fault, parts)
    if fault.status is Status.MISMATCH:
        return _mismatch_with_parts(fault, parts)
    if fault.status is Status.ERROR:
        return _error_with_parts(fault, parts)
    return replace(fault, culprit=parts[0], cause=SEPARATOR.join(parts[1:]))


def _error_with_parts(fault: Fault, parts: list[str]) -> Fault:
    """Read an optional site and a cause. A cause that fits many faults has a framework and a culprit too."""
    site = parts.pop(0) if _SITE.fullmatch(parts[0]) else ""
    if len(parts) > 2 and log_reader().is_generic_error(SEPARATOR.join(parts[:-2])):
        *parts, framework, culprit = parts
        fault = replace(fault, framework=framework, culprit=culprit)
    return replace(fault, site=site, cause=SEPARATOR.join(parts))


def _crash_with_parts(fault: Fault, parts: list[str]) -> Fault:
    """Read a corrupt heap, a signal with a culprit, or a signal with a native stack."""
    if parts[0] == faults.HEAP_TAG:
        _, framework, culprit = parts
        return replace(fault, corrupt_heap=True, framework=framework, culprit=culprit)
    if len(parts) == 2:
        signal, culprit = parts
        return replace(fault, signal=signal, library="", frames=(), culprit=culprit)
    signal, library, frames = parts
    return replace(fault, signal=signal, library=library, frames=tuple(frames.split(faults.FRAME_SEPARATOR)))


def _mismatch_with_parts(fault: Fault, parts: list[str]) -> Fault:
    """Read a wrong answer's optional tags, and the parts that stand between the tags."""
    tags = (faults.MARGINAL_TAG, faults.FP16_TAG, faults.CONTROL_TAG, faults.QUANTIZED_TAG)
    framework, rung, culprit, *rest = [part for part in parts if part not in tags]
    fault = replace(fault, framework=framework, rung=rung)
    if culprit == faults.PACKED_TAG:
        return replace(fault, problem=faults.PACKED)
    if culprit == STATE:
        return replace(fault, culprit=STATE)
    kinds = rest[0] if rest else ""
    input_kind, _, output_kind = kinds.rpartition(" to ")
    return replace(
        fault,
        culprit=culprit,
        problem=rest[1] if len(rest) > 1 else "",
        input_kind=input_kind,
        output_kind=output_kind,
        marginal=faults.MARGINAL_TAG in parts,
        within_fp16=faults.FP16_TAG in parts,
        without_qnn=faults.CONTROL_TAG in parts,
        quantized_only=faults.QUANTIZED_TAG in parts,
    )


def quoted_in(draft: str, lead: Fault, symptoms: Sequence[Fault], framework: Framework) -> list[Fault]:
    """List the ways in which a draft's script may show its fault, from the output that the draft quotes."""
    blocks = [block for _, block in _QUOTED.findall(draft)]
    observed_line = _OBSERVED.search(draft)
    observed = observed_line[2] if observed_line else ""
    if lead.corrupt_heap:
        return [script_fault.CORRUPT_HEAP]
    if lead.status is Status.CRASH:
        signal = re.search(r"SIG[A-Z]+", lead.signal or observed)
        frames = next((block for block in blocks if block.startswith('  File "')), "")
        return [script_fault.crash(signal[0], frames, framework)] if signal else []
    if lead.status is Status.MISMATCH:
        return [script_fault.wrong_answer("\n".join(blocks))]
    trace = next((trace for trace in map(Trace.last_in, blocks) if trace.exception), None)
    if trace is None:
        return []
    reader, site = log_reader(framework), trace.site(framework)
    ways = [script_fault.error(site, reader.one_line(trace.exception))]
    if reader.is_generic_error(trace.exception):
        # The cause was in the backend's log, which a draft does not quote as it was written.
        ways.append(script_fault.error(site, observed))
        ways += [script_fault.error_with_cause(site, symptom.cause) for symptom in symptoms if symptom.cause]
    return ways
