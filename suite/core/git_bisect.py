"""The exit statuses that `git bisect run` reads. It takes 0 as good, and any other up to 127 as bad."""

from collections.abc import Sequence

SKIP, ABORT = 125, 128


def is_asked_for(words: Sequence[str]) -> bool:
    """Whether a command line has --git-bisect, even one that does not parse, or that mistypes the flag."""
    return any(word.startswith(("--git", "-git")) or word in ("--g", "--gi") for word in words)
