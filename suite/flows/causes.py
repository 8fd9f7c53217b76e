"""One line that says why a pair failed, and a form of it that stays the same from pair to pair."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from suite.flows.framework import Framework, LogPatterns
from suite.flows.htp import decode_dtypes

_LINE_CHARS = 300
# A log is any text of up to 256 KB, so each pattern here must take linear time. It is anchored, or its
# repeats are bounded, or it sees only this much of one line.
_READ_CHARS = 4000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_STAGE = re.compile(r"^\[lowercheck\] stage (\w+)$", re.MULTILINE)
_DECORATION = re.compile(r"^(?:\s|<E>|QnnDsp|\S+\.(?:cc|h|cpp):\d+:+(?:ERROR:)?)+")
_CODE = re.compile(r"(?i)(?:error|err|code)[ :=]+(\d{4,5})\b")
_KILLED = {"killed by SIGKILL": "Something outside the run killed it, perhaps the kernel for lack of memory."}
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
_FRAME = re.compile(r"^frame #\d+: (?>(.*) \+ (0x[0-9a-f]+) \(0x[0-9a-f]+ in )(.*)\)", re.MULTILINE)
# Frames that deliver or raise a signal, and are the same in every crash.
_SIGNAL_FRAMES = re.compile(
    r"FatalSignalHandler|^lib(c|pthread|stdc\+\+|c\+\+\w*|gcc_s|unwind)[.-]|^ld-linux"
)


def normalise(message: str) -> str:
    """`message` without its paths, addresses, node names, shapes and counts. Error codes stay."""
    message = message[:_READ_CHARS]
    codes = _CODE.findall(message)
    for pattern, replacement in _VARIABLE:
        message = pattern.sub(replacement, message)
    return " ".join([message.strip(), *(f"#{code}" for code in dict.fromkeys(codes))])


def last_stage(log: str) -> str:
    """The log from the start of the last stage on, as plain text."""
    return _STAGE.split(_COLOUR.sub("", log))[-1]


class LogReader:
    """Reads logs and exceptions with the patterns of a backend and of its frameworks."""

    def __init__(self, backend: LogPatterns, frameworks: Sequence[Framework]) -> None:
        self._frameworks = frameworks
        every = [*(each.logs for each in frameworks), backend]

        def any_of(field: str, form: str = "{}", flags: int = 0) -> re.Pattern[str]:
            patterns = [f"(?:{pattern})" for each in every for pattern in getattr(each, field)]
            return re.compile(form.format("|".join(patterns)), flags)

        self._errors = any_of("errors", flags=re.MULTILINE)
        self._validation_end = any_of("validation_ends", "^.*(?:{}).*$", re.MULTILINE)
        self._verbose = any_of("verbose", "^(?:{}).*\n", re.MULTILINE)
        self._bare_exception = any_of("bare_exceptions", flags=re.IGNORECASE)
        self._harmless, self._chatter, self._bare_line, self._vague_line = map(
            any_of, ("harmless", "chatter", "bare_lines", "vague_lines")
        )
        self._rewrites = [pair for each in every for pair in each.rewrites.items()]
        self._hints = [*(pair for each in reversed(every) for pair in each.hints.items()), *_KILLED.items()]

    def native_errors(self, log: str) -> list[str]:
        """The backend's error lines in the stage that failed, without the harmless ones."""
        return self.errors_in(self._validation_end.split(last_stage(log))[-1])

    def explain_error(self, exceptions: Sequence[str], log: str) -> str:
        """`exceptions` is the chain, the outermost first."""
        exception = self.one_line(exceptions[-1])
        errors = self.native_errors(log) if self._bare_exception.search(exception) else []
        if not errors:
            return exception
        code = _CODE.search(" ".join([*reversed(errors), exception]))
        cause = self.one_line(next((line for line in errors if not self._bare_line.search(line)), errors[0]))
        return f"{cause} (QNN error {code[1]})" if code and code[1] not in cause else cause

    def deeper_cause(self, message: str, log: str, verbose_log: str) -> str:
        """`message`, or a better one from what the op's validation logged or from a verbose second try."""
        if op := next(filter(None, (each.refused_op(message) for each in self._frameworks)), ""):
            reason = self.fallback_reasons(log, [op]).get(op)
            return f"HTP refused {op}, which has no other lowering: {reason}" if reason else message
        errors = [line for line in self.native_errors(verbose_log) if not self.is_generic_error(line)]
        code = _CODE.search(message)
        return (
            self.one_line(errors[0]) + f" (QNN error {code and code[1]})" * bool(code) if errors else message
        )

    def is_harmless(self, line: str) -> bool:
        """Whether passing runs log it too."""
        return bool(self._harmless.search(line))

    def is_generic_error(self, message: str) -> bool:
        """Whether different faults share this message."""
        return any(each.search(message) for each in (self._bare_exception, self._bare_line, self._vague_line))

    def explain_crash(self, signal: str, native_stack: str | None, log: str) -> str:
        library, frames = crash_site(native_stack)
        named = next((frame for frame in frames if not frame.startswith("0x")), None)
        message = f"killed by {signal}" + f" in {library}" * bool(library) + f", under {named}" * bool(named)
        # An abort says why just before it dies.
        return self.with_last_words(message, log) if signal == "SIGABRT" else message

    def with_last_words(self, message: str, log: str) -> str:
        before_stacks = re.split(r"SIG[A-Z]{2,8}\(\d+\), PID", last_stage(log))[0]
        lines = [
            line for line in before_stacks.splitlines() if line.strip() and not self._harmless.search(line)
        ]
        if not lines or self._chatter.match(lines[-1]):
            return message
        return f"{message}: {self.one_line(next(iter(self.errors_in(lines[-1])), lines[-1]))}"

    def hint(self, text: str) -> str:
        return next((advice for pattern, advice in self._hints if re.search(pattern, text)), "")

    def fallback_reasons(self, log: str, ops: Collection[str]) -> dict[str, str]:
        """Why each of these ops stayed on the CPU, where the backend logged it."""
        reasons: dict[str, str] = {}
        for framework in self._frameworks if ops else ():
            reasons |= framework.fallback_reasons(_COLOUR.sub("", log), self.errors_in)
        return {op: decode_dtypes(self.one_line(reasons[op])) for op in ops if op in reasons}

    def without_verbose_lines(self, log: str) -> str:
        return self._verbose.sub("", log)

    def errors_in(self, text: str) -> list[str]:
        lines = (
            _DECORATION.sub("", found[found.lastindex or 0]).strip() for found in self._errors.finditer(text)
        )
        # HTP calls a tensor that has no id yet by that number.
        return [
            line.replace("[4294967295]", "A tensor")
            for line in lines
            if line and not self._harmless.search(line)
        ]

    def one_line(self, text: str) -> str:
        lines = [line.strip() for line in _COLOUR.sub("", text).splitlines() if line.strip()] or [""]
        # A line that ends in a colon only introduces the next.
        line = (" ".join(lines[:2]) if lines[0].endswith(":") else lines[0])[:_READ_CHARS]
        traced = text.partition("Dynamo failed to run FX node with fake tensors: ")[2].partition("\n")[0]
        if ": got " in traced:
            line = f"{line.partition(':')[0]}: {traced.rpartition(': got ')[2]}"[:_READ_CHARS]
        # A C++ assertion starts with its function's whole signature.
        line = re.sub(r"^(?:\S*/)?([^/\s]+:\d+): .*: (Assertion )", r"\1: \2", line)
        for pattern, replacement in self._rewrites:
            line = re.sub(pattern, replacement, line)
        line = "".join(char if char.isprintable() else " " for char in line[: _LINE_CHARS + 1])
        return line if len(line) <= _LINE_CHARS else line[: _LINE_CHARS - 3] + "..."


def native_frames(native_stack: str | None) -> list[tuple[str, str, str]]:
    """Each frame's name, offset and library, from the faulting one outwards."""
    frames = [
        # An extension module is the same library under every Python.
        (name, offset, re.sub(r"\.cpython-[\w-]+", "", PurePosixPath(path).name))
        for name, offset, path in _FRAME.findall(native_stack or "")
    ]
    return [each for each in frames if not (_SIGNAL_FRAMES.search(each[0]) or _SIGNAL_FRAMES.search(each[2]))]


def crash_site(native_stack: str | None) -> tuple[str, list[str]]:
    """The library that faulted, and its frames from the top: a name each, or an offset where it has none."""
    frames = native_frames(native_stack)
    if not frames:
        return "", []
    library = frames[0][2]
    names = []
    for name, offset, home in frames:
        if home != library:
            break
        names.append(
            offset if name.startswith("<unknown") else re.split(r"[(<]", name)[0].split(" ")[-1] or offset
        )
    return library, names[:8]
