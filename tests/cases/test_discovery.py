"""``CaseList`` applies its options, and reports missing and conflicting files."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from monai_ext.cases import CaseList
from monai_ext.cases.discovery import UnpairedFilesError, raise_case_errors
from monai_ext.options import ReaderOptions
from monai_ext.runtime.errors import InputError
from monai_ext.task import Task
from tests.cases.helpers import get_common_warnings, list_cases, save_phantom_images, write_pairs
from tests.support import (
    BRATS,
    BUS,
    LIVER,
    assert_raises_input_error,
    make_bundle_phantom,
    read_case_arrays,
    save_image_2d,
    save_nifti,
    write_brats,
)


def write_incomplete_brats_case(missing_suffix):
    write_brats(".", "BraTS2021_0")
    Path(f"BraTS2021_0/BraTS2021_0{missing_suffix}.nii.gz").unlink()


def test_missing_directory_is_reported():
    with assert_raises_input_error("absent", "--dataset_dir"):
        read_case_arrays(BRATS, "absent")


def test_directory_without_cases_names_the_expected_files():
    with assert_raises_input_error("No cases found", "CASE_t1ce.nii.gz"):
        read_case_arrays(BRATS)


def test_directory_without_cases_names_an_archive_to_unpack():
    Path("download.zip").touch()
    with assert_raises_input_error("Unpack download.zip"):
        read_case_arrays(BRATS)


@pytest.mark.parametrize(("missing_suffix", "expected_text"), [("_t2", "lacks t2"), ("_seg", "no label")])
def test_missing_file_is_an_error_of_its_case(missing_suffix, expected_text):
    write_incomplete_brats_case(missing_suffix)
    (case,) = list_cases(BRATS)
    assert "BraTS2021_0" in case.errors[0]
    assert expected_text in case.errors[0]


def test_unlabeled_case_with_none_of_the_channels_reports_them():
    save_nifti("imagesTr/scan_0000.nii.gz", make_bundle_phantom(LIVER)[0][0])
    (case,) = CaseList(Task("mri", ["t1", "t2"], ["lesion"]), ".", channels="adc")
    assert "lacks t1, t2" in case.errors[0]


def test_two_files_with_one_case_id_are_rejected():
    for extension in (".nii", ".nii.gz"):
        save_nifti(f"a/scan1{extension}", make_bundle_phantom(LIVER)[0][0])
    with assert_raises_input_error("a/scan1.nii ", "a/scan1.nii.gz", "--datalist"):
        read_case_arrays(LIVER, labelled=False)


def test_case_errors_that_a_datalist_could_fix_raise_unpaired_files_error():
    write_incomplete_brats_case("_seg")
    with pytest.raises(UnpairedFilesError, match="--datalist"):
        raise_case_errors(list_cases(BRATS), "Errors:")


def test_other_case_errors_raise_input_error():
    write_incomplete_brats_case("_t2")
    with pytest.raises(InputError) as error_info:
        raise_case_errors(list_cases(BRATS), "Errors:")
    assert error_info.type is InputError


def test_every_case_warns_of_excluded_unlabeled_test_cases():
    write_pairs("train/p{}.png", "train/p{}_mask.png")
    save_phantom_images("test/withheld.png")
    assert "withheld" in get_common_warnings(BUS)


def test_reader_options_reach_each_case():
    write_pairs("p{}.png", "p{}_mask.png")
    reader_options = ReaderOptions(aligned=True, exif="stored", series="phase1", geometry="1,1,2,LPS")
    assert {case.reader_options for case in list_cases(BUS, **asdict(reader_options))} == {reader_options}


def test_unknown_reader_option_is_rejected():
    with assert_raises_input_error("alined", "aligned"):
        list_cases(BUS, alined=True)


def test_invalid_group_pattern_is_rejected():
    with assert_raises_input_error("--group_pattern", "regular expression"):
        list_cases(BUS, group_pattern="(")


@pytest.fixture
def predefined_split():
    """Write a training case and a test case with the same filename."""
    for subset_name in ("train", "test"):
        for role in ("images", "masks"):
            save_image_2d(f"Training_and_test/segmentation/{subset_name}/{role}/0.png", np.uint8(np.eye(8)))


def test_directories_define_subsets(predefined_split):
    assert {case.id: case.subset for case in list_cases(BUS)} == {"train_0": None, "test_0": "test"}


def test_each_subset_is_paired_with_its_masks(predefined_split):
    assert [label.sum() for _, label in read_case_arrays(BUS).values()] == [8, 8]


def test_split_column_overrides_directories(predefined_split):
    Path("list.csv").write_text("case,split\ntrain_0,Test\ntest_0,train\n")
    cases = list_cases(BUS, None, datalist="list.csv")
    assert {case.id: case.subset for case in cases} == {"train_0": "test", "test_0": None}
