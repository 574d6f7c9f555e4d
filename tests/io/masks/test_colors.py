"""Mapping the colors of a 2D mask to classes."""

import numpy as np
import pytest

from tests.io.samples import (
    BLACK,
    DISC_MASK,
    GRAY_IMAGE,
    GREEN,
    LESION_SHADOW_TASK,
    MAROON,
    RED,
    TWO_CLASS_MASK,
    WHITE,
    assert_label_equals,
    get_plane,
    make_color_mask,
    make_palette_mask,
    read_only_label,
    save_case_2d,
)
from tests.support import BUS, assert_raises_input_error, load_bundle_task

LESION_TASK = load_bundle_task(BUS)
JPEG_SCALE = 4


@pytest.fixture(params=[make_color_mask, make_palette_mask])
def two_color_case(request):
    save_case_2d(request.param(TWO_CLASS_MASK, BLACK, MAROON, GREEN))


def test_two_colors_are_rejected_without_the_labels_option(two_color_case):
    with assert_raises_input_error("a.png", "#800000", "#008000", "--labels"):
        read_only_label(LESION_TASK)


def test_color_that_is_not_in_the_labels_option_is_rejected(two_color_case):
    with assert_raises_input_error("color #008000", "--labels"):
        read_only_label(LESION_TASK, labels="#800000=lesion")


@pytest.mark.parametrize("labels", ["#800000=lesion,#008000=background", "#800000=lesion,*=background"])
def test_color_can_be_mapped_to_background(two_color_case, labels):
    assert_label_equals(LESION_TASK, DISC_MASK, labels=labels)


def test_colors_are_mapped_to_classes(two_color_case):
    assert_label_equals(LESION_SHADOW_TASK, TWO_CLASS_MASK, labels="#008000=shadow,#800000=lesion")


def upsample(array):
    return array.repeat(JPEG_SCALE, 0).repeat(JPEG_SCALE, 1)


@pytest.fixture
def two_color_jpeg_case():
    mask = make_color_mask(upsample(TWO_CLASS_MASK), BLACK, RED, (0, 255, 0))
    save_case_2d(mask, extension=".jpg", image=upsample(GRAY_IMAGE))


def test_two_jpeg_colors_are_rejected_without_the_labels_option(two_color_jpeg_case):
    with assert_raises_input_error("a.jpg", "colors", "--labels"):
        read_only_label(LESION_TASK)


def test_jpeg_colors_are_mapped_to_the_nearest_class(two_color_jpeg_case):
    label = get_plane(read_only_label(LESION_SHADOW_TASK, labels="#ff0000=lesion,#00ff00=shadow"))
    assert np.mean(label[::JPEG_SCALE, ::JPEG_SCALE] == TWO_CLASS_MASK) > 0.99


BLACK_ON_WHITE_MASK = make_color_mask(DISC_MASK, 255, 0)
RED_ON_WHITE_MASK = make_color_mask(DISC_MASK, WHITE, RED)
COLORMAP_MASK = make_color_mask(DISC_MASK, (68, 1, 84), (253, 231, 37))


@pytest.mark.parametrize("mask", [BLACK_ON_WHITE_MASK, RED_ON_WHITE_MASK, COLORMAP_MASK])
def test_background_that_is_not_black_is_rejected(mask):
    save_case_2d(mask)
    with assert_raises_input_error("a.png", "--labels '#"):
        read_only_label(LESION_TASK)


@pytest.mark.parametrize(
    ("mask", "labels"),
    [
        (BLACK_ON_WHITE_MASK, "0=lesion,255=background"),
        (BLACK_ON_WHITE_MASK, "#000000=lesion,#ffffff=background"),
        (RED_ON_WHITE_MASK, "#FF0000=lesion,#ffffff=background"),
        (COLORMAP_MASK, "#fde725=lesion,#440154=background"),
    ],
)
def test_labels_option_sets_the_background_color(mask, labels):
    save_case_2d(mask)
    assert_label_equals(LESION_TASK, DISC_MASK, labels=labels)
