"""Alignment of a mask with the grid of its image, without resampling."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_ext.io.case import Case
from monai_ext.io.grid import Grid, Scan, allocate_volume, format_shape, reorient_to_grid, try_merge_mask
from monai_ext.io.images_2d import DEFAULT_EXIF_ORIENTATION
from monai_ext.runtime.errors import InputError


def _move_to_grid(mask: Scan, array: np.ndarray | None, grid: Grid, *new_warnings: str) -> Scan | None:
    """Return a copy of ``mask`` with ``array`` on ``grid``, or ``None`` if ``array`` is ``None``."""
    if array is None:
        return None
    return replace(mask, array=array, grid=grid, warnings=[*mask.warnings, *new_warnings])


def _align_mask_2d(mask: Scan, mask_path: Path, grid: Grid, image_path: Path, exif_option: str | None) -> Scan | None:
    """Align a 2D mask. If only the image has an EXIF orientation, the mask may match it as stored or as displayed."""
    array = reorient_to_grid(mask, grid)
    is_image_reoriented = grid.exif_orientation != DEFAULT_EXIF_ORIENTATION
    is_mask_reoriented = mask.grid.exif_orientation != DEFAULT_EXIF_ORIENTATION
    if is_image_reoriented and not is_mask_reoriented and mask.grid.shape == grid.shape:
        if array is None or exif_option == "stored":
            array = mask.array
        elif exif_option is None:
            raise InputError(
                f"{image_path} has EXIF orientation {grid.exif_orientation}, so it is displayed rotated or mirrored, "
                f"and the orientation of {mask_path} is ambiguous. Give --exif displayed or --exif stored."
            )
    return _move_to_grid(mask, array, grid)


def _pad_cropped_mask(mask: Scan, grid: Grid) -> np.ndarray | None:
    """Pad a mask that an annotation tool has cropped, or return ``None`` if it has no position on ``grid``."""
    if mask.grid.has_placeholder_geometry:
        return None
    is_header_copied_from_image = mask.grid.header is not None and np.allclose(mask.grid.affine, grid.affine)
    if is_header_copied_from_image:
        return None
    padded = allocate_volume(1, grid, mask.array.dtype)
    return padded if try_merge_mask(mask, grid, padded) else None


def _align_mask_3d(mask: Scan, mask_path: Path, grid: Grid, is_aligned: bool) -> Scan | None:
    array = reorient_to_grid(mask, grid)
    if mask.grid.shape == grid.shape:
        if is_aligned:
            return _move_to_grid(mask, mask.array, grid)
        if mask.grid.is_orientation_missing or (array is None and mask.grid.has_placeholder_geometry):
            warning = f"{mask_path} has a placeholder header; using the geometry of its image."
            return _move_to_grid(mask, mask.array, grid, warning)
    elif array is None:
        warning = "Masks that cover only part of their image's grid are padded with background."
        return _move_to_grid(mask, _pad_cropped_mask(mask, grid), grid, warning)
    return _move_to_grid(mask, array, grid)


def align_mask(mask: Scan, mask_path: Path, grid: Grid, image_path: Path, case: Case, is_2d: bool) -> Scan:
    """Return ``mask`` on ``grid``, the grid of ``image_path``, following the reader options of ``case``.

    Raises:
        InputError: if the sizes or the geometries differ, or the EXIF orientation of the mask is ambiguous.
    """
    if is_2d:
        aligned_mask = _align_mask_2d(mask, mask_path, grid, image_path, case.reader_options.exif)
    else:
        aligned_mask = _align_mask_3d(mask, mask_path, grid, bool(case.reader_options.aligned))
    if aligned_mask is not None:
        return aligned_mask
    if mask.grid.shape != grid.shape:
        axis_count = 2 if is_2d else 3
        image_size = format_shape(grid.shape[:axis_count])
        mask_size = format_shape(mask.grid.shape[:axis_count])
        raise InputError(f"{image_path} is {image_size}, but {mask_path} is {mask_size}. Save both at the same size.")
    raise InputError(
        f"{image_path} ({grid}) and {mask_path} ({mask.grid}) have different geometries. "
        "If they match voxel for voxel, give --aligned true; otherwise resample the mask."
    )
