"""Reading a mask file of label values or colors as class indices."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from monai_ext.io.deep_color import has_deep_color, quantize_color, read_deep_color
from monai_ext.io.dicom.reader import open_dicom_image_2d
from monai_ext.io.file_types import get_validated_extension, is_image_2d_file
from monai_ext.io.grid import Grid, Scan
from monai_ext.io.images_2d import convert_plane_to_scan, open_image_2d
from monai_ext.io.masks.colors import is_lossy, map_colors_to_classes
from monai_ext.io.masks.masks_2d import binarize_mask, extract_mask_values
from monai_ext.io.scan_reader import check_finite_values, read_volume
from monai_ext.runtime.errors import InputError, format_truncated_list

_BINARY_CLASS_INDICES = {0: 0, 1: 1, 255: 1}
_UNMAPPED_CLASS_INDEX = -1
_MAX_ROUNDING_ERROR = 0.05


def open_mask_2d(path: Path) -> tuple[Image.Image, Grid]:
    """Return a 2D mask and its grid. Gray values are preserved, and 16-bit colors are reduced to 8 bits."""
    if not get_validated_extension(path):
        image, grid, _ = open_dicom_image_2d(path, is_mask=True)
        return image, grid
    image, grid = open_image_2d(path)
    if not has_deep_color(path, image):
        return image, grid
    array = read_deep_color(path, image)
    is_gray = not np.ptp(array, axis=-1).any()
    pixels = np.ascontiguousarray(array[..., 0]) if is_gray else quantize_color(array)
    return Image.fromarray(pixels), grid


def convert_mask_2d_to_scan(path: Path, image: Image.Image, grid: Grid) -> Scan:
    """Return the stored values of a mask from ``open_mask_2d``."""
    values = extract_mask_values(path, image)
    check_finite_values(path, values)
    return convert_plane_to_scan(values, grid)


def _convert_binary_mask_to_scan(path: Path, image: Image.Image, grid: Grid) -> Scan:
    array, color = binarize_mask(path, image)
    scan = convert_plane_to_scan(array, grid)
    if color:
        scan.mask_colors.append(color)
        scan.warnings.append(f"Interpreting the mask color {color} as the model's class.")
    return scan


def read_mask_values(path: Path) -> Scan:
    """Return the stored values of a 2D or 3D mask, without mapping them to classes."""
    if not is_image_2d_file(path):
        return read_volume(path)
    image, grid = open_mask_2d(path)
    return convert_mask_2d_to_scan(path, image, grid)


def round_label_values(path: Path, values: np.ndarray) -> np.ndarray:
    """Round floating-point label values, and raise ``InputError`` if any is not close to an integer."""
    if values.dtype.kind != "f":
        return values
    rounded_values = np.rint(values)
    if values.size and np.abs(values - rounded_values).max() > _MAX_ROUNDING_ERROR:
        raise InputError(
            f"{path} has non-integer values, so it is an interpolated mask or an image. "
            "Resample masks with nearest-neighbor interpolation."
        )
    return rounded_values


def _make_unmapped_value_error(path: Path, values: np.ndarray, class_index_by_value: Mapping[int, int]) -> InputError:
    actual_values = format_truncated_list([f"{value:g}" for value in np.unique(values)], 10)
    allowed_values = ", ".join(map(str, sorted(class_index_by_value)))
    return InputError(
        f"{path} has the values {actual_values}, but its label scheme allows {allowed_values}. "
        "Choose the scheme, as in --labels brats2023, --labels lits or --labels '1=name,2=background'."
    )


def _read_value_mask(path: Path, class_index_by_value: Mapping[int, int], default_class_index: int | None) -> Scan:
    scan = read_mask_values(path)
    if len(scan.array) != 1:
        raise InputError(
            f"{path} has {len(scan.array)} channels without segment names. "
            "Save it as one channel of label values, or as one file per structure."
        )
    # Masks are mostly zero, so only the nonzero voxels are mapped, in memory order.
    stored_values = scan.array.ravel(order="F")
    nonzero_indices = np.flatnonzero(stored_values != 0)
    values = round_label_values(path, stored_values[nonzero_indices])
    fill_value = _UNMAPPED_CLASS_INDEX if default_class_index is None else default_class_index
    class_indices = np.full(values.shape, fill_value, np.int16)
    for value, class_index in class_index_by_value.items():
        class_indices[values == value] = class_index
    if (class_indices == _UNMAPPED_CLASS_INDEX).any():
        raise _make_unmapped_value_error(path, values, class_index_by_value)
    label = np.full(stored_values.shape, class_index_by_value.get(0, 0), np.uint8)
    label[nonzero_indices] = class_indices
    return Scan(label.reshape(scan.array.shape, order="F"), scan.grid, scan.warnings)


def read_mask(
    path: Path,
    class_index_by_value: Mapping[int, int],
    class_index_by_color: Mapping[str, int] | None = None,
    default_class_index: int | None = None,
) -> Scan:
    """Read a mask as class indices.

    Args:
        path: a 2D or 3D mask.
        class_index_by_value: the class index of each label value.
        class_index_by_color: the class index of each ``#rrggbb`` color. For a 2D mask, it replaces the values.
        default_class_index: the class index of any other value or color. If ``None``, those are errors.

    Returns:
        A scan whose array is uint8, shaped ``(1, X, Y, Z)``.

    Raises:
        InputError: if the file cannot be read, or has a value or a color without a class.
    """
    if is_image_2d_file(path):
        if class_index_by_color:
            image, grid = open_mask_2d(path)
            label = map_colors_to_classes(path, image, class_index_by_color, default_class_index)
            return convert_plane_to_scan(label, grid)
        if class_index_by_value.items() <= _BINARY_CLASS_INDICES.items():
            image, grid = open_mask_2d(path)
            if default_class_index is None or is_lossy(image):
                return _convert_binary_mask_to_scan(path, image, grid)
    return _read_value_mask(path, class_index_by_value, default_class_index)
