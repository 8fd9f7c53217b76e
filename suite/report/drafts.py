"""A finding's draft as the page shows it: a tree of tags and text, so that nothing in it is ever markup."""

import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from suite.report.text import clean

_TRACKER = re.compile(r"^\| File at \| (https://github\.com/[\w.-]+/[\w.-]+/issues) \|$", re.MULTILINE)


def shown_draft(data: bytes) -> dict[str, Any]:
    source = clean(data.decode("utf-8-sig", errors="replace"))
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["link", "image", "autolink"])
    tracker = _TRACKER.search(source)
    tree = [_node(each) for each in SyntaxTreeNode(parser.parse(source)).children]
    return {"source": source, "tree": tree, "tracker": tracker and tracker[1]}


def _node(node: SyntaxTreeNode) -> Any:
    """Text, or a list of a tag and its children."""
    if node.type in ("fence", "code_block", "code_inline"):
        return ["code" if node.type == "code_inline" else "pre", node.content]
    if node.type in ("text", "softbreak"):
        return node.content or " " * (node.type == "softbreak")
    return [node.tag or "span", *map(_node, node.children)]
