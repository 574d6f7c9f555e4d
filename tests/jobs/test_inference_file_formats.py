"""Inference with DICOM and Slicer outputs, and with an unreadable input."""

from pathlib import Path

import numpy as np
import pytest

from monai_ext.io.scan_reader import read_image
from tests.formats import make_dicom_slices, save_dicom
from tests.io.reference_readers import REFERENCE_READERS
from tests.io.samples import save_lits_case
from tests.support import (
    AFFINE,
    LIVER,
    assert_raises_input_error,
    create_symlink,
    load_mask,
    make_bundle_phantom,
    run_bundle_inference,
    save_nifti,
)

(CT,), _ = make_bundle_phantom(LIVER, seed=30)
CT_AFFINE = AFFINE @ np.diag([2.5, 2.5, 1, 1])


@pytest.fixture(scope="module")
def dicom_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dicom")
    save_dicom(directory / "a", make_dicom_slices(CT, CT_AFFINE))
    return directory


@pytest.fixture(scope="module")
def nifti_prediction(dicom_directory, get_trained_run, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("nifti") / "masks"
    run_bundle_inference(LIVER, dicom_directory, get_trained_run(LIVER), output_directory)
    prediction = load_mask(output_directory / "a_pred.nii.gz")
    assert prediction.any()
    return prediction


@pytest.mark.parametrize("output_format", REFERENCE_READERS)
def test_dicom_output_equals_nifti_output(output_format, dicom_directory, nifti_prediction, get_trained_run):
    pytest.importorskip("highdicom")
    output_directory = run_bundle_inference(LIVER, dicom_directory, get_trained_run(LIVER), output_format=output_format)
    grid = read_image(dicom_directory / "a").grid
    prediction = REFERENCE_READERS[output_format](output_directory / "a_pred.dcm", grid)
    np.testing.assert_array_equal(prediction, nifti_prediction)


def test_slicer_output_equals_nifti_output_with_the_class_name(dicom_directory, nifti_prediction, get_trained_run):
    import itk

    output_directory = run_bundle_inference(LIVER, dicom_directory, get_trained_run(LIVER), output_format="seg_nrrd")
    segmentation = itk.imread(output_directory / "a_pred.seg.nrrd")
    np.testing.assert_array_equal(itk.array_from_image(segmentation).T, nifti_prediction)
    assert segmentation["Segment0_Name"] == "liver"


def test_dicom_output_is_rejected_for_a_nifti_input(get_trained_run):
    pytest.importorskip("highdicom")
    save_nifti("data/a.nii", CT, CT_AFFINE)
    with assert_raises_input_error("not DICOM", "--output_format"):
        run_bundle_inference(LIVER, "data", get_trained_run(LIVER), output_format="dicom_seg")


def test_circular_symlink_does_not_fail_other_cases(get_trained_run):
    save_lits_case()
    create_symlink("loop.nii.gz", "loop.nii.gz")
    with assert_raises_input_error("1 of 2", "loop.nii.gz", "circular"):
        run_bundle_inference(LIVER, ".", get_trained_run(LIVER))
    assert Path("masks/volume-0_pred.nii.gz").exists()
