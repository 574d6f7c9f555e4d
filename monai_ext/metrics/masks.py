"""Region masks, their bounding boxes and their overlap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy import ndimage

from monai_ext.io.grid import compute_bounding_box
from monai_ext.task import Task

BoundingBox = tuple[slice, ...]

PER_REGION_CROP_THRESHOLD = 12  # with more regions than this, each is cropped to its own bounding box
FALLBACK_BOUNDING_BOX = (slice(1),) * 3  # one voxel, for empty masks


def compute_dice_from_counts(overlap_count: float, predicted_count: float, true_count: float) -> float:
    """Return ``2 * overlap_count / (predicted_count + true_count)``, or 1 if both masks are empty."""
    total_count = predicted_count + true_count
    return 2 * overlap_count / total_count if total_count else 1.0


def compute_region_mask(label: np.ndarray, class_indices: Sequence[int]) -> np.ndarray:
    """Return the boolean mask of the voxels of ``label`` that have one of ``class_indices``."""
    mask = label == class_indices[0]
    for class_index in class_indices[1:]:
        mask |= label == class_index
    return mask


def count_overlap_voxels(predicted: np.ndarray, true: np.ndarray) -> list[int]:
    """Return the voxel counts of the intersection, of ``predicted`` and of ``true``."""
    return [int(np.count_nonzero(mask)) for mask in (predicted & true, predicted, true)]


def merge_boxes(boxes: Iterable[BoundingBox]) -> BoundingBox:
    """Return the smallest box that contains all ``boxes``, or ``()`` if there are none."""
    merged_box = []
    for axis_slices in zip(*boxes):
        start = min(axis_slice.start for axis_slice in axis_slices)
        stop = max(axis_slice.stop for axis_slice in axis_slices)
        merged_box.append(slice(start, stop))
    return tuple(merged_box)


def find_region_boxes(label: np.ndarray, task: Task) -> dict[str, BoundingBox]:
    """Return the bounding box of each region of ``task`` that occurs in ``label``, class indices ``(X, Y, Z)``."""
    transposed_boxes = ndimage.find_objects(label.T, len(task.classes))  # in memory order, which is faster
    region_boxes = {}
    for region, class_indices in task.regions.items():
        class_boxes = [transposed_boxes[class_index - 1] for class_index in class_indices]
        region_box = merge_boxes(box[::-1] for box in class_boxes if box)
        if region_box:
            region_boxes[region] = region_box
    return region_boxes


def iter_region_mask_pairs(
    predicted: np.ndarray, true: np.ndarray, task: Task
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the predicted and true mask of each region of ``task``, cropped to a box that contains both.

    ``predicted`` and ``true`` are arrays of class indices ``(X, Y, Z)``.
    """
    foreground_box = compute_bounding_box(predicted | true) or FALLBACK_BOUNDING_BOX
    predicted = predicted[foreground_box]
    true = true[foreground_box]
    if len(task.regions) <= PER_REGION_CROP_THRESHOLD:
        for class_indices in task.regions.values():
            yield compute_region_mask(predicted, class_indices), compute_region_mask(true, class_indices)
        return

    box_tables = [find_region_boxes(predicted, task), find_region_boxes(true, task)]
    for region, class_indices in task.regions.items():
        box = merge_boxes(table[region] for table in box_tables if region in table) or FALLBACK_BOUNDING_BOX
        yield compute_region_mask(predicted[box], class_indices), compute_region_mask(true[box], class_indices)


def compute_mean_dice_per_region(counts: Sequence[Sequence[Sequence[int]]]) -> list[float | None]:
    """Return each region's mean Dice over the cases, or ``None`` for a region that no case's label contains.

    ``counts[case][region]`` is the result of ``count_overlap_voxels``.
    """
    mean_scores: list[float | None] = []
    for region_counts in zip(*counts):
        is_labeled = any(true_count for _, _, true_count in region_counts)
        case_scores = [compute_dice_from_counts(*case_counts) for case_counts in region_counts]
        mean_scores.append(float(np.mean(case_scores)) if is_labeled else None)
    return mean_scores
