"""Metrics of predicted masks, their summary over cases, and statistical comparisons between methods."""

from monai_ext.metrics.cases import METRIC_NAMES, MetricOptions, score_case, score_region
from monai_ext.metrics.masks import (
    compute_dice_from_counts,
    compute_mean_dice_per_region,
    compute_region_mask,
    count_overlap_voxels,
    find_region_boxes,
    iter_region_mask_pairs,
    merge_boxes,
)
from monai_ext.metrics.summary import (
    clear_absent_region_scores,
    compute_case_mean_scores,
    compute_optional_mean,
    select_scored_rows,
    summarize_scores,
)

__all__ = [
    "METRIC_NAMES",
    "MetricOptions",
    "clear_absent_region_scores",
    "compute_case_mean_scores",
    "compute_dice_from_counts",
    "compute_mean_dice_per_region",
    "compute_optional_mean",
    "compute_region_mask",
    "count_overlap_voxels",
    "find_region_boxes",
    "iter_region_mask_pairs",
    "merge_boxes",
    "score_case",
    "score_region",
    "select_scored_rows",
    "summarize_scores",
]
