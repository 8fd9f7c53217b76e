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
_LOG_CHARS = 60_000
# Right answers come this close to the judge's bound, so a miss by less proves no fault.
MARGIN_DB = 6.0
_START = "Traceback (most recent call last):\n"
_CAUSED = "The above exception was the direct cause of the following exception:"
_GLIBC_SAYS = re.compile(
    r"\b(malloc|free|realloc|munmap_chunk|malloc_consolidate)\(\):|corrupted|double free|sysmalloc"
)
_ALLOCATOR = re.compile(
    r"frame #\d+: (__libc_)?(c?free|[cm]alloc|realloc|posix_memalign|operator (new|delete))\b"
)
# QNN numbers its nodes in hex.
_NODE_ID = re.compile(r"\bnode (?=\w*\d)[0-9a-f]+\b")
_FRAME = re.compile(r'^  File "(.*)", line \d+,? in (.*)$', re.MULTILINE)


@dataclass(frozen=True)
class Trace:
    """The traceback of the exception that started a chain."""

    text: str = ""
    exception: str = ""
    # Each a file and a function, the innermost last.
    frames: Sequence[tuple[str, str]] = ()

    @classmethod
    def last_in(cls, log: str) -> "Trace":
        blocks = log.split(_START)
        index = len(blocks) - 1
        while index > 1 and blocks[index - 1].rstrip().endswith(_CAUSED):
            index -= 1
        if not index:
            return cls()
        text = re.split(rf"{_CAUSED}|\n\[INFO\] ", blocks[index])[0].rstrip()
        raised = re.search(r"^(?:\w+\.)*(\w+(?::.*)?)$", text, re.MULTILINE | re.DOTALL)
        bare = re.search(r"^(?:\w+\.)*(\w+)$", text, re.MULTILINE)
        return cls(_START + text, (raised or bare or ["", ""])[1], _FRAME.findall(text))

    def framework_frames(self, framework: Framework) -> list[str]:
        """Each as package/file.py:function."""
        packages = {
            "torch",
            *(name for each in (framework, *FRAMEWORKS.values()) for name in each.python_packages),
        }
        # The flows' own packages have the frameworks' names.
        pattern = re.compile(rf".*?(?<!suite/flows)/({'|'.join(map(re.escape, packages))})/")
        found = ((pattern.match(file.rpartition("-packages")[2]), name) for file, name in self.frames)
        return [f"{each.string[each.start(1) :]}:{name}" for each, name in found if each]

    def site(self, framework: Framework) -> str:
        """The flow's own framework comes first: below it, torch's dispatch is the same for every op."""
        frames = self.framework_frames(framework)
        return ([each for each in frames if each.startswith(f"{framework.name}/")] or frames or [""])[-1]


@dataclass(frozen=True, kw_only=True)
class Symptom:
    status: Status
    stage: Stage | None = None
    # A crash.
    signal: str = ""
    library: str = ""
    frames: tuple[str, ...] = ()
    # It died in the allocator, or deadlocked: where and how then says nothing of the fault.
    corrupt_heap: bool = False
    # An error. The site is empty where the cause comes from a native log.
    site: str = ""
    cause: str = ""
    # A mismatch.
    rung: str = ""
    problem: str = ""
    output_kind: str = ""

    @classmethod
    def of(cls, result: Result, log: str) -> "Symptom":
        base = cls(status=result.status, stage=result.stage)
        if result.circumstance is Circumstance.DEADLOCK or (
            result.status is Status.CRASH and _in_the_allocator(result)
        ):
            return cls(status=Status.CRASH, corrupt_heap=True)
        if result.status is Status.CRASH:
            library, frames = causes.crash_site(result.native_stack)
            return replace(
                base, signal=result.signal or "", library=library, frames=tuple(frames[:_TOP_FRAMES])
            )
        if result.rung == REQUIREMENT:
            return replace(base, rung=REQUIREMENT)
        if result.status is Status.MISMATCH and (output := wrong_output(result)):
            problem = "packed" if _is_packed(output) else str(output.problem)
            return replace(base, rung=result.rung or "", problem=problem, output_kind=kind_of(output.dtype))
        if result.status in (Status.ERROR, Status.INVALID):
            trace, framework = trace_of(result, log), framework_of_result(result)
            site = "" if log_reader(framework).is_generic_error(trace.exception) else trace.site(framework)
            return replace(base, site=site, cause=_NODE_ID.sub("node N", causes.normalise(result.cause)))
        return base

    def same_way(self, other: "Symptom") -> bool:
        def essence(symptom: Symptom) -> Symptom:
            return replace(symptom, frames=symptom.frames[:1], problem=stable_problem(symptom.problem))

        if self.corrupt_heap or other.corrupt_heap:
            return self.status is other.status
        if self.status is other.status is Status.CRASH and not (self.library and other.library):
            # A corrupt heap can keep the stack from being printed.
            return (self.signal, self.stage) == (other.signal, other.stage)
        return essence(self) == essence(other)


def _in_the_allocator(result: Result) -> bool:
    libraries = [*htp.LIBRARIES, *(name for each in FRAMEWORKS.values() for name in each.libraries)]
    callers = "|".join([*libraries, "libtorch", "libpython"])
    own = re.split(callers, (result.native_stack or "").partition("\n")[2])[0]
    return bool(_GLIBC_SAYS.search(result.message) or _ALLOCATOR.search(own))


def trimmed(log: bytes) -> str:
    text = log_reader().without_verbose_lines(log.decode(errors="replace"))
    half = _LOG_CHARS // 2
    return text if len(text) <= _LOG_CHARS else f"{text[:half]}\n[...]\n{text[-half:]}"


def framework_of_result(result: Result) -> Framework:
    return framework_for(result.flow, result.framework)


def has_generic_error(result: Result) -> bool:
    return log_reader(framework_of_result(result)).is_generic_error(result.cause)


def trace_of(result: Result, log: str) -> Trace:
    if not result.python_stack:
        return Trace()
    # The result holds only the end of a long chain, and the log may be missing.
    return Trace.last_in(log if _START in log else result.python_stack)


def wrong_output(result: Result) -> Output | None:
    wrong = [output for output in result.outputs if output.problem]
    return min(wrong, key=_is_marginal, default=None)


def is_marginal(result: Result) -> bool:
    """Whether a mismatch is so near its bound that the precision may explain it."""
    output = wrong_output(result)
    return result.status is Status.MISMATCH and output is not None and _is_marginal(output)


def same_wrong_answer(one: Result, other: Result) -> bool:
    """Whether two results' outputs are off by the same amounts."""
    a, b = wrong_output(one), wrong_output(other)
    # Two backends that are given one wrong graph prove nothing by agreeing.
    apart = one.stage is other.stage is Stage.RUN or one.framework == other.framework
    if not (a and b and apart and a.problem == b.problem):
        return False
    if a.problem is not Problem.VALUES:
        return a.detail == b.detail
    errors = (a.max_error or 0.0, b.max_error or 0.0)
    return abs((a.sqnr_db or 0.0) - (b.sqnr_db or 0.0)) <= 1 and min(errors) >= 0.9 * max(errors)


def kind_of(dtype: str) -> str:
    return "float" if "float" in dtype else "int" if "int" in dtype else dtype


def _is_marginal(output: Output) -> bool:
    found = output.violation
    if found is None:
        # A result of format 1 has only the figures of the whole output.
        return (
            0 < (output.required_db or 0.0) - (output.sqnr_db or 0.0) < MARGIN_DB
            and output.problem is Problem.VALUES
        )
    return found.kind is Check.SQNR and (found.bound or 0.0) - (found.measured or 0.0) < MARGIN_DB


def _is_packed(output: Output) -> bool:
    """An int64 whose upper half is another small number: an int32 buffer that was read as int64."""
    off_by, sqnr = output.max_error or 0.0, output.sqnr_db or 0.0
    return output.dtype == "int64" and 2**32 - 2**20 <= off_by < 2**52 and sqnr < -60
