"""Decoding compressed DICOM pixel data."""

import itk
import pydicom
import pytest
from pydicom import uid

from tests.formats import make_dicom_slices, save_dicom
from tests.io.samples import CT, assert_reads_as_ct


def compress_with_gdcm(dataset, compressor):
    encoder = itk.GDCMImageIO.New(UseCompression=True)
    encoder.SetCompressor(compressor)
    itk.imwrite(itk.image_from_array(dataset.pixel_array), "compressed.dcm", compression=True, imageio=encoder)
    compressed_dataset = pydicom.dcmread("compressed.dcm")
    dataset.file_meta.TransferSyntaxUID = compressed_dataset.file_meta.TransferSyntaxUID
    dataset["PixelData"] = compressed_dataset["PixelData"]


def test_rle_slices_are_decoded():
    datasets = make_dicom_slices(CT, PhotometricInterpretation="MONOCHROME1")
    for dataset in datasets:
        dataset.compress(uid.RLELossless)
    assert_reads_as_ct(save_dicom("a", datasets))


@pytest.mark.parametrize(
    ("compressor", "transfer_syntax"), [("JPEG", uid.JPEGLosslessSV1), ("JPEG2000", uid.JPEG2000Lossless)]
)
def test_lossless_jpeg_slices_are_decoded(compressor, transfer_syntax):
    datasets = make_dicom_slices(CT, PhotometricInterpretation="MONOCHROME1")
    for dataset in datasets:
        compress_with_gdcm(dataset, compressor)
        assert dataset.file_meta.TransferSyntaxUID == transfer_syntax
    assert_reads_as_ct(save_dicom("a", datasets))
