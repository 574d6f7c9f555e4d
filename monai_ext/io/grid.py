"""Voxel grids, scans, and the transfer of arrays between grids that share a lattice."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np

from monai_ext.runtime.errors import InputError

MAX_VOXELS = 2_000_000_000
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # DICOM and ITK use LPS. The matrix is its own inverse.

_NIFTI_SPATIAL_UNIT_MASK = 0b111
_LATTICE_TOLERANCE_VOXELS = 0.1
_DICOM_POSITION_TOLERANCE_MM = 0.15  # scanners round positions to as coarse as 0.1 mm
_MAX_DICOM_TOLERANCE_VOXELS = 0.3


def format_shape(shape: Iterable[int]) -> str:
    """Return ``shape`` in the form ``512x512x80``."""
    return "x".join(map(str, shape))


def get_spatial_unit_code(nifti_header: Any) -> int:
    """Return the NIfTI code of the header's spatial unit, which is 0 if the unit is unknown."""
    return int(nifti_header["xyzt_units"]) & _NIFTI_SPATIAL_UNIT_MASK


def _parse_geometry(geometry: str) -> np.ndarray:
    """Return the affine for a value of ``--geometry``. Raise ``ValueError`` or ``IndexError`` if it is invalid."""
    *spacing_fields, axis_codes = (text.strip() for text in geometry.upper().split(","))
    world_axes, signs = nib.orientations.axcodes2ornt(tuple(axis_codes)).T
    spacing = np.array(spacing_fields, float).reshape(3)
    is_valid_spacing = ((spacing > 0) & np.isfinite(spacing)).all()
    if sorted(world_axes) != [0, 1, 2] or not is_valid_spacing:
        raise ValueError(geometry)
    affine = np.diag([0.0, 0.0, 0.0, 1.0])
    affine[world_axes.astype(int), range(3)] = signs * spacing
    return affine


@dataclass
class Grid:
    """The shape and the geometry of a volume or a 2D image.

    Attributes:
        shape: the sizes of the three spatial axes. A 2D image has ``(width, height, 1)``.
        affine: the matrix from voxel indices to RAS millimeters, or to pixels for a 2D image.
        header: the NIfTI header of the source file. Outputs copy its geometry.
        exif_orientation: the EXIF orientation tag of the source file. Outputs copy it.
        source_frames: for DICOM, the file and the zero-based frame index of each slice, in slice order.
        frame_of_reference: for DICOM, the ``FrameOfReferenceUID``.
        replaced_affine: the file's placeholder affine, if ``override_geometry`` has replaced it.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    header: Any = None
    exif_orientation: int = 1
    source_frames: tuple[tuple[Path, int], ...] = ()
    frame_of_reference: str | None = None
    replaced_affine: np.ndarray | None = None

    @property
    def spacing(self) -> np.ndarray:
        """The voxel size along each axis, in millimeters."""
        return nib.affines.voxel_sizes(self.affine)

    @property
    def source_affine(self) -> np.ndarray:
        """The affine of the source file, before any ``override_geometry``."""
        return self.affine if self.replaced_affine is None else self.replaced_affine

    @property
    def is_orientation_missing(self) -> bool:
        """Whether the header has neither an sform nor a qform, so that ``affine`` is nibabel's default."""
        return self.header is not None and not (self.header["sform_code"] or self.header["qform_code"])

    @property
    def has_placeholder_geometry(self) -> bool:
        """Whether the geometry is the default that a library writes when it is given none."""
        if self.replaced_affine is not None:
            return False
        has_unit_axes = np.allclose(np.abs(self.affine[:3, :3]), np.eye(3))
        has_default_origin = np.abs(self.affine[:3, 3]).max() <= 1
        return bool(self.is_orientation_missing or (has_unit_axes and has_default_origin))

    @property
    def has_known_spacing(self) -> bool:
        """Whether ``spacing`` is reliable. A placeholder's 1 mm is reliable only with a unit and a nonzero origin."""
        if not self.has_placeholder_geometry or not np.allclose(self.spacing, 1):
            return True
        has_unit = self.header is not None and get_spatial_unit_code(self.header) != 0
        return bool(has_unit and self.affine[:3, 3].any())

    def override_geometry(self, geometry: str) -> Grid:
        """Return a copy with the spacing in millimeters and the axis codes of ``geometry``: ``"0.8,0.8,2.5,LPS"``."""
        try:
            affine = _parse_geometry(geometry)
        except (ValueError, IndexError) as error:
            raise InputError(
                f"--geometry needs three sizes and three axes, as in 0.8,0.8,2.5,LPS: got {geometry}."
            ) from error
        return replace(self, affine=affine, replaced_affine=self.affine)

    def __str__(self) -> str:
        spacing_text = "x".join(f"{voxel_size:.4g}" for voxel_size in self.spacing)
        axis_codes = "".join(nib.aff2axcodes(self.affine))
        origin_text = ", ".join(f"{coordinate:.5g}" for coordinate in self.affine[:3, 3])
        return f"{format_shape(self.shape)} voxels of {spacing_text} mm, {axis_codes}, origin ({origin_text})"


@dataclass
class Scan:
    """An image or a mask on its grid.

    Attributes:
        array: the values, shaped ``(C, X, Y, Z)``.
        grid: the geometry of the spatial axes.
        warnings: messages for the user about how the file was interpreted.
        modality: the DICOM ``Modality``, such as ``"CT"``, ``"MR"``, ``"PT"`` or ``"US"``. Other formats have none.
        is_suv: the values were converted from other PET units to body-weight SUV.
        mask_colors: the ``#rrggbb`` colors, other than gray, that were assumed to be the foreground of a 2D mask.
    """

    array: np.ndarray
    grid: Grid
    warnings: list[str] = field(default_factory=list)
    modality: str | None = None
    is_suv: bool = False
    mask_colors: list[str] = field(default_factory=list)


class _Subvolume(NamedTuple):
    """An array ``(C, X, Y, Z)`` in the axis order of a grid, and the grid index of its first voxel."""

    array: np.ndarray
    start: np.ndarray


def check_declared_shape(path: object, shape: tuple[int, ...], limit: int = MAX_VOXELS) -> None:
    """Reject a header whose ``shape`` is empty or has more than ``limit`` values, before they are allocated."""
    if min(shape, default=0) < 1 or math.prod(shape) > limit:
        raise InputError(
            f"{path} declares a size of {format_shape(shape)}; the limit is {limit:,} values. "
            "If the header is not damaged, crop or downsample the file."
        )


def allocate_volume(channel_count: int, grid: Grid, dtype: Any) -> np.ndarray:
    """Return zeros shaped ``(C, X, Y, Z)``, in which each slice is contiguous in memory."""
    return np.zeros((channel_count, *grid.shape[::-1]), dtype).transpose(0, 3, 2, 1)


def reorient_array(array: np.ndarray, orientation: np.ndarray) -> np.ndarray:
    """Return a view of ``(C, X, Y, Z)`` whose spatial axes are flipped and permuted by a nibabel ``orientation``."""
    channel_last_array = np.moveaxis(array, 0, -1)
    return np.moveaxis(nib.apply_orientation(channel_last_array, orientation), -1, 0)


def _locate_scan_on_grid(scan: Scan, grid: Grid) -> _Subvolume | None:
    """Return ``scan`` as a subvolume of ``grid``, or ``None`` if its voxels are not on the lattice of ``grid``."""
    orientation = nib.orientations.ornt_transform(nib.io_orientation(scan.grid.affine), nib.io_orientation(grid.affine))
    array = reorient_array(scan.array, orientation)
    affine = scan.grid.affine @ nib.orientations.inv_ornt_aff(orientation, scan.grid.shape)

    index_bounds = [(0, size - 1) for size in array.shape[1:]]
    corners = np.array(list(itertools.product(*index_bounds)))
    corner_offsets = nib.affines.apply_affine(np.linalg.inv(grid.affine) @ affine, corners) - corners
    start = np.rint(corner_offsets[0])

    tolerance: float | np.ndarray = _LATTICE_TOLERANCE_VOXELS
    if grid.source_frames or scan.grid.source_frames:
        tolerance = np.clip(_DICOM_POSITION_TOLERANCE_MM / grid.spacing, tolerance, _MAX_DICOM_TOLERANCE_VOXELS)
    if not (np.abs(corner_offsets - start) < tolerance).all():
        return None
    return _Subvolume(array, start.astype(int))


def reorient_to_grid(scan: Scan, grid: Grid) -> np.ndarray | None:
    """Return the array of ``scan`` in the axis order of ``grid``, or ``None`` if they cover different voxels."""
    subvolume = _locate_scan_on_grid(scan, grid)
    if subvolume is None or subvolume.array.shape[1:] != grid.shape or subvolume.start.any():
        return None
    return subvolume.array


def _crop_spatial_axes(array: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    spatial_slices = map(slice, start, stop)
    return array[(slice(None), *spatial_slices)]


def try_merge_mask(mask: Scan, grid: Grid, target: np.ndarray) -> bool:
    """Merge ``mask`` into ``target``, an array on ``grid``, by their maximum.

    Returns:
        ``False``, with ``target`` unchanged, if ``mask`` is off the lattice of ``grid`` or has foreground outside it.
    """
    subvolume = _locate_scan_on_grid(mask, grid)
    if subvolume is None:
        return False
    array, start = subvolume
    overlap_start = np.clip(start, 0, grid.shape)
    overlap_stop = np.clip(start + array.shape[1:], 0, grid.shape)
    mask_overlap = _crop_spatial_axes(array, overlap_start - start, overlap_stop - start)
    if mask_overlap.size < array.size and np.count_nonzero(mask_overlap) < np.count_nonzero(array):
        return False
    target_overlap = _crop_spatial_axes(target, overlap_start, overlap_stop)
    np.maximum(target_overlap, mask_overlap, out=target_overlap)
    return True


def compute_bounding_box(mask: np.ndarray) -> tuple[slice, ...] | None:
    """Return the smallest box that contains the nonzero values of a 3D array, or ``None`` if there are none."""
    z_indices = np.flatnonzero(mask.any((0, 1)))
    if not z_indices.size:
        return None
    projection = np.asarray(mask[..., z_indices[0] : z_indices[-1] + 1].any(2))
    x_indices = np.flatnonzero(projection.any(1))
    y_indices = np.flatnonzero(projection.any(0))
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in (x_indices, y_indices, z_indices))
