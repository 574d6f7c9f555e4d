"""Reading DICOM volumes and 2D images."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

from monai_ext.cases import CaseList
from monai_ext.io.case import Case
from monai_ext.io.case_reader import read_case
from monai_ext.io.scan_reader import read_image
from tests.formats import make_dicom_instance, make_dicom_slices, make_enhanced_ct, save_dicom
from tests.io.samples import CT, GRAY_IMAGE, LIVER_TUMOR_TASK, assert_reads_as_ct, read_gray_image
from tests.support import (
    BUS,
    ISIC,
    LIVER,
    assert_raises_input_error,
    load_bundle_task,
    make_bundle_phantom,
    read_case_arrays,
    save_image_2d,
)


def test_monochrome1_volume_is_not_inverted():
    assert_reads_as_ct(save_dicom("a", make_dicom_slices(CT, PhotometricInterpretation="MONOCHROME1")))


def test_case_image_has_the_series_modality():
    path = save_dicom("a", make_dicom_slices(CT))
    image, _ = read_case(Case(image=[path]), LIVER_TUMOR_TASK)
    assert image.modality == "CT"


def test_source_files_are_listed_in_slice_order():
    path = save_dicom("a", make_dicom_slices(CT)[::-1])
    image, _ = read_case(Case(image=[path]), LIVER_TUMOR_TASK)
    locations = [pydicom.dcmread(source_path).ImagePositionPatient[2] for source_path, _ in image.grid.source_frames]
    assert locations == [-10, -6, -2, 2, 6, 10]


def test_frames_of_one_file_are_sorted_by_position():
    assert_reads_as_ct(save_dicom("a.dcm", make_enhanced_ct(CT, [0, 2, 4, 1, 3, 5])))


def test_frames_of_several_files_are_sorted_by_position():
    path = save_dicom("a", [make_enhanced_ct(CT, [5, 4, 3]), make_enhanced_ct(CT, [0, 1, 2])])
    assert_reads_as_ct(path)
    assert [frame_index for _, frame_index in read_image(path).grid.source_frames] == [0, 1, 2, 2, 1, 0]


def test_files_without_file_meta_information_are_read():
    Path("a").mkdir()
    for index, dataset in enumerate(make_dicom_slices(CT)):
        del dataset.file_meta
        dataset.save_as(f"a/{index}", implicit_vr=True)
    image, _ = read_case_arrays(LIVER, labelled=False)["a"]
    np.testing.assert_array_equal(image[0], CT)


@pytest.mark.parametrize("end_offset", [0, 300, -100])
def test_truncated_slice_is_rejected_by_name(end_offset):
    *intact_slices, last_slice = make_dicom_slices(CT)
    save_dicom("a", intact_slices)
    path = save_dicom("a/last.dcm", last_slice)
    path.write_bytes(path.read_bytes()[:end_offset])
    with assert_raises_input_error("last.dcm", "damaged"):
        read_image(Path("a"))


def test_slices_without_pixel_spacing_are_rejected():
    with assert_raises_input_error("PixelSpacing"):
        read_image(save_dicom("a", make_dicom_slices(CT, PixelSpacing=None)))


def make_ultrasound_instance(pixels, photometric_interpretation, bit_depth=8):
    dataset = make_dicom_instance(uid.UltrasoundImageStorage, "US")
    dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric_interpretation, bit_depth)
    return dataset


def encode_as_monochrome2(pixels):
    return make_ultrasound_instance(pixels, "MONOCHROME2")


def encode_as_monochrome1(pixels):
    return make_ultrasound_instance(255 - pixels, "MONOCHROME1")


def encode_with_12_bits(pixels):
    return make_ultrasound_instance(np.uint16(np.rint(pixels * (4095 / 255))), "MONOCHROME2", bit_depth=12)


def encode_with_inverted_palette(pixels):
    dataset = make_ultrasound_instance(255 - pixels, "PALETTE COLOR")
    lookup_table = np.arange(256, dtype="<u2")[::-1] * 257
    for channel in ("Red", "Green", "Blue"):
        dataset.add_new(f"{channel}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{channel}PaletteColorLookupTableData", "OW", lookup_table.tobytes())
    return dataset


def encode_as_rgb(pixels):
    return make_ultrasound_instance(pixels, "RGB")


@pytest.mark.parametrize(
    ("bundle", "encode"),
    [
        (BUS, encode_as_monochrome2),
        (BUS, encode_as_monochrome1),
        (BUS, encode_with_12_bits),
        (BUS, encode_with_inverted_palette),
        (ISIC, encode_as_rgb),
    ],
)
def test_2d_case_is_read_as_displayed(bundle, encode):
    expected_image, expected_label = make_bundle_phantom(bundle)
    save_dicom("images/a.dcm", encode(expected_image[..., 0].T.squeeze()))
    save_image_2d("masks/a.png", 255 * expected_label[..., 0].T)
    image, label = read_case_arrays(bundle)["a"]
    np.testing.assert_allclose(image, expected_image, atol=0.04)
    np.testing.assert_array_equal(label, expected_label)


def test_2d_image_has_its_modality():
    save_dicom("a.dcm", encode_as_monochrome2(GRAY_IMAGE))
    task = load_bundle_task(BUS)
    (case,) = CaseList(task, ".", labelled=False)
    image, _ = read_case(case, task)
    assert image.modality == "US"


def test_clip_is_rejected_as_a_2d_image():
    dataset = make_dicom_instance(uid.UltrasoundMultiFrameImageStorage, "US")
    dataset.set_pixel_data(np.zeros((3, 8, 8), np.uint8), "MONOCHROME2", 8)
    with assert_raises_input_error("a.dcm", "3 frames"):
        read_gray_image(save_dicom("a.dcm", dataset))
