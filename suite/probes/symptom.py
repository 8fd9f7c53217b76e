"""How a pair failed, without what differs between two pairs that one fault makes fail."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from suite.flows import FRAMEWORKS, causes, framework_for, htp, log_reader
from suite.flows.framework import Framework
from suite.records.result import (
    REQUIREMENT,
    Check,
    Circumstance,
    Output,
    Problem,
    Result,
    Stage,
    Status,
    stable_problem,
)

_TOP_FRAMES = 3
_MOST_LOG_CHARS = 60_000
# Right answers come this close to the judge's bound, so a miss by less proves no fault.
MARGIN_DB = 6.0
# A whole output with this SQNR is as near as a few roundings to fp16 leave it.
_FP16_ROUNDING_DB = 66.0

# The lines that Python prints at the start of a traceback, and between an exception and the one it caused.
_TRACEBACK_START = "Traceback (most recent call last):\n"
_DIRECT_CAUSE = "The above exception was the direct cause of the following exception:"
_PYTHON_FRAME = re.compile(r'^  File "(.*)", line \d+,? in (.*)$', re.MULTILINE)
# An exception's name, without its module, and its message, which runs to the end of the text.
_EXCEPTION = re.compile(r"^(?:\w+\.)*(\w+(?::.*)?)$", re.MULTILINE | re.DOTALL)
_GLIBC_HEAP_ERROR = re.compile(
    r"\b(malloc|free|realloc|munmap_chunk|malloc_consolidate)\(\):|corrupted|double free|sysmalloc"
)
_ALLOCATOR_FRAME = re.compile(
    r"frame #\d+: (__libc_)?(c?free|[cm]alloc|realloc|posix_memalign|operator (new|delete))\b"
)
# QNN numbers its nodes in hex.
_NODE_ID = re.compile(r"\bnode (?=\w*\d)[0-9a-f]+\b")


@dataclass(frozen=True)
class Trace:
    """The traceback of the exception that started a chain."""

    text: str = ""
    exception: str = ""
    # Each is a file and a function. The innermost comes last.
    frames: Sequence[tuple[str, str]] = ()

    @classmethod
    def last_in(cls, log: str) -> "Trace":
        """Return the first cause of the last exception in a log, or an empty trace if the log has none."""
        _, *tracebacks = log.split(_TRACEBACK_START)
        if not tracebacks:
            return cls()
        while len(tracebacks) > 1 and tracebacks[-2].rstrip().endswith(_DIRECT_CAUSE):
            tracebacks.pop()
        text = re.split(rf"{_DIRECT_CAUSE}|\n\[INFO\] ", tracebacks[-1])[0].rstrip()
        exception = _EXCEPTION.search(text)
        return cls(_TRACEBACK_START + text, exception[1] if exception else "", _PYTHON_FRAME.findall(text))

    def framework_frames(self, framework: Framework) -> list[str]:
        """Return the frames that are in torch or in any framework, each as package/file.py:function."""
        packages = {"torch"}
        for known in (framework, *FRAMEWORKS.values()):
            packages.update(known.python_packages)
        # The flows' own packages have the frameworks' names.
        in_a_package = re.compile(rf".*?(?<!suite/flows)/({'|'.join(map(re.escape, packages))})/")
        frames = []
        for file, function in self.frames:
            path = file.rpartition("-packages")[2]
            if match := in_a_package.match(path):
                frames.append(f"{path[match.start(1) :]}:{function}")
        return frames

    def site(self, framework: Framework) -> str:
        """Return the innermost frame in the flow's own framework, or failing that in any other package.

        Below the framework, torch's dispatch is the same for every op, and so tells no faults apart.
        """
        frames = self.framework_frames(framework)
        candidates = [frame for frame in frames if frame.startswith(f"{framework.name}/")] or frames
        return candidates[-1] if candidates else ""


@dataclass(frozen=True, kw_only=True)
class Symptom:
    """What the result and the log of one failure show, before any reduction."""

    status: Status
    stage: Stage | None = None
    # These describe a crash.
    signal: str = ""
    library: str = ""
    frames: tuple[str, ...] = ()
    # The process died in the allocator, or deadlocked. Where and how then says nothing of the fault.
    corrupt_heap: bool = False
    # These describe an error. The site is empty where the cause comes from a native log.
    site: str = ""
    cause: str = ""
    # These describe a mismatch.
    rung: str = ""
    problem: str = ""
    output_kind: str = ""

    @classmethod
    def of(cls, result: Result, log: str) -> "Symptom":
        """Return the symptom of a result. One that did not fail has only its status and stage."""
        symptom = cls(status=result.status, stage=result.stage)
        crashed = result.status is Status.CRASH
        if result.circumstance is Circumstance.DEADLOCK or (crashed and _died_in_the_allocator(result)):
            return cls(status=Status.CRASH, corrupt_heap=True)
        if crashed:
            library, frames = causes.crash_site(result.native_stack)
            top_frames = tuple(frames[:_TOP_FRAMES])
            return replace(symptom, signal=result.signal or "", library=library, frames=top_frames)
        if result.rung == REQUIREMENT:
            return replace(symptom, rung=REQUIREMENT)
        if result.status is Status.MISMATCH and (output := wrong_output(result)):
            problem = "packed" if _is_packed(output) else str(output.problem)
            return replace(
                symptom, rung=result.rung or "", problem=problem, output_kind=kind_of(output.dtype)
            )
        if result.status in (Status.ERROR, Status.INVALID):
            trace = trace_of(result, log)
            framework = framework_of_result(result)
            site = "" if log_reader(framework).is_generic_error(trace.exception) else trace.site(framework)
            return replace(symptom, site=site, cause=_NODE_ID.sub("node N", causes.normalise(result.cause)))
        return symptom

    def same_way(self, symptom: "Symptom") -> bool:
        """Tell whether one fault could explain both symptoms."""
        if self.corrupt_heap or symptom.corrupt_heap:
            return self.status is symptom.status
        both_crash = self.status is Status.CRASH and symptom.status is Status.CRASH
        if both_crash and not (self.library and symptom.library):
            # A corrupt heap can keep the stack from being printed.
            return (self.signal, self.stage) == (symptom.signal, symptom.stage)
        return self._essence() == symptom._essence()

    def _essence(self) -> "Symptom":
        """Return the symptom without the details that one fault can show in several ways."""
        return replace(self, frames=self.frames[:1], problem=stable_problem(self.problem))


def _died_in_the_allocator(result: Result) -> bool:
    """Tell whether glibc reported a corrupt heap, or the stack ends in the allocator."""
    framework_libraries = [name for framework in FRAMEWORKS.values() for name in framework.libraries]
    callers = "|".join([*htp.LIBRARIES, *framework_libraries, "libtorch", "libpython"])
    stack = (result.native_stack or "").partition("\n")[2]
    frames_below_callers = re.split(callers, stack)[0]
    return bool(_GLIBC_HEAP_ERROR.search(result.message) or _ALLOCATOR_FRAME.search(frames_below_callers))


def trimmed(log: bytes) -> str:
    """Return a child's log as text, without its verbose lines, and without its middle if it is long."""
    text = log_reader().without_verbose_lines(log.decode(errors="replace"))
    half = _MOST_LOG_CHARS // 2
    return text if len(text) <= _MOST_LOG_CHARS else f"{text[:half]}\n[...]\n{text[-half:]}"


def framework_of_result(result: Result) -> Framework:
    return framework_for(result.flow, result.framework)


def has_generic_error(result: Result) -> bool:
    """Tell whether the framework's exception says only that something failed, and not what."""
    return log_reader(framework_of_result(result)).is_generic_error(result.cause)


def trace_of(result: Result, log: str) -> Trace:
    """Return the traceback of the exception that ended a pair, or an empty one if none did."""
    if not result.python_stack:
        return Trace()
    # The result holds only the end of a long chain, and the log may be missing.
    return Trace.last_in(log if _TRACEBACK_START in log else result.python_stack)


def wrong_output(result: Result) -> Output | None:
    """Return the first output that is clearly wrong, or else the first that is wrong at all."""
    wrong = [output for output in result.outputs if output.problem]
    return min(wrong, key=_is_near_its_bound, default=None)


def is_marginal(result: Result) -> bool:
    """Tell whether a mismatch is so near its bound that the precision may explain it."""
    output = wrong_output(result)
    return result.status is Status.MISMATCH and output is not None and _is_near_its_bound(output)


def same_wrong_answer(first: Result, second: Result) -> bool:
    """Tell whether the wrong outputs of two results are off by the same amounts."""
    first_output = wrong_output(first)
    second_output = wrong_output(second)
    if not (first_output and second_output and first_output.problem == second_output.problem):
        return False
    # Two backends that are given one wrong graph prove nothing by agreeing.
    both_on_the_backend = first.stage is Stage.RUN and second.stage is Stage.RUN
    if not (both_on_the_backend or first.framework == second.framework):
        return False
    if first_output.problem is not Problem.VALUES:
        return first_output.detail == second_output.detail
    decibels_apart = abs((first_output.sqnr_db or 0.0) - (second_output.sqnr_db or 0.0))
    max_errors = (first_output.max_error or 0.0, second_output.max_error or 0.0)
    return decibels_apart <= 1 and min(max_errors) >= 0.9 * max(max_errors)


def kind_of(dtype: str) -> str:
    """Return "float" or "int" for a dtype of any width, and any other dtype's own name."""
    if "float" in dtype:
        return "float"
    if "int" in dtype:
        return "int"
    return dtype


def _is_near_its_bound(output: Output) -> bool:
    """Tell whether a wrong output misses only its bound on SQNR, by so little that rounding may be why."""
    violation = output.violation
    if violation is None:
        # A result of format 1 has only the figures of the whole output.
        shortfall = (output.required_db or 0.0) - (output.sqnr_db or 0.0)
        return output.problem is Problem.VALUES and 0 < shortfall < MARGIN_DB
    shortfall = (violation.bound or 0.0) - (violation.measured or 0.0)
    if violation.kind is not Check.SQNR:
        return False
    # Where an op's large terms cancel, their rounding lands in a band of small values that may hold just one.
    is_in_one_band = bool(violation.region.least) and (violation.measured or 0.0) > 0
    return shortfall < MARGIN_DB or (is_in_one_band and (output.sqnr_db or 0.0) >= _FP16_ROUNDING_DB)


def _is_packed(output: Output) -> bool:
    """Tell whether an int32 buffer was read as int64, which puts another small number in each upper half."""
    is_off_by_an_upper_half = 2**32 - 2**20 <= (output.max_error or 0.0) < 2**52
    return output.dtype == "int64" and is_off_by_an_upper_half and (output.sqnr_db or 0.0) < -60
