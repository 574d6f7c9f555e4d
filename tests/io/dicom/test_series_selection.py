"""Selection of one volume from the files in a DICOM directory."""

import shutil

import numpy as np
import pytest
from pydicom import uid

from monai_ext.io.scan_reader import read_image
from tests.formats import make_dicom_instance, make_dicom_slices, make_enhanced_ct, make_rtstruct, save_dicom
from tests.io.samples import CT, assert_reads_as_ct
from tests.support import AFFINE, LIVER, assert_raises_input_error, read_case_arrays

CORONAL_AFFINE = AFFINE[:, [0, 2, 1, 3]]


@pytest.fixture
def mixed_directory():
    """A series, with the other objects that scanners and archives export into its directory."""
    directory = save_dicom("a", make_dicom_slices(CT))
    localizers = make_dicom_slices(CT, CORONAL_AFFINE, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    save_dicom("a/scout", localizers[0])
    save_dicom("a/reference", make_dicom_slices(CT, CORONAL_AFFINE)[1])
    save_dicom("a/RS.dcm", make_rtstruct({"Liver": []}))
    save_dicom("a/report.dcm", make_dicom_instance(uid.BasicTextSRStorage, "SR"))
    save_dicom("a/DICOMDIR", make_dicom_instance(uid.MediaStorageDirectoryStorage, ""))
    screenshot = make_dicom_instance(uid.SecondaryCaptureImageStorage, "CT")
    screenshot.set_pixel_data(np.zeros((4, 4, 3), np.uint8), "RGB", 8)
    save_dicom("a/dose.dcm", screenshot)
    shutil.copy("a/IM0", "a/IM0 (1)")
    return directory


def test_auxiliary_objects_are_excluded(mixed_directory):
    image, _ = read_case_arrays(LIVER, labelled=False)[mixed_directory.name]
    np.testing.assert_array_equal(image[0], CT)


def test_excluded_images_are_named_in_warnings(mixed_directory):
    warnings = " ".join(read_image(mixed_directory).warnings)
    for filename in ("scout", "reference", "dose.dcm", "IM0 (1)"):
        assert filename in warnings


@pytest.fixture
def two_series_directory():
    other_series = make_dicom_slices(CT[..., :2])
    described_series = make_dicom_slices(CT, series="1.2.4", SeriesDescription="Portal venous")
    return save_dicom("a", other_series + described_series)


def test_ambiguous_series_are_listed(two_series_directory):
    with assert_raises_input_error("1.2.3 (2 slices)", "1.2.4 (6 slices) Portal venous", "--series"):
        read_image(two_series_directory)


@pytest.mark.parametrize("series", ["1.2.4", "9.9,portal_venous"])
def test_series_is_selected_by_uid_or_description(two_series_directory, series):
    assert_reads_as_ct(two_series_directory, series=series)


def test_datalist_selects_series(two_series_directory):
    image, _ = read_case_arrays(LIVER, datalist=[{"image": "a", "series": "1.2.4"}], labelled=False)["a"]
    np.testing.assert_array_equal(image[0], CT)


def save_numbered_phases():
    """Save two phases with an ``AcquisitionNumber``. ``CT`` is second in numeric order, but first in text order."""
    first_phase = make_dicom_slices(CT + 9, AcquisitionNumber=2)
    second_phase = make_dicom_slices(CT, AcquisitionNumber=10)
    return save_dicom("a", second_phase + first_phase)


def save_untagged_phases():
    """Save two phases that only their frame order distinguishes. ``CT`` is the second."""
    dataset = make_enhanced_ct(np.dstack([CT + 9, CT]), range(12))
    first_phase_groups = dataset.PerFrameFunctionalGroupsSequence[:6]
    dataset.PerFrameFunctionalGroupsSequence = [*first_phase_groups, *first_phase_groups]
    return save_dicom("a", [dataset])


@pytest.mark.parametrize(
    ("save_phases", "expected_summary"),
    [(save_numbered_phases, "phase2 (AcquisitionNumber 10, 6 slices)"), (save_untagged_phases, "2 phases")],
)
def test_ambiguous_phases_are_listed(save_phases, expected_summary):
    with assert_raises_input_error(expected_summary, "--series phase1"):
        read_image(save_phases())


@pytest.mark.parametrize("save_phases", [save_numbered_phases, save_untagged_phases])
def test_phase_is_selected_by_number(save_phases):
    assert_reads_as_ct(save_phases(), series="phase2")
