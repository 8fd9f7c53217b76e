"""Compares a pair's estimated cycles with recorded ones. The baselines and `diff` share this."""

from suite.records.result import Result

# The estimate is the same in every run. The margin only keeps a new toolchain's small changes from failing.
MARGIN = 0.05


def cycles_of(result: Result) -> int:
    """Return a result's estimated cycles, or 0 if it has none."""
    return (result.cost.cycles or 0) if result.cost else 0


def is_slower(was: int, now: int) -> bool:
    return now > was * (1 + MARGIN)


def is_faster(was: int, now: int) -> bool:
    return is_slower(now, was)


def has_moved(was: int, now: int) -> bool:
    return is_slower(was, now) or is_faster(was, now)


def change_text(was: int, now: int) -> str:
    """Describe a change, as in "the estimated cycles went from 1,000 to 1,500 (+50%)"."""
    return f"the estimated cycles went from {was:,} to {now:,} ({now / was - 1:+.0%})"
