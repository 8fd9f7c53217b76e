"""Reads the comments in a baseline file, and ties each one to a line, so that it survives sorting.

TOML libraries cannot do this for us: they tie a comment above a table to the table before it.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class Anchor(NamedTuple):
    """Identifies a line of a baseline file, wherever sorting moves it."""

    # The name of a table or the id of a pair. It is empty for the lines before the first table.
    owner: str
    # The key that the line sets. It is empty for a table's header, and for an id in a list under [pass].
    key: str = ""


END_OF_FILE = Anchor("")

# TOML's four kinds of string: multi-line basic, multi-line literal, basic and literal.
_STRING = r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?\'{3,5}|"(?:\\.|[^"\\])*"|'[^']*\''''
# A token is a string, a comment, a newline, a bracket, or a stretch of anything else.
_TOKEN = re.compile(rf"{_STRING}|#[^\n]*|[\n\[\]]|[^\n\[\]#\"']+", re.DOTALL)


@dataclass
class Comments:
    """Holds the comments of one file, by the line that each stands above or beside."""

    above: dict[Anchor, list[str]] = field(default_factory=lambda: defaultdict(list))
    beside: dict[Anchor, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def owners(self) -> set[str]:
        """Return the tables and the ids that have a comment."""
        return {anchor.owner for anchor in (*self.above, *self.beside)}


@dataclass(frozen=True)
class _TomlLine:
    """Holds one line of TOML. A multi-line string counts as a part of the line on which it starts."""

    code_tokens: list[str]
    comment: str
    # Whether the line continues a list that an earlier line opened.
    is_inside_list: bool

    @property
    def code(self) -> str:
        return "".join(self.code_tokens).strip()


def read_comments(text: str) -> Comments:
    """Return the comments in `text`, which must be valid TOML."""
    comments = Comments()
    comments_above: list[str] = []
    table = ""
    anchor = END_OF_FILE
    for line in _split_lines(text):
        if not line.code:
            if line.comment:
                comments_above.append(line.comment)
            continue

        # A line that only continues a list, such as its closing bracket, keeps the anchor before it.
        if line.is_inside_list:
            if table == "pass" and line.code.startswith(('"', "'")):
                anchor = Anchor(_listed_id(line))
        elif line.code.startswith("["):
            table = _table_name(line.code)
            anchor = Anchor(table or "known")
        else:
            anchor = Anchor(table, line.code.partition("=")[0].strip(" \t\"'"))

        if comments_above:
            comments.above[anchor] += comments_above
            comments_above = []
        if line.comment:
            comments.beside[anchor].append(line.comment)
    if comments_above:
        comments.above[END_OF_FILE] += comments_above
    return comments


def _table_name(header: str) -> str:
    """Return the name in a table's header. For `[known.ID]` it is the id."""
    ((name, subtables),) = tomllib.loads(header).items()
    if name == "known" and subtables:
        return next(iter(subtables))
    return name


def _listed_id(line: _TomlLine) -> str:
    """Return the first id on a line of a list under [pass], without its quotes and escapes."""
    quoted_id = next(token for token in line.code_tokens if token.strip())
    return tomllib.loads(f"id = {quoted_id}")["id"]


def _split_lines(text: str) -> Iterator[_TomlLine]:
    """Yield each line with its comment set apart. A `#` or a bracket inside a string does not count."""
    code_tokens: list[str] = []
    comment = ""
    open_brackets = 0
    is_inside_list = False
    for token in _TOKEN.findall(text + "\n"):
        if token == "\n":
            yield _TomlLine(code_tokens, comment, is_inside_list)
            code_tokens = []
            comment = ""
            is_inside_list = open_brackets > 0
        elif token.startswith("#"):
            comment = token.rstrip()
        else:
            code_tokens.append(token)
            if token == "[":
                open_brackets += 1
            elif token == "]":
                open_brackets -= 1
