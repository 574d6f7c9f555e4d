"""Reading an image in any supported format. Each error names the file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_ext.io.deep_color import check_extra_channel, has_deep_color, make_color_scan, read_deep_color
from monai_ext.io.dicom.files import detect_dicom_type
from monai_ext.io.dicom.reader import open_dicom_image_2d, read_dicom
from monai_ext.io.file_types import IMAGE_2D_EXTENSIONS, NIFTI_EXTENSIONS, VOLUME_EXTENSIONS, get_validated_extension
from monai_ext.io.grid import Scan
from monai_ext.io.images_2d import convert_image_2d_to_scan, open_image_2d
from monai_ext.io.itk_formats import read_itk
from monai_ext.io.nifti import read_nifti
from monai_ext.runtime.errors import InputError


def check_finite_values(path: Path, array: np.ndarray) -> None:
    """Reject an array that was read from ``path`` if it contains NaN or infinity."""
    if array.dtype.kind != "f":
        return
    nonfinite_count = array.size - np.count_nonzero(np.isfinite(array))
    if nonfinite_count:
        raise InputError(
            f"{path} has {nonfinite_count} NaN or infinite voxels. Replace them with the background value."
        )


def read_volume(path: Path, series: str | None = None, suv: bool = False) -> Scan:
    """Read a volume file or a DICOM directory. See ``read_image`` for the arguments."""
    extension = get_validated_extension(path)
    if extension in NIFTI_EXTENSIONS:
        scan = read_nifti(path)
    elif extension in VOLUME_EXTENSIONS:
        scan = read_itk(path)
    elif path.is_dir() or detect_dicom_type(path):
        scan = read_dicom(path, series, suv)
    else:
        raise InputError(f"{path} is not a volume. Give a DICOM directory or one of: {', '.join(VOLUME_EXTENSIONS)}.")
    check_finite_values(path, scan.array)
    return scan


def _read_dicom_image_2d(path: Path, channel_count: int) -> Scan:
    image, grid, frame = open_dicom_image_2d(path)
    scan = convert_image_2d_to_scan(image, grid, channel_count, full_scale_value=255)
    scan.modality = frame.get_tag_value("Modality")
    return scan


def _read_image_2d(path: Path, channel_count: int, min_decode_size: Sequence[int] | None) -> Scan:
    if get_validated_extension(path) in VOLUME_EXTENSIONS or path.is_dir():
        raise InputError(
            f"{path} is a volume, but the model takes 2D images: {', '.join(IMAGE_2D_EXTENSIONS)} or DICOM."
        )
    if detect_dicom_type(path):
        return _read_dicom_image_2d(path, channel_count)

    image, grid = open_image_2d(path, min_decode_size)
    if has_deep_color(path, image):
        return make_color_scan(read_deep_color(path, image), grid, channel_count)
    if image.mode in ("RGBA", "RGBX"):
        check_extra_channel(path, np.asarray(image.getchannel(3)))
    scan = convert_image_2d_to_scan(image, grid, channel_count)
    check_finite_values(path, scan.array)
    return scan


def read_image(
    path: Path,
    channel_count_2d: int = 0,
    min_decode_size: Sequence[int] | None = None,
    series: str | None = None,
    suv: bool = False,
) -> Scan:
    """Read a volume or a 2D image.

    Args:
        path: an image file or a DICOM directory.
        channel_count_2d: 1 or 3 to read a 2D image as grayscale or RGB, from 0 to 255. 0 to read a volume.
        min_decode_size: if set, a JPEG may be decoded smaller than its grid, down to this size in pixels.
        series: the comma-separated UIDs, descriptions and phases to select where DICOM has several.
        suv: convert PET DICOM to body-weight SUV.

    Returns:
        A scan whose array is shaped ``(C, X, Y, Z)``. ``Z`` is 1 for a 2D image.

    Raises:
        InputError: if the file is missing, corrupt, ambiguous or of another dimensionality.
    """
    if channel_count_2d:
        return _read_image_2d(path, channel_count_2d, min_decode_size)
    return read_volume(path, series, suv)
