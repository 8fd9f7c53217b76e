"""One line that says why a pair failed, and a form of it that stays the same from pair to pair."""

import re

_VARIABLE = [
    (re.compile(r"(?:/[\w.+@~-]+){2,}/?"), "PATH"),
    (re.compile(r"\b0x[0-9a-fA-F]+\b"), "N"),
    (re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?\b"), "N"),
    (re.compile(r"[\[(]\s*(?:N\s*,?\s*)*[\])]"), "[..]"),
    (re.compile(r"\s+"), " "),
]


def normalise(message: str) -> str:
    """`message` without its paths, addresses, node names, shapes and counts."""
    for pattern, replacement in _VARIABLE:
        message = pattern.sub(replacement, message)
    return message.strip()
