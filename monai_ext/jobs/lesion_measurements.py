"""Measuring the size and position of the lesions in a predicted mask."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from monai_ext.io.grid import Grid, compute_bounding_box
from monai_ext.metrics import compute_region_mask
from monai_ext.reports.formatting import round_with_min_digits
from monai_ext.task import Task
from monai_ext.transforms.components import RemovedComponent
from monai_ext.transforms.confidence import ConfidenceEstimator

Row = dict[str, Any]

CUBIC_MM_PER_ML = 1000
MAX_POINT_COUNT_WITHOUT_HULL = 200
CONFIDENCE_DECIMALS = 4


def _round_size(size: float) -> float:
    return round_with_min_digits(size, 6, 4)


def _compute_volume_ml(voxel_count: int, grid: Grid) -> float | None:
    if not grid.has_known_spacing:
        return None
    voxel_volume_ml = abs(float(np.linalg.det(grid.affine))) / CUBIC_MM_PER_ML
    return _round_size(voxel_count * voxel_volume_ml)


def _compute_diameter(lesion_mask: np.ndarray, voxel_axes: np.ndarray) -> float:
    """Return the maximum distance between two voxel centers, plus the smallest voxel size.

    Args:
        lesion_mask: a boolean array ``(Z, Y, X)``.
        voxel_axes: a 3x3 matrix whose columns are the steps along X, Y and Z.
    """
    # Only the first and the last voxel of a line along X can be an end of the diameter.
    line_coordinates = np.argwhere(lesion_mask.any(2))
    line_index = tuple(line_coordinates.T)
    first_x = lesion_mask.argmax(2)[line_index]
    last_x = lesion_mask.shape[2] - 1 - lesion_mask[..., ::-1].argmax(2)[line_index]
    points = np.concatenate([np.c_[line_coordinates, first_x], np.c_[line_coordinates, last_x]])
    if len(points) > MAX_POINT_COUNT_WITHOUT_HULL:
        has_extent = np.ptp(points, axis=0) > 0
        if has_extent.sum() > 1:
            points = points[ConvexHull(points[:, has_extent], qhull_options="QJ").vertices]
    max_distance = pdist(points[:, ::-1] @ voxel_axes.T).max(initial=0)
    return float(max_distance + np.linalg.norm(voxel_axes, axis=0).min())


def _iter_lesions(region_mask: np.ndarray) -> Iterator[tuple[np.ndarray, int, list[float]]]:
    """Yield each lesion's cropped mask ``(Z, Y, X)``, its voxel count, and its centroid in voxels ``(X, Y, Z)``."""
    region_box = compute_bounding_box(region_mask)
    if not region_box:
        return
    lesion_ids, _ = ndimage.label(region_mask[region_box].T, np.ones((3, 3, 3)))  # transposed to memory order
    for lesion_id, lesion_box in enumerate(ndimage.find_objects(lesion_ids), 1):
        lesion_mask = lesion_ids[lesion_box] == lesion_id
        counts_by_axis = [lesion_mask.sum(other_axes) for other_axes in ((0, 1), (0, 2), (1, 2))]
        centroid = []
        for region_slice, lesion_slice, counts in zip(region_box, lesion_box[::-1], counts_by_axis):
            centroid.append(region_slice.start + lesion_slice.start + np.average(range(len(counts)), weights=counts))
        yield lesion_mask, int(counts_by_axis[0].sum()), centroid


def _measure_2d_lesion(lesion_mask: np.ndarray, pixel_count: int, centroid: Sequence[float]) -> Row:
    x_px, y_px, _ = np.round(centroid, 1).tolist()
    diameter = round(_compute_diameter(lesion_mask, np.eye(3)), 1)
    return {"voxels": pixel_count, "area_px": pixel_count, "diameter_px": diameter, "x_px": x_px, "y_px": y_px}


def _measure_3d_lesion(lesion_mask: np.ndarray, voxel_count: int, centroid: Sequence[float], grid: Grid) -> Row:
    mm_decimals = max(1, math.ceil(-math.log10(grid.spacing.min() / 2)))  # resolves half a voxel
    row: Row = {"voxels": voxel_count, "volume_ml": _compute_volume_ml(voxel_count, grid), "diameter_mm": None}
    if grid.has_known_spacing:
        row["diameter_mm"] = round(_compute_diameter(lesion_mask, grid.affine[:3, :3]), mm_decimals)
    row.update(zip(("i", "j", "k"), np.round(centroid, 1).tolist()))
    position = [None] * 3
    if not grid.has_placeholder_geometry and grid.replaced_affine is None:
        position = nib.affines.apply_affine(grid.affine, centroid).round(mm_decimals).tolist()
    row.update(zip(("right_mm", "anterior_mm", "superior_mm"), position))
    return row


def _measure_lesions(region_mask: np.ndarray, grid: Grid, is_2d: bool) -> list[Row]:
    """Return a row for each lesion, from the largest to the smallest."""
    if is_2d:
        rows = [_measure_2d_lesion(*lesion) for lesion in _iter_lesions(region_mask)]
    else:
        rows = [_measure_3d_lesion(*lesion, grid) for lesion in _iter_lesions(region_mask)]
    return sorted(rows, key=lambda row: -row["voxels"])


def _measure_removed_component(component: RemovedComponent, grid: Grid, is_2d: bool) -> Row:
    if not is_2d:
        return {**component, "volume_ml": _compute_volume_ml(component["voxels"], grid)}
    return {
        "region": component["region"],
        "confidence": component["confidence"],
        "area_px": component["voxels"],
        "x_px": component["i"],
        "y_px": component["j"],
    }


def measure_predicted_lesions(
    data: Mapping[str, Any], task: Task, confidence: ConfidenceEstimator
) -> dict[str, list[Row]]:
    """Return the rows of a predicted case's ``regions``, their ``lesions``, and the ``removed`` components.

    A lesion is a 26-connected component. A measurement in millimeters is ``None`` if the grid does not define it.
    """
    grid = data["grid"]
    size_key = "area_px" if task.is_2d else "volume_ml"
    diameter_key = "diameter_px" if task.is_2d else "diameter_mm"
    has_known_sizes = task.is_2d or grid.has_known_spacing

    def sum_sizes(rows: Sequence[Row]) -> float | None:
        return _round_size(sum(row[size_key] for row in rows)) if has_known_sizes else None

    def find_max_diameter(rows: Sequence[Row]) -> float | None:
        return max((row[diameter_key] for row in rows), default=0) if has_known_sizes else None

    removed_components = sorted(data.get("removed_components", ()), key=lambda component: -component["voxels"])
    removed_rows = [_measure_removed_component(component, grid, task.is_2d) for component in removed_components]
    region_rows = []
    lesion_rows = []
    for region, class_indices in task.regions.items():
        lesions = _measure_lesions(compute_region_mask(data["classes"], class_indices), grid, task.is_2d)
        lesion_rows += [{"region": region, "lesion": rank} | row for rank, row in enumerate(lesions, 1)]
        region_removed_rows = [row for row in removed_rows if row["region"] == region]
        region_rows.append(
            {
                "region": region,
                size_key: sum_sizes(lesions),
                "lesions": len(lesions),
                f"largest_{diameter_key}": find_max_diameter(lesions),
                "confidence": round(confidence.case_confidence, CONFIDENCE_DECIMALS),
                "region_confidence": round(confidence.region_confidences[region], CONFIDENCE_DECIMALS),
                "removed_components": len(region_removed_rows),
                f"removed_{size_key}": sum_sizes(region_removed_rows),
            }
        )
    return {"regions": region_rows, "lesions": lesion_rows, "removed": removed_rows}
