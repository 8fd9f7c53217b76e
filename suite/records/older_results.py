"""Fills in, from a result's message, the fields that earlier releases did not store."""

from dataclasses import replace

from suite.records.result import Circumstance, Result, Status

# Before results had a `circumstance`, only the start of the message gave it.
_MESSAGE_STARTS = {
    Status.SKIP: ("nothing to quantize", Circumstance.NOTHING_TO_QUANTIZE),
    Status.TIMEOUT: ("the process deadlocked", Circumstance.DEADLOCK),
}


def with_circumstance(result: Result) -> Result:
    """Return a result that was stored without `circumstance`, with that field set as it is today."""
    if result.status not in _MESSAGE_STARTS:
        return result
    message_start, circumstance = _MESSAGE_STARTS[result.status]
    return replace(result, circumstance=circumstance) if result.message.startswith(message_start) else result
