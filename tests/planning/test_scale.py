"""2D images at one magnification keep their scale, and others are resized."""

import numpy as np
import pytest

import monai_ext
from monai_ext.config.workflow import open_bundle
from tests.support import AUTO, compute_binary_dice
from tests.synthetic_data import make_ball, make_image, make_lesion, plan_dataset, write_cases


def make_cell_label(size, seed):
    """Return a square label with one cell of 7 pixels in diameter per 1,024 pixels."""
    label = np.zeros((size, size), np.uint8)
    cell = make_ball((7, 7), (3, 3), 3)
    for row, column in np.random.default_rng(seed).integers(0, size - 7, (size * size // 1024, 2)):
        label[row : row + 7, column : column + 7] |= cell
    return label


@pytest.mark.parametrize("sizes", [[96] * 4, [96, 96, 96, 384]])
def test_images_at_one_magnification_keep_their_scale(sizes):
    labels = [make_cell_label(size, seed) for seed, size in enumerate(sizes)]
    plan = plan_dataset(write_cases("data", labels))
    assert (plan["size"], plan["spacing"]) == (None, [1, 1, None])


@pytest.mark.parametrize("sizes", [[96] * 4, [64, 96, 128, 256]])
def test_images_that_frame_one_lesion_are_resized(sizes):
    labels = [make_lesion(seed, (size, size), size / 5) for seed, size in enumerate(sizes)]
    assert plan_dataset(write_cases("data", labels))["size"]


def test_a_model_trained_on_tiles_segments_a_larger_image():
    write_cases("data", [make_cell_label(64, seed) for seed in range(8)])
    open_bundle(AUTO, dataset_dir="data", output_dir="run", epochs=15, device="cpu", amp=False).run()
    label = make_cell_label(512, 100)
    prediction = monai_ext.load("run").predict(make_image(label, 100))
    assert compute_binary_dice(prediction.mask > 0, label > 0) > 0.8
