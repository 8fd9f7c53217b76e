"""Reads how a repro script failed, and how it should fail, as faults that can be compared."""

import math
import re
import signal
from collections.abc import Sequence

from suite.flows import causes, log_reader
from suite.flows.framework import Framework
from suite.probes.prober import ProbeResult
from suite.probes.scripts import ScriptRun
from suite.probes.symptom import Trace, framework_of_result, trace_of, wrong_output
from suite.records.result import EXACT_DB, Status
from suite.report.text import clean
from suite.triage.fault import Fault

# It dies of any signal or hangs, so no more can be said of it.
CORRUPT_HEAP = Fault(status=Status.CRASH, corrupt_heap=True)
# The end of a long message may list a set, whose order follows the hash seed.
_TELLING_CHARS = 120
# As the script's own assertion prints it.
_SQNR = re.compile(r"SQNR is (-?(?:[\d.]+|inf|nan)) dB")
_CRASHED_THREAD = re.compile(r"(?:Current thread \w+|Stack) \(most recent call first\):\n(.*)")
_FRAME = re.compile(r'File "(.*)", line \d+ in (.*)')


def fault_of_run(ran: ScriptRun, framework: Framework, *, corrupts_heap: bool = False) -> Fault | None:
    """Say how a run of a script failed. Returns None if it exited 0."""
    if ran.code == 0:
        return None
    if corrupts_heap and (ran.code is None or ran.code < 0):
        return CORRUPT_HEAP
    if ran.code is None:
        return Fault(status=Status.TIMEOUT)
    if ran.code < 0:
        return crash(signal.Signals(-ran.code).name, _crashed_frame(ran.output), framework)
    trace = Trace.last_in(ran.output)
    if ran.code != 1 or not trace.exception:
        return Fault(status=Status.ERROR, site="", cause=f"exit status {ran.code}")
    if trace.exception.startswith("AssertionError") and [file for file, _ in trace.frames] == ["repro.py"]:
        return wrong_answer(trace.exception)
    return error(trace.site(framework), log_reader(framework).explain_error([trace.exception], ran.output))


def expected_faults(probe: ProbeResult, inputs: Sequence[str]) -> list[Fault]:
    """List the ways in which a script may show the failure of the pair that it was written from.

    `inputs` are the script's names for what a flow calls inputs_0, inputs_1 and so on.
    """
    result, framework = probe.result, framework_of_result(probe.result)
    if result.status is Status.CRASH:
        return [crash(result.signal or "", _crashed_frame(result.python_stack or ""), framework)]
    if result.status is Status.MISMATCH:
        output = wrong_output(result)
        level = (output.violation.measured or 0.0) if output and output.violation else None
        return [Fault(status=Status.MISMATCH, sqnr_db=level)]
    trace = trace_of(result, probe.log)
    message = renamed = log_reader(framework).explain_error([trace.exception], probe.log)
    for number, name in enumerate(inputs):
        renamed = re.sub(rf"\binputs_{number}\b", name, renamed)
    return [error(trace.site(framework), text) for text in (message, renamed)]


def crash(signal_name: str, python_frame: str, framework: Framework) -> Fault:
    """Identify a script's crash, which prints no native stack, by the Python call in which it died."""
    frame = _FRAME.search(python_frame)
    # The site is empty where the script, or the flow in its place, made the call itself.
    site = Trace(frames=[(frame[1], frame[2])]).site(framework) if frame else None
    return Fault(status=Status.CRASH, signal=signal_name, site=site)


def error(site: str, message: str) -> Fault:
    return error_with_cause(site, causes.normalise(message))


def error_with_cause(site: str, normalised: str) -> Fault:
    return Fault(status=Status.ERROR, site=site, cause=clean(normalised)[:_TELLING_CHARS])


def wrong_answer(assertion: str) -> Fault:
    """Identify a failure of the script's own check, by how far off the answer is if the check says so."""
    printed = _SQNR.search(assertion)
    if not printed:
        return Fault(status=Status.MISMATCH)
    level = float(printed[1])
    return Fault(status=Status.MISMATCH, sqnr_db=level if math.isfinite(level) else -EXACT_DB)


def described(fault: Fault) -> str:
    """Say in a few words how a script failed."""
    place = f" in {fault.site}" if fault.site else ""
    if fault.status is Status.TIMEOUT:
        return "it passed its time or memory limit"
    if fault.status is Status.CRASH:
        return f"killed by {fault.signal}{place}"
    if fault.status is Status.MISMATCH:
        return "a wrong answer" if fault.sqnr_db is None else f"a wrong answer, at {fault.sqnr_db:.1f} dB"
    return f"{fault.cause}{place}"


def _crashed_frame(python_stack: str) -> str:
    thread = _CRASHED_THREAD.search(python_stack)
    return thread[1] if thread else ""
