"""The exit statuses that `git bisect run` reads. Git takes 0 as good, and any other up to 127 as bad."""

from collections.abc import Sequence

# This commit cannot be tested, so git tries one near it.
SKIP = 125
# Git ends the whole search.
ABORT = 128


def is_asked_for(words: Sequence[str]) -> bool:
    """Say whether a command line has --git-bisect, even if the line does not parse or mistypes the flag."""
    # argparse accepts any unambiguous start of a flag, down to --g.
    return any(word.startswith(("--git", "-git")) or word in ("--g", "--gi") for word in words)
