"""Reading and writing NIfTI and Analyze files."""

import gzip
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from monai_ext.io.nifti import write_nifti
from monai_ext.io.scan_reader import read_image
from tests.io.samples import CT, CT_LABEL, MASK_PATH, VOLUME_PATH, save_lits_case
from tests.support import AFFINE, LIVER, assert_raises_input_error, read_case_arrays, save_nifti


@pytest.fixture
def conflicting_header_scan():
    """A scan whose pixdim differs from its sform, and whose header has a patient name."""
    image = nib.Nifti1Image(CT, AFFINE)
    image.header["pixdim"][1:4] = 9
    image.header["descrip"] = b"a patient's name"
    nib.save(image, VOLUME_PATH)
    return read_image(VOLUME_PATH)


def test_sform_overrides_pixdim_with_a_warning(conflicting_header_scan):
    np.testing.assert_array_equal(conflicting_header_scan.grid.affine, AFFINE)
    assert "sform" in conflicting_header_scan.warnings[0]


def test_written_mask_has_the_source_geometry(conflicting_header_scan):
    write_nifti(MASK_PATH, CT_LABEL, conflicting_header_scan.grid)
    np.testing.assert_array_equal(nib.load(MASK_PATH).affine, AFFINE)


def test_written_mask_keeps_its_values_and_dtype(conflicting_header_scan):
    write_nifti(MASK_PATH, CT_LABEL, conflicting_header_scan.grid)
    np.testing.assert_array_equal(np.asarray(nib.load(MASK_PATH).dataobj), CT_LABEL)
    assert nib.load(MASK_PATH).get_data_dtype() == np.uint8


def test_written_mask_has_no_text_from_the_source(conflicting_header_scan):
    write_nifti(MASK_PATH, CT_LABEL, conflicting_header_scan.grid)
    assert nib.load(MASK_PATH).header["descrip"] == b""


@pytest.mark.parametrize(
    "mask",
    [
        pytest.param(nib.Nifti1Image(CT_LABEL * 1.0 + 0.00002, AFFINE, dtype=np.int16), id="scaled integers"),
        pytest.param(nib.Nifti2Image(CT_LABEL[..., None].astype(">i2"), AFFINE), id="4D NIfTI-2"),
    ],
)
def test_mask_encoding_does_not_change_the_label(mask):
    save_lits_case()
    nib.save(mask, MASK_PATH)
    _, label = read_case_arrays(LIVER)["volume-0"]
    np.testing.assert_array_equal(label, CT_LABEL)


@pytest.mark.parametrize(("stored_name", "new_name"), [("a.nii", "a.nii.gz"), ("a.nii.gz", "a.nii")])
def test_compression_is_detected_by_content(stored_name, new_name):
    save_nifti(stored_name, CT).rename(new_name)
    image, _ = read_case_arrays(LIVER, labelled=False)["a"]
    np.testing.assert_array_equal(image[0], CT)


@pytest.mark.parametrize("source", [".", "a.img"])
@pytest.mark.parametrize("image_class", [nib.Nifti1Pair, nib.Spm2AnalyzeImage])
def test_header_and_data_files_are_one_case(image_class, source):
    nib.save(image_class(CT, AFFINE), "a.img")
    arrays_by_id = read_case_arrays(LIVER, source, labelled=False)
    assert list(arrays_by_id) == ["a"]
    np.testing.assert_array_equal(arrays_by_id["a"][0], CT[None])


def test_nifti_pair_has_its_affine():
    nib.save(nib.Nifti1Pair(CT, AFFINE), "a.img")
    np.testing.assert_array_equal(read_image(Path("a.hdr")).grid.affine, AFFINE)


def test_analyze_pair_has_no_orientation():
    nib.save(nib.Spm2AnalyzeImage(CT, AFFINE), "a.img")
    assert read_image(Path("a.hdr")).grid.is_orientation_missing


@pytest.mark.parametrize(("filename", "encode"), [("a.nii", bytes), ("a.nii.gz", gzip.compress)])
def test_header_that_exceeds_the_file_size_is_rejected(filename, encode):
    header = nib.Nifti1Header()
    header.set_data_shape((1200, 1200, 1200))
    Path(filename).write_bytes(encode(header.binaryblock))
    with assert_raises_input_error(filename, "header declares"):
        read_image(Path(filename))
