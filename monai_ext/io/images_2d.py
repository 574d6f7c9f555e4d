"""Grayscale and color 2D images, in every mode that Pillow opens."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence

from monai_ext.io.atomic import write_bytes
from monai_ext.io.grid import Grid, Scan, check_declared_shape
from monai_ext.io.read_errors import translate_read_errors
from monai_ext.runtime.errors import InputError

MAX_PIXELS = 150_000_000
DEFAULT_EXIF_ORIENTATION = 1

_FULL_SCALE_PERCENTILE = 99.9
_MAX_UINT16 = 2**16 - 1
# For each EXIF orientation, the matrix from the stored (x, y) axes to the displayed ones.
_EXIF_ORIENTATION_MATRICES = {
    2: [[-1, 0], [0, 1]],
    3: [[-1, 0], [0, -1]],
    4: [[1, 0], [0, -1]],
    5: [[0, 1], [1, 0]],
    6: [[0, -1], [1, 0]],
    7: [[0, -1], [-1, 0]],
    8: [[0, 1], [-1, 0]],
}


def _count_pages(image: Image.Image) -> int:
    """Return the number of images in a file, excluding camera previews and the smaller levels of a pyramid."""
    if image.format == "MPO":
        return 1
    if image.format != "TIFF":
        return getattr(image, "n_frames", 1)  # Pillow defines it only for multi-frame formats
    pixel_counts = [math.prod(page.size) for page in ImageSequence.Iterator(image)]
    image.seek(0)
    return sum(pixel_count > pixel_counts[0] / 2 for pixel_count in pixel_counts)


def _open_validated_image(path: Path, file: IO[bytes]) -> Image.Image:
    """Parse and validate the header in ``file``, without decoding the pixels."""
    try:
        image = Image.open(file)
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} exceeds the limit of {MAX_PIXELS:,} pixels. Crop or downsample it.") from error
    except Image.UnidentifiedImageError as error:
        raise ValueError("its header matches no image format") from error
    check_declared_shape(path, image.size, MAX_PIXELS)
    page_count = _count_pages(image)
    if page_count > 1:
        raise InputError(f"{path} has {page_count} pages or frames. Save each as a separate file.")
    return image


def _make_grid_2d(size: tuple[int, int], exif_orientation: int) -> Grid:
    """Return the grid whose affine maps stored pixel indices to displayed ones."""
    affine = np.eye(4)
    if exif_orientation not in _EXIF_ORIENTATION_MATRICES:
        return Grid((*size, 1), affine)
    affine[:2, :2] = _EXIF_ORIENTATION_MATRICES[exif_orientation]
    is_flipped = affine[:2, :2] < 0
    affine[:2, 3] = is_flipped @ (np.array(size) - 1)
    return Grid((*size, 1), affine, exif_orientation=exif_orientation)


def open_image_2d(path: Path, min_decode_size: Sequence[int] | None = None) -> tuple[Image.Image, Grid]:
    """Return the decoded image and its full-size grid. A JPEG may be decoded as small as ``min_decode_size``."""
    # Given a path, Pillow memory-maps an uncompressed TIFF, and then corrupts it when applying its orientation tag.
    with translate_read_errors(path), path.open("rb") as file:
        image = _open_validated_image(path, file)
        full_size = image.size
        if min_decode_size:
            min_length = max(min_decode_size)
            image.draft(None, (min_length, min_length))
        image.load()
        exif_orientation = image.getexif().get(ExifTags.Base.Orientation, DEFAULT_EXIF_ORIENTATION)
    if image.format == "TIFF":  # Pillow applies the orientation tag of a TIFF on loading
        full_size = image.size
    if image.mode == "LAB":  # Pillow converts Lab only to RGB
        image = image.convert("RGB")
    return image, _make_grid_2d(full_size, exif_orientation)


def has_high_bit_depth(image: Image.Image) -> bool:
    """Return whether ``image`` is grayscale with 16-bit, 32-bit or floating-point values."""
    return image.mode.startswith(("I", "F"))


def _is_widened_from_8_bits(array: np.ndarray) -> bool:
    """Return whether the integers in ``array`` are 8-bit values that were multiplied by 257 or by 256."""
    if array.max() > _MAX_UINT16:
        return False
    return not (array % 257).any() or not (array % 256).any()


def _estimate_full_scale_value(array: np.ndarray, is_integer: bool) -> float:
    """Return the value of white. Files do not record how many bits they use, and a few pixels may be outliers."""
    if is_integer and _is_widened_from_8_bits(array):
        return _MAX_UINT16
    bright_value = np.nanpercentile(array, _FULL_SCALE_PERCENTILE) or np.nanmax(array)
    if bright_value <= 1:
        return 1.0
    bit_pair_count = max(4, np.ceil(np.log2(bright_value + 1) / 2))  # bit depths are even, and at least 8
    return 4**bit_pair_count - 1


def scale_to_255(pixels: Any, is_integer: bool, full_scale_value: float | None = None) -> np.ndarray:
    """Return ``pixels`` as float32, scaled so that ``full_scale_value`` is 255, and clipped there.

    By default ``full_scale_value`` is estimated. NaN and infinity are preserved, so that they can be reported.
    """
    values = np.asarray(pixels, np.float32)
    full_scale_value = full_scale_value or _estimate_full_scale_value(values, is_integer)
    values = values * np.float32(255 / full_scale_value)
    is_finite = is_integer or np.isfinite(values)
    return np.minimum(values, 255, where=is_finite, out=values)


def convert_image_2d_to_scan(
    image: Image.Image, grid: Grid, channel_count: int, full_scale_value: float | None = None
) -> Scan:
    """Return ``image`` as a scan from 0 to 255, with a ``channel_count`` of 1 for grayscale or 3 for RGB."""
    if has_high_bit_depth(image):
        gray_values = scale_to_255(image, is_integer=image.mode != "F", full_scale_value=full_scale_value)
        array = np.repeat(gray_values[..., None], channel_count, -1)
    else:
        mode = "RGB" if channel_count == 3 else "L"
        array = np.atleast_3d(np.array(image.convert(mode)))
    return Scan(array.T[..., None], grid)


def convert_plane_to_scan(plane: np.ndarray, grid: Grid) -> Scan:
    """Return a view of ``(height, width)`` as a scan shaped ``(1, width, height, 1)``."""
    return Scan(plane.T[None, ..., None], grid)


def write_png(path: Path, array: np.ndarray, grid: Grid) -> None:
    """Write ``([3,] width, height)`` as PNG, with the source's orientation tag so that viewers align the two."""
    exif = None
    if grid.exif_orientation != DEFAULT_EXIF_ORIENTATION:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = grid.exif_orientation
    buffer = io.BytesIO()
    Image.fromarray(array.T).save(buffer, "PNG", compress_level=1, exif=exif)
    write_bytes(path, buffer.getbuffer(), durable=False)
