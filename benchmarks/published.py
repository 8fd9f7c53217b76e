"""What the commands that keep reports/findings up to date share."""

from pathlib import Path

import psutil

from suite.cli.triage import say as say
from suite.probes.cache import short_digest
from suite.probes.pool import Pool
from suite.toolchain import HERE

FINDINGS = Path(__file__).resolve().parent.parent / "reports/findings"


class SharedPool(Pool):
    """Probers that stay warm when a triage is done with them."""

    def close(self) -> None:
        """Leave the probers to the pool that made them."""


def toolchain_digest() -> str:
    """Return a digest of the versions of the frameworks and of QAIRT."""
    environment = HERE.environment()
    packages = {name: version for name, version in environment["packages"].items() if name != "lowercheck"}
    return short_digest(packages, environment["qairt"])


def cpu_seconds() -> float:
    """Return the CPU time so far of this process and of those that it started, ended or not."""
    this_process = psutil.Process()
    times = [process.cpu_times() for process in (this_process, *this_process.children(recursive=True))]
    return sum(used.user + used.system + used.children_user + used.children_system for used in times)
