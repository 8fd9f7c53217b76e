"""Makes text from logs and from users fit to go into any report, where it must stay text."""

import re
import shlex
from collections.abc import Iterable
from enum import Enum, auto
from itertools import groupby

from suite.records.result import Result
from suite.records.runs import DEFAULT_SOC
from suite.report.scrub import scrub

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# The characters that XML forbids, lone surrogates, and controls that a terminal obeys or that reorder text.
_UNFIT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A word or a number in which Markdown and GitHub see nothing, with the marks that a sentence puts round it.
_PLAIN_WORD = re.compile(
    r"""
    [("']?
    (
        [A-Za-z]+([-'][A-Za-z]+)*   # a word
        | [a-z\d]{1,6}              # fp16, which is too short for GitHub to take it for a commit
        | -?\d+([.,/]\d+)*%?        # a number
        | [A-Z]+\d+                 # SM8650
    )
    [)"']?[.,;:?]?
    """,
    re.VERBOSE,
)
# A whole code span with the punctuation after it, or else anything up to the next space.
_CODE_SPAN_OR_WORD = re.compile(
    r"(?<!`)(?P<ticks>`+)(?!`)(?P<code>.+?)(?<!`)(?P=ticks)(?!`)(?P<punctuation>[.,;:]?)(?!\S)|\S+"
)
_LIST_NUMBER = re.compile(r"\d+[.)]")


class _WordKind(Enum):
    CODE_SPAN = auto()
    PLAIN = auto()
    MAYBE_MARKUP = auto()


def clean(text: str) -> str:
    """Return text without local paths, colour codes or control characters. Tabs and newlines stay."""
    if text.isprintable():
        return scrub(text)
    return without_controls(scrub(_COLOUR.sub("", text)).replace("\r\n", "\n"))


def without_controls(text: str) -> str:
    """Return text without control characters. This is for a name that may look like a path, and is none."""
    return _UNFIT.sub("\ufffd", text)


def one_line(text: str, limit: int = 300) -> str:
    """Return clean text on one line of at most `limit` characters."""
    # Cleaning shortens text, so more than `limit` is read, but never the whole of a long log.
    line = " ".join(clean(text[: limit * 10]).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def head(text: str | None, limit: int = 5000) -> str:
    """Return the clean start of a text, cut at the end of a line where there is one."""
    if not text:
        return ""
    if len(text) <= limit:
        return clean(text)
    start = text[:limit]
    whole_lines = start.rpartition("\n")[0]
    return clean(f"{whole_lines or start}\n[...]")


def tail(text: str | None, limit: int = 5000) -> str:
    """Return the clean end of a text, cut at the start of a line where there is one."""
    if not text:
        return ""
    if len(text) <= limit:
        return clean(text)
    end = text[-limit:]
    whole_lines = end.partition("\n")[2]
    return clean(f"[...]\n{whole_lines or end}")


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 pair" or "1,200 pairs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def to_the_minute(iso_time: str) -> str:
    """Return "2030-01-02 03:04" for "2030-01-02T03:04:05+00:00"."""
    return iso_time[:16].replace("T", " ")


def case_label(result: Result) -> str:
    """Return the name of a result's case, with its dtype unless that is float32."""
    return result.case if result.dtype == "float32" else f"{result.case} ({result.dtype})"


def failure_cause(result: Result, separator: str) -> str:
    """Return a result's signal and its message, or whichever of the two it has."""
    return separator.join(part for part in (result.signal, result.message) if part)


def flow_options_text(result: Result) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(result.flow_options.items()))


def conditions(result: Result, *, name_default_soc: bool = False) -> str:
    """Return the SoC, device, seed and flow options that set a result apart from others with its id.

    Defaults are left out, so the text is usually empty.
    """
    parts = []
    if name_default_soc or result.soc != DEFAULT_SOC:
        parts.append(result.soc)
    if result.device:
        parts.append(f"on {result.device}")
    if result.seed:
        parts.append(f"seed {result.seed}")
    if result.flow_options:
        parts.append(flow_options_text(result))
    return ", ".join(parts)


def qualified(name: str, result: Result) -> str:
    """Return `name`, which is the result's id or flow, with the result's conditions in brackets."""
    if suffix := conditions(result):
        name = f"{name} [{suffix}]"
    return one_line(name, 1000)


def csv_cell(text: str) -> str:
    """Return clean text as a CSV cell that a spreadsheet will not take for a formula."""
    text = clean(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def shell_line(words: Iterable[str]) -> str:
    """Join words into a shell command without local paths.

    Each word is scrubbed before it is quoted, since a shell would take a bare <path> for a redirection.
    """
    return " ".join(_shell_word(word) for word in words)


def _shell_word(word: str) -> str:
    cleaned = clean(word)
    if cleaned != word and cleaned.startswith("~/"):
        # The scrubber wrote this ~, and a shell expands it only outside quotes.
        return "~/" + shlex.quote(cleaned.removeprefix("~/"))
    return shlex.quote(cleaned)


def code_span(line: str) -> str:
    """Return a line as a Markdown code span, inside which no markup, link or mention is live."""
    if "`" not in line:
        return f"`{line}`"
    longest_run = max(len(run) for run in re.findall("`+", line))
    ticks = "`" * (longest_run + 1)
    return f"{ticks} {line} {ticks}"


def span(text: object, limit: int = 300) -> str:
    """Return any value as clean text in a Markdown code span. Empty text is shown as `none`."""
    return code_span(one_line(str(text), limit) or "none")


def prose(text: str, limit: int = 300) -> str:
    """Return a sentence as Markdown. Its code spans stay, and any word that could be markup gets one."""
    parts: list[str] = []
    for kind, words in groupby(_CODE_SPAN_OR_WORD.finditer(one_line(text, limit)), _kind_of_word):
        if kind is _WordKind.CODE_SPAN:
            parts += [code_span(word["code"].strip() or " ") + word["punctuation"] for word in words]
            continue
        phrase = " ".join(word[0] for word in words)
        would_start_a_list = not parts and _LIST_NUMBER.match(phrase)
        if kind is _WordKind.PLAIN and not would_start_a_list:
            parts.append(phrase)
        else:
            parts.append(_code_span_before_punctuation(phrase))
    return " ".join(parts) or "none"


def _kind_of_word(word: re.Match[str]) -> _WordKind:
    if word["ticks"]:
        return _WordKind.CODE_SPAN
    return _WordKind.PLAIN if _PLAIN_WORD.fullmatch(word[0]) else _WordKind.MAYBE_MARKUP


def _code_span_before_punctuation(phrase: str) -> str:
    """Put a phrase into a code span, and leave the punctuation at its end outside."""
    body = phrase.rstrip(".,;:") or phrase
    return code_span(body) + phrase.removeprefix(body)
