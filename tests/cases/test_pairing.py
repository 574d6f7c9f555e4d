"""Masks and channels are paired with their cases by general rules."""

import numpy as np
import pytest

from monai_ext.cases import CaseList
from monai_ext.io.case_reader import read_case
from monai_ext.task import Task
from tests.cases.helpers import (
    CASE_NUMBERS,
    assert_pairs_are_read,
    list_cases,
    save_array,
    save_phantom_images,
    write_pairs,
)
from tests.support import BRATS, BUS, load_bundle_task, make_bundle_phantom, read_case_arrays, save_nifti

LAYOUT_PARAMETERS = ("image_template", "mask_template", "id_template")
# Without labels, the masks of these layouts must not become images to predict.
LAYOUTS_FOR_PREDICTION = [
    ("case{:03}.png", "case{:03}_tumor.png", "case{:03}"),
    ("I{0}/I{0}_Dermoscopic_Image/I{0}.bmp", "I{0}/I{0}_lesion/I{0}_lesion.bmp", "I{}"),
    ("JPEGImages/p{}.png", "SegmentationClass/p{}.png", "p{}"),
    ("photos/p{}.png", "outlines/p{}.png", "p{}"),
    ("{:03}_HC.png", "{:03}_HC_Annotation.png", "{:03}_HC"),
    ("frames/frame{:04}.png", "masks/mask{}.png", "frame{:04}"),
    ("p{}_json/img.png", "p{}_json/label.png", "p{}_json"),
    ("kind{}/images/0.png", "kind{}/masks/0.png", "kind{}_0"),
    ("images/kind{}/0.png", "masks/kind{}/0.png", "kind{}_0"),
    ("p{}/venous.nii.gz", "p{}/venous_seg.nii.gz", "p{}_venous"),
    ("p{}/3 Abdomen.nrrd", "p{}/Segmentation.seg.nrrd", "p{}_3 Abdomen"),
    ("p{}/3 Abdomen.nrrd", "p{}/Segmentation_1-label.nrrd", "p{}_3 Abdomen"),
    ("s{}/ct.nii.gz", "s{}/segmentations/liver.nii.gz", "s{}"),
    ("s{}/ct.nii.gz", "s{}/liver.nii.gz", "s{}"),
    ("images/s{}.nii.gz", "labels/s{}/liver.nii.gz", "s{}"),
    ("sub-{0}/anat/sub-{0}_T2w.nii.gz", "derivatives/a/sub-{0}/anat/sub-{0}_desc-x_dseg.nii.gz", "sub-{}_T2w"),
]
LAYOUTS = [*LAYOUTS_FOR_PREDICTION, ("site{}_images/0.png", "site{}_masks/0.png", "site{}_0")]


@pytest.mark.parametrize(LAYOUT_PARAMETERS, LAYOUTS)
def test_each_image_is_paired_with_its_mask(image_template, mask_template, id_template):
    bundle = write_pairs(image_template, mask_template)
    assert_pairs_are_read(read_case_arrays(bundle), bundle, id_template)


@pytest.mark.parametrize(LAYOUT_PARAMETERS, LAYOUTS_FOR_PREDICTION)
def test_masks_are_not_cases_for_prediction(image_template, mask_template, id_template):
    bundle = write_pairs(image_template, mask_template)
    expected_ids = sorted(map(id_template.format, CASE_NUMBERS))
    assert list(read_case_arrays(bundle, labelled=False)) == expected_ids


@pytest.mark.parametrize(
    "paths",
    [
        ["images/p1.png", "masks/p2.png"],
        ["p1.png", "p2_mask.png"],
        ["p1.png", "p1_2_mask.png", "p3.png"],
        ["benign_1.png", "benign_2.png", "malignant_1_mask.png"],
        ["p1/image.png", "p2/label.png"],
    ],
)
def test_mask_is_not_paired_with_another_case(paths):
    save_phantom_images(*paths)
    assert not any(case.label for case in list_cases(BUS))


@pytest.mark.parametrize(
    "path_template",
    [
        "sub-01/anat/sub-01_{bids_suffix}.nii.gz",
        "{channel_name}/sub-01.nii.gz",
        "sub-01/{channel_name}/series.nii.gz",
        "sub-01_acq-{channel_name[0]}_{bids_suffix}.nii",
    ],
)
def test_channels_are_identified_by_bids_entities_or_directories(path_template):
    expected_image, _ = make_bundle_phantom(BRATS)
    bids_suffixes = ("T1w", "ce-gd_T1w", "T2w", "FLAIR")
    for channel_name, bids_suffix, channel in zip(load_bundle_task(BRATS).channels, bids_suffixes, expected_image):
        save_nifti(path_template.format(channel_name=channel_name, bids_suffix=bids_suffix), channel)
    ((image, _),) = read_case_arrays(BRATS, labelled=False).values()
    np.testing.assert_array_equal(image, expected_image)


@pytest.mark.parametrize("mask_template", ["masks/{}/p1.png", "p1_{}.png", "masks/p1_{}_mask.png", "{}/p1.png"])
def test_masks_of_one_structure_each_are_merged(mask_template):
    task = Task("image", ["grey"], ["disc", "cup"])
    image, expected_label = make_bundle_phantom(BUS)
    expected_label[:4] = 2
    save_array("p1.png", image[0])
    for class_index, class_name in enumerate(task.classes, 1):
        save_array(mask_template.format(class_name), np.uint8(255) * (expected_label == class_index))
    (case,) = CaseList(task, ".")
    _, label = read_case(case, task)
    np.testing.assert_array_equal(label.array[0], expected_label)
