"""Detection of the channels and classes from each mask format and layout."""

import numpy as np
import pytest
from pydicom import uid

from monai_ext.cases import CaseList
from monai_ext.io.case_reader import read_case
from monai_ext.planning.task_detection import detect_task_arguments
from monai_ext.task import Task
from tests.formats import make_dicom_instance, make_dicom_slices, save_dicom, save_nrrd
from tests.io.samples import (
    BLACK,
    BOX_LABEL,
    CT,
    DISC_MASK,
    GRAY_IMAGE,
    GREEN,
    RED,
    TWO_CLASS_MASK,
    WHITE,
    WHITE_DISC,
    make_color_mask,
    make_palette_mask,
    parametrize_segment_formats,
)
from tests.support import BRATS, ISIC, assert_raises_input_error, make_bundle_phantom, save_image_2d, save_nifti

NESTED_MASKS = {"Tumor": BOX_LABEL == 2, "Liver": BOX_LABEL > 0}
GREEN_AND_RED = ["#008000", "#ff0000"]
SWAPPED_CLASS_MASK = np.uint8([0, 2, 1])[TWO_CLASS_MASK]


def detect_arguments(**options):
    return detect_task_arguments({"dataset_dir": ".", **options}, {})[0]


def read_last_label(task_arguments, **options):
    """Read every case with the detected task, and return the label of the last."""
    task = Task(**task_arguments, softmax=True)
    labels = [read_case(case, task)[1] for case in CaseList(task, ".", **options)]
    return labels[-1].array[0]


@parametrize_segment_formats
def test_segment_names_become_nested_classes(save_case):
    save_case(NESTED_MASKS)
    arguments = detect_arguments()
    assert arguments["classes"] == ["liver", "tumour"]
    assert arguments["regions"]["liver"] == ["liver", "tumour"]
    np.testing.assert_array_equal(read_last_label(arguments), BOX_LABEL)


@parametrize_segment_formats
@pytest.mark.parametrize(
    ("labels", "expected_classes"), [("tumor=mass,*=background", ["mass"]), ("liver=background", ["Tumor"])]
)
def test_labels_option_selects_segments(save_case, labels, expected_classes):
    save_case(NESTED_MASKS)
    arguments = detect_arguments(labels=labels)
    assert arguments["classes"] == expected_classes
    np.testing.assert_array_equal(read_last_label(arguments, labels=labels), BOX_LABEL == 2)


def save_slicer_cases(label, *segment_names_per_case):
    for case_id, segment_names in zip("ab", segment_names_per_case):
        segments = [(name, label_value, 0) for label_value, name in enumerate(segment_names, 1)]
        save_nrrd(f"{case_id}.nrrd", CT)
        save_nrrd(f"{case_id}.seg.nrrd", np.uint8(label), segments=segments)


def test_default_segment_names_become_numbered_classes():
    save_slicer_cases(BOX_LABEL, ["Segment_1", "Segment_2"], ["Segment_1", "Segment_2"])
    arguments = detect_arguments()
    assert arguments["classes"] == ["1", "2"]
    np.testing.assert_array_equal(read_last_label(arguments), BOX_LABEL)


def test_empty_segment_is_not_a_class():
    save_slicer_cases(BOX_LABEL > 0, ["kidney", "cyst"], ["Kidney"])
    arguments = detect_arguments()
    assert arguments["classes"] == ["kidney"]
    np.testing.assert_array_equal(read_last_label(arguments), BOX_LABEL > 0)


def test_segment_names_that_differ_between_cases_are_rejected():
    save_slicer_cases(BOX_LABEL > 0, ["GTV"], ["mass"])
    with assert_raises_input_error("GTV (1), mass (1)", "--labels"):
        detect_arguments()


def test_wildcard_merges_segment_names_that_differ_between_cases():
    save_slicer_cases(BOX_LABEL > 0, ["GTV"], ["mass"])
    arguments = detect_arguments(labels="*=lesion")
    assert arguments["classes"] == ["lesion"]
    np.testing.assert_array_equal(read_last_label(arguments, labels="*=lesion"), BOX_LABEL > 0)


@pytest.mark.parametrize(
    ("masks", "expected_classes", "expected_last_label"),
    [
        pytest.param(
            [make_color_mask(TWO_CLASS_MASK, BLACK, GREEN, RED)], GREEN_AND_RED, TWO_CLASS_MASK, id="two colors"
        ),
        pytest.param(
            [make_color_mask(DISC_MASK, BLACK, GREEN), make_color_mask(DISC_MASK, BLACK, RED)],
            GREEN_AND_RED,
            2 * DISC_MASK,
            id="one color per mask",
        ),
        pytest.param([make_color_mask(DISC_MASK, BLACK, RED), WHITE_DISC], ["255"], DISC_MASK, id="color and white"),
        pytest.param(
            [make_color_mask(TWO_CLASS_MASK, BLACK, (1, 1, 1), (2, 2, 2))], ["1", "2"], TWO_CLASS_MASK, id="gray RGB"
        ),
        pytest.param([make_palette_mask(TWO_CLASS_MASK, BLACK, RED, GREEN)], ["1", "2"], TWO_CLASS_MASK, id="palette"),
        pytest.param(
            [make_palette_mask(DISC_MASK, BLACK, GREEN), make_palette_mask(DISC_MASK, BLACK, RED)],
            GREEN_AND_RED,
            2 * DISC_MASK,
            id="one palette color per mask",
        ),
        pytest.param(
            [
                make_palette_mask(SWAPPED_CLASS_MASK, BLACK, RED, GREEN),
                make_palette_mask(TWO_CLASS_MASK, BLACK, GREEN, RED),
            ],
            GREEN_AND_RED,
            TWO_CLASS_MASK,
            id="permuted palettes",
        ),
    ],
)
def test_colors_and_palette_indices_become_classes(masks, expected_classes, expected_last_label):
    for index, mask in enumerate(masks):
        save_image_2d(f"images/{index}.png", GRAY_IMAGE)
        save_image_2d(f"masks/{index}.png", mask)
    arguments = detect_arguments()
    assert arguments["classes"] == expected_classes
    np.testing.assert_array_equal(read_last_label(arguments)[..., 0].T, expected_last_label)


def test_white_background_is_rejected():
    save_image_2d("a.png", GRAY_IMAGE)
    save_image_2d("a_mask.png", make_color_mask(TWO_CLASS_MASK, WHITE, BLACK, RED))
    with assert_raises_input_error("#ffffff", "--labels"):
        read_last_label(detect_arguments())


def test_rgb_dicom_is_detected_with_a_mask_that_has_no_mask_suffix():
    image, label = make_bundle_phantom(ISIC)
    dataset = make_dicom_instance(uid.VLPhotographicImageStorage, "XC")
    dataset.set_pixel_data(np.ascontiguousarray(image[..., 0].T), "RGB", 8)
    save_dicom("p1.dcm", dataset)
    save_image_2d("p1_lesion.png", 255 * label[..., 0].T)
    arguments = detect_arguments()
    assert arguments["channels"] == ["red", "green", "blue"]
    np.testing.assert_array_equal(read_last_label(arguments), label)


@pytest.mark.parametrize(
    ("image_pattern", "mask_path", "channels"),
    [
        ("p1/{}", "p1/segmentations/tumour.nii.gz", ["flair", "t1"]),
        ("p1/{}.nii.gz", "p1/seg.nii.gz", ["ct", "pet"]),
        ("sub-1/anat/sub-1_{}.nii.gz", "derivatives/sub-1/sub-1_label-x_mask.nii.gz", ["flair", "t2"]),
    ],
)
def test_channels_are_detected_with_any_mask_naming(image_pattern, mask_path, channels):
    image, label = make_bundle_phantom(BRATS)
    for channel, array in zip(channels, image):
        path = image_pattern.format(channel)
        if path.endswith(".nii.gz"):
            save_nifti(path, array)
        else:
            save_dicom(path, make_dicom_slices(array, modality="MR"))
    save_nifti(mask_path, np.uint8(label > 0))
    arguments = detect_arguments()
    assert arguments["channels"] == channels
    np.testing.assert_array_equal(read_last_label(arguments), label > 0)
