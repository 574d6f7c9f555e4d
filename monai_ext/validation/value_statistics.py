"""The size and position of each value in a mask."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from monai_ext.transforms.background import subsample_array

ZERO_KEY = "0"
MIN_BORDER_AXIS_SIZE = 8
CENTER_SAMPLE_VOXEL_COUNT = 2**18


class ValueStatistics(NamedTuple):
    """One value of one mask. ``center`` is from 0 to 1 along each axis, or ``None`` if subsampling missed the value."""

    voxel_count: int
    volume_fraction: float
    border_fraction: float
    center: list[float] | None


MaskStatistics = Mapping[str, ValueStatistics]
"""The statistics of one mask, by key: a decimal value, or a color as ``#rrggbb``."""


def _count_voxels(mask: np.ndarray) -> dict[int, int]:
    voxels = mask.ravel(order="K")
    values, counts = np.unique(voxels[voxels != 0], return_counts=True)
    voxel_counts = dict(zip(values.tolist(), counts.tolist()))
    voxel_counts[0] = mask.size - int(counts.sum())
    return voxel_counts


def _compute_border_fractions(mask: np.ndarray) -> dict[int, float]:
    axes = [axis for axis in range(3) if mask.shape[axis] >= MIN_BORDER_AXIS_SIZE] or [0]
    border = np.concatenate([np.moveaxis(mask, axis, 0)[[0, -1]].ravel() for axis in axes])
    values, counts = np.unique(border, return_counts=True)
    return dict(zip(values.tolist(), (counts / border.size).tolist()))


def _compute_centers(mask: np.ndarray) -> dict[int, list[float]]:
    sample = subsample_array(mask, CENTER_SAMPLE_VOXEL_COUNT)[0]
    values, value_indices, counts = np.unique(sample.ravel(), return_inverse=True, return_counts=True)
    coordinates = np.indices(sample.shape).reshape(3, -1) / np.array(sample.shape)[:, None]
    axis_means = [np.bincount(value_indices, axis_coordinates) / counts for axis_coordinates in coordinates]
    return dict(zip(values.tolist(), np.column_stack(axis_means).tolist()))


def compute_value_statistics(mask: np.ndarray, keys_by_value: Mapping[int, str]) -> dict[str, ValueStatistics]:
    """Return the statistics of each value in ``keys_by_value`` that ``mask`` ``(X, Y, Z)`` contains, by its key."""
    voxel_counts = _count_voxels(mask)
    border_fractions = _compute_border_fractions(mask)
    centers = _compute_centers(mask)
    return {
        key: ValueStatistics(
            voxel_count=voxel_counts[value],
            volume_fraction=voxel_counts[value] / mask.size,
            border_fraction=border_fractions.get(value, 0.0),
            center=centers.get(value),
        )
        for value, key in keys_by_value.items()
        if voxel_counts.get(value)
    }
