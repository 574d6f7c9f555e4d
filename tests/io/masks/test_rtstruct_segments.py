"""Rasterization of RT Structure Sets."""

import numpy as np
import pytest
from matplotlib.path import Path as Polygon

from monai_ext.io.masks.rtstruct_segments import fill_polygon
from tests.formats import make_rtstruct
from tests.io.samples import LIVER_TUMOR_TASK, make_box_contour, read_only_label, save_dicom_case
from tests.support import LIVER, assert_raises_input_error, load_bundle_task


def make_square_rtstruct(slice_indices, **options):
    """Return a structure set with a square of 16 pixels on each of the slices."""
    contours = [make_box_contour((5, 5), (9, 9), slice_index) for slice_index in slice_indices]
    return make_rtstruct({"liver": contours}, **options)


def test_fill_polygon_matches_matplotlib():
    shape = (20, 30)
    pixel_centers = np.indices(shape).reshape(2, -1).T
    for points in np.random.default_rng(0).uniform(-5, 35, (20, 7, 2)):
        expected = Polygon(points).contains_points(pixel_centers).reshape(shape)
        np.testing.assert_array_equal(fill_polygon(points, shape), expected)


def test_contour_between_slices_is_rejected():
    save_dicom_case(make_square_rtstruct([1.5]))
    with assert_raises_input_error("a.dcm", "not on a slice"):
        read_only_label(LIVER_TUMOR_TASK)


def test_other_frame_of_reference_is_rejected():
    save_dicom_case(make_square_rtstruct([1], frame_of_reference_uid="7.7"))
    with assert_raises_input_error("a.dcm", "frame of reference 7.7", "--aligned"):
        read_only_label(LIVER_TUMOR_TASK)


def test_aligned_option_accepts_another_frame_of_reference():
    save_dicom_case(make_square_rtstruct([1], frame_of_reference_uid="7.7"))
    assert read_only_label(LIVER_TUMOR_TASK, aligned=True).array.sum() == 16


@pytest.mark.parametrize("is_undefined_length", [False, True])
def test_truncated_structure_set_is_rejected(is_undefined_length):
    dataset = make_square_rtstruct(range(6))
    dataset["ROIContourSequence"].is_undefined_length = is_undefined_length
    path = save_dicom_case(dataset)
    content = path.read_bytes()
    for length in range(len(content) - 400, len(content) - 8, 7):
        path.write_bytes(content[:length])
        with assert_raises_input_error("a.dcm"):
            read_only_label(load_bundle_task(LIVER))
