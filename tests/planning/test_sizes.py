"""The planned spacing, patch size and network width."""

from dataclasses import replace

import numpy as np
import pytest

from monai_ext.planning.fingerprint import RegionStatistics
from monai_ext.runtime.errors import InputError
from tests.planning.helpers import GPU, make_ct_fingerprint, plan_fingerprint


@pytest.fixture(scope="module")
def cpu_plan():
    return plan_fingerprint(make_ct_fingerprint(), max_minutes=10)


@pytest.fixture(scope="module")
def gpu_plan():
    return plan_fingerprint(make_ct_fingerprint(), GPU, max_minutes=10)


def test_a_larger_budget_gives_a_finer_spacing(cpu_plan, gpu_plan):
    assert gpu_plan["spacing"][0] < cpu_plan["spacing"][0]


def test_a_larger_budget_gives_a_larger_patch(cpu_plan, gpu_plan):
    assert np.prod(gpu_plan["patch_size"]) > np.prod(cpu_plan["patch_size"])


def test_a_larger_budget_gives_a_wider_network(cpu_plan, gpu_plan):
    assert gpu_plan["network_def::channels"][0] > cpu_plan["network_def::channels"][0]


def test_a_thin_structure_keeps_the_native_spacing():
    vessels = RegionStatistics("organ", case_count=50, volume_fraction=0.001, thickness=1.5, max_voxel_size=0.5)
    fingerprint = replace(make_ct_fingerprint(), region_statistics=[vessels])
    assert plan_fingerprint(fingerprint, max_minutes=10)["spacing"] == fingerprint.spacing


@pytest.mark.parametrize(
    ("case_size", "overrides", "expected_block"),
    [
        (40, {"max_minutes": 1}, [2, 2, 2]),
        (40, {"max_minutes": 60}, [1, 1, 1]),
        (300, {"max_minutes": 60}, [2, 2, 2]),
        (300, {"max_minutes": 60, "architecture": "mimo_fan"}, [2, 2, 2]),
    ],
)
def test_space_to_depth_is_used_unless_whole_cases_fit_the_budget(case_size, overrides, expected_block):
    fingerprint = make_ct_fingerprint([case_size] * 3, [1] * 3)
    assert plan_fingerprint(fingerprint, **overrides)["block"] == expected_block


def test_a_block_override_is_kept():
    assert plan_fingerprint(make_ct_fingerprint([300] * 3, [1] * 3), max_minutes=60, block=1)["block"] == 1


@pytest.mark.parametrize("option_name", ["patch_size", "block"])
def test_an_override_with_the_wrong_axis_count_is_rejected(option_name):
    with pytest.raises(InputError, match=rf"--{option_name}.*\[2, 2\]"):
        plan_fingerprint(make_ct_fingerprint(), **{option_name: [2, 2]})
