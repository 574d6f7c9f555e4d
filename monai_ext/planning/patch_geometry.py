"""Fitting a patch size and a spacing to a number of voxels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MIN_PATCH_SIZE = 8
PATCH_SHRINK_FACTOR = 0.98
SPACING_GROWTH_FACTOR = 1.05
MIN_COARSENING_RATIO = 1.3  # below this ratio, the native spacing is kept


class CoverageConstraint(NamedTuple):
    """A physical ``extent`` that must fit in ``max_voxel_count`` voxels."""

    extent: np.ndarray
    max_voxel_count: float

    def is_violated(self, spacing: np.ndarray) -> bool:
        return (self.extent / spacing).prod() > self.max_voxel_count


def fit_patch(case_shape: np.ndarray, spacing: np.ndarray, max_voxel_count: float) -> np.ndarray:
    """Return the patch size within ``case_shape`` and ``max_voxel_count`` whose physical extent is most cubic."""
    edge_length = float((case_shape * spacing).max())
    while True:
        patch_size = np.minimum(case_shape, np.maximum(edge_length / spacing, MIN_PATCH_SIZE))
        if patch_size.prod() <= max_voxel_count or patch_size.max() <= MIN_PATCH_SIZE:
            return patch_size
        edge_length *= PATCH_SHRINK_FACTOR


def coarsen_spacing(
    spacing: np.ndarray, constraints: Sequence[CoverageConstraint], max_voxel_size: float
) -> np.ndarray:
    """Return ``spacing`` with its finest axes coarsened, up to ``max_voxel_size``, until ``constraints`` hold."""
    voxel_size = spacing.min()
    while SPACING_GROWTH_FACTOR * voxel_size <= max_voxel_size:
        candidate_spacing = np.maximum(spacing, voxel_size)
        if not any(constraint.is_violated(candidate_spacing) for constraint in constraints):
            break
        voxel_size *= SPACING_GROWTH_FACTOR
    if voxel_size > MIN_COARSENING_RATIO * spacing.min():
        return np.maximum(spacing, voxel_size)
    return spacing


def round_to_multiples(shape: np.ndarray, divisors: Sequence[int]) -> list[int]:
    """Round each entry of ``shape`` to the nearest positive multiple of its divisor."""
    return [max(1, round(size / divisor)) * divisor for size, divisor in zip(shape.tolist(), divisors)]
