"""The toolchains that the user names: their own interpreters, or this one with another version of a
package."""

import argparse
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import util
from pathlib import Path

import platformdirs

from suite.bisection.checks import damage, is_version, require_versions, wrong_version
from suite.core.errors import ToolchainError, UsageError
from suite.flows import FRAMEWORKS
from suite.toolchain import HERE, Toolchain

_NAME, _VERSION = re.compile(r"[A-Za-z0-9][\w.-]*"), re.compile(r"\d[\w.!+-]*")


@dataclass(frozen=True)
class Candidate:
    # The version or the path, as the user gave it.
    label: str
    package: str = ""

    def __str__(self) -> str:
        return f"{self.package} {self.label}".strip()

    def toolchain(self, say: Callable[[str], None]) -> Toolchain:
        """Install what it needs. Raises ToolchainError unless Python would import those very versions."""
        if not self.package:
            return Toolchain(os.path.abspath(shutil.which(self.label) or self.label))  # noqa: PTH100
        wanted = {self.package: self.label}
        for framework in FRAMEWORKS.values():
            wanted |= framework.companions(self.package, self.label)
        other = {
            name: version for name, version in wanted.items() if not is_version(HERE.version(name), version)
        }
        toolchain = Toolchain(overlays=(_installed(other, say),) if other else ())
        require_versions(toolchain, wanted)
        return toolchain


def hidden_qairt(toolchain: Toolchain) -> str | None:
    """Return a warning if the user's SDK stands in for the QAIRT that this toolchain comes with."""
    environment = toolchain.environment()
    used, own = environment["qairt"], environment["qairt_in_wheel"]
    if own is None or used == own:
        return None
    return f"it ran on QAIRT {used} from QNN_SDK_ROOT, and not on its own {own}. Unset that to test its own"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("toolchains, from the oldest to the newest").add_argument
    add("--package", metavar="NAME", help="the package whose --versions to try")
    add("--versions", nargs="+", action="extend", metavar="V", help="each is installed into a cache, by uv")
    add(
        "--python",
        nargs="+",
        action="extend",
        metavar="PATH",
        help="your own interpreters, in place of those two",
    )


def candidates(args: argparse.Namespace) -> list[Candidate]:
    """Empty where none is asked for."""
    if args.python and (args.package or args.versions):
        raise UsageError("--python gives whole toolchains, so drop --package and --versions, or drop it.")
    if bool(args.package) != bool(args.versions):
        raise UsageError("--package NAME and --versions V... go together. Give both.")
    if args.package and not _NAME.fullmatch(args.package):
        raise UsageError(
            f"--package {args.package!r} is not a package's name. Give one as `pip install` takes it."
        )
    if wrong := [each for each in args.versions or () if not _VERSION.fullmatch(each)]:
        raise UsageError(f"{wrong[0]!r} is not a version. Give --versions as in: 2.5.0 2.6.0")
    if args.package:
        _uv()
    package = re.sub(r"[_.]", "-", args.package or "").lower()
    versions = sorted(args.versions or (), key=_release)
    return [Candidate(label, package) for label in dict.fromkeys(args.python or versions)]


def _release(version: str) -> list[int]:
    """Others of one release, such as its candidates, stay in the user's order."""
    return [int(each) for each in re.split(r"[^\d.]", version)[0].split(".") if each]


def _uv() -> Sequence[str]:
    if util.find_spec("uv"):
        return [sys.executable, "-m", "uv"]
    if found := shutil.which("uv"):
        return [found]
    raise UsageError(
        "--versions needs uv to install them. Run `pip install uv`, or give --python PATH... instead."
    )


def _installed(versions: Mapping[str, str], say: Callable[[str], None]) -> Path:
    """Return a cached folder that holds these versions whole, and install it first if there is none."""
    pins = [f"{name}=={version}" for name, version in versions.items()]
    cache = platformdirs.user_cache_path("lowercheck") / f"packages-{sys.implementation.cache_tag}"
    folder = cache / "+".join(pins)
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        problem = wrong_version(folder, versions) or damage(folder, versions)
        if not problem:
            return folder
        say(f"Installing {' '.join(pins)}" + (f" again, since {folder} {problem}" if folder.exists() else ""))
        # Under another name, so that an install that is cut short is not taken for a whole one.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            # torch loads the libraries that it was built with, so it comes with its own requirements.
            _install(pins, new := Path(scratch, "new"), with_requirements="torch" in versions)
            if problem := wrong_version(new, versions):
                raise ToolchainError(
                    f"uv was asked for {' '.join(pins)}, and its install {problem}. "
                    "Check uv's overrides and index, and `uv cache clean`."
                )
            if folder.exists():
                folder.rename(Path(scratch, "damaged"))
            new.rename(folder)
    return folder


def _install(pins: Sequence[str], folder: Path, *, with_requirements: bool) -> None:
    command = [*_uv(), "pip", "install", "--quiet", "--compile-bytecode", "--python", sys.executable]
    # By default uv links to its cache, so damage to one folder would come back with each new install.
    command += ["--link-mode", "copy", "--target", str(folder), *pins]
    if not with_requirements:
        command.append("--no-deps")
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ToolchainError(f"uv cannot install {' '.join(pins)}: {' '.join(done.stderr.split())[:300]}")
