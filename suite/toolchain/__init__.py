"""A toolchain is a Python interpreter with its packages, and the QAIRT that they use. Loads none of it."""

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from suite.core.errors import ToolchainError
from suite.flows import PACKAGES
from suite.flows.htp import qairt
from suite.toolchain import facts

INSTALL = "Run `make setup` in a clone, or `pip install .`"


@dataclass(frozen=True)
class Toolchain:
    """Another interpreter needs lowercheck's requirements, and not lowercheck itself."""

    python: str = sys.executable
    # Folders of packages that stand in for the interpreter's own.
    overlays: tuple[Path, ...] = ()

    def variables(self) -> dict[str, str]:
        """The environment in which to start the interpreter."""
        path = os.pathsep.join(filter(None, [*map(str, self.overlays), os.environ.get("PYTHONPATH")]))
        return {**os.environ, **({"PYTHONPATH": path} if self.overlays else {})}

    def _ask(self, packages: Iterable[str]) -> dict[str, Any]:
        if self == HERE:
            return facts.facts(list(packages))
        try:
            command = [self.python, "-P", facts.__file__, *packages]
            return json.loads(subprocess.check_output(command, env=self.variables()))
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            raise ToolchainError(f"{self.python} is not a working Python 3.11 or newer ({error}).") from None

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return self._ask(["lowercheck", *PACKAGES])

    @property
    def _wheel(self) -> Path | None:
        file = self._facts["files"].get(qairt.WHEEL)
        return Path(file).parent if file else None

    def version(self, package: str) -> str | None:
        return self._facts["versions"].get(package)

    def environment(self) -> dict[str, Any]:
        """What a run records of its machine and toolchain."""
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        used = qairt.build_in(qairt.libraries(self._wheel))
        return {
            "packages": dict(self._facts["versions"]),
            "qairt": used,
            "qairt_from": "QNN_SDK_ROOT" if qairt.user_sdk() else qairt.WHEEL,
            "qairt_in_wheel": qairt.build_in(self._wheel) if qairt.user_sdk() else used,
            # A run asks a child where there is a full SDK.
            "backend_opinfo": False,
            "python": self._facts["python"],
            "os": platform.platform(),
            "cpu": cpu[1] if cpu else platform.machine(),
        }

    def child_environment(self, scratch: Path) -> dict[str, str]:
        """The environment of a process that runs pairs."""
        return {
            **self.variables(),
            **qairt.child_environment(self._wheel, scratch),
            # One thread makes a fork safe, and a reference the same on any number of cores.
            **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
            # malloc does not poison a small block that comes from its per-thread cache.
            "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
            "CUDA_VISIBLE_DEVICES": "",
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            "PYTHONUTF8": "1",
            "TMPDIR": str(scratch),
        }

    def package_problem(self, package: str) -> str | None:
        known = self._facts if package in PACKAGES else self._ask([package])
        return None if package in known["files"] else f"the package {package} is not installed. {INSTALL}"

    def qairt_problem(self) -> str | None:
        return qairt.problem(self._wheel)

    def require(self, packages: Iterable[str], needs_qairt: bool = False) -> None:
        """Stop at once where something is plainly missing."""
        problems = [
            platform_problem(),
            *map(self.package_problem, packages),
            needs_qairt and self.qairt_problem(),
        ]
        if problem := next(filter(None, problems), None):
            raise ToolchainError(problem)


HERE = Toolchain()


def platform_problem() -> str | None:
    libc, libc_version = platform.libc_ver()
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        found = f"{platform.system()} {platform.machine()}"
    elif libc != "glibc" or tuple(map(int, libc_version.split(".")[:2])) < (2, 35):
        found = f"{libc or 'a libc other than glibc'} {libc_version}".strip()
    else:
        return None
    return (
        f"the HTP simulator needs Linux x86-64 with glibc 2.35 or newer, and this is {found}. "
        "Use Ubuntu 22.04 or Debian 12 or newer, in a container if need be."
    )
