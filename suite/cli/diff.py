"""Show what broke, what was fixed and what changed between two runs."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from suite.core.errors import Exit, UsageError

# The functions import the rest themselves, so that the other commands and --help start quickly.
if TYPE_CHECKING:
    from suite.baseline.diff import Diff

_UNMATCHED_PAIRS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help="the earlier run's folder")
    parser.add_argument("new", type=Path, metavar="NEW", help="the later run's folder")
    parser.add_argument(
        "--sqnr-drop",
        type=float,
        metavar="DB",
        help="the fall that counts as lost accuracy (default: 6, one bit)",
    )


def main(args: argparse.Namespace) -> int:
    """Print the differences. Exit with 1 for a regression, and with 3 if the new run is incomplete."""
    from suite.baseline.diff import DEFAULT_DROP_DB, diff
    from suite.baseline.review import version_changes
    from suite.report.sweep import open_sweep
    from suite.report.text import one_line, plural

    drop_db = DEFAULT_DROP_DB if args.sqnr_drop is None else args.sqnr_drop
    # This form of the test also refuses NaN.
    if not drop_db > 0:
        raise UsageError(f"--sqnr-drop is {drop_db}. Give a number of decibels above 0.")
    old, new = open_sweep([args.old]), open_sweep([args.new])
    comparison = diff(old.results, new.results, drop_db)
    if not comparison.compared and not new.gaps:
        raise UsageError(
            f"{args.old} and {args.new} have no pair in common. Give runs of the same cases and flows."
        )

    changes = version_changes(old.toolchain, new.toolchain) + comparison.settings
    print("Versions and settings that changed:" if changes else "Versions and settings that changed: none")
    for change in changes:
        print(f"  {one_line(change)}")
    _print_differences(comparison)
    regressions = plural(comparison.regressions, "regression")
    print(f"\n{regressions} in {plural(comparison.compared, 'pair')} compared")
    for gap in old.gaps:
        print(one_line(f"warning: the old run: {gap}", 600))
    for gap in new.gaps:
        print(one_line(f"incomplete: the new run: {gap}", 600))

    if comparison.regressions:
        return Exit.FAILURES
    # A pair that did not finish may be the one that broke.
    return Exit.INCOMPLETE if new.gaps else Exit.OK


def _print_differences(comparison: "Diff") -> None:
    """Print a heading for each kind of change, and under it a line for each pair."""
    from suite.baseline.diff import Change
    from suite.report.text import one_line, qualified

    for change, differences in comparison.groups():
        print(f"\n{change.capitalize()} ({len(differences)}):")
        listed = differences
        if change in (Change.ADDED, Change.REMOVED):
            # Two selections can differ by thousands of pairs, which would bury the rest.
            listed = differences[:_UNMATCHED_PAIRS_SHOWN]
        for difference in listed:
            result = difference.result
            print(f"  {qualified(result.id, result)}: {one_line(difference.reason, 700)}")
        if len(listed) < len(differences):
            print(f"  and {len(differences) - len(listed)} more")
