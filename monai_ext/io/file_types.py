"""The supported image file extensions, and the classification of a path by them."""

from __future__ import annotations

from pathlib import Path

from monai_ext.io.dicom.files import DicomType, detect_dicom_type
from monai_ext.io.read_errors import translate_read_errors
from monai_ext.runtime.errors import InputError

NIFTI_EXTENSIONS = (".nii.gz", ".nii", ".hdr")
VOLUME_EXTENSIONS = (*NIFTI_EXTENSIONS, ".nrrd", ".nhdr", ".mha", ".mhd")
IMAGE_2D_EXTENSIONS = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".gif", ".webp", ".pgm", ".ppm")


def split_image_extension(path: Path) -> tuple[str, str]:
    """Return the filename without its image extension, and that extension in lowercase (empty if it has none)."""
    for extension in (*VOLUME_EXTENSIONS, *IMAGE_2D_EXTENSIONS):
        if path.name.lower().endswith(extension):
            return path.name[: -len(extension)], extension
    return path.name, ""


def is_image_2d_file(path: Path) -> bool:
    """Return whether ``path`` is a 2D image, by its extension or else by its DICOM header."""
    _, extension = split_image_extension(path)
    if extension:
        return extension in IMAGE_2D_EXTENSIONS
    return detect_dicom_type(path) is DicomType.IMAGE_2D


def get_validated_extension(path: Path) -> str:
    """Return the image extension of ``path``, which must be a regular file or a directory without one."""
    with translate_read_errors(path):
        path.stat()
    _, extension = split_image_extension(path)
    if extension and path.is_dir():
        raise InputError(f"{path} is a directory, not a file. Replace it with the image file that it contains.")
    if not (path.is_dir() or path.is_file()):
        raise InputError(f"{path} is a pipe or a device, not a file.")
    return extension
