"""Binarization of single-class 2D masks."""

import numpy as np
import pytest

from monai_ext.io.masks.masks_2d import find_mask_color_conflicts
from tests.io.samples import (
    BLACK,
    DISC_MASK,
    GRAY_IMAGE,
    LESION_SHADOW_TASK,
    MAROON,
    RED,
    WHITE,
    WHITE_DISC,
    make_color_mask,
    make_palette_mask,
    read_binary_mask,
    read_only_label,
    save_case_2d,
)
from tests.support import BUS, assert_raises_input_error, compute_binary_dice, load_bundle_task, save_image_2d

STRIPED_MASK = np.uint8(np.arange(48) // 16 * np.ones((40, 1)))


@pytest.mark.parametrize(
    "mask",
    [
        pytest.param(DISC_MASK > 0, id="1-bit"),
        pytest.param(DISC_MASK, id="0 and 1"),
        pytest.param(WHITE_DISC, id="0 and 255"),
        pytest.param(np.uint16(65535) * DISC_MASK, id="16-bit"),
        pytest.param(make_color_mask(DISC_MASK, BLACK, RED), id="red"),
        pytest.param(make_color_mask(DISC_MASK, (*BLACK, 255), (*WHITE, 255)), id="opaque RGBA"),
        pytest.param(make_color_mask(DISC_MASK, (*BLACK, 0), (*BLACK, 255)), id="alpha only"),
        pytest.param(make_color_mask(DISC_MASK, (*WHITE, 0), (*BLACK, 255)), id="black on transparent white"),
        pytest.param(make_palette_mask(1 - DISC_MASK, WHITE, BLACK), id="inverted palette"),
        pytest.param(make_palette_mask(DISC_MASK, (68, 1, 84), (253, 231, 37)), id="colormap palette"),
    ],
)
def test_mask_is_binarized_in_every_mode(mask):
    np.testing.assert_array_equal(read_binary_mask(save_image_2d("mask.png", mask)), DISC_MASK)


@pytest.mark.parametrize(
    ("mask", "min_dice"), [(WHITE_DISC, 0.99), (make_color_mask(DISC_MASK, BLACK, MAROON), 0.97)], ids=["gray", "color"]
)
def test_jpeg_mask_is_binarized(mask, min_dice):
    binary_mask = read_binary_mask(save_image_2d("mask.jpg", mask))
    assert compute_binary_dice(binary_mask > 0, DISC_MASK > 0) > min_dice


def test_white_mask_is_all_foreground():
    assert read_binary_mask(save_image_2d("mask.png", np.full_like(DISC_MASK, 255))).all()


def test_lesion_that_fills_most_of_the_border_is_accepted():
    mask = np.ones_like(DISC_MASK)
    mask[:3, :3] = 0
    np.testing.assert_array_equal(read_binary_mask(save_image_2d("mask.png", 255 * mask)), mask)


@pytest.mark.parametrize(
    "mask", [STRIPED_MASK, STRIPED_MASK * 127, GRAY_IMAGE.T], ids=["class values", "gray levels", "photograph"]
)
def test_mask_with_several_levels_is_rejected(mask):
    with assert_raises_input_error("mask.png", "black and white"):
        read_binary_mask(save_image_2d("mask.png", mask))


@pytest.mark.parametrize(("color", "expected_colors"), [(RED, ["#ff0000"]), (WHITE, [])])
def test_label_records_a_foreground_color_that_is_not_gray(color, expected_colors):
    save_case_2d(make_color_mask(DISC_MASK, BLACK, color))
    assert read_only_label(load_bundle_task(BUS)).mask_colors == expected_colors


def test_label_records_the_color_of_a_segment_file():
    save_image_2d("a/image.png", GRAY_IMAGE)
    save_image_2d("a/masks/lesion.png", make_color_mask(DISC_MASK, BLACK, RED))
    save_image_2d("a/masks/shadow.png", np.zeros_like(DISC_MASK))
    assert read_only_label(LESION_SHADOW_TASK).mask_colors == ["#ff0000"]


def test_different_mask_colors_conflict():
    (message,) = find_mask_color_conflicts(["#ff0000", "#00ff00", "#ff0000"])
    assert "--labels '#00ff00=name,#ff0000=name'" in message


def test_equal_mask_colors_do_not_conflict():
    assert find_mask_color_conflicts(["#ff0000", "#ff0000"]) == []
