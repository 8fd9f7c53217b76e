"""Installs other versions of packages with uv, each set of versions into its own cached folder."""

import fcntl
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from importlib import util
from pathlib import Path

import platformdirs

from suite.bisection.checks import damage, wrong_version
from suite.core.errors import ToolchainError, UsageError

_ERROR_CHARS = 300


def uv_command() -> list[str]:
    """Return the words that start uv, and raise UsageError if it is not installed."""
    if util.find_spec("uv"):
        return [sys.executable, "-m", "uv"]
    if program := shutil.which("uv"):
        return [program]
    raise UsageError(
        "--versions needs uv to install them. Run `pip install uv`, or give --python PATH... instead."
    )


def cached_install(versions: Mapping[str, str], say: Callable[[str], None]) -> Path:
    """Return a cached folder that holds these versions whole, and install it first if there is none."""
    cache = platformdirs.user_cache_path("lowercheck") / f"packages-{sys.implementation.cache_tag}"
    pins = _pins(versions)
    folder = cache / "+".join(pins)
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        problem = wrong_version(folder, versions) or damage(folder, versions)
        if problem:
            progress = f"Installing {' '.join(pins)}"
            if folder.exists():
                progress += f" again, since {folder} {problem}"
            say(progress)
            _replace_with_new_install(folder, versions)
    return folder


def _replace_with_new_install(folder: Path, versions: Mapping[str, str]) -> None:
    """Install under another name and then rename, so that an install that is cut short is never used."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        new_folder = Path(scratch, "new")
        _run_uv(versions, new_folder)
        if problem := wrong_version(new_folder, versions):
            raise ToolchainError(
                f"uv was asked for {' '.join(_pins(versions))}, and its install {problem}. "
                "Check uv's overrides and index, and `uv cache clean`."
            )
        if folder.exists():
            folder.rename(Path(scratch, "damaged"))
        new_folder.rename(folder)


def _run_uv(versions: Mapping[str, str], folder: Path) -> None:
    """Have uv install these versions into a folder, and raise ToolchainError if it cannot."""
    pins = _pins(versions)
    command = [*uv_command(), "pip", "install", "--quiet", "--compile-bytecode", "--python", sys.executable]
    # By default uv links to its cache, so damage to one folder would come back with each new install.
    command += ["--link-mode", "copy", "--target", str(folder), *pins]
    # torch loads the libraries that it was built with, so only torch comes with its own requirements.
    if "torch" not in versions:
        command.append("--no-deps")
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        error = " ".join(process.stderr.split())[:_ERROR_CHARS]
        raise ToolchainError(f"uv cannot install {' '.join(pins)}: {error}")


def _pins(versions: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items()]
