"""The planned working grid preserves every training label."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_ext.io.grid import compute_bounding_box
from monai_ext.planning.round_trip import RoundTrip
from monai_ext.transforms.geometry import compute_nearest_indices
from tests.support import compute_binary_dice
from tests.synthetic_data import make_ball, make_lesion, plan_dataset, write_case, write_cases


def resample_mask(mask, shape):
    return mask[np.ix_(*map(compute_nearest_indices, shape, mask.shape))]


def compute_reference_dice(mask, working_shape):
    restored_mask = resample_mask(resample_mask(mask, working_shape), mask.shape)
    return compute_binary_dice(mask, restored_mask)


@given(seed=st.integers(0, 1000), working_shape=st.tuples(*[st.integers(1, 30)] * 3))
def test_the_round_trip_of_a_bounding_box_equals_that_of_the_whole_image(seed, working_shape):
    generator = np.random.default_rng(seed)
    mask = make_ball((24, 20, 16), generator.uniform(0, 16, 3), generator.uniform(1, 8))
    box = compute_bounding_box(mask)
    round_trip = RoundTrip(mask[box], [span.start for span in box], mask.shape)
    assert round_trip.compute_dice(working_shape) == pytest.approx(compute_reference_dice(mask, working_shape))


def test_one_case_with_a_small_lesion_refines_the_grid():
    large_lesions = [make_lesion(seed, (512, 512), 100) for seed in range(5)]
    small_lesion = make_lesion(0, (512, 512), 4)
    coarse_size = plan_dataset(write_cases("large", large_lesions), max_minutes=0.5)["size"]
    fine_size = plan_dataset(write_cases("mixed", [*large_lesions, small_lesion]), max_minutes=0.5)["size"]
    assert compute_reference_dice(small_lesion > 0, coarse_size) < 0.75
    assert compute_reference_dice(small_lesion > 0, fine_size) > 0.75


def test_mixed_axial_and_sagittal_scans_get_a_fine_spacing_on_every_axis():
    for index, spacing in enumerate([(0.5, 0.5, 4), (4, 0.5, 0.5)] * 2):
        shape = tuple(int(24 / voxel_size) for voxel_size in spacing)
        label = make_ball(shape, np.divide(shape, 2), 1.6 / np.array(spacing)).astype(np.uint8)
        write_case("data", f"c{index}", label, index, spacing)
    assert max(plan_dataset("data")["spacing"]) < 1


def test_thin_vessels_are_trained_on_patches_near_their_native_resolution():
    rows, columns = np.indices((600, 800))
    for seed in range(3):
        vessels = np.abs((rows + 20 * np.sin(columns / 40 + seed)) % 150 - 75) < 3
        write_case("data", f"c{seed}", vessels, image=vessels[..., None] * np.uint8([200, 20, 0]))
    plan = plan_dataset("data", max_minutes=1)
    working_width = 800 / plan["spacing"][0]
    assert working_width > 550 > plan["patch_size"][0]
