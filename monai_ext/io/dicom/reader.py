"""Reading DICOM volumes and 2D images. Single-frame and multi-frame files are validated alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from monai_ext.io.deep_color import quantize_color
from monai_ext.io.dicom.frames import Frame, make_grid_from_frames, read_dicom_frames
from monai_ext.io.dicom.pixels import read_stored_pixels
from monai_ext.io.dicom.series_selection import has_same_plane_geometry, select_volume_frames
from monai_ext.io.dicom.slice_geometry import compute_slice_vector
from monai_ext.io.dicom.suv import compute_suv_factors
from monai_ext.io.dicom.tags import parse_finite_floats
from monai_ext.io.grid import Grid, Scan, check_declared_shape
from monai_ext.io.images_2d import MAX_PIXELS
from monai_ext.io.read_errors import translate_read_errors
from monai_ext.runtime.errors import InputError


def _check_frames_form_scalar_volume(source: Path, frames: Sequence[Frame]) -> None:
    first_frame = frames[0]
    if not all(has_same_plane_geometry(frame, first_frame) for frame in frames):
        raise InputError(f"The slices in {source} differ in orientation or size. Move each stack to its own directory.")
    samples_per_pixel = first_frame.get_tag_value("SamplesPerPixel") or 1
    if samples_per_pixel > 1 or "MOSAIC" in str(first_frame.get_tag_value("ImageType")):
        raise InputError(f"{source} contains color slices or mosaics. Convert it to NIfTI, with one value per voxel.")


def _get_rescale_parameter(frame: Frame, keyword: str, default: float) -> float:
    """Return the slope or the intercept, or ``default`` if it is absent or zero."""
    value = parse_finite_floats(frame.get_tag_value(keyword, "PixelValueTransformationSequence"), 1)
    return value[0] if value else default


def _rescale_pixels(frame: Frame, stored_pixels: np.ndarray) -> np.ndarray:
    """Convert stored values to the units of the modality. MONOCHROME1 affects only the display, so it is ignored."""
    if frame.get_tag_value("ModalityLUTSequence"):
        from pydicom.pixels import apply_modality_lut

        with translate_read_errors(frame.path):
            return apply_modality_lut(stored_pixels, frame.dataset)
    slope = _get_rescale_parameter(frame, "RescaleSlope", default=1.0)
    intercept = _get_rescale_parameter(frame, "RescaleIntercept", default=0.0)
    return stored_pixels * slope + intercept


def _read_rescaled_volume(frames: Sequence[Frame], grid: Grid) -> np.ndarray:
    """Return the rescaled frames as float32 ``(1, X, Y, Z)``, decoding each file once."""
    slice_indices_by_path = defaultdict(list)
    for slice_index, frame in enumerate(frames):
        slice_indices_by_path[frame.path].append(slice_index)
    slices = None
    for path, slice_indices in slice_indices_by_path.items():
        stored_pixels = read_stored_pixels(path)
        if slices is None:  # allocate only after one file has been shown to match its declared size
            slices = np.empty(grid.shape[::-1], np.float32)
        for slice_index in slice_indices:
            frame = frames[slice_index]
            slices[slice_index] = _rescale_pixels(frame, stored_pixels[frame.index])
    return np.asarray(slices).T[None]


def read_dicom(source: Path, series: str | None = None, suv: bool = False) -> Scan:
    """Read one series from a directory or a file, sorted by position. See ``read_image`` for the arguments."""
    frames, warnings = select_volume_frames(source, series)
    _check_frames_form_scalar_volume(source, frames)
    normal = frames[0].normal
    frames.sort(key=lambda frame: frame.position @ normal)
    grid = make_grid_from_frames(frames, compute_slice_vector(source, frames))
    check_declared_shape(source, grid.shape)

    modality = frames[0].get_tag_value("Modality")
    suv_factors = compute_suv_factors(frames) if suv and modality == "PT" else []
    volume = _read_rescaled_volume(frames, grid)
    is_converted = any(factor != 1 for factor in suv_factors)
    if is_converted:
        volume *= np.array(suv_factors, np.float32)
        warnings.append("Converted PET DICOM to body-weight SUV.")
    return Scan(volume, grid, warnings, modality, is_suv=is_converted)


def _scale_gray_pixels(array: np.ndarray, bit_depth: int, is_inverted: bool) -> np.ndarray:
    """Scale grayscale values from the range of ``bit_depth`` to between 0 and 255, with 0 as black."""
    offset = min(0, int(array.min()))
    if bit_depth != 8 or offset:
        array = (array.astype(np.float32) - offset) * np.float32(255 / (2**bit_depth - 1))
    return 255 - array if is_inverted else array


def open_dicom_image_2d(path: Path, is_mask: bool = False) -> tuple[Image.Image, Grid, Frame]:
    """Return a single-frame image as displayed: RGB, or gray from 0 to 255. ``is_mask`` keeps stored gray values."""
    from pydicom.pixels import apply_color_lut

    frames = read_dicom_frames(path)
    if len(frames) > 1:
        raise InputError(f"{path} is a DICOM clip of {len(frames)} frames. Export each frame as a separate image.")
    frame = frames[0]
    check_declared_shape(path, frame.size, MAX_PIXELS)
    array = read_stored_pixels(path)[0]
    photometric_interpretation = frame.get_tag_value("PhotometricInterpretation")
    bit_depth = frame.get_tag_value("BitsStored") or 8 * array.itemsize
    if photometric_interpretation == "PALETTE COLOR":
        with translate_read_errors(path):
            array = apply_color_lut(array, frame.dataset)[..., :3]
        bit_depth = 16 if array.max() > 255 else 8

    if array.ndim == 3:
        array = array.astype(np.uint8) if bit_depth <= 8 else quantize_color(array)
    elif not is_mask:
        array = _scale_gray_pixels(array, bit_depth, is_inverted=photometric_interpretation == "MONOCHROME1")
    if array.dtype not in (np.uint8, np.float32):
        array = array.astype(np.int32)
    grid = Grid((*frame.size, 1), np.eye(4), source_frames=((path, 0),))
    return Image.fromarray(array), grid, frame
