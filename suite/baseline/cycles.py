"""Compares a pair's estimated cycles with recorded ones. The baselines and `diff` share this."""

from suite.records.result import Result

# The estimate is the same in every run. The margin only keeps a new toolchain's small changes from failing.
MARGIN = 0.05


def comparable_cycles(result: Result) -> int | None:
    """Return the cycles that a later result may be held to, if there are any.

    A model takes more of HTP's cycles once an op leaves the CPU. The outcome of a failure does not record its
    ops on the CPU, so nothing would show that reason, and such a pair's cycles are left out.
    """
    if result.cost is None or (result.status.fails and result.fallback_ops):
        return None
    return result.cost.cycles


def is_slower(was: int, now: int) -> bool:
    return now > was * (1 + MARGIN)


def is_faster(was: int, now: int) -> bool:
    return is_slower(now, was)


def change_text(was: int, now: int) -> str:
    """Describe a change, as in "the estimated cycles went from 1,000 to 1,500 (+50%)"."""
    return f"the estimated cycles went from {was:,} to {now:,} ({now / was - 1:+.0%})"
