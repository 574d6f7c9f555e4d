"""Planning under the CPU and memory limits of a container."""

import math
from pathlib import Path

import pytest

from monai_ext.__main__ import main
from monai_ext.cases.phantoms import write_phantoms
from monai_ext.planning import Hardware
from monai_ext.task import Task
from tests.containers import GIB, simulate_host, simulate_host_threads, write_cgroup_files
from tests.support import read_json


@pytest.fixture(autouse=True)
def simulated_host(monkeypatch, tmp_path):
    simulate_host(monkeypatch, tmp_path)


def plan_batch_voxel_count(output_directory):
    main(["plan", "data", "--device", "cpu", "--max_minutes", "60", "--output_dir", output_directory])
    plan = read_json(Path(output_directory, "plan.json"))
    return plan["batch_size"] * math.prod(plan["patch_size"])


def test_hardware_has_the_cpu_count_of_the_quota(monkeypatch):
    simulate_host_threads(monkeypatch)
    write_cgroup_files({"job/cpu.max": "200000 100000"})
    assert Hardware.from_device("cpu").name == "2 CPU cores"


def test_memory_limit_reduces_the_batch_voxel_count():
    write_phantoms(Task("ct", ["ct"], ["organ"]), Path("data"), 6, (96, 96, 48), prefix="patient")
    unlimited_voxel_count = plan_batch_voxel_count("unlimited")
    write_cgroup_files({"job/memory.max": GIB})
    assert plan_batch_voxel_count("limited") < unlimited_voxel_count
