"""Finds the one line that says why a pair failed, and a form of it that is the same from pair to pair."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from suite.flows.framework import Framework, LogPatterns
from suite.flows.htp import decode_dtypes

_LINE_CHARS = 300
# A log is any text of up to 256 KB, so each pattern here must take linear time. It is anchored, or its
# repeats are bounded, or it sees only this much of one line.
_READ_CHARS = 4000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_STAGE = re.compile(r"^\[lowercheck\] stage (\w+)$", re.MULTILINE)
# The prefixes that QNN puts before the text of an error.
_DECORATION = re.compile(r"^(?:\s|<E>|QnnDsp|\S+\.(?:cc|h|cpp):\d+:+(?:ERROR:)?)+")
_CODE = re.compile(r"(?i)(?:error|err|code)[ :=]+(\d{4,5})\b")
_KILLED = {"killed by SIGKILL": "Something outside the run killed it, perhaps the kernel for lack of memory."}
# The parts of a message that vary from pair to pair, and what stands for each.
_VARIABLE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?:/[\w.+@~-]+){2,}/?", "PATH"),
        (r"\b0x[0-9a-fA-F]+\b", "N"),
        # Node and value names, as torch.fx, ExecuTorch and the ONNX exporter make them.
        (r"((?:[Nn]ode|[Tt]ensor|[Nn]ame)[:=]? ?)(?:([`'\"])[^`'\"]*\2|(?<=ode )\([^()\s]*\))", r"\1NODE"),
        # After "::" or "function", such a name is an ONNX translation's, and tells one fault from another.
        (r"(?<!::)(?<!function ')\b(?:node|aten|quantized_decomposed|dim_order_ops|[pbc]_model)_\w+", "NODE"),
        (r"\b(?:val|inputs?|outputs?|getitem|arg)_?\d\w*", "NODE"),
        (r"%\w+|\b\w+ExecutionProvider_\d\w*", "NODE"),
        # A set of types, in the order of its hashes.
        (r"\b[A-Z][A-Z0-9]+ \| [A-Z].*", "TYPES"),
        (r"\b[su]\d+\b", "N"),
        (r"(?<!\w)(?<!\w\.)-?\d+(?:\.\d+)?(?:e[-+]?\d+)?\b", "N"),
        (r"(?!(?<=\w)\(\))[\[({]\s*+(?:N\s*+(?:,\s*+)?)*+[\])}]", "[..]"),
        (r"\s+", " "),
    ]
]
_MOST_FRAMES = 8
_FRAME = re.compile(r"^frame #\d+: (?>(.*) \+ (0x[0-9a-f]+) \(0x[0-9a-f]+ in )(.*)\)", re.MULTILINE)
# Frames that deliver or raise a signal, and are the same in every crash.
_SIGNAL_FRAMES = re.compile(
    r"FatalSignalHandler|^lib(c|pthread|stdc\+\+|c\+\+\w*|gcc_s|unwind)[.-]|^ld-linux"
)


def normalise(message: str) -> str:
    """Return a message without its paths, addresses, node names, shapes and counts. Error codes stay."""
    message = message[:_READ_CHARS]
    codes = _CODE.findall(message)
    for pattern, replacement in _VARIABLE:
        message = pattern.sub(replacement, message)
    return " ".join([message.strip(), *(f"#{code}" for code in dict.fromkeys(codes))])


def last_stage(log: str) -> str:
    """Return the log from the start of the last stage on, without its colours."""
    return _STAGE.split(_COLOUR.sub("", log))[-1]


class LogReader:
    """Reads logs and exceptions with the patterns of a backend and of its frameworks."""

    def __init__(self, backend: LogPatterns, frameworks: Sequence[Framework]) -> None:
        self._frameworks = frameworks
        sources = [*(framework.logs for framework in frameworks), backend]

        self._errors = re.compile(_any_of(logs.errors for logs in sources), re.MULTILINE)
        self._harmless = re.compile(_any_of(logs.harmless for logs in sources))
        self._chatter = re.compile(_any_of(logs.chatter for logs in sources))
        self._bare_line = re.compile(_any_of(logs.bare_lines for logs in sources))
        self._vague_line = re.compile(_any_of(logs.vague_lines for logs in sources))
        self._bare_exception = re.compile(_any_of(logs.bare_exceptions for logs in sources), re.IGNORECASE)
        validation_end = _any_of(logs.validation_ends for logs in sources)
        self._validation_end = re.compile(f"^.*(?:{validation_end}).*$", re.MULTILINE)
        verbose_start = _any_of(logs.verbose for logs in sources)
        self._verbose = re.compile(f"^(?:{verbose_start}).*\n", re.MULTILINE)

        self._rewrites = [rewrite for logs in sources for rewrite in logs.rewrites.items()]
        # The first hint that fits is given, and the backend's are tried first.
        self._hints = [hint for logs in reversed(sources) for hint in logs.hints.items()]
        self._hints += _KILLED.items()

    def native_errors(self, log: str) -> list[str]:
        """Return the backend's error lines in the stage that failed, without the harmless ones."""
        after_validation = self._validation_end.split(last_stage(log))[-1]
        return self.errors_in(after_validation)

    def explain_error(self, exceptions: Sequence[str], log: str) -> str:
        """Say in one line why a pair raised. `exceptions` is the chain of causes, the outermost first.

        Where the innermost exception names no cause, the line is taken from the log.
        """
        exception = self.one_line(exceptions[-1])
        errors = self.native_errors(log) if self._bare_exception.search(exception) else []
        if not errors:
            return exception
        telling_errors = [line for line in errors if not self._bare_line.search(line)]
        cause = self.one_line((telling_errors or errors)[0])
        code = _CODE.search(" ".join([*reversed(errors), exception]))
        return f"{cause} (QNN error {code[1]})" if code and code[1] not in cause else cause

    def deeper_cause(self, message: str, log: str, verbose_log: str) -> str:
        """Return a better message from a refused op's validation or a verbose second try, or `message`."""
        for framework in self._frameworks:
            if op := framework.refused_op(message):
                reason = self.fallback_reasons(log, [op]).get(op)
                return f"HTP refused {op}, which has no other lowering: {reason}" if reason else message
        errors = [line for line in self.native_errors(verbose_log) if not self.is_generic_error(line)]
        if not errors:
            return message
        cause = self.one_line(errors[0])
        code = _CODE.search(message)
        return f"{cause} (QNN error {code[1]})" if code else cause

    def is_harmless(self, line: str) -> bool:
        """Tell whether passing runs log this line too."""
        return bool(self._harmless.search(line))

    def is_generic_error(self, message: str) -> bool:
        """Tell whether different faults share this message."""
        patterns = (self._bare_exception, self._bare_line, self._vague_line)
        return any(pattern.search(message) for pattern in patterns)

    def explain_crash(self, signal: str, native_stack: str | None, log: str) -> str:
        """Say in one line which signal killed a pair, and in which library and function."""
        library, frames = crash_site(native_stack)
        named_frames = [frame for frame in frames if not frame.startswith("0x")]
        message = f"killed by {signal}"
        if library:
            message += f" in {library}"
        if named_frames:
            message += f", under {named_frames[0]}"
        # A process that aborts says why just before it dies.
        return self.with_last_words(message, log) if signal == "SIGABRT" else message

    def with_last_words(self, message: str, log: str) -> str:
        """Add to `message` the last line that a process logged before it died, unless that is routine."""
        before_stacks = re.split(r"SIG[A-Z]{2,8}\(\d+\), PID", last_stage(log))[0]
        lines = [line for line in before_stacks.splitlines() if line.strip() and not self.is_harmless(line)]
        if not lines or self._chatter.match(lines[-1]):
            return message
        errors = self.errors_in(lines[-1])
        last_words = errors[0] if errors else lines[-1]
        return f"{message}: {self.one_line(last_words)}"

    def hint(self, text: str) -> str:
        """Return the advice for an error with this text, or nothing."""
        return next((advice for pattern, advice in self._hints if re.search(pattern, text)), "")

    def fallback_reasons(self, log: str, ops: Collection[str]) -> dict[str, str]:
        """Return why each of these ops stayed on the CPU, where the log says so."""
        if not ops:
            return {}
        reasons: dict[str, str] = {}
        plain_log = _COLOUR.sub("", log)
        for framework in self._frameworks:
            reasons |= framework.fallback_reasons(plain_log, self.errors_in)
        return {op: decode_dtypes(self.one_line(reasons[op])) for op in ops if op in reasons}

    def without_verbose_lines(self, log: str) -> str:
        """Remove the lines that only verbose logging brings, and keep the errors among them."""
        return self._verbose.sub("", log)

    def errors_in(self, text: str) -> list[str]:
        """Return the text of each error line that is not harmless, without its prefixes."""
        errors = []
        for match in self._errors.finditer(text):
            line = _DECORATION.sub("", match[match.lastindex or 0]).strip()
            if line and not self.is_harmless(line):
                # HTP calls a tensor that has no id yet by this number.
                errors.append(line.replace("[4294967295]", "A tensor"))
        return errors

    def one_line(self, text: str) -> str:
        """Shorten an exception or a log entry to one printable line that keeps its point."""
        line = _first_statement(text)
        # A C++ assertion starts with its function's whole signature.
        line = re.sub(r"^(?:\S*/)?([^/\s]+:\d+): .*: (Assertion )", r"\1: \2", line)
        for pattern, replacement in self._rewrites:
            line = re.sub(pattern, replacement, line)
        line = "".join(char if char.isprintable() else " " for char in line[: _LINE_CHARS + 1])
        return line if len(line) <= _LINE_CHARS else line[: _LINE_CHARS - 3] + "..."


def _any_of(pattern_lists: Iterable[Sequence[str]]) -> str:
    """Join lists of regular expressions into one that matches what any of them does."""
    return "|".join(f"(?:{pattern})" for patterns in pattern_lists for pattern in patterns)


def _first_statement(text: str) -> str:
    """Return the first line of an error that says something."""
    lines = [line.strip() for line in _COLOUR.sub("", text).splitlines() if line.strip()] or [""]
    # A line that ends in a colon only introduces the next.
    line = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    line = line[:_READ_CHARS]
    # Dynamo quotes the whole call that failed before it gives the error.
    failed_call = text.partition("Dynamo failed to run FX node with fake tensors: ")[2].partition("\n")[0]
    if ": got " in failed_call:
        exception_type, error = line.partition(":")[0], failed_call.rpartition(": got ")[2]
        return f"{exception_type}: {error}"[:_READ_CHARS]
    return line


class StackFrame(NamedTuple):
    """One frame of a native stack."""

    function: str
    offset: str
    library: str


def native_frames(native_stack: str | None) -> list[StackFrame]:
    """Return the frames of a native stack from the faulting one outwards, without the signal's own."""
    frames = []
    for function, offset, path in _FRAME.findall(native_stack or ""):
        # An extension module is the same library under every Python.
        library = re.sub(r"\.cpython-[\w-]+", "", PurePosixPath(path).name)
        if not (_SIGNAL_FRAMES.search(function) or _SIGNAL_FRAMES.search(library)):
            frames.append(StackFrame(function, offset, library))
    return frames


def crash_site(native_stack: str | None) -> tuple[str, list[str]]:
    """Return the library that faulted, and the names of its frames from the top of the stack."""
    frames = native_frames(native_stack)
    if not frames:
        return "", []
    library = frames[0].library
    in_library = takewhile(lambda frame: frame.library == library, frames[:_MOST_FRAMES])
    return library, [_short_name(frame) for frame in in_library]


def _short_name(frame: StackFrame) -> str:
    """Return a frame's function without its return type and arguments, or its offset if it has no name."""
    if frame.function.startswith("<unknown"):
        return frame.offset
    before_arguments = re.split(r"[(<]", frame.function)[0]
    return before_arguments.split(" ")[-1] or frame.offset
