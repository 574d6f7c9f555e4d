"""The CPU and memory limits of a container."""

import os
from unittest.mock import Mock

import pytest
import torch

from monai_ext.runtime import resources, threads
from tests.containers import (
    GIB,
    HOST_CPU_COUNT,
    HOST_MEMORY_GIB,
    V1_MEMBERSHIP,
    V2_MEMBERSHIP,
    simulate_host,
    simulate_host_threads,
    write_cgroup_files,
)
from tests.support import BUS, train_bundle


@pytest.fixture(autouse=True)
def simulated_host(monkeypatch, tmp_path):
    simulate_host(monkeypatch, tmp_path)
    simulate_host_threads(monkeypatch)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (V2_MEMBERSHIP, {"job/step/cpu.max": "200000 100000"}, 2),
        (V2_MEMBERSHIP, {"job/step/cpu.max": "max 100000", "job/cpu.max": "350000 100000"}, 4),
        (V2_MEMBERSHIP, {"job/step/cpu.max": "max 100000"}, HOST_CPU_COUNT),
        ("0::/\n", {"cpu.max": "50000 100000"}, 1),
        (V1_MEMBERSHIP, {"cpu/job/cpu.cfs_quota_us": 300000, "cpu/job/cpu.cfs_period_us": 100000}, 3),
        (V1_MEMBERSHIP, {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        (V1_MEMBERSHIP, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, HOST_CPU_COUNT),
    ],
)
def test_cpu_count_follows_the_lowest_quota(membership, files, expected):
    write_cgroup_files(files, membership)
    assert resources.get_cpu_count() == expected


def test_cpu_count_follows_the_affinity_mask(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5, 6})
    assert resources.get_cpu_count() == 3


def test_cpu_count_without_cgroups_or_affinity_is_the_host_count(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    assert resources.get_cpu_count() == HOST_CPU_COUNT


def test_memory_limit_without_cgroups_is_the_host_memory():
    assert resources.get_memory_limit() == HOST_MEMORY_GIB * GIB


@pytest.mark.parametrize(
    ("membership", "files", "expected_gib"),
    [
        (V2_MEMBERSHIP, {"job/step/memory.max": "max", "job/memory.max": 8 * GIB}, 8),
        (V2_MEMBERSHIP, {"job/memory.max": 8 * GIB, "job/memory.high": 6 * GIB}, 6),
        (V1_MEMBERSHIP, {"memory/job/step/memory.limit_in_bytes": 4 * GIB}, 4),
        (V1_MEMBERSHIP, {"memory/memory.limit_in_bytes": 2**63 - 4096}, HOST_MEMORY_GIB),
    ],
)
def test_memory_limit_is_the_lowest_in_the_hierarchy(membership, files, expected_gib):
    write_cgroup_files(files, membership)
    assert resources.get_memory_limit() == expected_gib * GIB


def test_page_cache_counts_as_available_memory():
    statistics = f"anon {2 * GIB}\nactive_file {GIB}\ninactive_file {4 * GIB}"
    write_cgroup_files({"job/memory.max": 8 * GIB, "job/memory.current": 7 * GIB, "job/memory.stat": statistics})
    assert resources.get_available_memory() == 6 * GIB


@pytest.mark.parametrize(
    ("files", "expected"), [({"job/cpu.max": "300000 100000"}, 3), ({"job/memory.max": 4 * GIB}, 2), ({}, 16)]
)
def test_worker_count_follows_the_limits(files, expected, monkeypatch):
    write_cgroup_files(files)
    executor_class = Mock(wraps=threads.ThreadPoolExecutor)
    monkeypatch.setattr(threads, "ThreadPoolExecutor", executor_class)
    list(threads.map_in_parallel(abs, range(100)))
    assert executor_class.call_args.args == (expected,)


def test_training_lowers_the_thread_count_to_the_quota(get_dataset_directory):
    write_cgroup_files({"job/cpu.max": "200000 100000"})
    train_bundle(BUS, get_dataset_directory(BUS), "run")
    assert torch.get_num_threads() == 2
