"""Text from logs and users, made fit to go into any report."""

import re
import shlex
from collections.abc import Iterable
from itertools import groupby

from suite.records.result import Result
from suite.records.runs import DEFAULT_SOC
from suite.report.scrub import scrub

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# What XML forbids, lone surrogates, and the controls that a terminal would obey or that reorder text.
_UNFIT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A word or a number in which Markdown and GitHub see nothing, with the marks that a sentence puts round it.
_PLAIN = re.compile(
    r"""[("']?([A-Za-z]+([-'][A-Za-z]+)*|[a-z\d]{1,6}|-?\d+([.,/]\d+)*%?|[A-Z]+\d+)[)"']?[.,;:?]?"""
)
_WORD = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)([.,;:]?)(?!\S)|\S+")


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


def prose(text: str, limit: int = 300) -> str:
    """A sentence as Markdown. Its code spans stay, and any word that could be markup gets one."""
    words = list(_WORD.finditer(one_line(text, limit)))
    parts: list[str] = []
    for kind, group in groupby(words, lambda e: "code" if e[1] else bool(_PLAIN.fullmatch(e[0]))):
        if kind == "code":
            parts += [code_span(each[2].strip() or " ") + each[3] for each in group]
            continue
        line = " ".join(each[0] for each in group)
        if kind and (parts or not re.match(r"\d+[.)]", line)):
            parts.append(line)
        else:
            body = line.rstrip(".,;:") or line
            parts.append(code_span(body) + line[len(body) :])
    return " ".join(parts) or "none"


def shell_line(words: Iterable[str]) -> str:
    """Scrubbed by the word: a shell takes a bare <path> for a redirection, and leaves a quoted ~ alone."""
    quoted = ((word, clean(word)) for word in words)
    return " ".join(
        f"~/{shlex.quote(new[2:])}" if new != old and new.startswith("~/") else shlex.quote(new)
        for old, new in quoted
    )


def code_span(line: str) -> str:
    """Markdown inside which no markup, link or mention is live."""
    marks = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{marks} {line} {marks}" if "`" in line else f"`{line}`"
