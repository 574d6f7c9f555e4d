"""Masks that each have one color, but not all the same one."""

import numpy as np
import pytest

from tests.support import BUS, assert_raises_input_error, make_bundle_phantom, read_json, save_image_2d, train_bundle


@pytest.fixture(autouse=True)
def write_red_and_green_masks(isolate_test):
    for seed, color in enumerate([(255, 0, 0), (0, 255, 0)] * 2):
        image, label = make_bundle_phantom(BUS, seed)
        save_image_2d(f"data/{seed}.png", image[0, ..., 0])
        save_image_2d(f"data/{seed}_mask.png", label * np.uint8(color))


def test_colors_are_not_merged_by_default():
    with assert_raises_input_error("#00ff00, #ff0000", "--labels"):
        train_bundle(BUS, "data", "run")


def test_labels_option_merges_the_colors():
    train_bundle(BUS, "data", "run", labels="#ff0000=lesion,#00ff00=lesion")
    assert list(read_json("run/summary.json")["regions"]) == ["lesion"]
