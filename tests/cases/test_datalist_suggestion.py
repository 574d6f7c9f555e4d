"""``check`` suggests a data list for files that the pairing rules cannot pair."""

from pathlib import Path

import pytest

from monai_ext.commands.check import check_dataset
from tests.cases.helpers import assert_case_arrays_equal, assert_pairs_are_read, write_pairs
from tests.support import BRATS, BUS, assert_raises_input_error, make_bundle_phantom, read_case_arrays, save_nifti

SUGGESTION_PATH = Path("runs/check/datalist.csv")


def run_failing_check(expected_filename="datalist.csv", **options):
    with assert_raises_input_error(f"runs/check/{expected_filename}", "--datalist"):
        check_dataset(".", **options)


@pytest.fixture
def suggested_text():
    """Run ``check`` on images and masks that have only their numbers in common, and return its suggestion."""
    write_pairs("scans/left {}.png", "masks/links {}.png")
    run_failing_check()
    return SUGGESTION_PATH.read_text(encoding="utf-8")


@pytest.fixture
def corrected_text(suggested_text):
    text = suggested_text.replace("left 1,", "first,")
    SUGGESTION_PATH.write_text(text, encoding="utf-8")
    return text


def test_suggestion_pairs_files_by_their_numbers():
    bundle = write_pairs("images/{}_training.tif", "1st_manual/{}_manual1.gif")
    run_failing_check()
    assert_pairs_are_read(read_case_arrays(bundle, datalist=SUGGESTION_PATH), bundle, "{}_training")


def test_unchanged_suggestion_keeps_its_filename(suggested_text):
    run_failing_check("datalist.csv")


def test_corrected_suggestion_is_not_overwritten(corrected_text):
    run_failing_check("datalist-2.csv")
    assert SUGGESTION_PATH.read_text(encoding="utf-8") == corrected_text


def test_corrected_suggestion_passes_check(corrected_text):
    check_dataset(".", bundle=BUS, datalist=str(SUGGESTION_PATH))


def test_suggestion_identifies_channels_by_series_description():
    image, label = make_bundle_phantom(BRATS)
    descriptions = ("2 T1 tse", "9 T1 tse post", "3 T2 tse", "4 T2 FLAIR ax")
    for description, channel in zip(descriptions, image):
        save_nifti(f"p1/{description}.nii.gz", channel)
    save_nifti("p1/label.nii.gz", label)
    run_failing_check(bundle=BRATS, labels="brats2023")
    arrays_by_id = read_case_arrays(BRATS, datalist=SUGGESTION_PATH, labels="brats2023")
    assert_case_arrays_equal(arrays_by_id["p1"], image, label)
