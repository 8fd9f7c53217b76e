"""Renders triage's templates, with filters that keep a log's or a user's text from becoming markup."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from suite.report.advice import some_of
from suite.report.text import clean, plural, span


def cell(markdown: str) -> str:
    """Escape the bars that would end a table's cell."""
    return markdown.replace("|", "\\|")


def fence(text: str, language: str = "text", *, scrubbed: bool = True) -> str:
    """Put text into a code block that no backticks in the text can end. Scrubbing hides local paths."""
    text = (clean(text) if scrubbed else text).strip("\n")
    marks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{marks}{language}\n{text}\n{marks}"


def render(template: str, **values: Any) -> str:
    """Fill in the template with this file name."""
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # JSON's strings, and lists of them, are Python literals too.
    environment.filters.update(span=span, cell=cell, fence=fence, plural=plural, literal=json.dumps)
    environment.filters["some_of"] = some_of
    return environment
