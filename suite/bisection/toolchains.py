"""Reads the toolchains that the user names on the command line.

Each is one of the user's own interpreters, or this interpreter with another version of one package.
"""

import argparse
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass

from suite.bisection.checks import is_version, require_versions
from suite.bisection.package_cache import cached_install, uv_command
from suite.core.errors import UsageError
from suite.flows import FRAMEWORKS
from suite.toolchain import HERE, Toolchain

_PACKAGE_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_VERSION = re.compile(r"\d[\w.!+-]*")


@dataclass(frozen=True)
class Candidate:
    """Names a toolchain that may not be installed yet."""

    # The version of `package`, or the path of an interpreter, as the user gave it.
    label: str
    # Empty for an interpreter.
    package: str = ""

    def __str__(self) -> str:
        return f"{self.package} {self.label}".strip()

    def toolchain(self, say: Callable[[str], None]) -> Toolchain:
        """Install whatever the toolchain needs, and return it. `say` shows the progress.

        Raise ToolchainError unless its Python would import the very versions that were asked for.
        """
        if not self.package:
            # Path.resolve would follow the link from a virtual environment to its base interpreter.
            return Toolchain(os.path.abspath(shutil.which(self.label) or self.label))  # noqa: PTH100
        wanted = {self.package: self.label}
        for framework in FRAMEWORKS.values():
            wanted |= framework.companions(self.package, self.label)
        to_install = {
            name: version for name, version in wanted.items() if not is_version(HERE.version(name), version)
        }
        overlays = (cached_install(to_install, say),) if to_install else ()
        toolchain = Toolchain(overlays=overlays)
        require_versions(toolchain, wanted)
        return toolchain


def hidden_qairt(toolchain: Toolchain) -> str | None:
    """Return a warning if the user's SDK stands in for the QAIRT that this toolchain comes with."""
    environment = toolchain.environment()
    used, bundled = environment["qairt"], environment["qairt_in_wheel"]
    if bundled is None or used == bundled:
        return None
    return (
        f"it ran on QAIRT {used} from QNN_SDK_ROOT, and not on its own {bundled}. Unset that to test its own"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that name toolchains, which `bisect` and `triage` share."""
    group = parser.add_argument_group("toolchains, from the oldest to the newest")
    group.add_argument("--package", metavar="NAME", help="the package whose --versions to try")
    group.add_argument(
        "--versions", nargs="+", action="extend", metavar="V", help="each is installed into a cache, by uv"
    )
    group.add_argument(
        "--python",
        nargs="+",
        action="extend",
        metavar="PATH",
        help="your own interpreters, in place of --package and --versions",
    )


def candidates(args: argparse.Namespace) -> list[Candidate]:
    """Return the distinct toolchains that the options name, oldest first. The list may be empty."""
    _check_options(args)
    if args.python:
        return [Candidate(path) for path in dict.fromkeys(args.python)]
    if not args.package:
        return []
    # A missing uv is reported now, and not after the cases have been listed.
    uv_command()
    package = re.sub(r"[_.]", "-", args.package).lower()
    # The sort is stable, so versions of one release, such as its candidates, stay in the user's order.
    versions = sorted(args.versions, key=_release_numbers)
    return [Candidate(version, package) for version in dict.fromkeys(versions)]


def _check_options(args: argparse.Namespace) -> None:
    """Raise UsageError if the options contradict each other, or hold something that uv should not see."""
    if args.python and (args.package or args.versions):
        raise UsageError("--python gives whole toolchains, so drop --package and --versions, or drop it.")
    if bool(args.package) != bool(args.versions):
        raise UsageError("--package NAME and --versions V... go together. Give both.")
    if args.package and not _PACKAGE_NAME.fullmatch(args.package):
        raise UsageError(
            f"--package {args.package!r} is not a package's name. Give one as `pip install` takes it."
        )
    for version in args.versions or ():
        if not _VERSION.fullmatch(version):
            raise UsageError(f"{version!r} is not a version. Give --versions as in: 2.5.0 2.6.0")


def _release_numbers(version: str) -> list[int]:
    """Return the numbers that a version starts with, such as [2, 5, 0] for "2.5.0rc1"."""
    release = re.split(r"[^\d.]", version)[0]
    return [int(number) for number in release.split(".") if number]
