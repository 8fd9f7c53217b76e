"""Prepares a finding's draft for the page, as a tree of tags and text, so that no text is ever markup."""

import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from suite.report.text import clean

# The row of a draft's table that says where to file it. No other link in a draft becomes live.
_TRACKER_ROW = re.compile(r"^\| File at \| (https://github\.com/[\w.-]+/[\w.-]+/issues) \|$", re.MULTILINE)


def shown_draft(content: bytes) -> dict[str, Any]:
    """Return an issue.md as its `source` to copy, its `tree` to show, and the address of its `tracker`."""
    source = clean(content.decode("utf-8-sig", errors="replace"))
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["link", "image", "autolink"])
    blocks = SyntaxTreeNode(parser.parse(source)).children
    tracker_row = _TRACKER_ROW.search(source)
    return {
        "source": source,
        "tree": [_tree_of(block) for block in blocks],
        "tracker": tracker_row[1] if tracker_row else None,
    }


def _tree_of(node: SyntaxTreeNode) -> str | list[Any]:
    """Return a Markdown node as plain text, or as a list of an HTML tag and its children."""
    if node.type == "text":
        return node.content
    if node.type == "softbreak":
        return " "
    if node.type == "code_inline":
        return ["code", node.content]
    if node.type in ("fence", "code_block"):
        return ["pre", node.content]
    return [node.tag or "span", *map(_tree_of, node.children)]
