"""Show what broke, what was fixed and what changed between two runs."""

import argparse
from pathlib import Path

from suite.core.errors import Exit, UsageError

_SHOWN = 20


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
    from suite.baseline.diff import DEFAULT_DROP_DB, Change, diff
    from suite.baseline.review import version_changes
    from suite.report.sweep import open_sweep
    from suite.report.text import one_line, plural, qualified

    drop = DEFAULT_DROP_DB if args.sqnr_drop is None else args.sqnr_drop
    if not drop > 0:
        raise UsageError(f"--sqnr-drop is {drop}. Give a number of decibels above 0.")
    old, new = open_sweep([args.old]), open_sweep([args.new])
    found = diff(old.results, new.results, drop)
    if not found.compared and not new.gaps:
        raise UsageError(
            f"{args.old} and {args.new} have no pair in common. Give runs of the same cases and flows."
        )

    changed = version_changes(old.toolchain, new.toolchain) + found.settings
    print("Versions and settings that changed:" + ("" if changed else " none"))
    for line in changed:
        print(f"  {one_line(line)}")
    for change, group in found.groups():
        print(f"\n{change.capitalize()} ({len(group)}):")
        # Two selections can differ by thousands of pairs, which would bury the rest.
        shown = group[:_SHOWN] if change in (Change.ADDED, Change.REMOVED) else group
        for each in shown:
            print(f"  {qualified(each.result.id, each.result)}: {one_line(each.reason, 700)}")
        if len(shown) < len(group):
            print(f"  and {len(group) - len(shown)} more")
    print(f"\n{plural(found.regressions, 'regression')} in {plural(found.compared, 'pair')} compared")
    for name, sweep in (("warning: the old", old), ("incomplete: the new", new)):
        for gap in sweep.gaps:
            print(one_line(f"{name} run: {gap}", 600))
    # A pair that did not finish may be the one that broke.
    return Exit.FAILURES if found.regressions else Exit.INCOMPLETE if new.gaps else Exit.OK
