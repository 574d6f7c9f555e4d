"""Detecting lateralized classes, which mirroring would turn into each other."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from monai_ext.cases.names import tokenize_name

Centers = Mapping[int, Sequence[float]]
"""One class's center, from -0.5 to 0.5 of the image along each axis, by the index of each case that contains it."""

LATERALITY_WORDS = {"left", "right", "l", "r", "lt", "rt"}
MIN_OFFSET = 1e-3  # a third of a voxel of a typical image: concentric classes differ by less
UNAMBIGUOUS_OFFSET = 0.02
MIN_SINGLE_CLASS_OFFSET = 0.05
MAX_OFFSET_RATIO = 3  # an offset is ignored if another axis separates the classes by this many times as much
MIN_SIGN_AGREEMENT = 0.8
MIN_T_STATISTIC = 5
MIN_PAIRED_CASE_COUNT = 2
MIN_UNPAIRED_CASE_COUNT = 4


def find_lateralized_class_name(class_names: Sequence[str]) -> str | None:
    """Return the first of ``class_names`` that contains a word for left or right."""
    return next((name for name in class_names if LATERALITY_WORDS.intersection(tokenize_name(name))), None)


def _has_consistent_offset(offsets: np.ndarray, min_offset: float) -> bool:
    return abs(np.median(offsets)) > min_offset and abs(np.sign(offsets).mean()) >= MIN_SIGN_AGREEMENT


def _compute_offsets(first_centers: Centers, second_centers: Centers) -> np.ndarray | None:
    """Return the offsets ``(N, 3)`` between two classes within cases or, if they rarely co-occur, across cases."""
    shared_indices = sorted(first_centers.keys() & second_centers.keys())
    if len(shared_indices) >= MIN_PAIRED_CASE_COUNT:
        return np.array([np.subtract(first_centers[index], second_centers[index]) for index in shared_indices])
    if min(len(first_centers), len(second_centers)) < MIN_UNPAIRED_CASE_COUNT:
        return None
    first_array = np.array(list(first_centers.values()))
    second_array = np.array(list(second_centers.values()))
    return (first_array[:, None] - second_array).reshape(-1, 3)


def is_lateralized_pair(first_centers: Centers, second_centers: Centers, axis: int) -> bool:
    """Return whether one class consistently precedes the other along ``axis``.

    A small offset counts if it is statistically significant, unless a much larger one separates the classes.
    """
    offsets = _compute_offsets(first_centers, second_centers)
    if offsets is None:
        return False
    axis_offsets = offsets[:, axis]
    if _has_consistent_offset(axis_offsets, UNAMBIGUOUS_OFFSET):
        return True
    is_significant = abs(axis_offsets.mean()) * np.sqrt(len(offsets)) > MIN_T_STATISTIC * axis_offsets.std(ddof=1)
    largest_offset = np.abs(np.median(offsets, 0)).max()
    min_offset = max(largest_offset / MAX_OFFSET_RATIO, MIN_OFFSET)
    return is_significant and _has_consistent_offset(axis_offsets, min_offset)


def describe_laterality(centers_by_class: Mapping[str, Centers], axis: int) -> str | None:
    """Return why ``axis`` must not be mirrored, or ``None`` if it may be."""
    for first_name, second_name in itertools.combinations(centers_by_class, 2):
        if is_lateralized_pair(centers_by_class[first_name], centers_by_class[second_name], axis):
            return f"{first_name} and {second_name} are consistently on opposite sides"
    for name, centers in centers_by_class.items():
        offsets = np.array([center[axis] for center in centers.values()])
        if len(offsets) > 1 and _has_consistent_offset(offsets, MIN_SINGLE_CLASS_OFFSET):
            return f"{name} is consistently on one side"
    return None
