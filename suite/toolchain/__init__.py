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
_OLDEST_GLIBC = (2, 35)


@dataclass(frozen=True)
class Toolchain:
    """An interpreter in which pairs can run. It needs lowercheck's requirements, but not lowercheck."""

    python: str = sys.executable
    # Folders of packages that stand in for the interpreter's own.
    overlays: tuple[Path, ...] = ()

    def variables(self) -> dict[str, str]:
        """Return the environment variables with which to start the interpreter."""
        # One framework's wheel sends telemetry unless this is set before it is imported.
        variables = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
        if self.overlays:
            search_path = [str(folder) for folder in self.overlays]
            if inherited_path := variables.get("PYTHONPATH"):
                search_path.append(inherited_path)
            variables["PYTHONPATH"] = os.pathsep.join(search_path)
        return variables

    def _facts_about(self, packages: Iterable[str]) -> dict[str, Any]:
        """Return `facts.facts(packages)` as this toolchain's interpreter computes it."""
        if self == HERE:
            return facts.facts(list(packages))
        try:
            command = [self.python, "-P", facts.__file__, *packages]
            return json.loads(subprocess.check_output(command, env=self.variables()))
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            raise ToolchainError(f"{self.python} is not a working Python 3.11 or newer ({error}).") from None

    @cached_property
    def _facts(self) -> dict[str, Any]:
        return self._facts_about(["lowercheck", *PACKAGES])

    @property
    def _qairt_wheel(self) -> Path | None:
        """The folder of the installed package that brings QAIRT's libraries."""
        module_file = self._facts["files"].get(qairt.WHEEL)
        return Path(module_file).parent if module_file else None

    def version(self, package: str) -> str | None:
        """Return the installed version of lowercheck or of one of the frameworks' packages."""
        return self._facts["versions"].get(package)

    def versions_of(self, packages: Iterable[str]) -> dict[str, str]:
        """Return the version of each of these packages that is installed."""
        return self._facts_about(packages)["versions"]

    def environment(self) -> dict[str, Any]:
        """Return what a run records of its machine and its toolchain."""
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        build_in_use = qairt.build_in(qairt.libraries(self._qairt_wheel))
        return {
            "packages": dict(self._facts["versions"]),
            "qairt": build_in_use,
            "qairt_from": "QNN_SDK_ROOT" if qairt.user_sdk() else qairt.WHEEL,
            "qairt_in_wheel": qairt.build_in(self._qairt_wheel) if qairt.user_sdk() else build_in_use,
            # Whether the SDK's checks of ops load. Only a full SDK has them, and a run then asks a child.
            "backend_opinfo": False,
            "python": self._facts["python"],
            "os": platform.platform(),
            "cpu": cpu[1] if cpu else platform.machine(),
        }

    def child_environment(self, scratch: Path) -> dict[str, str]:
        """Return the environment variables of a process that runs pairs."""
        return {
            **self.variables(),
            **qairt.child_environment(self._qairt_wheel, scratch),
            # One thread makes a fork safe, and a reference the same on any number of cores.
            **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
            # A child has malloc fill new blocks, to expose memory that nobody wrote. malloc does not fill a
            # small block that comes from its per-thread cache, so that cache is off. Huge pages spare the
            # kernel most of the page faults that the frameworks' many copies of the weights would cause.
            "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.hugetlb=1",
            "CUDA_VISIBLE_DEVICES": "",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            "PYTHONUTF8": "1",
            "TMPDIR": str(scratch),
        }

    def package_problem(self, package: str) -> str | None:
        """Return a message for the user if the package cannot be imported, and otherwise None."""
        package_facts = self._facts if package in PACKAGES else self._facts_about([package])
        if package in package_facts["files"]:
            return None
        return f"the package {package} is not installed. {INSTALL}"

    def qairt_problem(self) -> str | None:
        """Return a message for the user if QAIRT's libraries are missing, and otherwise None."""
        return qairt.problem(self._qairt_wheel)

    def require(self, packages: Iterable[str], *, needs_qairt: bool = False) -> None:
        """Raise ToolchainError if the platform is wrong or something is plainly missing. Imports nothing."""
        problems = [platform_problem(), *map(self.package_problem, packages)]
        if needs_qairt:
            problems.append(self.qairt_problem())
        for problem in problems:
            if problem:
                raise ToolchainError(problem)


# The toolchain that lowercheck itself is running in.
HERE = Toolchain()


def platform_problem() -> str | None:
    """Return a message for the user if the HTP simulator cannot run on this machine, and otherwise None."""
    libc, libc_version = platform.libc_ver()
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        this_platform = f"{platform.system()} {platform.machine()}"
    elif libc != "glibc" or tuple(map(int, libc_version.split(".")[:2])) < _OLDEST_GLIBC:
        this_platform = f"{libc or 'a libc other than glibc'} {libc_version}".strip()
    else:
        return None
    return (
        f"the HTP simulator needs Linux x86-64 with glibc 2.35 or newer, and this is {this_platform}. "
        "Use Ubuntu 22.04 or Debian 12 or newer, in a container if need be."
    )
