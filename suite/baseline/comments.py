"""People's comments in a baseline file, each tied to the line it speaks of so that it survives sorting."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

# (section or id, key). The key is "" for the section's header, or for an id's line in a list.
Anchor = tuple[str, str]
END: Anchor = ("", "")

_STRING = r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|'[^']*\''''
_TOKEN = re.compile(rf"{_STRING}|#[^\n]*|[\n\[\]]|[^\n\[\]#\"']+", re.DOTALL)


@dataclass
class Comments:
    above: dict[Anchor, list[str]] = field(default_factory=lambda: defaultdict(list))
    beside: dict[Anchor, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def owners(self) -> set[str]:
        return {owner for owner, _ in (*self.above, *self.beside)}


def read_comments(text: str) -> Comments:
    """`text` is valid TOML. TOML libraries tie a comment above a table to the table before it."""
    comments = Comments()
    waiting: list[str] = []
    section, anchor = "", END
    for tokens, depth in _lines(text):
        remark = [tokens.pop().rstrip()] if tokens and tokens[-1].startswith("#") else []
        code = "".join(tokens).strip()
        if not code:
            waiting += remark
            continue
        if not depth and code.startswith("["):
            ((section, inner),) = tomllib.loads(code).items()
            if section == "known" and inner:
                section = next(iter(inner))
            anchor = (section or "known", "")
        elif not depth:
            anchor = (section, code.partition("=")[0].strip(" \t\"'"))
        elif section == "pass" and code[0] in "\"'":
            anchor = (tomllib.loads(f"id = {next(filter(str.strip, tokens))}")["id"], "")
        if waiting:
            comments.above[anchor] += waiting
            waiting = []
        if remark:
            comments.beside[anchor] += remark
    if waiting:
        comments.above[END] += waiting
    return comments


def _lines(text: str) -> Iterator[tuple[list[str], int]]:
    """Each line's tokens, and how many lists are open where it starts."""
    tokens: list[str] = []
    start = depth = 0
    for token in _TOKEN.findall(text + "\n"):
        if token == "\n":
            yield tokens, start
            tokens, start = [], depth
        else:
            tokens.append(token)
            depth += (token == "[") - (token == "]")
