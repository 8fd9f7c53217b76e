"""The cores and memory that this process may really use, container limits included."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

# A warm parent, its child on a small case, and room for a medium one.
JOB_MB = 2000
_CGROUPS = Path("/sys/fs/cgroup")


def _limits(controller: str, name: str, root: Path, membership: str) -> Iterator[list[str]]:
    """A cgroup file's words, for this process's group and each above it. Version 2's controller is ""."""
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                file = root / controller / folder.relative_to("/") / name
                if file.is_file():
                    yield file.read_text().split()


def _membership() -> str:
    file = Path("/proc/self/cgroup")
    return file.read_text() if file.exists() else ""


def cores(root: Path = _CGROUPS, membership: str | None = None) -> int:
    groups = _membership() if membership is None else membership
    quotas = [*_limits("", "cpu.max", root, groups)] + [
        quota + period
        for quota, period in zip(
            _limits("cpu", "cpu.cfs_quota_us", root, groups),
            _limits("cpu", "cpu.cfs_period_us", root, groups),
            strict=True,
        )
    ]
    shares = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min([len(os.sched_getaffinity(0)), *shares])


def available_mb(root: Path = _CGROUPS, membership: str | None = None) -> float:
    return min([psutil.virtual_memory().available, *_memory_limits(root, membership)]) / 2**20


def _memory_limits(root: Path, membership: str | None) -> list[int]:
    groups = _membership() if membership is None else membership
    limits = [
        *_limits("", "memory.max", root, groups),
        *_limits("memory", "memory.limit_in_bytes", root, groups),
    ]
    return [int(limit) for (limit,) in limits if limit.isdigit()]


def default_jobs() -> int:
    return max(1, min(cores(), int(available_mb() // JOB_MB)))


@cache
def default_memory_limit_mb() -> float:
    """Below the point where the kernel would choose a victim, who might be an innocent pair."""
    return 0.8 * min([psutil.virtual_memory().total, *_memory_limits(_CGROUPS, None)]) / 2**20
