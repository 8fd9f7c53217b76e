"""Reads how a repro script failed, and how it should fail, as faults that can be compared."""

import math
import re
import signal
from collections.abc import Sequence

from suite.flows import causes, log_reader
from suite.flows.framework import Framework
from suite.probes.outcome import ProbeResult
from suite.probes.scripts import ScriptRun
from suite.probes.symptom import Trace, framework_of_result, trace_of, wrong_output
from suite.records.faults import Fault
from suite.records.older_findings import sqnr_in_assertion
from suite.records.result import EXACT_DB, Status
from suite.report.text import clean

# A script with a corrupt heap dies of any signal or hangs, so no more can be said of its fault.
CORRUPT_HEAP = Fault(status=Status.CRASH, corrupt_heap=True)
# The end of a long message may list a set, whose order follows the hash seed.
_TELLING_CHARS = 120
# The line of data that templates/check.py.jinja prints before it checks the SQNR.
_SQNR_LINE = re.compile(r"^sqnr_db=(-?(?:[\d.]+|inf|nan))$", re.MULTILINE)
_CRASHED_THREAD = re.compile(r"(?:Current thread \w+|Stack) \(most recent call first\):\n(.*)")
_FRAME = re.compile(r'File "(.*)", line \d+ in (.*)')


def fault_of_run(run: ScriptRun, framework: Framework, *, corrupts_heap: bool = False) -> Fault | None:
    """Identify the failure in a run of a script. Returns None if the script exited 0."""
    if run.code == 0:
        return None
    if corrupts_heap and (run.code is None or run.code < 0):
        return CORRUPT_HEAP
    if run.code is None:
        return Fault(status=Status.TIMEOUT)
    if run.code < 0:
        return crash(signal.Signals(-run.code).name, _crashed_frame(run.output), framework)
    trace = Trace.last_in(run.output)
    if run.code != 1 or not trace.exception:
        return Fault(status=Status.ERROR, site="", cause=f"exit status {run.code}")
    is_raised_by_script = [file for file, _ in trace.frames] == ["repro.py"]
    if is_raised_by_script and trace.exception.startswith("AssertionError"):
        return wrong_answer(run.output)
    return error(trace.site(framework), log_reader(framework).explain_error([trace.exception], run.output))


def failed_to_import(run: ScriptRun) -> bool:
    """Tell whether Python could not import something that a script needs."""
    return Trace.last_in(run.output).exception.startswith(("ImportError", "ModuleNotFoundError"))


def expected_faults(pair_run: ProbeResult, inputs: Sequence[str]) -> list[Fault]:
    """List the ways in which a script may show the failure of the pair that it was written from.

    `inputs` are the script's names for what a flow calls inputs_0, inputs_1 and so on.
    """
    result, framework = pair_run.result, framework_of_result(pair_run.result)
    if result.status is Status.CRASH:
        return [crash(result.signal or "", _crashed_frame(result.python_stack or ""), framework)]
    if result.status is Status.MISMATCH:
        output = wrong_output(result)
        level = (output.violation.measured or 0.0) if output and output.violation else None
        return [Fault(status=Status.MISMATCH, sqnr_db=level)]
    trace = trace_of(result, pair_run.log)
    message = log_reader(framework).explain_error([trace.exception], pair_run.log)
    with_script_names = message
    for number, name in enumerate(inputs):
        with_script_names = re.sub(rf"\binputs_{number}\b", name, with_script_names)
    return [error(trace.site(framework), text) for text in (message, with_script_names)]


def crash(signal_name: str, python_frame: str, framework: Framework) -> Fault:
    """Identify a script's crash, which prints no native stack, by the Python call in which it died."""
    frame = _FRAME.search(python_frame)
    # The site is empty where the script, or the flow in its place, made the call itself.
    site = Trace(frames=[(frame[1], frame[2])]).site(framework) if frame else None
    return Fault(status=Status.CRASH, signal=signal_name, site=site)


def error(site: str, message: str) -> Fault:
    """Identify an exception by the frame that raised it, and by its message without names and numbers."""
    return error_with_cause(site, causes.normalise(message))


def error_with_cause(site: str, normalised: str) -> Fault:
    """Identify an exception whose message has lost its names and numbers already."""
    return Fault(status=Status.ERROR, site=site, cause=clean(normalised)[:_TELLING_CHARS])


def wrong_answer(output: str) -> Fault:
    """Identify a failure of the script's own check, by how far off the answer is if the output says so."""
    line = _SQNR_LINE.search(output)
    level = float(line[1]) if line else sqnr_in_assertion(output)
    if level is not None and not math.isfinite(level):
        level = -EXACT_DB
    return Fault(status=Status.MISMATCH, sqnr_db=level)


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
    """Return the innermost frame of the crashed thread, from the stacks that Python prints on a signal."""
    thread = _CRASHED_THREAD.search(python_stack)
    return thread[1] if thread else ""
