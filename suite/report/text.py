"""Text from logs and users, made fit to go into any report."""

import re

from suite.records.result import Result
from suite.records.runs import DEFAULT_SOC
from suite.report.scrub import scrub

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# What XML forbids, lone surrogates, and the controls that a terminal would obey or that reorder text.
_UNFIT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_TAIL_BYTES = 3000
_ERROR_LINES = 8


def clean(text: str) -> str:
    if text.isprintable():
        return scrub(text)
    return _UNFIT.sub("\ufffd", scrub(_COLOUR.sub("", text)).replace("\r\n", "\n"))


def one_line(text: str, limit: int = 300) -> str:
    text = " ".join(clean(text[: limit * 10]).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def head(text: str | None, limit: int = 5000) -> str:
    text = text or ""
    return clean(
        text if len(text) <= limit else (text[:limit].rpartition("\n")[0] or text[:limit]) + "\n[...]"
    )


def tail(text: str | None, limit: int = 5000) -> str:
    text = text or ""
    return clean(
        text if len(text) <= limit else "[...]\n" + (text[-limit:].partition("\n")[2] or text[-limit:])
    )


def log_excerpt(data: bytes) -> str:
    """The log's end, after the last ERROR lines before it: a stack trace often pushes those far up."""
    if len(data) > _TAIL_BYTES:
        # At a line's start, since half a path would get past the scrubber.
        cut = data.find(b"\n", -_TAIL_BYTES, -1) + 1 or len(data) - _TAIL_BYTES
        errors: list[bytes] = []
        start = cut
        while len(errors) < _ERROR_LINES and (found := data.rfind(b"ERROR", 0, start)) >= 0:
            start = data.rfind(b"\n", 0, found) + 1
            errors.append(data[start : start + 400].partition(b"\n")[0])
        data = b"\n".join([*reversed(errors), b"[...]", data[cut:]])
    return clean(data.decode(errors="replace")).strip()


def conditions(result: Result) -> str:
    """What sets a result apart from others with its id. Empty for the defaults."""
    words = [result.soc] if result.soc != DEFAULT_SOC else []
    words += [f"seed {result.seed}"] if result.seed else []
    return ", ".join(words + [f"{key}={value}" for key, value in sorted(result.flow_options.items())])


def qualified(name: str, result: Result) -> str:
    """`name`, which is the result's id or flow, with its conditions."""
    extra = conditions(result)
    return one_line(f"{name} [{extra}]" if extra else name, 1000)


def cell(text: str) -> str:
    """`text` as a CSV cell that a spreadsheet will not take for a formula."""
    text = clean(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(text: object, limit: int = 300) -> str:
    return code_span(one_line(str(text), limit) or "none")


def code_span(line: str) -> str:
    """Markdown inside which no markup, link or mention is live."""
    marks = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{marks} {line} {marks}" if "`" in line else f"`{line}`"
