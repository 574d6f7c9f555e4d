"""Discovery of cases in DICOM directories, and their pairing with labels."""

from pathlib import Path

import numpy as np
import pytest
from pydicom import uid

from monai_ext.cases import CaseList
from monai_ext.io.case_reader import read_case
from tests.formats import (
    make_dicom_instance,
    make_dicom_item,
    make_dicom_seg,
    make_dicom_slices,
    make_enhanced_ct,
    make_rtstruct,
    save_dicom,
)
from tests.io.samples import BOX_LABEL, CT, CT_LABEL, LIVER_TUMOR_TASK
from tests.support import (
    BRATS,
    LIVER,
    assert_raises_input_error,
    make_bundle_phantom,
    read_case_arrays,
    save_nifti,
)


def test_files_that_are_not_volumes_are_named_in_warnings():
    save_dicom("a", make_dicom_slices(CT))
    save_dicom("a/RS.dcm", make_rtstruct({"Liver": []}))
    save_dicom("a/report.dcm", make_dicom_instance(uid.BasicTextSRStorage, "SR"))
    save_dicom("a/DICOMDIR", make_dicom_instance(uid.MediaStorageDirectoryStorage, ""))
    localizers = make_dicom_slices(CT[..., :2], series="1.7", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    save_dicom("topogram", localizers)
    (case,) = CaseList(LIVER_TUMOR_TASK, ".", labelled=False)
    for name in ("topogram", "RS.dcm", "report.dcm"):
        assert name in " ".join(case.warnings)


def test_multiframe_files_of_different_studies_are_separate_cases():
    for number in (1, 2):
        dataset = make_enhanced_ct(CT, range(6), series=f"1.{number}", StudyInstanceUID=f"2.{number}")
        save_dicom(f"p{number}.dcm", dataset)
    assert list(read_case_arrays(LIVER, labelled=False)) == ["p1", "p2"]


def test_series_directories_are_the_channels_and_the_label_of_a_case():
    expected_image, expected_label = make_bundle_phantom(BRATS)
    for case_id in ("p1", "p2"):
        for name, array in zip(("T1", "t1ce", "t2", "FLAIR", "mask"), [*expected_image, expected_label]):
            save_dicom(f"{case_id}/{name}", make_dicom_slices(array, modality="MR"))
    arrays_by_id = read_case_arrays(BRATS, labels="brats2023")
    assert list(arrays_by_id) == ["p1", "p2"]
    image, label = arrays_by_id["p2"]
    np.testing.assert_array_equal(image, expected_image)
    np.testing.assert_array_equal(label, expected_label)


@pytest.mark.parametrize(
    ("series_pattern", "mask_pattern", "last_case_id"),
    [("images/p{}", "labels/p{}", "p2"), ("p{}/DICOM", "p{}/liver_mask.nii.gz", "p2_DICOM")],
)
def test_series_is_paired_with_its_mask(series_pattern, mask_pattern, last_case_id):
    for number in (1, 2):
        image, expected_label = make_bundle_phantom(LIVER, number)
        save_dicom(series_pattern.format(number), make_dicom_slices(image[0]))
        mask_path = mask_pattern.format(number)
        if mask_path.endswith(".nii.gz"):
            save_nifti(mask_path, expected_label)
        else:
            save_dicom(mask_path, make_dicom_slices(expected_label * 255))
    _, label = read_case_arrays(LIVER)[last_case_id]
    np.testing.assert_array_equal(label, expected_label)


def test_segmentation_is_paired_by_its_referenced_series_uid():
    expected_labels = [BOX_LABEL == 1, BOX_LABEL == 2]
    for number, expected_label in enumerate(expected_labels, 1):
        save_dicom(f"study/series{number}", make_dicom_slices(CT, series=f"1.{number}"))
        dataset = make_dicom_seg({"liver": expected_label})
        dataset.ReferencedSeriesSequence = [make_dicom_item(SeriesInstanceUID=f"1.{number}")]
        save_dicom(f"study/{300 - number}-Segmentation/1-1.dcm", dataset)
    labels = [read_case(case, LIVER_TUMOR_TASK)[1].array[0] for case in CaseList(LIVER_TUMOR_TASK, ".")]
    np.testing.assert_array_equal(labels, expected_labels)


def test_piecewise_constant_series_is_not_detected_as_a_mask():
    save_dicom("p1", make_dicom_slices(CT))
    save_dicom("p1_phantom", make_dicom_slices(100 * CT_LABEL))
    assert list(read_case_arrays(LIVER, labelled=False)) == ["p1", "p1_phantom"]


def test_unsupported_file_does_not_select_the_series_in_its_directory():
    save_dicom("series", make_dicom_slices(CT))
    Path("series/converted.mgz").write_bytes(b"another scan")
    with assert_raises_input_error("converted.mgz"):
        list(CaseList(LIVER_TUMOR_TASK, "series/converted.mgz", labelled=False))


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_slice_path_selects_its_series(modality):
    save_dicom("series", make_dicom_slices(CT, series="1.2.3", modality="CT"), prefix="CT")
    save_dicom("series", make_dicom_slices(CT, series="1.2.4", modality="MR"), prefix="MR")
    (case,) = CaseList(LIVER_TUMOR_TASK, f"series/{modality}0", labelled=False)
    image, _ = read_case(case, LIVER_TUMOR_TASK)
    assert image.modality == modality
