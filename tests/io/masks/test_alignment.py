"""Alignment of a mask with the grid of its image."""

import nibabel as nib
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.io.samples import (
    BOX_LABEL,
    CT,
    CT_LABEL,
    DISC_MASK,
    LIVER_TUMOR_TASK,
    MASK_PATH,
    VOLUME_PATH,
    WHITE_DISC,
    assert_label_equals,
    make_exif,
    read_only_label,
    save_case_2d,
    save_lits_case,
)
from tests.support import AFFINE, BUS, LIVER, assert_raises_input_error, load_bundle_task, save_image_2d, save_nifti

LIVER_TASK = load_bundle_task(LIVER)
LESION_TASK = load_bundle_task(BUS)
SIZE_PRESERVING_ORIENTATIONS = [2, 3, 4]
TRANSPOSING_ORIENTATIONS = [5, 6, 7, 8]


def shift_origin(affine, millimeters):
    return affine + millimeters * np.eye(4, k=3)


def test_mask_of_another_shape_is_rejected():
    save_lits_case(CT_LABEL[1:])
    with assert_raises_input_error(MASK_PATH, "40x36x6", "39x36x6"):
        read_only_label(LIVER_TASK)


def test_2d_mask_of_another_size_is_rejected():
    save_case_2d(WHITE_DISC[::2, ::2])
    with assert_raises_input_error("48x40", "24x20"):
        read_only_label(LESION_TASK)


def test_mask_with_another_origin_is_rejected():
    save_lits_case(mask_affine=shift_origin(AFFINE, 9))
    with assert_raises_input_error(MASK_PATH, "origin (20,", "origin (29,", "--aligned"):
        read_only_label(LIVER_TASK)


def test_aligned_option_ignores_the_mask_geometry():
    save_lits_case(mask_affine=np.diag([3, 3, 3, 1]))
    assert_label_equals(LIVER_TASK, CT_LABEL, aligned=True)


def test_mask_in_another_axis_order_is_reoriented():
    save_nifti(VOLUME_PATH, CT)
    nib.save(nib.Nifti1Image(CT_LABEL, AFFINE).as_reoriented([[1, -1], [2, 1], [0, -1]]), MASK_PATH)
    assert_label_equals(LIVER_TASK, CT_LABEL)


@pytest.mark.parametrize("mask_affine", [np.eye(4), None])
def test_mask_with_a_placeholder_header_gets_the_image_geometry(mask_affine):
    save_lits_case(mask_affine=mask_affine)
    label = read_only_label(LIVER_TASK)
    np.testing.assert_array_equal(label.array[0], CT_LABEL)
    np.testing.assert_array_equal(label.grid.affine, AFFINE)


def test_mask_with_a_placeholder_header_is_named_in_a_warning():
    save_lits_case(mask_affine=np.eye(4))
    (warning,) = read_only_label(LIVER_TASK).warnings
    assert MASK_PATH.name in warning
    assert "placeholder" in warning


def test_mask_without_orientation_is_not_mirrored():
    centered_affine = nib.affines.from_matvec(np.eye(3), (1 - np.array(CT.shape)) / 2)
    save_nifti(VOLUME_PATH, CT, centered_affine)
    save_nifti(MASK_PATH, CT_LABEL, None)
    assert_label_equals(LIVER_TASK, CT_LABEL)


def save_case_with_cropped_mask(origin_shift):
    cropped_mask = nib.Nifti1Image(BOX_LABEL, AFFINE).slicer[4:26, 7:21, 1:5]
    cropped_mask = cropped_mask.as_reoriented([[1, -1], [0, 1], [2, -1]])
    save_nifti("a.nii.gz", CT)
    save_nifti("a_seg.nii.gz", np.asarray(cropped_mask.dataobj), shift_origin(cropped_mask.affine, origin_shift))


def test_cropped_mask_is_padded():
    save_case_with_cropped_mask(origin_shift=0)
    assert_label_equals(LIVER_TUMOR_TASK, BOX_LABEL, labels="lits")


@pytest.mark.parametrize("origin_shift", [0.5, 30], ids=["off the lattice", "outside the image"])
def test_misplaced_cropped_mask_is_rejected(origin_shift):
    save_case_with_cropped_mask(origin_shift)
    with assert_raises_input_error("40x36x6", "14x22x4"):
        read_only_label(LIVER_TUMOR_TASK, labels="lits")


def save_case_with_displayed_mask(orientation):
    image_path = save_image_2d("images/a.png", WHITE_DISC, exif=make_exif(orientation))
    save_image_2d("masks/a.png", np.asarray(ImageOps.exif_transpose(Image.open(image_path))))


@pytest.mark.parametrize("orientation", SIZE_PRESERVING_ORIENTATIONS)
def test_ambiguous_exif_orientation_is_rejected(orientation):
    save_case_with_displayed_mask(orientation)
    with assert_raises_input_error("a.png", "--exif displayed"):
        read_only_label(LESION_TASK)


@pytest.mark.parametrize("orientation", SIZE_PRESERVING_ORIENTATIONS)
def test_exif_displayed_reorients_the_mask(orientation):
    save_case_with_displayed_mask(orientation)
    assert_label_equals(LESION_TASK, DISC_MASK, exif="displayed")


@pytest.mark.parametrize("orientation", TRANSPOSING_ORIENTATIONS)
def test_displayed_orientation_is_inferred_from_the_size(orientation):
    save_case_with_displayed_mask(orientation)
    assert_label_equals(LESION_TASK, DISC_MASK)


@pytest.mark.parametrize("orientation", SIZE_PRESERVING_ORIENTATIONS + TRANSPOSING_ORIENTATIONS)
def test_exif_stored_keeps_the_mask_orientation(orientation):
    save_image_2d("images/a.png", WHITE_DISC, exif=make_exif(orientation))
    save_image_2d("masks/a.png", WHITE_DISC)
    assert_label_equals(LESION_TASK, DISC_MASK, exif="stored")
