"""A run's hints and remedies, each said once."""

from collections.abc import Iterable, Sequence

from suite.records.result import Result

_NAMES_SHOWN = 6


def remedies(results: Iterable[Result]) -> dict[str, list[str]]:
    """Return each remedy for a fallback, with the ops that it is for."""
    ops: dict[str, dict[str, None]] = {}
    for result in results:
        for node in result.fallback_nodes:
            if node.remedy:
                ops.setdefault(node.remedy, {})[node.op] = None
    return {remedy: list(names) for remedy, names in ops.items()}


def hints(results: Iterable[Result]) -> dict[str, list[str]]:
    """Return each hint, with the ids of the pairs that have it."""
    ids: dict[str, list[str]] = {}
    for result in results:
        if result.hint:
            ids.setdefault(result.hint, []).append(result.id)
    return ids


def some_of(names: Sequence[str], most: int = _NAMES_SHOWN) -> str:
    """List the first few names, and count the others."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
