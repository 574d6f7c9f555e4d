"""The planner's choices of axes, duration, augmentation and loss."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_ext.cases.phantoms import make_phantom
from monai_ext.planning import make_plan
from tests.planning.helpers import GPU, make_ct_fingerprint, plan_fingerprint, write_phantom_volumes
from tests.support import BUS, load_bundle_task, save_nifti
from tests.synthetic_data import ONE_CPU_CORE, plan_dataset


@given(
    shape=st.lists(st.integers(1, 600), min_size=3, max_size=3),
    spacing=st.lists(st.sampled_from([0.3, 0.8, 1.0, 2.5, 6.0]), min_size=3, max_size=3),
    budget=st.sampled_from([(ONE_CPU_CORE, 0.2), (ONE_CPU_CORE, 10), (GPU, 120)]),
)
def test_any_geometry_gets_a_valid_plan(shape, spacing, budget):
    hardware, max_minutes = budget
    fingerprint = make_ct_fingerprint(np.multiply(shape, spacing).tolist(), spacing)
    plan = make_plan(fingerprint, hardware, {"max_minutes": max_minutes})
    values = plan.values
    strides = values["network_def::strides"]
    assert json.loads(json.dumps(values)) == values
    assert all(plan.reasons[config_id] for config_id in values)
    assert len(values["patch_size"]) == values["spatial_dims"]
    assert values["batch_size"] >= 2
    assert not np.remainder(values["patch_size"], np.prod(strides, 0)).any()
    assert len(values["network_def::channels"]) == len(values["network_def::kernels"]) == len(strides)


def test_a_larger_dataset_gets_a_longer_default_time():
    large_plan = plan_fingerprint(make_ct_fingerprint())
    small_plan = plan_fingerprint(make_ct_fingerprint([40] * 3, [1] * 3))
    assert large_plan["max_minutes"] > small_plan["max_minutes"]


@pytest.fixture(scope="module", params=range(3))
def thick_axis(request):
    return request.param


@pytest.fixture(scope="module")
def thick_slice_plan(thick_axis, tmp_path_factory):
    shape = np.roll([12, 48, 48], thick_axis)
    spacing = np.roll([5, 1, 1], thick_axis)
    directory = write_phantom_volumes(tmp_path_factory.mktemp("volumes"), shape=shape, spacing=spacing)
    return plan_dataset(directory, max_minutes=1)


def test_the_thick_axis_becomes_the_last_axis(thick_slice_plan, thick_axis):
    assert thick_slice_plan["slice_axis"] == thick_axis
    assert thick_slice_plan["spacing"] == [1, 1, 5]


def test_thick_slices_are_not_rotated_out_of_plane(thick_slice_plan):
    assert thick_slice_plan["tilt"] == 0


def test_the_first_level_does_not_mix_thick_slices(thick_slice_plan):
    assert thick_slice_plan["network_def::strides"][0] == [2, 2, 1]
    assert thick_slice_plan["network_def::kernels"][0] == [3, 3, 1]


def test_flips_follow_the_left_right_axis(thick_slice_plan, thick_axis):
    assert thick_slice_plan["flips"] == ([2] if thick_axis == 0 else [0])


@pytest.mark.parametrize(
    ("shape", "spacing", "expected_slice_axis"), [((32, 28, 1), (2, 2, 1), 2), ((1, 32, 28), (1, 1, 1), 0)]
)
def test_a_single_slice_is_planned_in_2d_at_any_spacing(shape, spacing, expected_slice_axis):
    affine = np.diag([*spacing, 1.0])
    for seed in range(3):
        image, label = make_phantom(load_bundle_task(BUS), seed, (32, 28, 1))
        save_nifti(f"data/images/{seed}.nii", image[0].reshape(shape), affine)
        save_nifti(f"data/masks/{seed}.nii", label.reshape(shape), affine)
    plan = plan_dataset("data", max_minutes=1)
    assert (plan["spatial_dims"], plan["slice_axis"]) == (2, expected_slice_axis)


def plan_multimodal_dataset(case_count):
    fingerprint = make_ct_fingerprint([140, 170, 140], [1, 1, 4])
    channels = [replace(fingerprint.channels[0], name=name) for name in "abcd"]
    return plan_fingerprint(replace(fingerprint, channels=channels, case_count=case_count), max_minutes=8)


@pytest.fixture(scope="module")
def small_dataset_plan():
    return plan_multimodal_dataset(30)


@pytest.fixture(scope="module")
def large_dataset_plan():
    return plan_multimodal_dataset(300)


def test_a_small_multimodal_dataset_keeps_the_spacing(small_dataset_plan, large_dataset_plan):
    assert small_dataset_plan["spacing"] == large_dataset_plan["spacing"]


def test_a_small_multimodal_dataset_gets_a_larger_batch(small_dataset_plan, large_dataset_plan):
    assert small_dataset_plan["batch_size"] >= 2 * large_dataset_plan["batch_size"]


def test_only_a_small_multimodal_dataset_gets_channel_dropout(small_dataset_plan, large_dataset_plan):
    assert (small_dataset_plan["drop_sequences"], large_dataset_plan["drop_sequences"]) == (0.3, 0)


def test_only_a_small_multimodal_dataset_gets_the_focal_tversky_loss(small_dataset_plan, large_dataset_plan):
    assert small_dataset_plan["loss"] == "focal_tversky+cross_entropy"
    assert large_dataset_plan["loss"] == "dice+cross_entropy"
