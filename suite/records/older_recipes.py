"""Recovers the purpose of a recipe's entry, which earlier releases wrote only into its reason."""

_PURPOSE_BY_START_OF_REASON = {"The loss starts at": "accuracy", "The toolchain's fault is at": "workaround"}


def purpose_in(reason: object) -> str | None:
    """Return the purpose that a reason written by `tune` shows, or None for any other reason."""
    for start, purpose in _PURPOSE_BY_START_OF_REASON.items():
        if str(reason).startswith(start):
            return purpose
    return None
