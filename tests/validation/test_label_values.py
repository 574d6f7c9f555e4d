"""Ambiguous mask values are rejected, and each ``--labels`` that the error suggests works."""

import numpy as np
import pytest

from monai_ext.__main__ import main
from tests.planning.helpers import VOLUME_SHAPE, count_classes_by_interpretation, read_labels
from tests.support import BUS, assert_raises_input_error, read_case_arrays, read_json, save_image_2d
from tests.synthetic_data import add_ignore_border, make_ball, make_image, make_lesion, make_nested_label, write_cases


def make_instance_label(seed, first_value=1):
    """Return a label with ``5 + seed`` consecutively numbered discs, in random cells of a 4 x 4 grid."""
    label = np.zeros((48, 48), np.uint16)
    cell_indices = np.random.default_rng(seed).permutation(16)[: 5 + seed]
    for value, cell_index in enumerate(cell_indices, first_value):
        center = 6 + 12 * np.array(divmod(cell_index, 4))
        label[make_ball(label.shape, center, 3)] = value
    return label


@pytest.mark.parametrize("shape", [(32, 32), VOLUME_SHAPE])
def test_an_ignore_border_is_ambiguous(shape):
    write_cases("data", [add_ignore_border(make_nested_label(seed, shape)) for seed in range(4)])
    assert count_classes_by_interpretation("255", "ignore") == [2, 3, 1]


def test_a_negative_ignore_value_is_ambiguous():
    write_cases("data", [add_ignore_border(make_lesion(seed, VOLUME_SHAPE), -1, np.int16) for seed in range(4)])
    assert count_classes_by_interpretation("-1") == [1, 2, 1]


@pytest.mark.parametrize("value_offset_per_case", [0, 20])
def test_instance_identifiers_are_ambiguous(value_offset_per_case):
    write_cases("data", [make_instance_label(seed, 1 + seed * value_offset_per_case) for seed in range(6)])
    assert count_classes_by_interpretation("instance")[0] == 1


def test_many_values_at_consistent_positions_are_classes():
    write_cases("data", [np.roll(make_instance_label(5), shift, 0) for shift in range(-2, 3)])
    classes, _ = read_labels()
    assert len(classes) == 10


def test_a_spurious_value_is_ambiguous():
    labels = [make_lesion(seed, VOLUME_SHAPE) for seed in range(4)]
    labels[2][3, 3, 3] = 7
    write_cases("data", labels)
    assert count_classes_by_interpretation("7 (1 voxels in 1)") == [1, 2]


@pytest.mark.parametrize("shape", [(32, 32), VOLUME_SHAPE])
def test_a_nonzero_value_at_the_borders_is_ambiguous(shape):
    stored_values = np.uint8([255, 128, 0])
    write_cases("data", [stored_values[make_nested_label(seed, shape)] for seed in range(4)])
    assert count_classes_by_interpretation("borders is 255") == [2, 2]


def test_field_of_view_masks_are_ambiguous():
    field_of_view = 255 * make_ball((32, 32), (16, 16), 15).astype(np.uint8)
    write_cases("data", [field_of_view] * 4)
    assert count_classes_by_interpretation("field-of-view") == [1]


def test_a_binary_bundle_does_not_read_classes_as_an_antialiased_edge():
    write_cases("data", [add_ignore_border(make_nested_label(0))])
    with assert_raises_input_error("c00.png", "4 values", "--labels"):
        read_case_arrays(BUS, "data")


def test_a_second_set_of_masks_is_not_read_as_images():
    for index in range(4):
        label = 255 * make_lesion(index)
        save_image_2d(f"data/images/{index}_eye.png", make_image(label, index))
        save_image_2d(f"data/mask/{index}_eye_mask.png", label)
        save_image_2d(f"data/manual/{index}_manual7.png", label)
    with assert_raises_input_error("0_manual7.png looks like a mask"):
        read_case_arrays(BUS, "data")


def test_score_reads_255_in_a_prediction_as_foreground_when_the_labels_ignore_it():
    write_cases("data", [add_ignore_border(make_lesion(0))])
    save_image_2d("masks/c00_pred.png", 255 * make_lesion(0))
    main(["score", "masks", "data", "--labels=1=lesion,255=background", "--output_dir=scores"])
    assert read_json("scores/summary.json")["mean_dice"] == 1
