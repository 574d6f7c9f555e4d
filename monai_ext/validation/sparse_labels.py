"""Detecting a volume whose label was drawn on some slices only."""

from __future__ import annotations

import itertools

import numpy as np

from monai_ext.io.grid import compute_bounding_box
from monai_ext.metrics import compute_dice_from_counts, count_overlap_voxels

MIN_LABELED_SLICE_COUNT = 3
MIN_GAP_FRACTION = 0.8  # of the pairs of successive labeled slices
MIN_NEIGHBOR_DICE = 0.4


def _has_isolated_similar_slices(slices: np.ndarray) -> bool:
    labeled_indices = np.flatnonzero(slices.any((1, 2)))
    if len(labeled_indices) < MIN_LABELED_SLICE_COUNT:
        return False
    gap_fraction = np.mean(np.diff(labeled_indices) > 1)
    if gap_fraction < MIN_GAP_FRACTION:
        return False
    dice_scores = [
        compute_dice_from_counts(*count_overlap_voxels(first_mask, second_mask))
        for first_mask, second_mask in itertools.pairwise(slices[labeled_indices] > 0)
    ]
    return bool(np.median(dice_scores) >= MIN_NEIGHBOR_DICE)


def is_labeled_on_alternate_slices(label: np.ndarray) -> bool:
    """Return whether ``label`` ``(X, Y, Z)`` delineates one structure on slices that empty slices separate."""
    if min(label.shape) == 1:
        return False
    box = compute_bounding_box(label)
    if box is None:
        return False
    return any(_has_isolated_similar_slices(np.moveaxis(label[box], axis, 0)) for axis in range(3))
