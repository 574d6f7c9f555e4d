"""Lateralized classes are not mirrored."""

import numpy as np
import pytest

from monai_ext.cases.phantoms import make_phantom
from tests.planning.helpers import write_phantom_volumes
from tests.support import LIVER, load_bundle_task, save_nifti
from tests.synthetic_data import make_offset_pair, plan_dataset, write_cases


def test_classes_in_opposite_halves_are_not_mirrored():
    for seed in range(4):
        image, label = make_phantom(load_bundle_task(LIVER), seed, (20, 30, 10))
        save_nifti(f"data/images/{seed}.nii", np.concatenate([image[0], image[0][::-1]]))
        save_nifti(f"data/masks/{seed}.nii", np.concatenate([label, 2 * label[::-1]]))
    assert plan_dataset("data", max_minutes=1)["flips"] == []


def test_nested_classes_are_mirrored():
    assert plan_dataset(write_phantom_volumes(case_count=4), max_minutes=1)["flips"] == [0]


def test_a_class_whose_name_has_a_side_is_not_mirrored():
    directory = write_phantom_volumes(case_count=4)
    assert plan_dataset(directory, labels="1=kidney_L,2=cyst", max_minutes=1)["flips"] == []


@pytest.mark.parametrize(("offset", "expected_flips"), [((0.8, 0, 0), []), ((0, 4, 0), [0])])
def test_only_a_left_right_offset_prevents_mirroring_however_small(offset, expected_flips):
    directory = write_cases("data", [make_offset_pair(seed, offset) for seed in range(6)])
    assert plan_dataset(directory)["flips"] == expected_flips
