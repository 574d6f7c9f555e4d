"""Reading NRRD and MetaImage files."""

from pathlib import Path

import itk
import numpy as np
import pytest

from monai_ext.io.scan_reader import read_image
from tests.formats import make_dicom_slices, save_dicom, save_nrrd
from tests.io.samples import CT, CT_LABEL, VOLUME_PATH, assert_reads_as_ct
from tests.support import (
    AFFINE,
    BRATS,
    LIVER,
    assert_raises_input_error,
    make_bundle_phantom,
    read_case_arrays,
    save_nifti,
)

CENTIMETER_AFFINE = np.diag([0.1, 0.1, 0.1, 1]) @ AFFINE


def save_ct_with_itk(filename):
    save_nifti(VOLUME_PATH, CT)
    itk.imwrite(itk.imread(str(VOLUME_PATH)), filename)
    return Path(filename)


@pytest.mark.parametrize("filename", ["a.nrrd", "a.mha"])
def test_volume_equals_the_nifti_volume(filename):
    assert_reads_as_ct(save_ct_with_itk(filename))


def test_formats_can_be_mixed_in_one_dataset():
    save_dicom("1.2.840.1", make_dicom_slices(CT))
    save_ct_with_itk("a.nrrd")
    save_ct_with_itk("b.mha")
    assert set(read_case_arrays(LIVER, labelled=False)) == {"1.2.840.1", "a", "b", "volume-0"}


def test_truncated_nrrd_is_rejected():
    path = save_ct_with_itk("a.nrrd")
    path.write_bytes(path.read_bytes()[:2000])
    with assert_raises_input_error(path, "damaged"):
        read_image(path)


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint32", "int64", "float32"])
def test_nrrd_of_any_dtype_keeps_its_values(dtype):
    array = (CT % 100).astype(dtype)
    np.testing.assert_array_equal(read_image(save_nrrd("a.nrrd", array)).array[0], array)


def test_nrrd_in_centimeters_is_converted_to_millimeters():
    path = save_nrrd("a.nrrd", CT, CENTIMETER_AFFINE, fields=['space units: "cm" "cm" "cm"'])
    np.testing.assert_allclose(read_image(path).grid.affine, AFFINE)


def save_nrrd_with_list_axis(image):
    save_nrrd("a.nrrd", image)


def save_vector_mha(image):
    itk.imwrite(itk.image_from_array(np.ascontiguousarray(image.T, np.float32), is_vector=True), "a.mha")


def save_4d_mhd(image):
    itk.imwrite(itk.image_from_array(np.ascontiguousarray(image.transpose(0, 3, 2, 1))), "a.mhd")


@pytest.mark.parametrize("save_image", [save_nrrd_with_list_axis, save_vector_mha, save_4d_mhd])
def test_multichannel_volume_is_read_channel_first(save_image):
    expected_image, _ = make_bundle_phantom(BRATS)
    save_image(expected_image)
    ((image, _),) = read_case_arrays(BRATS, labelled=False, channels="t1,t1ce,t2,flair").values()
    np.testing.assert_array_equal(image, expected_image)


def test_nrrd_header_that_exceeds_the_file_size_is_rejected():
    path = save_nrrd("a.nrrd", CT_LABEL)
    path.write_bytes(path.read_bytes().replace(b"40 36 6", b"1200 1200 1200"))
    with assert_raises_input_error(path, "header declares"):
        read_image(path)


def test_mha_header_that_exceeds_the_file_size_is_rejected():
    path = Path("a.mha")
    path.write_bytes(b"NDims = 3\nDimSize = 1200 1200 1200\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n")
    with assert_raises_input_error(path, "header declares"):
        read_image(path)
