"""Rasterization of the contours in a DICOM RT Structure Set (RTSTRUCT)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np

from monai_ext.io.dicom.tags import get_integer_tag_value, get_nested_tag_value, get_sequence_items, parse_finite_floats
from monai_ext.io.grid import LPS_TO_RAS, Grid, Scan
from monai_ext.io.masks.segments import Segment
from monai_ext.io.read_errors import make_corrupt_file_error
from monai_ext.runtime.errors import InputError

_MIN_POLYGON_POINTS = 3
_MAX_AXIAL_EXTENT_VOXELS = 0.01
_MAX_SLICE_DISTANCE_VOXELS = 0.3


class _Polygon(NamedTuple):
    """The in-plane indices ``(N, 2)`` of a contour, and whether its type is ``CLOSEDPLANAR_XOR``."""

    points: np.ndarray
    is_xor: bool


def fill_polygon(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the mask of the pixels whose centers are inside a polygon of indices ``(N, 2)``, by the even-odd rule."""
    edge_starts = points
    edge_ends = np.roll(points, -1, 0)
    scanlines = np.arange(shape[1])
    is_crossing = (edge_starts[:, 1:] <= scanlines) != (edge_ends[:, 1:] <= scanlines)
    edge_indices, crossing_y = np.nonzero(is_crossing)
    start_x, start_y = edge_starts[edge_indices].T
    end_x, end_y = edge_ends[edge_indices].T
    crossing_x = start_x + (crossing_y - start_y) * (end_x - start_x) / (end_y - start_y)
    crossing_columns = np.clip(np.ceil(crossing_x), 0, shape[0]).astype(int)
    parity_changes = np.zeros((shape[0] + 1, shape[1]), bool)
    np.logical_xor.at(parity_changes, (crossing_columns, crossing_y), True)
    return np.logical_xor.accumulate(parity_changes)[:-1]


def _get_contour_points(path: Path, roi_name: str, contour: Any) -> np.ndarray:
    """Return the points ``(N, 3)`` of a contour, in LPS millimeters."""
    contour_data = get_nested_tag_value(path, contour, "ContourData") or []
    coordinates = parse_finite_floats(contour_data, -1)
    if coordinates is None or len(coordinates) % 3:
        raise make_corrupt_file_error(path, f"a contour of {roi_name} is not a list of points")
    return coordinates.reshape(-1, 3)


def _find_contour_slice(points: np.ndarray, grid: Grid) -> tuple[int, int] | None:
    """Return the axis and the index of the slice that contains the voxel coordinates ``points``, if there is one."""
    extents = np.ptp(points, axis=0)
    axis = 2 if extents[2] < _MAX_AXIAL_EXTENT_VOXELS else int(extents.argmin())
    slice_index = round(points[:, axis].mean())
    is_before_grid = (points.max(0) < -0.5).any()
    is_after_grid = (points.min(0) >= np.array(grid.shape) - 0.5).any()
    is_off_slice = np.abs(points[:, axis] - slice_index).max() > _MAX_SLICE_DISTANCE_VOXELS
    if is_before_grid or is_after_grid or is_off_slice:
        return None
    return axis, slice_index


def _fill_plane(plane: np.ndarray, polygons: Sequence[_Polygon]) -> None:
    """Rasterize ``polygons`` into a boolean ``plane``, largest first. A contour inside another is a hole."""
    interiors = [fill_polygon(polygon.points, plane.shape) for polygon in polygons]
    areas = [np.count_nonzero(interior) for interior in interiors]
    for polygon_index in np.argsort(areas)[::-1]:
        interior = interiors[polygon_index]
        if polygons[polygon_index].is_xor:
            plane[interior] = ~plane[interior]
            continue
        larger_interiors = [other for other, area in zip(interiors, areas) if area > areas[polygon_index]]
        nesting_depth = sum(bool(larger_interior[interior].all()) for larger_interior in larger_interiors)
        plane[interior] = nesting_depth % 2 == 0


def _rasterize_contours(path: Path, roi_name: str, contours: Sequence[Any], grid: Grid | None) -> Scan:
    if grid is None:
        raise InputError(f"{path} is a structure set, which has no voxel grid. Give its image with it.")
    lps_to_voxel = np.linalg.inv(grid.affine) @ LPS_TO_RAS
    polygons_by_slice = defaultdict(list)
    for contour in contours:
        lps_points = _get_contour_points(path, roi_name, contour)
        if len(lps_points) < _MIN_POLYGON_POINTS:
            continue
        voxel_points = nib.affines.apply_affine(lps_to_voxel, lps_points)
        contour_slice = _find_contour_slice(voxel_points, grid)
        if contour_slice is None:
            raise InputError(
                f"{path} has a contour of {roi_name} that is not on a slice of its image ({grid}). "
                "Give the series that was contoured."
            )
        axis, _ = contour_slice
        plane_points = np.delete(voxel_points, axis, 1).round(6)
        is_xor = get_nested_tag_value(path, contour, "ContourGeometricType") == "CLOSEDPLANAR_XOR"
        polygons_by_slice[contour_slice].append(_Polygon(plane_points, is_xor))

    mask = np.zeros(grid.shape, bool, order="F")
    for (axis, slice_index), polygons in polygons_by_slice.items():
        _fill_plane(np.moveaxis(mask, axis, 0)[slice_index], polygons)
    return Scan(mask.view(np.uint8)[None], grid)


def _is_closed_contour(path: Path, contour: Any) -> bool:
    geometric_type = get_nested_tag_value(path, contour, "ContourGeometricType")
    return not geometric_type or str(geometric_type).startswith("CLOSED")


def _check_frame_of_reference(path: Path, roi_item: Any, grid: Grid) -> None:
    roi_reference = get_nested_tag_value(path, roi_item, "ReferencedFrameOfReferenceUID")
    if grid.frame_of_reference and roi_reference not in (None, grid.frame_of_reference):
        raise InputError(
            f"{path} has the frame of reference {roi_reference}, but its image has {grid.frame_of_reference}. "
            "Give the series that was contoured, or --aligned true if only the UIDs were changed."
        )


def read_rtstruct_segments(path: Path, dataset: Any, grid: Grid | None, aligned: bool) -> list[Segment]:
    """Return one segment for each ROI in ``dataset``, except points and lines."""
    contours_by_roi: dict[int, list[Any]] = defaultdict(list)
    for roi_contour_item in get_sequence_items(path, dataset, "ROIContourSequence"):
        roi_number = get_integer_tag_value(path, roi_contour_item, "ReferencedROINumber")
        contours_by_roi[roi_number] += get_sequence_items(path, roi_contour_item, "ContourSequence")

    segments = []
    for roi_item in get_sequence_items(path, dataset, "StructureSetROISequence"):
        roi_number = get_integer_tag_value(path, roi_item, "ROINumber")
        roi_name = str(get_nested_tag_value(path, roi_item, "ROIName") or f"ROI {roi_number}")
        contours = contours_by_roi[roi_number]
        closed_contours = [contour for contour in contours if _is_closed_contour(path, contour)]
        if contours and not closed_contours:
            continue
        if grid and not aligned:
            _check_frame_of_reference(path, roi_item, grid)
        segments.append(Segment(path, roi_name, partial(_rasterize_contours, path, roi_name, closed_contours, grid)))
    return segments
