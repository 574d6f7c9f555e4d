"""Decoding of DICOM pixel data."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.io.dicom.tags import get_nested_tag_value, read_dicom_dataset
from monai_ext.io.itk_formats import ITK_LOCK
from monai_ext.io.read_errors import make_corrupt_file_error, translate_read_errors
from monai_ext.runtime.errors import InputError

_PIXEL_DATA_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PIXEL_DESCRIPTION_TAGS = slice(0x00280000, 0x00280104)  # up to PixelRepresentation


def _make_pixel_only_dataset(dataset: Any) -> Any:
    """Return a copy of ``dataset`` without the tags by which GDCM would rescale or invert the pixels."""
    import pydicom

    pixel_dataset = dataset[_PIXEL_DESCRIPTION_TAGS]
    pixel_dataset.add(dataset["PixelData"])
    pixel_dataset.SOPClassUID = pydicom.uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    pixel_dataset.SOPInstanceUID = "1.2"
    pixel_dataset.file_meta = pydicom.dataset.FileMetaDataset()
    pixel_dataset.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    if pixel_dataset.get("PhotometricInterpretation") in ("MONOCHROME1", "PALETTE COLOR"):
        pixel_dataset.add_new("PhotometricInterpretation", "CS", "MONOCHROME2")
    return pixel_dataset


def _decode_with_gdcm(path: Path, dataset: Any) -> np.ndarray:
    """Decode the pixels with ITK's GDCM, which has codecs that pydicom lacks."""
    pixel_dataset = _make_pixel_only_dataset(dataset)
    with ITK_LOCK, tempfile.TemporaryDirectory() as directory:
        import itk

        itk.Object.GlobalWarningDisplayOff()
        temporary_path = Path(directory, "pixels.dcm")
        pixel_dataset.save_as(temporary_path, enforce_file_format=True)
        with translate_read_errors(path):
            return itk.array_from_image(itk.imread(str(temporary_path), imageio=itk.GDCMImageIO.New()))


def read_stored_pixels(path: Path) -> np.ndarray:
    """Return the values before rescaling, shaped ``(frames, rows, columns)``, with a last axis for color."""
    import pydicom

    dataset = read_dicom_dataset(path, with_pixels=True)
    if not any(keyword in dataset for keyword in _PIXEL_DATA_KEYWORDS):
        raise make_corrupt_file_error(path, "it ends before its pixel data")
    transfer_syntax = dataset.file_meta.TransferSyntaxUID
    if transfer_syntax not in pydicom.uid.AllTransferSyntaxes or transfer_syntax in pydicom.uid.MPEGTransferSyntaxes:
        raise InputError(f"{path} has the unsupported transfer syntax {transfer_syntax}. Export it uncompressed.")
    try:
        with translate_read_errors(path):
            array = dataset.pixel_array
    except InputError:
        if not transfer_syntax.is_compressed:
            raise
        array = _decode_with_gdcm(path, dataset)
    samples_per_pixel = get_nested_tag_value(path, dataset, "SamplesPerPixel") or 1
    if samples_per_pixel > 1:
        return array.reshape(-1, dataset.Rows, dataset.Columns, array.shape[-1])
    return array.reshape(-1, dataset.Rows, dataset.Columns)
