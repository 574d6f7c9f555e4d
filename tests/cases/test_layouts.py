"""The layouts of public datasets are read into the same arrays."""

from pathlib import Path

import numpy as np
import pytest

from tests.cases.helpers import CASE_NUMBERS, assert_case_arrays_equal, get_common_warnings
from tests.support import (
    BRATS,
    BRATS_2021_SUFFIXES,
    BRATS_2023_SUFFIXES,
    BUS,
    ISIC,
    LIVER,
    assert_raises_input_error,
    make_bundle_phantom,
    read_case_arrays,
    save_image_2d,
    save_nifti,
    write_brats,
)

IDS_WITH_UNKNOWN_SCHEME = ["BraTS-PED-00002-000", "patient7"]
IRREGULAR_CASE_ID = "BraTS20_Training_355"


@pytest.mark.parametrize(
    ("directory", "case_id", "suffixes", "label_values"),
    [
        ("MICCAI/HGG", "Brats18_2013_10_1", BRATS_2021_SUFFIXES, (0, 1, 2, 4)),
        ("LGG", "BraTS19_TCIA10_103_1", BRATS_2021_SUFFIXES, (0, 1, 2, 4)),
        ("a/b", "BraTS20_Training_001", BRATS_2021_SUFFIXES, (0, 1, 2, 4)),
        (".", "BraTS2021_00000", BRATS_2021_SUFFIXES, (0, 1, 2, 4)),
        (".", "BraTS-GLI-00000-000", BRATS_2023_SUFFIXES, (0, 1, 2, 3)),
        ("training_data1_v2", "BraTS-GLI-02112-100", BRATS_2023_SUFFIXES, (4, 1, 2, 3)),
        ("BraTS2023-PED", "BraTS-PED-00002-000", BRATS_2023_SUFFIXES, (0, 1, 2, 3)),
        ("BraTS-PEDs2024_Training", "BraTS-PED-00002-000", BRATS_2023_SUFFIXES, (0, 3, 4, 1)),
    ],
)
def test_brats_edition_is_read_from_any_source(directory, case_id, suffixes, label_values):
    image, label = write_brats(directory, case_id, suffixes, label_values)
    case_directory = Path(directory, case_id)
    save_nifti(f"__MACOSX/{case_id}_t1.nii.gz", label)
    for unrelated_name in (f"._{case_id}_t1.nii.gz", ".DS_Store", "survival.csv"):
        (case_directory / unrelated_name).write_text("unrelated")
    for source in (".", case_directory, case_directory / f"{case_id}{suffixes[2]}.nii.gz"):
        arrays_by_id = read_case_arrays(BRATS, source)
        assert list(arrays_by_id) == [case_id]
        assert_case_arrays_equal(arrays_by_id[case_id], image, label)


def rename_case_file(suffix, new_name):
    Path(IRREGULAR_CASE_ID, f"{IRREGULAR_CASE_ID}{suffix}.nii").rename(Path(IRREGULAR_CASE_ID, new_name))


def test_letter_case_of_filenames_is_ignored():
    image, label = write_brats(".", IRREGULAR_CASE_ID, extension=".nii")
    rename_case_file("_flair", f"{IRREGULAR_CASE_ID.upper()}_FLAIR.NII")
    (case_arrays,) = read_case_arrays(BRATS).values()
    assert_case_arrays_equal(case_arrays, image, label)


@pytest.fixture
def irregular_brats_arrays():
    """Write the case of BraTS 2020 whose mask has an unrelated name."""
    arrays = write_brats(".", IRREGULAR_CASE_ID, extension=".nii")
    rename_case_file("_seg", "W39_1998.09.19_Segm.nii")
    return arrays


def test_irregular_brats_2020_mask_is_paired(irregular_brats_arrays):
    assert_case_arrays_equal(read_case_arrays(BRATS)[IRREGULAR_CASE_ID], *irregular_brats_arrays)


def test_irregular_brats_2020_mask_is_named_in_a_warning(irregular_brats_arrays):
    assert "W39_1998" in get_common_warnings(BRATS)


@pytest.mark.parametrize("case_id", IDS_WITH_UNKNOWN_SCHEME)
def test_unknown_scheme_requires_labels_option(case_id):
    write_brats(".", case_id, BRATS_2023_SUFFIXES, (0, 2, 1, 3))
    with assert_raises_input_error("--labels"):
        read_case_arrays(BRATS)


@pytest.mark.parametrize("case_id", IDS_WITH_UNKNOWN_SCHEME)
@pytest.mark.parametrize("labels", ["msd_brain", "1=edema,2=necrosis,3=enhancing"])
def test_labels_option_defines_unknown_scheme(case_id, labels):
    image, label = write_brats(".", case_id, BRATS_2023_SUFFIXES, (0, 2, 1, 3))
    assert_case_arrays_equal(read_case_arrays(BRATS, labels=labels)[case_id], image, label)


def test_year_outside_a_brats_directory_does_not_identify_the_release():
    write_brats("2025/peds", "BraTS-PED-00002-000", BRATS_2023_SUFFIXES, (0, 1, 2, 3))
    with assert_raises_input_error("--labels brats2024_ped"):
        read_case_arrays(BRATS)


@pytest.mark.parametrize(
    ("image_template", "mask_template", "id_template", "has_lits_labels"),
    [
        ("Training Batch 1/volume-{}.nii", "Training Batch 2/segmentation-{}.nii", "volume-{}", True),
        ("volume_pt1/volume-{}.nii", "segmentations/segmentation-{}.nii", "volume-{}", True),
        ("imagesTr/liver_{}.nii.gz", "labelsTr/liver_{}.nii.gz", "liver_{}", True),
        ("images/ct.{}.nii.gz", "masks/ct.{}.nii.gz", "ct.{}", False),
        ("p{}/image.nii.gz", "p{}/label.nii.gz", "p{}", False),
    ],
)
def test_ct_layout_is_paired_by_identifier(image_template, mask_template, id_template, has_lits_labels):
    for case_number in CASE_NUMBERS:
        image, label = make_bundle_phantom(LIVER, case_number)
        label_value = 2 if has_lits_labels and case_number == 2 else 1  # the LiTS tumor value counts as liver
        save_nifti(image_template.format(case_number), image[0])
        save_nifti(mask_template.format(case_number), label * label_value)
    arrays_by_id = read_case_arrays(LIVER)
    for case_number in CASE_NUMBERS:
        expected_arrays = make_bundle_phantom(LIVER, case_number)
        assert_case_arrays_equal(arrays_by_id[id_template.format(case_number)], *expected_arrays)


@pytest.mark.parametrize(
    ("bundle", "image_name", "mask_name"),
    [
        (BUS, "original/000001.png", "GT/000001.png"),
        (BUS, "benign/benign (4).png", "benign/benign (4)_mask.png"),
        (BUS, "Images/a.PNG", "Masks/A.bmp"),
        (
            ISIC,
            "ISIC2018_Task1-2_Training_Input/ISIC_0000000.png",
            "ISIC2018_Task1_Training_GroundTruth/ISIC_0000000_segmentation.png",
        ),
        (
            ISIC,
            "ISBI2016_ISIC_Part1_Training_Data/ISIC_0000000.png",
            "ISBI2016_ISIC_Part1_Training_GroundTruth/ISIC_0000000_Segmentation.png",
        ),
    ],
)
def test_2d_layout_is_read_as_one_case(bundle, image_name, mask_name):
    image, label = make_bundle_phantom(bundle)
    image_path = save_image_2d(image_name, image[..., 0].T.squeeze())
    save_image_2d(mask_name, 255 * label[..., 0].T)
    save_image_2d(image_path.with_name(f"{image_path.stem}_superpixels.png"), label[..., 0])
    image_path.with_name("LICENSE.txt").write_text("CC0")
    arrays_by_id = read_case_arrays(bundle)
    assert list(arrays_by_id) == [image_path.stem]
    assert_case_arrays_equal(arrays_by_id[image_path.stem], image, label)


def test_numbered_busi_masks_are_merged():
    left_mask = np.zeros((8, 8), np.uint8)
    left_mask[:, :2] = 255
    right_mask = left_mask[:, ::-1]
    opaque_alpha = np.full_like(left_mask, 255)
    save_image_2d("benign/benign (4).png", left_mask)
    save_image_2d("benign/benign (4)_mask.png", left_mask)
    save_image_2d("benign/benign (4)_mask_1.png", np.dstack([right_mask, right_mask, right_mask, opaque_alpha]))
    _, label = read_case_arrays(BUS)["benign (4)"]
    assert label.sum() == np.count_nonzero(left_mask | right_mask)
