"""The cores and memory that this process may really use, container limits included.

A container's limits are files of its control groups (cgroups), in version 1's layout or version 2's.
Tests pass their own `root` of those files, and their own `membership`: the text of /proc/self/cgroup.
"""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

# The memory for one job: a warm parent, its child on a small case, and room for a medium one.
JOB_MB = 2000
_CGROUPS = Path("/sys/fs/cgroup")
# Version 2 has a single hierarchy, whose controller has no name.
_VERSION_2 = ""


def cores(root: Path = _CGROUPS, membership: str | None = None) -> int:
    """Return how many cores this process can keep busy."""
    return min([len(os.sched_getaffinity(0)), *_core_limits(root, membership)])


def available_mb(root: Path = _CGROUPS, membership: str | None = None) -> float:
    """Return the machine's available memory, or the container's limit if that is less."""
    return min([psutil.virtual_memory().available, *_memory_limits(root, membership)]) / 2**20


def default_jobs() -> int:
    """Return how many pairs to run at a time: one for each core, as far as the memory allows."""
    return max(1, min(cores(), int(available_mb() // JOB_MB)))


@cache
def default_memory_limit_mb() -> float:
    """Return a limit that a pair reaches before the kernel kills a process, perhaps an innocent pair."""
    return 0.8 * min([psutil.virtual_memory().total, *_memory_limits(_CGROUPS, None)]) / 2**20


def _core_limits(root: Path, membership: str | None) -> list[int]:
    """Return each cgroup's limit on CPU time, rounded up to whole cores."""
    # A group may use `quota` microseconds of CPU time in each `period`. Version 2 has both in one file.
    limits = [text.split() for text in _read_cgroup_files(_VERSION_2, "cpu.max", root, membership)]
    quotas = _read_cgroup_files("cpu", "cpu.cfs_quota_us", root, membership)
    periods = _read_cgroup_files("cpu", "cpu.cfs_period_us", root, membership)
    limits += [[quota, period] for quota, period in zip(quotas, periods, strict=True)]
    # A group without a limit has the quota "max" or "-1".
    return [math.ceil(int(quota) / int(period)) for quota, period in limits if quota.isdigit()]


def _memory_limits(root: Path, membership: str | None) -> list[int]:
    """Return each cgroup's limit on memory, in bytes."""
    limits = [
        *_read_cgroup_files(_VERSION_2, "memory.max", root, membership),
        *_read_cgroup_files("memory", "memory.limit_in_bytes", root, membership),
    ]
    return [int(limit) for limit in limits if limit.isdigit()]


def _read_cgroup_files(controller: str, name: str, root: Path, membership: str | None) -> Iterator[str]:
    """Yield the text of the file `name` in this process's cgroup, and in each cgroup above it."""
    if membership is None:
        membership = _read_membership()
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        for folder in (Path(group), *Path(group).parents):
            file = root / controller / folder.relative_to("/") / name
            if file.is_file():
                yield file.read_text().strip()


def _read_membership() -> str:
    file = Path("/proc/self/cgroup")
    return file.read_text() if file.exists() else ""
