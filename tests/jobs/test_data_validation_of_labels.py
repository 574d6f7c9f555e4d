"""Training rejects labels that it would misread or lose."""

import numpy as np

from tests.support import BUS, LIVER, assert_raises_input_error, save_nifti, train_bundle
from tests.synthetic_data import make_ball, make_image, make_lesion, make_offset_pair, write_cases


def test_a_label_that_a_fixed_grid_loses_is_rejected():
    large_labels = [255 * make_lesion(seed, (320, 320), 60) for seed in range(5)]
    tiny_label = 255 * make_ball((320, 320), (10, 10), 2).astype(np.uint8)
    write_cases("data", large_labels + [tiny_label] * 3)
    with assert_raises_input_error("working grid", "0.00", "--spacing"):
        train_bundle(BUS, "data", "run", fold="all")


def test_fixed_flips_of_lateralized_classes_are_rejected():
    write_cases("data", [make_offset_pair(seed, (0, 5), (32, 32)) for seed in range(10)])
    with assert_raises_input_error("mirrors axis", "flips"):
        train_bundle(BUS, "data", "run", fold="all", labels="1=a,2=b", **{"task#classes": ["a", "b"]})


def test_a_label_on_alternate_slices_is_rejected():
    for seed in range(4):
        label = make_lesion(seed, (24, 24, 24))
        label[..., ::2] = 0
        image = make_image(label, seed).astype(np.int16) - 160
        image[..., :2] = -1000
        save_nifti(f"data/volume-{seed}.nii", image)
        save_nifti(f"data/segmentation-{seed}.nii", label)
    with assert_raises_input_error("some slices only"):
        train_bundle(LIVER, "data", "run")
