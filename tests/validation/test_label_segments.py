"""Ambiguous segment names are rejected, and each ``--labels`` that the error suggests works."""

import numpy as np
import pytest

from tests.planning.helpers import VOLUME_SHAPE, count_classes_by_interpretation, read_labels
from tests.support import assert_raises_input_error, save_nifti
from tests.synthetic_data import make_affine, make_ball, make_image, make_lesion, make_nested_label


def write_structure_files(masks_by_case):
    """Write a directory per case, with one mask file per structure."""
    affine = make_affine((1.5, 1.5, 1.5))
    for index, masks_by_name in enumerate(masks_by_case):
        save_nifti(f"data/c{index}/image.nii", make_image(make_lesion(index, VOLUME_SHAPE), index), affine)
        for name, mask in masks_by_name.items():
            save_nifti(f"data/c{index}/segmentations/{name}.nii", mask.astype(np.uint8), affine)


@pytest.mark.parametrize(("first_name", "second_name"), [("reader1", "reader2"), ("jd", "mk")])
def test_the_masks_of_several_raters_are_ambiguous(first_name, second_name):
    lesions = [make_lesion(seed, VOLUME_SHAPE) for seed in range(3)]
    write_structure_files([{first_name: lesion, second_name: np.roll(lesion, 1, 0)} for lesion in lesions])
    assert count_classes_by_interpretation("raters", first_name, second_name) == [1, 1, 2]


def test_nested_structures_are_separate_classes():
    labels = [make_nested_label(seed, VOLUME_SHAPE) for seed in range(3)]
    write_structure_files([{"disc": label > 0, "cup": label > 1} for label in labels])
    classes, _ = read_labels()
    assert classes == ["cup", "disc"]


def test_a_structure_without_a_file_in_some_cases_is_ambiguous():
    organ = make_lesion(0, VOLUME_SHAPE)
    cord = make_ball(VOLUME_SHAPE, (3, 3, 12), (2, 2, 50))
    write_structure_files([{"organ": organ, "cord": cord}] * 2 + [{"organ": organ}] * 2)
    assert count_classes_by_interpretation("cord in 2 (c2, c3)") == [2, 1]


@pytest.fixture
def cases_with_disjoint_names():
    write_structure_files([{name: make_lesion(0, VOLUME_SHAPE)} for name in ["anterior", "posterior"] * 2])


@pytest.mark.usefixtures("cases_with_disjoint_names")
def test_names_that_never_occur_together_are_rejected():
    with assert_raises_input_error("anterior (2), posterior (2)"):
        read_labels()


@pytest.mark.usefixtures("cases_with_disjoint_names")
def test_names_that_never_occur_together_can_be_confirmed_as_classes():
    classes, _ = read_labels("anterior=anterior,posterior=posterior")
    assert classes == ["anterior", "posterior"]
