"""`adopt`: makes findings' reduced models into cases of the `ops` suite, or of a file of your own."""

import argparse
from pathlib import Path

from suite.core.errors import UsageError
from suite.sources import PACKAGE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "findings", nargs="+", type=Path, metavar="FINDING", help="a finding's folder, in RUN/triage"
    )
    parser.add_argument("--to", type=Path, metavar="FILE.py", help="default, in a clone: suite/ops/found.py")


def main(args: argparse.Namespace) -> int:
    from suite.triage.adoption import adopt

    if not (args.to or (PACKAGE.parent / "pyproject.toml").is_file()):
        raise UsageError("this is no clone, so the next install would lose the case. Give --to FILE.py.")
    if (file := args.to or PACKAGE / "ops/found.py").suffix != ".py" or not file.parent.is_dir():
        raise UsageError(f"--to {file} is not a .py file in a folder that exists. Give one that is.")
    added = adopt(args.findings, file)
    for name in added:
        print(f"Added {name} to {args.to or 'ops'}.")
    if len(added) < len(args.findings):
        print(f"{len(args.findings) - len(added)} already there.")
    return 0
