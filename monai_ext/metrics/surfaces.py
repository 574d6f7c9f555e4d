"""Distances between the surfaces of two masks, computed once for the whole region and for each lesion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

HAUSDORFF_PERCENTILE = 95
SPACING_ROUNDING_TOLERANCE = 1e-4  # file headers round their spacings


class Surface(NamedTuple):
    """The voxels of a mask that have a face neighbor outside it."""

    flat_indices: np.ndarray  # ascending indices into the flattened mask
    points: np.ndarray  # (voxels, axes), in the units of the spacing


def _extract_surface(mask: np.ndarray, spacing: Sequence[float]) -> Surface:
    padded = np.pad(mask, 1)
    interior = mask.copy()
    for axis in range(mask.ndim):
        for shifted_slice in (slice(None, -2), slice(2, None)):
            neighbor_box = [slice(1, -1)] * mask.ndim
            neighbor_box[axis] = shifted_slice
            interior &= padded[tuple(neighbor_box)]
    flat_indices = np.flatnonzero(mask & ~interior)
    coordinates = np.column_stack(np.unravel_index(flat_indices, mask.shape))
    return Surface(flat_indices, coordinates * spacing)


def _find_nearest_points(source_points: np.ndarray, target_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each source point, the distance to the nearest target point, and its index."""
    return cKDTree(target_points, balanced_tree=False, compact_nodes=False).query(source_points)


def _compute_hausdorff95(*directed_distances: np.ndarray) -> float:
    return float(max(np.percentile(distances, HAUSDORFF_PERCENTILE) for distances in directed_distances))


class _DirectedDistances:
    """For each voxel of the surface ``source``, the nearest voxel of the surface ``target``."""

    def __init__(self, source: Surface, target: Surface) -> None:
        self.source = source
        self.target = target
        # A voxel that is on both surfaces has distance zero, and needs no query of the tree.
        last_index = len(target.flat_indices) - 1
        self.nearest_indices = np.searchsorted(target.flat_indices, source.flat_indices).clip(max=last_index)
        self.distances = np.zeros(len(source.flat_indices))
        needs_query = target.flat_indices[self.nearest_indices] != source.flat_indices
        distances, nearest_indices = _find_nearest_points(source.points[needs_query], target.points)
        self.distances[needs_query] = distances
        self.nearest_indices[needs_query] = nearest_indices

    def compute_subset_distances(self, source_subset: np.ndarray, target_subset: np.ndarray) -> np.ndarray:
        """Return the distances between two subsets, each given as a boolean per surface voxel."""
        distances = self.distances[source_subset]
        needs_query = ~target_subset[self.nearest_indices[source_subset]]
        if needs_query.any():
            source_points = self.source.points[source_subset][needs_query]
            distances[needs_query], _ = _find_nearest_points(source_points, self.target.points[target_subset])
        return distances


class SurfaceDistances:
    """The distances, in both directions, between the surfaces of two non-empty boolean masks."""

    def __init__(self, predicted: np.ndarray, true: np.ndarray, spacing: Sequence[float]) -> None:
        self.predicted = _extract_surface(predicted, spacing)
        self.true = _extract_surface(true, spacing)
        self._predicted_to_true = _DirectedDistances(self.predicted, self.true)
        self._true_to_predicted = _DirectedDistances(self.true, self.predicted)

    def compute_hausdorff95(self) -> float:
        """Return the larger of the two directed 95th percentiles."""
        return _compute_hausdorff95(self._predicted_to_true.distances, self._true_to_predicted.distances)

    def compute_subset_hausdorff95(self, predicted_subset: np.ndarray, true_subset: np.ndarray) -> float:
        """Return the HD95 between two subsets, each given as a boolean per surface voxel."""
        return _compute_hausdorff95(
            self._predicted_to_true.compute_subset_distances(predicted_subset, true_subset),
            self._true_to_predicted.compute_subset_distances(true_subset, predicted_subset),
        )

    def compute_surface_dice(self, tolerance: float) -> float:
        """Return the fraction of the voxels of both surfaces that are within ``tolerance`` of the other surface."""
        distances = np.concatenate([self._predicted_to_true.distances, self._true_to_predicted.distances])
        return float(np.mean(distances <= tolerance + SPACING_ROUNDING_TOLERANCE))
