"""Simulations of containers and clusters: cgroup limits and read-only directories."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import torch

from monai_ext.runtime import resources

GIB = 2**30
HOST_CPU_COUNT = 64
HOST_MEMORY_GIB = 512
V2_MEMBERSHIP = "0::/job/step\n"
V1_MEMBERSHIP = "4:memory:/job/step\n2:cpu,cpuacct:/job/step\n1:name=systemd:/other\n"


def simulate_host(monkeypatch, directory):
    """Simulate a large host whose cgroup files, initially absent, are in ``directory``."""
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP", directory / "membership")
    monkeypatch.setattr(resources, "CGROUP_ROOT", directory / "cgroup")
    monkeypatch.setattr(os, "cpu_count", lambda: HOST_CPU_COUNT)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(HOST_CPU_COUNT), raising=False)
    host_memory = SimpleNamespace(total=HOST_MEMORY_GIB * GIB, available=500 * GIB)
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: host_memory)


def simulate_host_threads(monkeypatch):
    """Simulate torch's default on that host: one thread for each CPU."""
    get_num_threads = Mock(return_value=HOST_CPU_COUNT)
    monkeypatch.setattr(torch, "get_num_threads", get_num_threads)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: get_num_threads.configure_mock(return_value=count))


def write_cgroup_files(contents, membership=V2_MEMBERSHIP):
    """Write the cgroup files of the host from ``simulate_host``, which must be called first."""
    resources.CGROUP_MEMBERSHIP.write_text(membership, encoding="utf-8")
    for name, content in contents.items():
        path = resources.CGROUP_ROOT / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n", encoding="utf-8")


def make_read_only_directory(monkeypatch):
    """Return a directory that appears read-only. Permissions cannot simulate this for root, or on Windows."""
    directory = Path("read_only").absolute()
    directory.mkdir()
    original_mkdir = Path.mkdir
    original_access = os.access

    def create_directory(path, *args, **kwargs):
        if directory in path.parents:
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        original_mkdir(path, *args, **kwargs)

    monkeypatch.setattr(Path, "mkdir", create_directory)
    monkeypatch.setattr(os, "access", lambda path, mode: original_access(path, mode) and Path(path) != directory)
    return directory
