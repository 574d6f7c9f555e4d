"""Mapping the values of a mask to class indices."""

import numpy as np
import pytest

from monai_ext.io.masks.mask_reader import read_mask
from tests.io.samples import CT_LABEL, MASK_PATH, TWO_CLASS_MASK, get_plane, save_lits_case
from tests.support import LIVER, assert_raises_input_error, read_case_arrays, save_image_2d


@pytest.mark.parametrize(
    ("mask", "expected_fragments"),
    [
        pytest.param(CT_LABEL * 7, ["values 7", "allows 0, 1, 2", "--labels"], id="not in the scheme"),
        pytest.param(CT_LABEL * np.float32(0.6), ["interpolated"], id="fractional"),
        pytest.param(np.where(CT_LABEL, np.nan, 0), [f"{CT_LABEL.sum()} NaN"], id="NaN"),
    ],
)
def test_invalid_values_are_rejected(mask, expected_fragments):
    save_lits_case(mask)
    with assert_raises_input_error(MASK_PATH, *expected_fragments):
        read_case_arrays(LIVER)


def test_multiclass_2d_mask_keeps_its_values():
    mask = read_mask(save_image_2d("mask.png", TWO_CLASS_MASK), {0: 0, 1: 1, 2: 2})
    np.testing.assert_array_equal(get_plane(mask), TWO_CLASS_MASK)


def save_mask_with_void_border():
    """Save a lesion of 36 pixels with the value 1, inside a border with the value 255."""
    bordered_lesion = np.pad(np.ones((6, 6), np.uint8), 1, constant_values=255)
    return save_image_2d("mask.png", np.pad(bordered_lesion, 3))


def test_void_border_is_rejected_by_a_binary_scheme():
    with assert_raises_input_error("mask.png", "black and white"):
        read_mask(save_mask_with_void_border(), {0: 0, 1: 1, 255: 1})


def test_void_border_can_be_mapped_to_background():
    assert read_mask(save_mask_with_void_border(), {0: 0, 1: 1, 255: 0}).array.sum() == 36
