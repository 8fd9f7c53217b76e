"""Gathers a run's hints and remedies, so that each is shown once."""

from collections.abc import Iterable, Sequence

from suite.records.result import Result

_NAMES_SHOWN = 6


def remedies(results: Iterable[Result]) -> dict[str, list[str]]:
    """Return each remedy for a fallback, with the distinct ops that it is for."""
    ops_by_remedy: dict[str, list[str]] = {}
    for result in results:
        for node in result.fallback_nodes:
            if node.remedy:
                ops_by_remedy.setdefault(node.remedy, []).append(node.op)
    return {remedy: list(dict.fromkeys(ops)) for remedy, ops in ops_by_remedy.items()}


def hints(results: Iterable[Result]) -> dict[str, list[str]]:
    """Return each hint, with the ids of the pairs that have it."""
    ids_by_hint: dict[str, list[str]] = {}
    for result in results:
        if result.hint:
            ids_by_hint.setdefault(result.hint, []).append(result.id)
    return ids_by_hint


def some_of(names: Sequence[str], most: int = _NAMES_SHOWN) -> str:
    """List the first few names, and count the others."""
    first_names = ", ".join(names[:most])
    return f"{first_names} and {len(names) - most} more" if len(names) > most else first_names
