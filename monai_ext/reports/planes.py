"""The geometry of an overlay: square planes that are zoomed to a region, and sampling an image on them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage

from monai_ext.io.grid import compute_bounding_box
from monai_ext.reports.images import find_max_foreground_slice

MIN_FIELD_OF_VIEW_MM = 40
MAX_2D_ZOOM_FACTOR = 5
FIELD_OF_VIEW_TO_REGION_RATIO = 1.5
PLANE_AXES = ([0, 1], [0, 2], [1, 2])  # the horizontal and vertical RAS axes: axial, coronal, sagittal


def _find_thickest_point(region: np.ndarray) -> list[int]:
    """Return the central voxel of the longest row in the largest slice of ``region``."""
    z_index = find_max_foreground_slice(region)
    y_index = find_max_foreground_slice(region[..., z_index])
    x_indices = np.flatnonzero(region[:, y_index, z_index])
    x_index = x_indices[len(x_indices) // 2] if x_indices.size else len(region) // 2
    return [x_index, y_index, z_index]


def _compute_plane_bounds(reference_plane: np.ndarray, union_plane: np.ndarray) -> np.ndarray:
    """Return the start and stop, per axis, of the components of ``union_plane`` that overlap ``reference_plane``."""
    if (union_plane & ~reference_plane).any():  # distant false positives would cancel the zoom
        component_ids = ndimage.label(union_plane)[0]
        overlap_counts = np.bincount(component_ids[reference_plane], minlength=component_ids.max() + 1)
        union_plane = (overlap_counts > 0)[component_ids]
    box = compute_bounding_box(union_plane[..., None]) or [slice(0, size) for size in union_plane.shape]
    return np.array([[axis_range.start, axis_range.stop] for axis_range in box[:2]])


class PlaneSelector:
    """Selects orthogonal planes through a region of a grid with this ``shape`` and ``spacing``, in RAS order."""

    def __init__(self, shape: Sequence[int], spacing: np.ndarray, is_2d: bool) -> None:
        self.shape = np.array(shape)
        self.spacing = spacing
        self.is_2d = is_2d

    def compute_voxel_coordinates(
        self,
        true_region: np.ndarray,
        predicted_region: np.ndarray,
        box_start: Sequence[int],
        plane_count: int,
        image_size: int,
    ) -> np.ndarray:
        """Return the voxel coordinates of each pixel, ``(3, image_size, plane_count * image_size)``.

        The regions are binary masks, cropped to a box that begins at the voxel ``box_start``. The planes pass through
        the thickest point of the true region or, if that is empty, of the predicted region. A 2D image has one plane.
        """
        reference_region = true_region if true_region.any() else predicted_region
        union_region = true_region | predicted_region
        point = _find_thickest_point(reference_region)
        plane_axes = PLANE_AXES[: 1 if self.is_2d else plane_count]
        plane_bounds = []
        for axes in plane_axes:
            plane_index = tuple(slice(None) if axis in axes else point[axis] for axis in range(3))
            bounds = _compute_plane_bounds(reference_region[plane_index], union_region[plane_index])
            plane_bounds.append(bounds + np.take(box_start, axes)[:, None] - 0.5)
        extents = [np.ptp(bounds, axis=1) * self.spacing[axes] for axes, bounds in zip(plane_axes, plane_bounds)]
        field_of_view = self._compute_field_of_view(np.max(extents))
        grid_point = np.add(point, box_start, dtype=float)
        planes = [
            self._build_plane(grid_point, axes, bounds.mean(1), field_of_view, image_size)
            for axes, bounds in zip(plane_axes, plane_bounds)
        ]
        return np.concatenate(planes, -1)

    def _compute_field_of_view(self, region_extent: float) -> float:
        """Return the edge length of all planes, in the unit of the spacing."""
        grid_extents = self.shape * self.spacing
        grid_extent = grid_extents[: 2 if self.is_2d else 3].max()
        minimum = grid_extent / MAX_2D_ZOOM_FACTOR if self.is_2d else MIN_FIELD_OF_VIEW_MM
        return min(max(FIELD_OF_VIEW_TO_REGION_RATIO * region_extent, minimum), grid_extent)

    def _build_plane(
        self, point: np.ndarray, axes: list[int], region_center: np.ndarray, field_of_view: float, image_size: int
    ) -> np.ndarray:
        """Return the coordinates of a plane through ``point``, as near to ``region_center`` as the grid allows."""
        grid_center = (self.shape[axes] - 1) / 2
        max_shift = np.maximum(self.shape[axes] - field_of_view / self.spacing[axes], 0) / 2
        plane_center = np.clip(region_center, grid_center - max_shift, grid_center + max_shift)
        direction = 1 if self.is_2d else -1  # the radiological convention reverses both RAS axes
        pixel_offsets = ((np.arange(image_size) + 0.5) / image_size - 0.5) * field_of_view * direction
        axis_coordinates = [center + pixel_offsets / self.spacing[axis] for center, axis in zip(plane_center, axes)]
        coordinates = np.tile(point[:, None, None], (1, image_size, image_size))
        coordinates[axes] = np.meshgrid(*axis_coordinates)
        return coordinates


def sample_image(image: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Interpolate ``image`` ``(C, X, Y, Z)`` linearly at the voxel ``coordinates`` ``(H, W, 3)``.

    Return ``(H, W, C)``, with zeros outside the image, which may have been cropped.
    """
    axis_coordinates = np.moveaxis(coordinates, -1, 0)
    is_inside_axis = [(values > -1) & (values < size) for values, size in zip(axis_coordinates, image.shape[1:])]
    is_inside = np.all(is_inside_axis, 0)
    if image.shape[3] == 1:  # in 2D, torch is several times faster than SciPy
        normalized_yx = (2 * coordinates[None, ..., 1::-1] + 1) / image.shape[2:0:-1] - 1
        grid = torch.tensor(normalized_yx, dtype=torch.float32)
        batch = torch.from_numpy(image[None, ..., 0].astype(np.float32))
        samples = F.grid_sample(batch, grid, padding_mode="border", align_corners=False)[0].numpy()
    else:
        channel_samples = [
            ndimage.map_coordinates(channel, axis_coordinates, np.float32, order=1, mode="nearest") for channel in image
        ]
        samples = np.stack(channel_samples)
    return np.nan_to_num(np.moveaxis(samples, 0, -1)) * is_inside[..., None]
