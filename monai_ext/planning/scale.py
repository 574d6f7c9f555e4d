"""Detecting whether 2D images share one magnification, as tiles do, or each frame their subject at any resolution."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from monai_ext.planning.case_statistics import CaseStatistics

MIN_CORNER_DENSITY = 0.5  # the labeled fraction of the corners, relative to that of the whole image
MIN_OBJECT_COUNT = 4
MIN_LOG_SIZE_DEVIATION = 0.1
DEVIATION_RATIO_THRESHOLD = 0.7


def _get_max_thickness(case: CaseStatistics) -> float:
    return max(region.thickness for region in case.regions.values())


def _get_max_object_count(case: CaseStatistics) -> int:
    return max(region.object_count for region in case.regions.values())


def describe_fixed_scale(cases: Sequence[CaseStatistics]) -> str | None:
    """Return the evidence that 2D images share one magnification, or ``None`` if they should be resized to one size."""
    labeled_cases = [case for case in cases if case.regions]
    if not labeled_cases:
        return None
    log_sizes = np.log([max(case.shape) for case in labeled_cases])
    log_radii = np.log([_get_max_thickness(case) for case in labeled_cases])
    if log_sizes.std() > MIN_LOG_SIZE_DEVIATION:
        pixel_deviation = log_radii.std()
        relative_deviation = (log_radii - log_sizes).std()
        if pixel_deviation < DEVIATION_RATIO_THRESHOLD * relative_deviation:
            return "structures have one size in pixels at any image size"
        if relative_deviation < DEVIATION_RATIO_THRESHOLD * pixel_deviation:
            return None
    if np.median([_get_max_object_count(case) for case in labeled_cases]) >= MIN_OBJECT_COUNT:
        return "each image contains many objects, as a tile does"
    corner_fraction = np.mean([case.corner_labeled_fraction for case in labeled_cases])
    labeled_fraction = np.mean([case.labeled_fraction for case in labeled_cases])
    if corner_fraction >= MIN_CORNER_DENSITY * labeled_fraction:
        return "structures reach the corners, as in tiles of a larger image"
    return None
