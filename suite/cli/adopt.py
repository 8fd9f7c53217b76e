"""Add findings' reduced models as cases to the `ops` suite, or to a file of your own."""

import argparse
from pathlib import Path

from suite.core.errors import Exit, UsageError
from suite.sources import PACKAGE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lowercheck adopt`."""
    parser.add_argument(
        "findings", nargs="+", type=Path, metavar="FINDING", help="a finding's folder, in RUN/triage"
    )
    parser.add_argument(
        "--to",
        type=Path,
        metavar="FILE.py",
        help="add the cases to this file (default, in a clone of lowercheck: suite/ops/found.py)",
    )


def main(args: argparse.Namespace) -> int:
    """Add each finding's case to the file, unless the file has that case already."""
    from suite.triage.adoption import adopt

    is_clone = (PACKAGE.parent / "pyproject.toml").is_file()
    if not (args.to or is_clone):
        raise UsageError("this is no clone, so the next install would lose the case. Give --to FILE.py.")
    file = args.to or PACKAGE / "ops/found.py"
    if file.suffix != ".py" or not file.parent.is_dir():
        raise UsageError(f"--to {file} is not a .py file in a folder that exists. Give one that is.")
    added = adopt(args.findings, file)
    for name in added:
        print(f"Added {name} to {args.to or 'ops'}.")
    if len(added) < len(args.findings):
        print(f"{len(args.findings) - len(added)} already there.")
    return Exit.OK
