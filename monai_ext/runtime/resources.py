"""The CPUs and memory that this process may use, within the cgroup limits of a container or a cluster job."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def _read_fields(path: Path) -> list[str]:
    """Return the whitespace-separated fields of a kernel file, or no fields if this system does not have it."""
    try:
        return os.fsdecode(path.read_bytes()).split()
    except OSError:
        return []


def _read_integers(*paths: Path) -> list[int]:
    """Return the non-negative integers in ``paths``. The kernel writes an absent limit as ``max`` or ``-1``."""
    fields = []
    for path in paths:
        fields.extend(_read_fields(path))
    return [int(field) for field in fields if field.isdigit()]


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, whose limits all apply, under cgroup v1 and v2."""
    for membership in _read_fields(CGROUP_MEMBERSHIP):
        _, _, membership = membership.partition(":")
        controllers, _, cgroup_name = membership.partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        mount_point = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
        cgroup = PurePosixPath(cgroup_name.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            yield mount_point / ancestor


def get_cpu_count() -> int:
    """Return the number of CPUs that the affinity mask and the cgroup quotas allow. A fraction is rounded up."""
    cpu_counts = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        cpu_counts.append(len(os.sched_getaffinity(0)))
    for directory in _iter_cgroup_directories("cpu"):
        values = _read_integers(directory / "cpu.max", directory / "cpu.cfs_quota_us", directory / "cpu.cfs_period_us")
        if len(values) == 2:
            quota, period = values
            cpu_counts.append(math.ceil(quota / period))
    return min(cpu_counts)


def _iter_memory_limits() -> Iterator[tuple[Path, int]]:
    """Yield each cgroup directory that limits this process's memory, with a limit in bytes."""
    for directory in _iter_cgroup_directories("memory"):
        paths = [directory / name for name in ("memory.max", "memory.high", "memory.limit_in_bytes")]
        for limit in _read_integers(*paths):
            yield directory, limit


def _read_memory_usage(directory: Path) -> int:
    """Return the bytes that a cgroup uses, without the page cache that the kernel can reclaim."""
    usage = sum(_read_integers(directory / "memory.current", directory / "memory.usage_in_bytes"))
    fields = _read_fields(directory / "memory.stat")
    statistics = dict(zip(fields[::2], fields[1::2]))
    for name in ("active_file", "inactive_file"):
        # Under cgroup v1, only the "total_" statistics include descendant cgroups.
        usage -= int(statistics.get(f"total_{name}", statistics.get(name, 0)))
    return usage


def get_memory_limit() -> int:
    """Return the bytes of memory that this process may use in total."""
    limits = [limit for _, limit in _iter_memory_limits()]
    return min([psutil.virtual_memory().total, *limits])


def get_available_memory() -> int:
    """Return the bytes of memory that this process may still allocate."""
    remaining_bytes = [limit - _read_memory_usage(directory) for directory, limit in _iter_memory_limits()]
    return max(0, min([psutil.virtual_memory().available, *remaining_bytes]))
